package render

import (
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// branch returns what starts a tree's item, and what starts the lines under it.
func branch(indent string, last bool) (first, rest string) {
	if last {
		return indent + "└─ ", indent + "   "
	}
	return indent + "├─ ", indent + "│  "
}

// blockers adds a tree that leads to each root cause. A blocker's own steps come
// after its causes, since fixing the root cause is safer than forcing the symptom.
func (p *Page) blockers(indent string, blockers []*v1.Blocker) {
	shown, hidden := truncate(p, blockers, 5)
	for i, b := range shown {
		first, rest := branch(indent, i == len(shown)-1 && hidden == 0)
		spans := []span{plain(b.GetSummary())}
		if o := b.GetObject(); o != nil && !strings.Contains(b.GetSummary(), o.GetName()) {
			spans = append(spans, dim(" ("+title(o)+")"))
		}
		if b.GetGuess() {
			spans = append(spans, span{" (a guess)", yellow})
		}
		p.hangingLine(first, rest, spans...)
		evidence, more := truncate(p, b.GetEvidence(), 4)
		for _, text := range evidence {
			p.hangingLine(rest, rest+"      ", dim("seen: "+text))
		}
		p.more(rest, more)
		p.blockers(rest, b.GetCauses())
		for _, step := range b.GetNextSteps() {
			p.hangingLine(rest, rest+"      ", span{"next: ", green}, plain(step.GetDescription()))
			if step.GetCommand() != "" {
				p.command(rest+"      ", step.GetCommand())
			}
		}
	}
	p.more(indent+"└─ ", hidden)
}

// rootCause follows the first blocker to its end.
func rootCause(blockers []*v1.Blocker) string {
	var text string
	for len(blockers) > 0 {
		first := blockers[0]
		text = first.GetSummary()
		if first.GetGuess() {
			text += " (a guess)"
		}
		blockers = first.GetCauses()
	}
	return text
}

// Refusals adds why a job must not run, and how to resolve each reason.
func (p *Page) Refusals(refusals []*v1.Refusal) {
	if len(refusals) == 0 {
		return
	}
	p.heading("Refused", red)
	for _, r := range refusals {
		p.hangingLine("  ", "    ", span{r.GetReason().String() + " ", red}, plain(r.GetMessage()))
		p.references(r.GetObjects(), r.GetCount(), 10)
		if r.GetResolution() != "" {
			p.hangingLine("    ", "      ", span{"to go on: ", green}, plain(r.GetResolution()))
		}
	}
}

func (p *Page) warnings(warnings []*v1.Warning) {
	if len(warnings) == 0 {
		return
	}
	p.heading("Warnings", "1;"+yellow)
	shown, hidden := truncate(p, warnings, 20)
	for _, w := range shown {
		p.hangingLine("  ", "    ", span{w.GetType().String() + " ", yellow}, plain(w.GetMessage()))
		p.references(w.GetObjects(), w.GetCount(), 3)
	}
	p.more("  ", hidden)
}

func (p *Page) references(objects []*v1.Reference, total int32, limit int) {
	shown, _ := truncate(p, objects, limit)
	for _, o := range shown {
		p.hangingLine("    - ", "      ", plain(title(o)))
	}
	if len(shown) > 0 {
		p.more("    ", int(total)-len(shown))
	}
}

func (p *Page) leftovers(heading string, leftovers []*v1.Leftover, total int) {
	if len(leftovers) == 0 {
		return
	}
	p.heading(heading, bold)
	shown, _ := truncate(p, leftovers, maxReasons)
	for _, l := range shown {
		p.hangingLine("  ", "    ", plain(title(l.GetObject())+withPrefix(": ", l.GetReason())))
	}
	p.more("  ", total-len(shown))
}

// Uninspected adds the kinds that could not be listed, if there are any.
func (p *Page) Uninspected(kinds []string) {
	if len(kinds) == 0 {
		return
	}
	shown, hidden := truncate(p, kinds, 5)
	text := strings.Join(shown, ", ")
	if hidden > 0 {
		text += " and " + formatNumber(hidden) + " more"
	}
	p.gap()
	summary := count(len(kinds), "kind") + " could not be listed "
	p.hangingLine("", "  ", span{"Not inspected: ", yellow}, plain(summary), dim("("+text+")"))
}

// Explanation adds the answer to "why is this still here?".
func (p *Page) Explanation(answer *v1.ExplainResourcesResponse, namespace string) {
	if len(answer.GetResources()) == 0 {
		p.Note("Nothing is terminating" + withPrefix(" in namespace ", namespace) + ".")
	}
	for _, r := range answer.GetResources() {
		p.gap()
		var similar string
		if r.GetSimilar() > 0 {
			similar = " and " + formatNumber(r.GetSimilar()) + " more like it"
		}
		p.hangingLine("", "  ", span{r.GetState().String() + " ", resourceTone(r.GetState())},
			span{title(r), bold}, plain(similar+withPrefix(": ", shortenReason(r.GetReason(), r))))
		p.blockers("", r.GetBlockers())
	}
	p.Uninspected(answer.GetUninspected())
}
