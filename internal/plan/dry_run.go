package plan

import (
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// kubectl sends a Namespace's DELETE first, so a denial leaves its contents alone. teardown
// sends it last. It therefore asks in a dry run, before it deletes anything on the behalf of
// a Namespace, CRD, manager or release. The executor asks again as the job goes on.

// errNoDryRun says that a dry run of a kind might really delete.
var errNoDryRun = errors.New(
	"it is not known to be a custom resource, and other servers may really delete on a dry run")

func (b *builder) requireDryRuns() {
	for _, n := range b.toDelete {
		switch {
		case n.obj.Terminating():
		case n.isContainer():
			b.requireContainer(n)
		case n.release != nil && b.actsFor(n):
			b.requireManager(n)
		}
	}
	for _, r := range b.releases {
		if r.manager == nil || b.actsFor(r.manager) {
			b.requireRecord(r)
		}
	}
}

// actsFor reports whether a manager was asked for, or something is deleted ahead of it for its sake alone.
func (v *view) actsFor(n *node) bool {
	r := n.release
	switch {
	case n.targeted, len(r.Operands) > 0:
		return true
	case r.Control == manager.First:
		return false
	}
	return slices.ContainsFunc(slices.Concat(r.members, r.records, r.pre, r.post, n.dependents), func(other *node) bool {
		return other.action == v1.Resource_HOOK || other.toDelete() && !other.targeted && !v.namespaceOf(other).toDelete()
	})
}

func (b *builder) requireContainer(n *node) {
	if n.isSystemNamespace() {
		return // It is refused anyway.
	}
	because := b.whyContentsAreLeft(n)
	if because == "" {
		b.requireDelete(n)
		return
	}
	if b.goesOnlyWithOwner(n) {
		n.action = v1.Resource_AWAIT
	}
	b.leaveContents(n, because)
}

func (b *builder) requireManager(n *node) {
	r := n.release
	askedFirst := (r.Control == manager.Begun || r.Control == manager.First) && len(r.Operands) == 0
	if askedFirst && errors.Is(b.dryRunDelete(n), errNoDryRun) {
		// Its real DELETE comes before its members, so a denial leaves them untouched anyway.
		return
	}
	b.requireDelete(n)
	// A manager is stopped ahead of its owners, whether or not they are certain to go.
	triable := !slices.ContainsFunc(b.decidingOwners(n), func(owner *node) bool {
		return errors.Is(b.dryRunDelete(owner), errNoDryRun)
	})
	if r.Control == manager.Stopped && triable {
		b.requireOwners(n)
	}
}

// requireRecord covers a Helm release or a kapp app, whose tools update the record first and delete it last.
func (b *builder) requireRecord(r *release) {
	var record *node
	switch {
	case r.Uninstall != nil:
		record = b.byUID[r.Uninstall.Record.UID]
	case r.DisownsKept:
		record = r.records[0]
	default:
		return
	}
	for _, member := range r.members {
		member.onBehalfOf = append(member.onBehalfOf, record)
	}
	record.dryRunPatch = tools.InstallerOf(record.obj).RecordUpdate()
	b.checkAnswer(record, "update", b.DryRunPatch(record.ref, record.dryRunPatch))
	if record.action == v1.Resource_DELETE && !record.obj.Terminating() {
		b.requireDelete(record)
	}
}

// requireDelete makes a node's dry run a condition for all that is done on its behalf.
// If it is in the job only through its owners, theirs are too.
func (b *builder) requireDelete(n *node) {
	if n.dryRunDelete || n.obj.Terminating() {
		return
	}
	err := b.dryRunDelete(n)
	n.dryRunDelete = !errors.Is(err, errNoDryRun)
	b.checkAnswer(n, "DELETE", err)
	if b.ownersAreCertain(n) {
		b.requireOwners(n)
	}
}

func (b *builder) requireOwners(n *node) {
	for _, owner := range b.decidingOwners(n) {
		if !slices.Contains(n.onBehalfOf, owner) {
			n.onBehalfOf = append(n.onBehalfOf, owner)
		}
		b.requireDelete(owner)
	}
}

func (v *view) dryRunDelete(n *node) error {
	if n.obj.Terminating() {
		return nil
	}
	safe, err := v.HonoursDryRun(n.obj.Type, tools.IsCustomResource(n.ref.Kind))
	switch {
	case errors.Is(err, snapshot.ErrPending):
		return err
	case !safe:
		return errNoDryRun
	}
	return v.DryRunDelete(n.ref.DeletedAs(n.viaProject))
}

// checkAnswer refuses the job if the dry run of a request was denied.
func (b *builder) checkAnswer(n *node, request string, err error) {
	if !snapshot.Failed(err) {
		return
	}
	otherwise := "--keep " + n.ref.Arg()
	denial, denied := errors.AsType[*snapshot.Denial](err)
	message := "the " + request + " of " + n.ref.String() + " would fail: " + Anonymous(n.ref, err)
	switch {
	case errors.Is(err, errNoDryRun):
		message = "the DELETE of " + n.ref.String() + " cannot be tried first: " + err.Error()
		b.findings.RefuseUnless(b.spec, v1.Refusal_UNINSPECTED, message, otherwise, n.obj)
	case !denied:
		message = "a dry run got no answer, so the job would wait for one: " + Anonymous(n.ref, err)
		b.findings.Warn(v1.Warning_UNINSPECTED, message, n.obj)
	case b.removesWebhook(denial.FailedWebhook):
	case denial.ByRBAC && b.Preview:
		b.findings.Warn(v1.Warning_FORBIDDEN, "your job would be refused, because "+message, n.obj)
	default:
		resolution := remedy(denial)
		// A record that is kept would still be updated.
		if !n.record {
			resolution += ", or " + otherwise
		}
		b.findings.Refuse(v1.Refusal_DENIED, message, resolution, n.obj)
	}
}

func remedy(denial *snapshot.Denial) string {
	switch {
	case denial.ByRBAC:
		return "have an administrator grant you that right"
	case denial.FailedWebhook != "":
		return "bring the webhook back or remove its configuration"
	}
	return "do what that message asks"
}

// removesWebhook reports whether a webhook that failed is dead, and goes with the job. Its
// configuration then goes before all else, and the dry run is made again.
func (b *builder) removesWebhook(name string) bool {
	if name == "" {
		return false
	}
	var found bool
	for _, webhook := range b.Webhooks() {
		n := b.byUID[webhook.Configuration.UID]
		if webhook.Name == name && n.toDelete() && len(b.decidingOwners(n)) == 0 && b.isDead(webhook) {
			n.blocksDryRun = true
			found = true
		}
	}
	return found
}

// dryRunsAt returns a node itself if it has a dry run, and otherwise the nearest above it that do.
func (v *view) dryRunsAt(n *node) []*node {
	if n.dryRunDelete || n.dryRunPatch != "" {
		return []*node{n}
	}
	return v.dryRunsAbove(n)
}

// dryRunsAbove returns the nearest nodes with a dry run on whose behalf a node is deleted.
func (v *view) dryRunsAbove(n *node) []*node {
	found, known := v.dryRuns[n]
	if known || n.blocksDryRun {
		return found
	}
	if v.dryRuns == nil {
		v.dryRuns = map[*node][]*node{}
	}
	// Stored first, since a manager may lie in a Namespace that it manages.
	v.dryRuns[n] = nil
	for _, above := range append([]*node{n.parent, v.namespaceOf(n), v.crdOf(n)}, n.onBehalfOf...) {
		if above == nil {
			continue
		}
		for _, tried := range v.dryRunsAt(above) {
			if tried != n && !slices.Contains(found, tried) {
				found = append(found, tried)
			}
		}
	}
	v.dryRuns[n] = found
	return found
}
