package flux

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// A controller acts as the ServiceAccount in a manager's spec or, without one, as the one
// that its own --default-service-account names. Both are in the manager's namespace.

const (
	defaultAccountFlag = "--default-service-account"
	// defaultNamespace is where Flux is installed, unless somebody chose otherwise.
	defaultNamespace = "flux-system"
	shardLabel       = "sharding.fluxcd.io/key"
)

// accountsOf returns the ServiceAccounts that a manager's controller may act as.
// There are several only where controllers of one kind disagree.
func accountsOf(r *manager.Reader, o *snapshot.Object, b *body) []snapshot.Ref {
	names := []string{b.Spec.ServiceAccountName}
	if b.Spec.ServiceAccountName == "" {
		names = defaultAccounts(r, o)
	}
	var accounts []snapshot.Ref
	for _, name := range names {
		accounts = append(accounts, snapshot.Ref{Kind: snapshot.ServiceAccount, Namespace: o.Namespace, Name: name})
	}
	return accounts
}

// defaultAccounts returns the values of --default-service-account, as far as the caller can see them.
func defaultAccounts(r *manager.Reader, o *snapshot.Object) []string {
	// A list of the whole cluster costs more, and fewer callers may make it.
	found, err := controllersOf(r.Snapshot, o, defaultNamespace)
	if len(found) == 0 && !r.Pending() && !snapshot.Broken(err) {
		found, err = controllersOf(r.Snapshot, o, "")
	}
	// If --prune is set, to true or false, the account does not affect the outcome.
	if snapshot.Broken(err) && r.Spec().Prune == nil {
		r.Fail(err)
	}
	var names []string
	for _, controller := range withoutOtherShards(o, found) {
		for i, word := range controller.Words {
			// What follows may be the next flag, or a variable that only the kubelet expands.
			followsFlag := i > 0 && controller.Words[i-1] == defaultAccountFlag
			if followsFlag && len(validation.IsDNS1123Subdomain(word)) == 0 {
				names = append(names, word)
			}
		}
	}
	return names
}

// deployedController is the Deployment of one of Flux's controllers.
type deployedController struct {
	name string
	*snapshot.Workload
}

// controllersOf returns the controllers of a manager's kind, in a namespace or, with "", anywhere.
// With an error, some may be missing.
func controllersOf(s *snapshot.Snapshot, o *snapshot.Object, namespace string) (found []deployedController, err error) {
	all, err := s.List(snapshot.Deployment, namespace)
	for _, deployment := range all {
		// A shard's name has a suffix.
		if !strings.HasPrefix(deployment.Name, controllers[o.Type.GroupKind]) {
			continue
		}
		_, readErr := s.Body(deployment.Ref())
		err = cmp.Or(err, readErr)
		if workload := s.Workload(deployment); workload != nil {
			found = append(found, deployedController{deployment.Name, workload})
		}
	}
	return found, err
}

// withoutOtherShards drops the controllers that select by the shard label, provided
// that one controller has the usual name for the manager's own shard.
func withoutOtherShards(o *snapshot.Object, all []deployedController) []deployedController {
	ownShard := strings.TrimSuffix(controllers[o.Type.GroupKind]+"-"+o.Labels[shardLabel], "-")
	if !slices.ContainsFunc(all, func(c deployedController) bool { return c.name == ownShard }) {
		return all
	}
	return slices.DeleteFunc(all, func(c deployedController) bool {
		return c.name != ownShard && strings.Contains(strings.Join(c.Words, "/"), shardLabel)
	})
}

// whyAccountIsLost returns a reason if Flux would not prune because its ServiceAccount is gone, or "".
func whyAccountIsLost(r *manager.Reader, accounts []snapshot.Ref) string {
	for _, account := range accounts {
		// One that cannot be read is most likely there, and the caller's own rights still apply.
		live, err := r.Get(account)
		if live == nil && err == nil {
			return "has lost its " + account.String() + ", so Flux would delete nothing"
		}
	}
	return ""
}

// whyImpersonated says why a HelmRelease's hooks may not run with helm-controller's own rights, or returns "".
func whyImpersonated(s *snapshot.Snapshot, o *snapshot.Object, b *body) string {
	if b.Spec.ServiceAccountName != "" {
		return "its hooks run as the ServiceAccount " + b.Spec.ServiceAccountName
	}
	found, err := controllersOf(s, o, "")
	hasDefault := func(c deployedController) bool { return slices.Contains(c.Words, defaultAccountFlag) }
	switch {
	case slices.ContainsFunc(found, hasDefault):
		return "helm-controller runs hooks as a tenant's ServiceAccount"
	case snapshot.Failed(err):
		return "helm-controller's settings cannot be read, and may run its hooks as a tenant"
	}
	return ""
}
