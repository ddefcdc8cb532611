package render

import (
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// lineState tracks what has been printed so far, when the output is not a terminal.
type lineState struct {
	// examples holds an object of each cause, with its blockers.
	examples map[cause]*v1.Resource
	reported map[cause]bool
	// hasUnreported is set while some cause may not have been printed.
	hasUnreported bool
	// The counts are printed again when another tenth of the objects is gone, or after countsInterval.
	lastTenth      int32
	lastCountsTime time.Time
	countsInterval time.Duration
}

// maxReportedProblems bounds the problems that are printed before the summary.
const maxReportedProblems = 10

func (state *lineState) recordProblem(r *v1.Resource) {
	if state.examples == nil {
		state.examples = map[cause]*v1.Resource{}
		state.reported = map[cause]bool{}
	}
	c := causeOf(r)
	old, known := state.examples[c]
	hasNewRootCause := known && len(r.GetBlockers()) > 0 && rootCause(old.GetBlockers()) != rootCause(r.GetBlockers())
	if hasNewRootCause || (!known && len(state.examples) < maxGroups) {
		state.examples[c] = r
	}
	state.hasUnreported = state.hasUnreported || !state.reported[c]
}

// pipeLines returns the next lines for output that is not a terminal: each problem once, the counts
// at each tenth of the way, and the counts again at growing intervals while nothing changes.
func (p *Progress) pipeLines(now time.Time) string {
	state := &p.lines
	page := NewPage(p.style)
	if state.hasUnreported && len(state.reported) < maxReportedProblems {
		state.hasUnreported = false
		for _, row := range p.rowsByAge() {
			if row.reason == "" || state.reported[row.cause] || len(state.reported) == maxReportedProblems {
				continue
			}
			// A short wait is routine, as when a Pod shuts down.
			isRoutine := row.age(now) < 2*time.Second || len(state.examples[row.cause].GetBlockers()) == 0
			if row.state == v1.Resource_DELETING && isRoutine {
				state.hasUnreported = true
				continue
			}
			state.reported[row.cause] = true
			// The summary has the evidence and the next steps.
			page.line("", span{row.state.String() + " ", resourceTone(row.state)}, plain(row.label()+": "+p.explain(row)))
		}
	}

	if state.lastCountsTime.IsZero() {
		state.lastCountsTime = now
		state.countsInterval = 15 * time.Second
	}
	gone, all := deletedOfTotal(p.counts)
	tenth := 10 * gone / max(all, 1)
	intervalPassed := now.Sub(state.lastCountsTime) >= state.countsInterval
	if intervalPassed || tenth > state.lastTenth {
		if intervalPassed {
			state.countsInterval = min(2*state.countsInterval, 5*time.Minute)
		}
		state.lastTenth = tenth
		state.lastCountsTime = now
		text := "planning"
		if p.job.GetState() != v1.Job_PLANNING {
			text = formatCounts(p.counts)
		}
		page.line("", dim("["+formatWholeDuration(elapsed(p.job, now))+"] "), plain(text))
	}
	return page.String()
}

// explain gives a row's reason, and its root cause if that adds anything.
func (p *Progress) explain(r *row) string {
	if root := rootCause(p.lines.examples[r.cause].GetBlockers()); !strings.Contains(r.reason, root) {
		return r.reason + causeSeparator + root
	}
	return r.reason
}
