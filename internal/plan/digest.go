package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// digest covers what a person confirms: the objects, the data that is destroyed,
// the hooks that run, and the finalizers that may be forced.
func (v *view) digest() string {
	lines := slices.Concat(v.objectLines(), v.dataLossLines(), v.hookLines(), v.forceLines())
	sum := sha256.Sum256([]byte(strings.Join(lines, "")))
	return hex.EncodeToString(sum[:12])
}

// objectLines cover the named objects, what is kept, and whatever a container holds that has
// worth of its own. They leave out what controllers make and remake, or no plan of a live
// application would hold.
func (v *view) objectLines() []string {
	var lines []string
	for _, n := range v.nodes {
		if n.obj == nil {
			continue
		}
		hasWorth := n.ownershipMarks != nil || isValuable(n.obj) || !n.obj.Type.Builtin || n.obj.Is(snapshot.Namespace)
		standsAlone := len(n.obj.Owners) == 0 && hasWorth
		selected := n.targeted && len(n.owners) == 0
		if n.toDelete() && (selected || standsAlone || n.obj.Is(snapshot.Claim)) || n.kept() && !n.keptBy.Inherited {
			lines = append(lines, fmt.Sprintln(n.obj.UID, n.toDelete()))
		}
	}
	return lines
}

func (v *view) dataLossLines() []string {
	var lines []string
	for _, n := range v.toDelete {
		if n.destroys != "" {
			lines = append(lines, fmt.Sprintln(n.obj.UID, "destroys", n.destroys))
		}
	}
	return lines
}

// hookLines let the version of a record stand for the bodies of its hooks, which hold Helm values.
func (v *view) hookLines() []string {
	var lines []string
	for _, r := range v.releases {
		for _, hook := range slices.Concat(r.pre, r.post) {
			lines = append(lines, fmt.Sprintln(r.Uninstall.Record.UID, r.Uninstall.Record.Version, "runs", hook.ref, hook.why))
		}
	}
	slices.Sort(lines)
	return lines
}

// forceLines cover the rules that force finalizers, and the finalizers that they would meet.
func (v *view) forceLines() []string {
	var lines []string
	for _, rule := range v.Rules.All {
		for _, finalizer := range rule.RemoveFinalizers {
			lines = append(lines, fmt.Sprintln("rule for", rule.Match, "forces", finalizer))
		}
	}
	for _, n := range v.toDelete {
		// Dependents come and go, so their kind stands for them.
		subject := n.ref.Kind.String()
		if len(n.obj.Owners) == 0 {
			subject = n.obj.UID
		}
		for _, finalizer := range n.effect.RemoveFinalizers {
			if n.obj.Has(finalizer) {
				lines = append(lines, fmt.Sprintln(subject, "loses", finalizer))
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// warnDataLoss notes that deleting a node destroys the data behind another object.
func (c *collector) warnDataLoss(n *node, data snapshot.Ref, message string) {
	n.destroys = data.String()
	c.findings.Warn(v1.Warning_DATA_LOSS, message, n.obj)
}
