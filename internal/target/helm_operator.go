package target

import (
	"slices"

	"teardown.dev/teardown/internal/object"
)

// helmOperatorFinalizers mark a resource of an operator-sdk Helm operator.
var helmOperatorFinalizers = []string{"helm.sdk.operatorframework.io/uninstall-release", "uninstall-helm-release"}

func isHelmOperand(o *object.Object) bool { return slices.ContainsFunc(helmOperatorFinalizers, o.Has) }

// helmOperand reads the release that is named after a Helm operator's resource.
func (g *gatherer) helmOperand(r *Release) {
	if r.Control = First; !g.ownsRelease(r.Manager) {
		return
	}
	g.helm(r, r.Manager.Namespace, r.Manager.Name, g.request.GetSpec().GetNoHooks())
	hooked := r.Helm != nil && len(r.Helm.Pre)+len(r.Helm.Post) > 0
	g.applyPolicy(r, "", false)
	// The operator uninstalls the release as soon as the resource is asked to go.
	spares := func(e Entry) bool { return e.Hints[object.HelmPolicyKey] != "" }
	if hooked {
		g.delegate(r, "it runs the release's delete hooks", spares)
		return
	}
	r.Control, r.Spares, r.Helm = Begun, spares, nil
	r.Pruning = finalizersAmong(r.Manager, func(name string) bool { return slices.Contains(helmOperatorFinalizers, name) })
}

// ownsRelease tells a resource's release from one that merely has the same name.
func (g *gatherer) ownsRelease(operand *object.Object) bool {
	var body struct {
		Status struct{ DeployedRelease struct{ Name string } }
	}
	if operand.Namespace == "" || !g.decode(operand, &body) {
		return false
	}
	records := g.helmRecords(operand.Namespace, operand.Name)
	var owned bool
	for _, record := range records {
		if slices.ContainsFunc(record.Owners, func(owner object.Owner) bool { return owner.UID == operand.UID }) {
			return true
		}
		owned = owned || len(record.Owners) > 0
	}
	return len(records) > 0 && !owned && body.Status.DeployedRelease.Name == operand.Name
}
