package render

import (
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// lineState is what a pipe has been told so far.
type lineState struct {
	// examples holds an object of each cause, with its blockers.
	examples map[cause]*v1.Resource
	told     map[cause]bool
	// fresh is set while some cause may not have been told.
	fresh bool
	// tenth, time and quiet pace the lines that give counts.
	tenth int32
	time  time.Time
	quiet time.Duration
}

// maxTold bounds the problems that a pipe hears of before the summary.
const maxTold = 10

func (s *lineState) notice(r *v1.Resource) {
	if s.examples == nil {
		s.examples, s.told = map[cause]*v1.Resource{}, map[cause]bool{}
	}
	c := causeOf(r)
	if old, ok := s.examples[c]; ok && len(r.GetBlockers()) > 0 && rootCause(old.GetBlockers()) != rootCause(r.GetBlockers()) {
		s.examples[c] = r
	} else if !ok && len(s.examples) < maxGroups {
		s.examples[c] = r
	}
	s.fresh = s.fresh || !s.told[c]
}

// news returns the lines that a pipe is due: each problem once, the counts at
// each tenth of the way, and ever rarer signs of life in between.
func (p *Progress) news(now time.Time) string {
	s := &p.lines
	page := NewPage(p.style)
	if s.fresh && len(s.told) < maxTold {
		s.fresh = false
		for _, row := range p.slowest() {
			if row.reason == "" || s.told[row.cause] || len(s.told) == maxTold {
				continue
			}
			// A short wait is routine, as when a Pod shuts down.
			if row.state == v1.Resource_DELETING && (row.age(now) < 2*time.Second || len(s.examples[row.cause].GetBlockers()) == 0) {
				s.fresh = true
				continue
			}
			s.told[row.cause] = true
			// The summary has the evidence and the next steps.
			page.line("", span{row.state.String() + " ", resourceTone(row.state)}, plain(row.label()+": "+p.explain(row)))
		}
	}

	if s.time.IsZero() {
		s.time, s.quiet = now, 15*time.Second
	}
	gone, all := headway(p.counts)
	tenth := 10 * gone / max(all, 1)
	if silent := now.Sub(s.time) >= s.quiet; silent || tenth > s.tenth {
		if silent {
			s.quiet = min(2*s.quiet, 5*time.Minute)
		}
		s.tenth, s.time = tenth, now
		text := "planning"
		if p.job.GetState() != v1.Job_PLANNING {
			text = tallies(p.counts)
		}
		page.line("", dim("["+wholeClock(elapsed(p.job, now))+"] "), plain(text))
	}
	return page.String()
}

// explain gives a row's reason, and its root cause if that adds anything.
func (p *Progress) explain(r *row) string {
	if root := rootCause(p.lines.examples[r.cause].GetBlockers()); !strings.Contains(r.reason, root) {
		return r.reason + leadsTo + root
	}
	return r.reason
}
