// Package helmoperator reads the custom resources of Operator SDK's Helm operators.
// Each stands for the Helm release of its own name.
package helmoperator

import (
	"slices"
	"time"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
)

// finalizers are the only way to recognise such a resource, since it can be of any kind.
var finalizers = []string{"helm.sdk.operatorframework.io/uninstall-release", "uninstall-helm-release"}

// Tool is a Helm operator.
type Tool struct{ manager.Defaults }

// IsManager implements manager.Tool.
func (Tool) IsManager(o *snapshot.Object) bool { return slices.ContainsFunc(finalizers, o.Has) }

// Read implements manager.Tool.
func (Tool) Read(r *manager.Reader, release *manager.Release) {
	release.Control = manager.First
	if !ownsRelease(r, release) {
		return
	}
	operand := release.Manager
	options := helm.Options{
		Namespace:    operand.Namespace,
		Name:         operand.Name,
		NoHooks:      r.Spec().GetNoHooks(),
		AllowPending: true,
	}
	helm.Read(r, release, options)
	hasHooks := release.Uninstall.HasHooks()
	r.ApplyPolicy(release, manager.Policy{})
	release.ControllerKeeps = helm.Keeps
	if hasHooks {
		r.HandOver(release, "it runs the release's delete hooks")
		return
	}
	// The operator uninstalls the release as soon as the resource is terminating.
	release.Control = manager.Begun
	release.ControllerDeletes = true
	release.Uninstall = nil
	release.Pruning = manager.Finalizers(operand, func(name string) bool { return slices.Contains(finalizers, name) })
}

// reconcileTime is how long an operator may take to find what its release lacks, apart from the time for each member.
const reconcileTime = 2 * time.Second

// Activity implements manager.Tool. Nothing shows whether an operator is putting members back. But it works
// on one thing at a time, so once the record says "uninstalling", it puts nothing back any more.
func (Tool) Activity(s *snapshot.Snapshot, live *snapshot.Object, now time.Time) (manager.Activity, error) {
	operation, err := helm.ReadOperation(s, live.Namespace, live.Name, now)
	switch {
	case operation.Record == nil, operation.Uninstalling:
		return manager.Activity{}, err
	case operation.Pending && !operation.Waiting:
		return manager.Activity{
			Applying: true,
			Silence:  manager.AbsenceTime(operation.Members),
			Changed:  operation.Record.Created,
		}, nil
	}
	return manager.Activity{
		Silence: reconcileTime + manager.ApplyTime(operation.Members),
		Changed: operation.Record.Created,
	}, nil
}

// ownsRelease tells a resource's release from one that merely has the same name.
func ownsRelease(r *manager.Reader, release *manager.Release) bool {
	var body struct {
		Status struct{ DeployedRelease struct{ Name string } }
	}
	operand := release.Manager
	if operand.Namespace == "" || !r.DecodeManager(release, &body) {
		return false
	}
	records, err := helm.Records(r.Snapshot, operand.Namespace, operand.Name)
	r.Fail(err)
	var ownedByAnother bool
	for _, record := range records {
		if slices.ContainsFunc(record.Owners, func(owner snapshot.Owner) bool { return owner.UID == operand.UID }) {
			return true
		}
		ownedByAnother = ownedByAnother || len(record.Owners) > 0
	}
	return len(records) > 0 && !ownedByAnother && body.Status.DeployedRelease.Name == operand.Name
}
