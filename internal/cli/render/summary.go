package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Outcome is a job with a digest of its objects, whose size does not grow with them.
type Outcome struct {
	// Job is the job's status.
	Job *v1.Job
	// Idle says that the job is unfinished, and that no process runs it.
	Idle bool
	// Accepted says that the caller chose not to wait for the job's end.
	Accepted bool
	// FailIfKept says that the caller takes a kept object for a failure.
	FailIfKept bool

	deleted                crowd
	kept, forced, problems groups
	objects                int
	failures, skipped      int
	// A hook that has run and stays is KEPT too, but nobody asked for it to go.
	keptExceptHooks int
}

// KeptFailure says why --fail-if-kept fails a job that would pass without it, or returns "".
func (o *Outcome) KeptFailure() string {
	failedAnyway := o.Job.GetDone() && o.Job.GetState() != v1.Job_SUCCEEDED
	if !o.FailIfKept || failedAnyway || o.keptExceptHooks == 0 {
		return ""
	}
	return fmt.Sprintf("the job kept %d of its objects, and --fail-if-kept was given", o.keptExceptHooks)
}

// Add takes one of the job's objects into account.
func (o *Outcome) Add(r *v1.Resource) {
	o.objects++
	switch verdictOf(r) {
	case failed:
		o.failures++
	case skipped:
		o.skipped++
	case passed:
	}
	switch state := r.GetState(); {
	case state == v1.Resource_DELETED:
		o.deleted.add(r)
	case state == v1.Resource_KEPT:
		o.kept.add(causeOf(r), r)
		if r.GetAction() != v1.Resource_HOOK {
			o.keptExceptHooks++
		}
	case isProblem(state), state == v1.Resource_DELETING && (len(r.GetBlockers()) > 0 || !o.Accepted):
		o.problems.add(causeOf(r), r)
	}
	if len(r.GetForcedFinalizers()) > 0 {
		o.forced.add(cause{reason: "removed " + strings.Join(r.GetForcedFinalizers(), ", ")}, r)
	}
}

// stayed returns the problems, with causes before their consequences.
func (o *Outcome) stayed() []*group {
	if o.Job.GetState() == v1.Job_REFUSED {
		return nil
	}
	rank := func(g *group) int {
		switch {
		case g.state == v1.Resource_SKIPPED:
			return 2
		case g.example == nil:
			return 1
		default:
			return 0
		}
	}
	return slices.SortedStableFunc(slices.Values(o.problems.list), func(a, b *group) int { return cmp.Compare(rank(a), rank(b)) })
}

// next returns what to do now, if anything.
func (o *Outcome) next() (purpose, command string) {
	job := o.Job
	switch {
	case job.GetState() == v1.Job_FAILED:
		return "Once the cause is mended, delete what is left:", "teardown retry " + job.GetId()
	case job.GetState() == v1.Job_CANCELLED:
		return "To delete what is left:", "teardown retry " + job.GetId()
	case job.GetDone():
		return "", ""
	case o.Idle && job.GetAllAsked():
		return "Kubernetes has accepted every DELETE. Nothing runs this job now; to see it to its end:", "teardown resume " + job.GetId()
	case o.Idle:
		return "Nothing runs this job now. To carry on:", "teardown resume " + job.GetId()
	default:
		return "To follow it:", "teardown watch " + job.GetId()
	}
}

// Summary adds what went, what stayed and why, and what to do next.
func (p *Page) Summary(o *Outcome, now time.Time) {
	job := o.Job
	if o.deleted.size > 0 {
		p.heading("Deleted", bold)
		limit := 12
		if p.style.All {
			limit = len(o.deleted.kinds)
		}
		text := o.deleted.byKind(limit)
		if o.deleted.size == 1 {
			text = o.deleted.label()
		}
		p.line("  ", plain(text))
	}
	if job.GetState() != v1.Job_REFUSED {
		p.reasons("Kept", "1;"+green, o.kept.list)
	}
	p.reasons("Forced (what these finalizers guarded may have leaked)", "1;"+yellow, o.forced.list)
	p.leftovers("Left behind", job.GetLeftovers(), int(job.GetLeftoverCount()))
	if stayed := o.stayed(); len(stayed) > 0 {
		p.heading("Not gone", bold)
		shown, hidden := few(p, stayed, maxReasons)
		for _, g := range shown {
			p.problem("  ", g)
		}
		p.more("  ", hidden)
	}
	p.Uninspected(job.GetUninspected())
	p.Refusals(job.GetRefusals())

	p.gap()
	state := job.GetState().String()
	if o.Accepted && !job.GetDone() {
		state = "ACCEPTED"
	}
	p.hang("", "  ", span{state + " ", jobTone(job.GetState())}, plain(o.verdict()), dim(" ("+o.timing(now)+")"))
	if message := ending(job); message != "" {
		p.line("  ", plain(message))
	}
	if purpose, command := o.next(); command != "" {
		p.line("", plain(purpose))
		p.command("  ", command)
	}
}

var onlyCounts = regexp.MustCompile(`^\d+ [a-z ]+(, \d+ [a-z ]+)*$`)

// ending returns what a job's message says beyond its counts and first problem,
// which a summary has shown already.
func ending(job *v1.Job) string {
	if job.GetState() != v1.Job_FAILED && job.GetState() != v1.Job_CANCELLED {
		return ""
	}
	message := job.GetMessage()
	if problems := job.GetProblems(); len(problems) > 0 {
		message, _, _ = strings.Cut(message, "; "+title(problems[0])+": ")
	}
	if cause, counts, _ := strings.Cut(message, ": "); onlyCounts.MatchString(counts) {
		message = cause
	}
	if onlyCounts.MatchString(message) || strings.EqualFold(message, job.GetState().String()) {
		return ""
	}
	return message
}

func (o *Outcome) verdict() string {
	switch o.Job.GetState() {
	case v1.Job_REFUSED:
		return "nothing was changed"
	case v1.Job_PLANNING:
		return "nothing has changed yet"
	default:
		return tallies(o.Job.GetCounts())
	}
}

func (o *Outcome) timing(now time.Time) string {
	if o.Idle {
		return "job " + o.Job.GetId()
	}
	return "job " + o.Job.GetId() + ", " + clock(elapsed(o.Job, now))
}

// Header adds which job this is, where it runs, and its warnings.
func (p *Page) Header(job *v1.Job) {
	p.hang("", "  ", dim("Job "), span{job.GetId(), bold}, plain(after(": ", job.GetDescription())), dim(after(", a retry of ", job.GetRetryOf())))
	if server := job.GetCluster().GetServer(); server != "" {
		p.hang("", "  ", dim("Cluster "), span{server, bold}, dim(after(" as ", job.GetCreator())))
	}
	if !job.GetDone() && job.GetState() != v1.Job_PLANNING {
		p.line("", dim("Plan: "), plain(intent(job.GetCounts())))
	}
	p.warnings(job.GetWarnings())
}
