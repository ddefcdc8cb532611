package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// Containers checks what a Namespace or CRD would take with it. It runs when a
// job is planned, and again just before the container is deleted.
type Containers struct {
	*snapshot.Snapshot
	Spec     *v1.Spec
	Findings *finding.List
	Kept     func(*snapshot.Object) keep.Reason
	Belongs  func(*snapshot.Object) bool
}

// Check notes a container's refusals.
func (c Containers) Check(container *snapshot.Object, onPurpose bool) {
	if container.Is(snapshot.Namespace) {
		c.namespace(container, onPurpose)
		return
	}
	t, err := c.ServedBy(container.Name)
	if t != nil {
		c.instances(container, []snapshot.Scope{{Kind: t.GroupKind}}, true)
	}
	c.refuseUnlisted(container, err)
}

// refuseUnlisted refuses a CRD or an operator if an error hides its instances.
func (c Containers) refuseUnlisted(container *snapshot.Object, err error) {
	if !snapshot.Failed(err) {
		return
	}
	remedy := "bring back the server of that kind"
	switch {
	case apierrors.IsForbidden(err):
		remedy = "have an administrator grant you that right"
	case errors.As(err, &snapshot.UnservedError{}):
		remedy = "serve one of its versions"
	case snapshot.ConversionFails(err) && container.Is(snapshot.CRD):
		remedy = "turn its conversion off (" + snapshot.ConversionOff(container.Ref()) + ")"
	}
	message := "the instances of " + container.String() + " cannot be listed: " + err.Error()
	c.Findings.Refuse(v1.Refusal_OUTSIDE_INSTANCES, message, remedy+", or --keep "+container.Ref().Arg(), container)
}

func (c Containers) namespace(namespace *snapshot.Object, onPurpose bool) {
	contents := c.Contents(namespace.Name)
	c.refuseKept(namespace, contents)
	if onPurpose {
		return
	}
	instead := "--keep " + namespace.Ref().Arg()
	for _, o := range contents {
		// What has a live owner here belongs to whatever that owner does.
		owned := slices.ContainsFunc(o.Owners, func(reference snapshot.Owner) bool {
			owner := c.ByUID(reference.UID)
			return owner != nil && owner != o && (c.Belongs(owner) || owner.Namespace == o.Namespace && isValuable(owner))
		})
		if isValuable(o) && !owned && !c.Kept(o).Keeps() && !o.Terminating() && !c.Belongs(o) {
			message := namespace.String() + " holds workloads, claims or releases that belong to nothing in the job"
			c.Findings.RefuseUnless(c.Spec, v1.Refusal_SHARED_NAMESPACE, message, instead, o)
		}
	}
	var forbidden []string
	for t, err := range c.Unlisted(namespace.Name) {
		if apierrors.IsForbidden(err) {
			forbidden = append(forbidden, t.Plural())
		}
	}
	slices.Sort(forbidden)
	if len(forbidden) > 0 {
		message := "you may not list " + firstFew(forbidden) + " in " + namespace.String() +
			", so nobody knows whose they are"
		c.Findings.RefuseUnless(c.Spec, v1.Refusal_UNINSPECTED, message, instead, namespace)
	}
}

// isValuable reports whether losing an object by accident would be somebody's outage.
func isValuable(o *snapshot.Object) bool {
	return o.Is(snapshot.Workloads...) || o.Is(snapshot.Claim) || tools.IsManager(o) || tools.IsRecord(o)
}

func firstFew(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// instances checks what a CRD would destroy, or an operator would strand.
func (c Containers) instances(container *snapshot.Object, scopes []snapshot.Scope, destroys bool) {
	for _, scope := range scopes {
		instances, err := c.List(scope.Kind, scope.Namespace)
		c.refuseUnlisted(container, err)
		if destroys {
			c.refuseKept(container, instances)
		}
		for _, o := range instances {
			if !c.Kept(o).Keeps() && !c.Spec.GetIncludeInstances() && !c.Belongs(o) {
				c.Findings.Refuse(v1.Refusal_OUTSIDE_INSTANCES, container.String()+" has instances outside the job",
					"--include-instances to delete them too, or --keep "+container.Ref().Arg(), o)
			}
		}
	}
}

// refuseKept refuses a container if any of the objects that die with it is kept.
// Remedies are offered ahead of the usual ones.
func (c Containers) refuseKept(container *snapshot.Object, contents []*snapshot.Object, remedies ...string) {
	var kept []*snapshot.Object
	flags := map[string]bool{}
	for _, o := range contents {
		reason := c.Kept(o)
		switch {
		case !reason.Keeps():
			continue
		case reason.Cause == keep.ByMarker:
			flags["--ignore-keep "+reason.Keeper.Ref().Arg()] = true
		case reason.Cause == keep.ByManager:
			flags["--prune"] = true
		}
		// What is kept with an ancestor in this Namespace need not be listed, since that ancestor is.
		isKeeperInside := reason.Inherited && container.Is(snapshot.Namespace) && reason.Keeper.Namespace == container.Name
		if !isKeeperInside {
			kept = append(kept, o)
		}
	}
	if len(kept) == 0 {
		return
	}
	resolution := strings.Join(append(remedies, "--keep "+container.Ref().Arg()), ", or ")
	if all := slices.Sorted(maps.Keys(flags)); len(all) > 20 {
		resolution += ", or --ignore-keep TYPE for each type"
	} else if len(all) > 0 {
		resolution += ", or " + strings.Join(all, " ")
	}
	c.Findings.Refuse(v1.Refusal_KEPT_INSIDE, "kept objects would die with "+container.String(), resolution, kept...)
}
