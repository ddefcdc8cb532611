package plan

import (
	"cmp"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// node is one step while it is being planned.
type node struct {
	index      int32
	ref        snapshot.Ref
	apiVersion string
	// obj is nil for an object that is absent or unreadable, and for a hook.
	obj    *snapshot.Object
	action v1.Resource_Action
	state  v1.Resource_State
	reason string
	why    string
	effect spec.Effect
	// hints are the keep markers and ordering annotations in its manifest.
	hints map[string]string
	// ownershipMarks are the labels and annotations that make it a member of its release.
	ownershipMarks map[string]string

	// parent brought it into the job.
	parent *node
	// brought are the nodes whose parent it is, or whose release it manages.
	brought []*node
	// owners are the objects to be deleted in its owner references.
	owners []*node
	// hosts take it with them whatever their policy, as a Service does its Endpoints.
	hosts []*node
	// dependents are the nodes that have it among their owners or hosts.
	dependents []*node

	// targeted is set on what a target of the request matches.
	targeted bool
	// named is set on a target that was written out, not selected.
	named bool
	// onPurpose is false for a target that only came along with an application, as in its manifest.
	onPurpose bool
	// viaProject is set on a Namespace that was written as an OpenShift Project.
	viaProject bool
	// incidental marks what is in the job only through a Namespace that was not named on purpose.
	incidental bool
	// orphan says that its DELETE has the Orphan policy, so that it does not cascade.
	orphan bool
	// orphansAll says that all its dependents are kept, not just marked ones.
	orphansAll bool
	// leftToNamespace says that the job sends it no DELETE: it goes when its Namespace does.
	leftToNamespace bool
	// last says that it waits for the job's final verification.
	last bool
	// record is set on the Secret or ConfigMap in which a tool notes a release.
	record bool
	// ignored are the keep markers that are overridden on it.
	ignored []keep.Marker
	keptBy  keep.Reason
	release *release
	// records are the releases that it is a record of.
	records []*release
	// managerFinalizers are those that only the controller of stoppedBy would remove.
	managerFinalizers []string
	stoppedBy         *release

	// dryRunDelete and dryRunPatch are what must be accepted before anything is done on its behalf.
	dryRunDelete bool
	dryRunPatch  string
	// onBehalfOf holds the owners and records whose dry runs it needs, beside those of what brought it in.
	onBehalfOf []*node
	// blocksDryRun is set on a dead webhook's configuration that must go before a dry run can pass.
	blocksDryRun bool
	// leftTo is the Namespace, CRD or owner that it goes with. Unlike a node
	// that is leftToNamespace, it still has its place in the order.
	leftTo *node

	// destroys names the volume or snapshot whose data goes with it.
	destroys string
	// unbound is set on a claim that has no volume yet.
	unbound bool

	// task is set on a preparation, which changes subject, and runs hooks.
	task    storev1.Step_Task
	subject *node
	hooks   []*node
	// discards is the object of a DISCARD.
	discards *snapshot.Object
}

// toDelete reports whether a node's object is to go.
func (n *node) toDelete() bool {
	return n != nil && (n.action == v1.Resource_DELETE || n.action == v1.Resource_AWAIT)
}

func (n *node) kept() bool { return n != nil && n.action == v1.Resource_KEEP }

// hasOwnTurn reports whether a node takes part in the order, rather than going with its Namespace.
func (n *node) hasOwnTurn() bool { return !n.leftToNamespace }

func (n *node) keep(reason keep.Reason) {
	n.action = v1.Resource_KEEP
	n.state = v1.Resource_KEPT
	n.reason = reason.String()
	n.keptBy = reason
}

// exclude gives a node its outcome now. The job does nothing to it, and does not check it again.
func (n *node) exclude(state v1.Resource_State, reason string) {
	n.action = v1.Resource_NONE
	n.state = state
	n.reason = reason
}

func (n *node) leaveToNamespace() {
	n.action = v1.Resource_AWAIT
	n.leftToNamespace = true
}

func (n *node) unreadable() bool { return n.state == v1.Resource_UNVERIFIED }

func (n *node) labels() map[string]string {
	if n.obj == nil {
		return nil
	}
	return n.obj.Labels
}

// annotation prefers the live object to its manifest.
func (n *node) annotation(key string) string { return cmp.Or(n.obj.Annotations[key], n.hints[key]) }

func indexes(nodes []*node) []int32 {
	all := make([]int32, len(nodes))
	for i, n := range nodes {
		all[i] = n.index
	}
	slices.Sort(all)
	return slices.Compact(all)
}
