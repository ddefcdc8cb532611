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

	deleted                objectSummary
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
	switch testResultOf(r) {
	case failed:
		o.failures++
	case skipped:
		o.skipped++
	case passed:
		// These are not counted separately.
	}
	state := r.GetState()
	// With --wait=false, an object that is still being deleted is a problem only if it is blocked.
	stillDeleting := state == v1.Resource_DELETING && (len(r.GetBlockers()) > 0 || !o.Accepted)
	switch {
	case state == v1.Resource_DELETED:
		o.deleted.add(r)
	case state == v1.Resource_KEPT:
		o.kept.add(causeOf(r), r)
		if r.GetAction() != v1.Resource_HOOK {
			o.keptExceptHooks++
		}
	case isProblem(state), stillDeleting:
		o.problems.add(causeOf(r), r)
	}
	if len(r.GetForcedFinalizers()) > 0 {
		o.forced.add(cause{reason: "removed " + strings.Join(r.GetForcedFinalizers(), ", ")}, r)
	}
}

// sortedProblems returns the problems, with causes before their consequences.
func (o *Outcome) sortedProblems() []*group {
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
	byRank := func(a, b *group) int { return cmp.Compare(rank(a), rank(b)) }
	return slices.SortedStableFunc(slices.Values(o.problems.list), byRank)
}

// nextStep returns what to do now, if anything.
func (o *Outcome) nextStep() (purpose, command string) {
	job := o.Job
	switch {
	case job.GetState() == v1.Job_FAILED:
		return "Once the cause is mended, delete what is left:", "teardown retry " + job.GetId()
	case job.GetState() == v1.Job_CANCELLED:
		return "To delete what is left:", "teardown retry " + job.GetId()
	case job.GetDone():
		return "", ""
	case o.Idle && job.GetAllAsked():
		return "Kubernetes has accepted every DELETE. Nothing runs this job now; to see it to its end:",
			"teardown resume " + job.GetId()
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
	if problems := o.sortedProblems(); len(problems) > 0 {
		p.heading("Not gone", bold)
		shown, hidden := truncate(p, problems, maxReasons)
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
	p.hangingLine("", "  ", span{state + " ", jobTone(job.GetState())}, plain(o.resultText()), dim(" ("+o.timing(now)+")"))
	if message := extraMessage(job); message != "" {
		p.line("  ", plain(message))
	}
	if purpose, command := o.nextStep(); command != "" {
		p.line("", plain(purpose))
		p.command("  ", command)
	}
}

var onlyCounts = regexp.MustCompile(`^\d+ [a-z ]+(, \d+ [a-z ]+)*$`)

// extraMessage returns what a job's message says beyond its counts and first problem,
// which a summary has shown already.
func extraMessage(job *v1.Job) string {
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

func (o *Outcome) resultText() string {
	switch o.Job.GetState() {
	case v1.Job_REFUSED:
		return "nothing was changed"
	case v1.Job_PLANNING:
		return "nothing has changed yet"
	default:
		return formatCounts(o.Job.GetCounts())
	}
}

func (o *Outcome) timing(now time.Time) string {
	if o.Idle {
		return "job " + o.Job.GetId()
	}
	return "job " + o.Job.GetId() + ", " + formatDuration(elapsed(o.Job, now))
}

// Header adds which job this is, where it runs, and its warnings.
func (p *Page) Header(job *v1.Job) {
	p.hangingLine("", "  ", dim("Job "), span{job.GetId(), bold},
		plain(withPrefix(": ", job.GetDescription())), dim(withPrefix(", a retry of ", job.GetRetryOf())))
	if server := job.GetCluster().GetServer(); server != "" {
		p.hangingLine("", "  ", dim("Cluster "), span{server, bold}, dim(withPrefix(" as ", job.GetCreator())))
	}
	if !job.GetDone() && job.GetState() != v1.Job_PLANNING {
		p.line("", dim("Plan: "), plain(planSummary(job.GetCounts())))
	}
	p.warnings(job.GetWarnings())
}
