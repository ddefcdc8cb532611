package render

import (
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// cause is a state and a reason. Objects that share one are shown on one line.
type cause struct {
	state  v1.Resource_State
	reason string
}

func causeOf(r *v1.Resource) cause {
	if r.GetReason() == "" && len(r.GetBlockers()) > 0 {
		return cause{r.GetState(), r.GetBlockers()[0].GetSummary()}
	}
	return cause{r.GetState(), r.GetReason()}
}

// group is the objects that share a cause.
type group struct {
	cause
	objectSummary
	// example is the first member that has blockers, if any has.
	example *v1.Resource
}

// groups sorts objects by cause, in order of first appearance.
type groups struct {
	list    []*group
	byCause map[cause]*group
}

// maxGroups bounds memory when every object has a reason of its own.
const maxGroups = 1000

func (gs *groups) add(c cause, r *v1.Resource) {
	if gs.byCause[c] == nil && len(gs.list) >= maxGroups {
		c.reason = "for various other reasons"
	}
	g := gs.byCause[c]
	if g == nil {
		if gs.byCause == nil {
			gs.byCause = map[cause]*group{}
		}
		g = &group{cause: c}
		gs.byCause[c] = g
		gs.list = append(gs.list, g)
	}
	g.add(r)
	if g.example == nil && len(r.GetBlockers()) > 0 {
		g.example = r
	}
}

// maxReasons is how many groups a folded section shows.
const maxReasons = 10

// reasons adds a section with one line for each group.
func (p *Page) reasons(heading string, t tone, list []*group) {
	if len(list) == 0 {
		return
	}
	p.heading(heading, t)
	shown, hidden := truncate(p, list, maxReasons)
	for _, g := range shown {
		p.hangingLine("  ", "    ", plain(g.label()), dim(g.examples()), plain(withPrefix(": ", g.reason)))
	}
	p.more("  ", hidden)
}

// problem adds a group with its state, and what holds its objects.
func (p *Page) problem(indent string, g *group) {
	p.hangingLine(indent, indent+"  ", span{g.state.String() + " ", resourceTone(g.state)},
		span{g.label(), bold}, dim(g.examples()), plain(withPrefix(": ", shortenReason(g.reason, g.example))))
	if g.example != nil && g.size > 1 {
		p.line(indent, dim("│ for example, "+title(g.example)+":"))
	}
	p.blockers(indent, g.example.GetBlockers())
}

// causeSeparator joins a symptom to its cause in a reason.
const causeSeparator = " → "

// shortenReason replaces a reason's chain of causes with its root cause, when the tree of blockers
// that is printed next shows the whole chain.
func shortenReason(reason string, r *v1.Resource) string {
	if blockers := r.GetBlockers(); len(blockers) > 0 && strings.Contains(reason, causeSeparator) {
		if lead, _, found := strings.Cut(reason, blockers[0].GetSummary()); found {
			return lead + rootCause(blockers)
		}
	}
	return reason
}

// withPrefix puts a separator before text, unless there is no text.
func withPrefix(separator, text string) string {
	if text == "" {
		return ""
	}
	return separator + text
}
