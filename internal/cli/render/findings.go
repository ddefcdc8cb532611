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
// after its causes, since mending the root is safer than forcing the symptom.
func (p *Page) blockers(indent string, blockers []*v1.Blocker) {
	shown, hidden := few(p, blockers, 5)
	for i, b := range shown {
		first, rest := branch(indent, i == len(shown)-1 && hidden == 0)
		spans := []span{plain(b.GetSummary())}
		if o := b.GetObject(); o != nil && !strings.Contains(b.GetSummary(), o.GetName()) {
			spans = append(spans, dim(" ("+title(o)+")"))
		}
		if b.GetGuess() {
			spans = append(spans, span{" (a guess)", yellow})
		}
		p.hang(first, rest, spans...)
		evidence, more := few(p, b.GetEvidence(), 4)
		for _, text := range evidence {
			p.hang(rest, rest+"      ", dim("seen: "+text))
		}
		p.more(rest, more)
		p.blockers(rest, b.GetCauses())
		for _, step := range b.GetNextSteps() {
			p.hang(rest, rest+"      ", span{"next: ", green}, plain(step.GetDescription()))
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
	for ; len(blockers) > 0; blockers = blockers[0].GetCauses() {
		text = blockers[0].GetSummary()
		if blockers[0].GetGuess() {
			text += " (a guess)"
		}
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
		p.hang("  ", "    ", span{r.GetReason().String() + " ", red}, plain(r.GetMessage()))
		p.references(r.GetObjects(), r.GetCount(), 10)
		if r.GetResolution() != "" {
			p.hang("    ", "      ", span{"to go on: ", green}, plain(r.GetResolution()))
		}
	}
}

func (p *Page) warnings(warnings []*v1.Warning) {
	if len(warnings) == 0 {
		return
	}
	p.heading("Warnings", "1;"+yellow)
	shown, hidden := few(p, warnings, 20)
	for _, w := range shown {
		p.hang("  ", "    ", span{w.GetType().String() + " ", yellow}, plain(w.GetMessage()))
		p.references(w.GetObjects(), w.GetCount(), 3)
	}
	p.more("  ", hidden)
}

func (p *Page) references(objects []*v1.Reference, total int32, limit int) {
	shown, _ := few(p, objects, limit)
	for _, o := range shown {
		p.hang("    - ", "      ", plain(title(o)))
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
	shown, _ := few(p, leftovers, maxReasons)
	for _, l := range shown {
		p.hang("  ", "    ", plain(title(l.GetObject())+after(": ", l.GetReason())))
	}
	p.more("  ", total-len(shown))
}

// Uninspected adds the kinds that could not be listed, if there are any.
func (p *Page) Uninspected(kinds []string) {
	if len(kinds) == 0 {
		return
	}
	shown, hidden := few(p, kinds, 5)
	text := strings.Join(shown, ", ")
	if hidden > 0 {
		text += " and " + number(hidden) + " more"
	}
	p.gap()
	p.hang("", "  ", span{"Not inspected: ", yellow}, plain(count(len(kinds), "kind")+" could not be listed "), dim("("+text+")"))
}

// Explanation adds the answer to "why is this still here?".
func (p *Page) Explanation(answer *v1.ExplainResourcesResponse, namespace string) {
	if len(answer.GetResources()) == 0 {
		p.Note("Nothing is terminating" + after(" in namespace ", namespace) + ".")
	}
	for _, r := range answer.GetResources() {
		p.gap()
		var similar string
		if r.GetSimilar() > 0 {
			similar = " and " + number(r.GetSimilar()) + " more like it"
		}
		p.hang("", "  ", span{r.GetState().String() + " ", resourceTone(r.GetState())},
			span{title(r), bold}, plain(similar+after(": ", brief(r.GetReason(), r))))
		p.blockers("", r.GetBlockers())
	}
	p.Uninspected(answer.GetUninspected())
}
