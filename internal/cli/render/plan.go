package render

import (
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Plan adds what a job would do. What most needs reading comes last, where it is
// still on the screen beside the question.
func (p *Page) Plan(plan *v1.Plan) {
	p.line("", dim("Cluster "), span{plan.GetCluster().GetServer(), bold})

	p.tree(plan)

	var kept, hooks, absent, unreadable groups
	for _, r := range plan.GetResources() {
		switch {
		case willBeDeleted(r):
			// The tree has shown it already.
		case r.GetAction() == v1.Resource_KEEP:
			kept.add(causeOf(r), r)
		case r.GetAction() == v1.Resource_HOOK:
			hooks.add(cause{reason: r.GetWhy()}, r)
		case r.GetState() == v1.Resource_ABSENT:
			absent.add(causeOf(r), r)
		default:
			unreadable.add(causeOf(r), r)
		}
	}
	p.preparations(plan.GetPreparations())
	isHook := func(r *v1.Resource) bool { return r.GetAction() == v1.Resource_HOOK }
	isKept := func(r *v1.Resource) bool { return r.GetAction() == v1.Resource_KEEP }
	isAbsent := func(r *v1.Resource) bool { return r.GetState() == v1.Resource_ABSENT }
	p.plannedSection("Run hooks", bold, plan, &hooks, isHook)
	p.plannedSection("Keep", "1;"+green, plan, &kept, isKept)
	p.plannedSection("Already absent", bold, plan, &absent, isAbsent)
	p.reasons("Cannot be deleted", red, unreadable.list)
	p.leftovers("Will be left behind", plan.GetLeftovers(), len(plan.GetLeftovers()))
	p.Uninspected(plan.GetUninspected())
	p.warnings(plan.GetWarnings())
	p.Refusals(plan.GetRefusals())

	p.gap()
	if len(plan.GetRefusals()) > 0 {
		p.line("", span{"This plan is refused. ", red}, plain("Nothing was changed."))
		return
	}
	p.line("", span{"Plan: " + planSummary(plan.GetCounts()) + ".", bold})
}

// Digest adds how to run exactly this plan.
func (p *Page) Digest(plan *v1.Plan) {
	if len(plan.GetRefusals()) == 0 && plan.GetCounts().GetPending() > 0 {
		p.line("", dim("To run this plan or nothing, give run the same flags and --plan-digest="+plan.GetDigest()))
	}
}

// Question is what to ask before running a plan.
func Question(plan *v1.Plan) string {
	objects := count(plan.GetCounts().GetPending(), "object")
	return Clean("Delete " + objects + " from " + plan.GetCluster().GetServer() + "? [y/N] ")
}

func planSummary(c *v1.Counts) string {
	going := c.GetTotal() - c.GetKept() - c.GetAbsent() - c.GetUnverified()
	text := formatNumber(going) + " to delete"
	if going == 0 {
		text = "nothing to delete"
	}
	if c.GetKept() > 0 {
		text += ", " + formatNumber(c.GetKept()) + " to keep"
	}
	if c.GetAbsent() > 0 {
		text += ", " + formatNumber(c.GetAbsent()) + " already absent"
	}
	if c.GetUnverified() > 0 {
		text += ", " + formatNumber(c.GetUnverified()) + " unreadable"
	}
	return text
}

// outline is what the lines of one tree share.
type outline struct {
	page  *Page
	waits *waits
	// headingReason is the reason of every root, if the heading gives it.
	headingReason string
	folded        bool
}

func (p *Page) tree(plan *v1.Plan) {
	roots := buildTree(plan, p.style.All)
	if len(roots) == 0 {
		return
	}
	o := outline{page: p, waits: newWaits(plan)}
	why := roots[0].members[0].GetWhy()
	hasOtherReason := func(n *node) bool {
		return slices.ContainsFunc(n.members, func(r *v1.Resource) bool { return r.GetWhy() != why })
	}
	if len(roots) > maxPerKind && !slices.ContainsFunc(roots, hasOtherReason) {
		o.headingReason = why
	}
	p.gap()
	p.hangingLine("", "  ", span{"Delete", bold}, dim(withPrefix("  ", o.headingReason)))
	for _, n := range roots {
		o.add(n, "  ", "  ", nil)
	}
	if o.folded {
		p.line("  ", dim("(--show-all lists every object)"))
	}
}

// maxIndent keeps a very long chain of owners from running off the page.
const maxIndent = 120

// add adds a node and those under it. One that goes after its parent does not
// repeat what the parent waits for.
func (o *outline) add(n *node, first, rest string, parentWaits []wait) {
	all, forParent := o.waits.of(n)
	own := all
	why := n.why(o.headingReason)
	if forParent {
		why = strings.TrimPrefix(why+"; goes after it", "; ")
		own = slices.DeleteFunc(slices.Clone(all), func(w wait) bool { return slices.Contains(parentWaits, w) })
	}
	under := rest + "   "
	if len(n.children) > 0 {
		under = rest + "│  "
	}
	o.page.hangingLine(first, under, plain(n.label()), dim(n.examples()+withPrefix("  ", why)))
	shown, hidden := truncate(o.page, own, 3)
	for _, wait := range shown {
		o.page.hangingLine(under, under+"  ", span{"waits for ", cyan}, plain(wait.what), dim(withPrefix(": ", wait.rule)))
	}
	o.page.more(under, hidden)

	o.folded = o.folded || n.size > 1
	for i, child := range n.children {
		childFirst, childRest := branch(rest, i == len(n.children)-1)
		if len(childRest) > maxIndent {
			childRest = rest
		}
		o.add(child, childFirst, childRest, all)
	}
}

// plannedSection adds a section of objects: by reason, or each by itself when they are
// few or folding is off.
func (p *Page) plannedSection(heading string, t tone, plan *v1.Plan, folded *groups, belongs func(*v1.Resource) bool) {
	size := 0
	for _, g := range folded.list {
		size += g.size
	}
	if size == 0 || (size > maxReasons && !p.style.All) {
		p.reasons(heading, t, folded.list)
		return
	}
	p.heading(heading, t)
	for _, r := range plan.GetResources() {
		if belongs(r) {
			reason := r.GetReason()
			if r.GetAction() == v1.Resource_HOOK {
				reason = r.GetWhy()
			}
			p.hangingLine("  ", "    ", plain(title(r)), dim(withPrefix("  ", reason)))
		}
	}
}

func (p *Page) preparations(preparations []*v1.Preparation) {
	if len(preparations) == 0 {
		return
	}
	p.heading("Along the way", bold)
	shown, hidden := truncate(p, preparations, maxReasons)
	for _, step := range shown {
		p.hangingLine("  ", "    ", plain(step.GetDescription()))
	}
	p.more("  ", hidden)
}
