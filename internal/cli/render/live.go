package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// row stands for the unfinished objects that share a cause. It shows the oldest of them.
type row struct {
	cause
	oldest *v1.Resource
	size   int
}

func (r *row) label() string {
	if r.size == 1 {
		return title(r.oldest)
	}
	return title(r.oldest) + " and " + formatNumber(r.size-1) + " more"
}

func (r *row) age(now time.Time) time.Duration {
	if r.oldest.GetStartTime() == nil {
		return 0
	}
	return now.Sub(r.oldest.GetStartTime().AsTime())
}

func byAge(a, b *v1.Resource) int {
	return cmp.Or(
		cmp.Compare(a.GetStartTime().GetSeconds(), b.GetStartTime().GetSeconds()),
		cmp.Compare(a.GetStartTime().GetNanos(), b.GetStartTime().GetNanos()),
		cmp.Compare(a.GetIndex(), b.GetIndex()),
	)
}

// rowsByAge returns the unfinished objects by cause, or by kind where none is known yet.
func (p *Progress) rowsByAge() []*row {
	type key struct {
		cause
		kind string
	}
	rows := map[key]*row{}
	for _, r := range p.unfinished {
		k := key{cause: causeOf(r)}
		if k.reason == "" {
			k.kind = r.GetKind()
		}
		found := rows[k]
		if found == nil {
			found = &row{cause: k.cause, oldest: r}
			rows[k] = found
		}
		found.size++
		if byAge(r, found.oldest) < 0 {
			found.oldest = r
		}
	}
	return slices.SortedFunc(maps.Values(rows), func(a, b *row) int { return byAge(a.oldest, b.oldest) })
}

const maxViewLines = 16

// view draws the live view. It must fit the window, or it could not be erased.
func (p *Progress) view(now time.Time) string {
	width, height := p.console.Size()
	style := p.style
	style.Width = max(width-1, 1)
	page := NewPage(style)
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	frame := now.UnixMilli() / p.Interval().Milliseconds() % int64(len(spinner))
	spin := span{string(spinner[frame]) + " ", cyan}
	taken := dim("  " + formatWholeDuration(elapsed(p.job, now)))
	if p.job.GetState() == v1.Job_PLANNING {
		page.clipped(spin, plain("Planning"), taken)
		return page.String()
	}

	gone, all := deletedOfTotal(p.counts)
	figures := fmt.Sprintf("%s/%s gone", formatNumber(gone), formatNumber(all))
	spans := []span{spin}
	if cells := min(40, style.Width-2*len(formatNumber(all))-18); cells >= 5 {
		c := p.counts
		cellsFor := func(n int32) int { return min(int(n)*cells/int(max(all, 1)), cells) }
		goneCells := cellsFor(gone)
		failedCells := cellsFor(all-c.GetPending()-c.GetDeleting()) - goneCells
		failedCells = max(failedCells, 0)
		spans = append(spans, span{strings.Repeat("█", goneCells), green}, span{strings.Repeat("▒", failedCells), red},
			dim(strings.Repeat("░", cells-goneCells-failedCells)+" "))
	}
	page.clipped(append(spans, span{figures, bold}, taken)...)
	room := min(height-2, maxViewLines) - 1
	if room > 0 {
		page.clipped(dim("  " + formatCounts(p.counts)))
		room--
	}

	rows := p.rowsByAge()
	for i, r := range rows {
		var details []string
		if r.reason != "" {
			details = strings.Split(p.explain(r), causeSeparator)
		}
		room -= 1 + len(details)
		if room < 0 {
			if room+len(details) >= 0 {
				page.clipped(dim("  … and " + count(len(rows)-i, "more group")))
			}
			break
		}
		page.clipped(plain("  "), r.timing(now), plain("  "+r.label()))
		for depth, text := range details {
			page.clipped(dim(strings.Repeat("   ", depth+1)+" └─ "), span{text, yellow})
		}
	}
	return page.String()
}

// timing gives the time used and the time allowed, or the state once that is final.
func (r *row) timing(now time.Time) span {
	if r.state != v1.Resource_DELETING {
		return span{r.state.String(), red}
	}
	text := formatWholeDuration(r.age(now))
	if r.oldest.GetDeadline() != nil && r.oldest.GetStartTime() != nil {
		allowed := r.oldest.GetDeadline().AsTime().Sub(r.oldest.GetStartTime().AsTime())
		text += "/" + formatWholeDuration(allowed.Round(time.Second))
	}
	return span{text, cyan}
}
