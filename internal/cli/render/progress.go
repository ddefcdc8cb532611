package render

import (
	"sync"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Progress shows a job's events as they come: a live view on a terminal, and a
// few plain lines in a pipe. An event only updates its tables, and drawing is left
// to Tick, so the cost of showing a job does not follow its rate of events.
type Progress struct {
	console *Console
	style   Style

	mu            sync.Mutex
	job           *v1.Job
	counts        *v1.Counts
	headerPrinted bool
	// confirmed says that the user has just seen the plan, so the header can be short.
	confirmed bool
	// unfinished holds the objects that are being deleted, are blocked or have failed.
	unfinished map[int32]*v1.Resource
	notes      map[v1.Event_Type]int
	lines      lineState
}

// A job may stop or force thousands of objects. The summary counts the forced ones.
const (
	maxNotes  = 20
	maxForced = 3
)

// NewProgress starts to show a job. If its plan has just been confirmed, the
// cluster and the warnings are not repeated.
func NewProgress(console *Console, style Style, job *v1.Job, confirmed bool) *Progress {
	return &Progress{
		console: console, style: style, job: job, counts: job.GetCounts(), confirmed: confirmed,
		unfinished: map[int32]*v1.Resource{}, notes: map[v1.Event_Type]int{},
	}
}

// Interval is how often Tick wants to be called.
func (p *Progress) Interval() time.Duration {
	if p.console.Size != nil {
		return 125 * time.Millisecond
	}
	return time.Second
}

// Observe takes in the next event.
func (p *Progress) Observe(event *v1.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if event.GetCounts() != nil {
		p.counts = event.GetCounts()
	}
	switch event.GetType() {
	case v1.Event_JOB:
		p.job = event.GetJob()
		p.counts = p.job.GetCounts()
		p.printHeader()
	case v1.Event_RESOURCE, v1.Event_BLOCKED:
		p.track(event.GetResource())
	case v1.Event_FORCED, v1.Event_NOTE:
		p.note(event)
	case v1.Event_TYPE_UNSPECIFIED:
		// There is nothing to show.
	}
}

func (p *Progress) printHeader() {
	if p.headerPrinted || p.job.GetState() == v1.Job_PLANNING {
		return
	}
	p.headerPrinted = true
	page := NewPage(p.style)
	if p.confirmed {
		page.line("", dim("Job "), span{p.job.GetId(), bold})
	} else {
		page.Header(p.job)
	}
	p.console.Print(page.String() + "\n")
}

func (p *Progress) track(r *v1.Resource) {
	state := r.GetState()
	// A Namespace stays pending while a kind in it cannot be read, or its dry run gets no answer.
	blocked := state == v1.Resource_PENDING && len(r.GetBlockers()) > 0
	failed := isProblem(state) && state != v1.Resource_SKIPPED
	if state != v1.Resource_DELETING && !blocked && !failed {
		delete(p.unfinished, r.GetIndex())
		return
	}
	// Keep only what is drawn: 100,000 objects may be stuck at once.
	trimmed := &v1.Resource{
		Kind: r.GetKind(), Namespace: r.GetNamespace(), Name: r.GetName(), Index: r.GetIndex(),
		State: r.GetState(), Reason: causeOf(r).reason, StartTime: r.GetStartTime(), Deadline: r.GetDeadline(),
	}
	p.unfinished[r.GetIndex()] = trimmed
	if trimmed.GetReason() != "" {
		p.lines.recordProblem(r)
	}
}

func (p *Progress) note(event *v1.Event) {
	label := span{}
	limit := maxNotes
	if event.GetType() == v1.Event_FORCED {
		label = span{"FORCED ", yellow}
		limit = maxForced
	}
	page := NewPage(p.style)
	p.notes[event.GetType()]++
	if p.notes[event.GetType()] <= limit || p.style.All {
		page.hangingLine("", "  ", label, plain(event.GetMessage()))
	} else if p.notes[event.GetType()] == limit+1 {
		page.line("", label, dim("… and more; watch --events has them all"))
	}
	p.console.Print(page.String())
}

// Tick draws what has changed.
func (p *Progress) Tick(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.console.Size != nil {
		p.console.show(p.view(now))
	} else {
		p.console.Print(p.pipeLines(now))
	}
}

// Close removes the live view.
func (p *Progress) Close() { p.console.show("") }
