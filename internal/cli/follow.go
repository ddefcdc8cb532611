package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

// following says how to follow a job.
type following struct {
	// owner says that Ctrl-C cancels the job, and does not only leave it.
	owner bool
	// confirmed says that the user has just seen the plan.
	confirmed bool
	// detach is --wait=false.
	detach bool
	result *resultFlags
}

// follow shows a job's progress and then its result, and returns its exit status.
func (a *app) follow(ctx context.Context, l *link, job *v1.Job, how following) error {
	progress := render.NewProgress(a.stderr, a.style(a.errScreen, how.result.all), job, how.confirmed)
	far := func(job *v1.Job) bool {
		// An embedded job stops with its process, so it must get as far as Kubernetes can finish alone.
		return job.GetDone() || how.detach && (job.GetAllAsked() || l.server != nil && job.GetState() != v1.Job_PLANNING)
	}
	var err error
	if job.GetDone() {
		progress.Observe(&v1.Event{Type: v1.Event_JOB, Job: job})
	} else {
		stop := a.showProgress(progress)
		err = l.events(ctx, job.GetId(), func(event *v1.Event) bool {
			progress.Observe(event)
			if event.GetType() != v1.Event_JOB {
				return true
			}
			job = event.GetJob()
			return !far(job)
		})
		stop()
	}

	var status error
	switch {
	case err == nil:
	case errors.Is(err, errIdle):
		status = &exitError{status: exitFailed}
	case errors.Is(err, errInterrupted) && how.owner:
		a.note("Cancelling. Press Ctrl-C again to leave at once.")
		job, err = a.cancel(a.patient, l, job)
		if err != nil {
			return a.leave(l, job, err)
		}
		if job.GetState() == v1.Job_CANCELLED {
			status = errInterrupted
		}
	default:
		return a.leave(l, job, err)
	}

	if !job.GetDone() {
		// The last event of the job's own may be far behind its objects.
		latest, err := l.job(a.patient, job.GetId())
		if err != nil {
			return a.leave(l, job, err)
		}
		job = latest
	}
	outcome := &render.Outcome{Job: job, Accepted: how.detach && status == nil, Idle: !job.GetDone() && (l.idle() || l.runsHere())}
	if err := a.showResult(a.patient, l, outcome, how.result); err != nil {
		return err
	}
	if a.stdout.closed() {
		a.note(fmt.Sprintf("Standard output was closed. Job %s is %s.", job.GetId(), job.GetState()))
	}
	return cmp.Or(status, jobError(outcome))
}

// leave says what becomes of a job that is no longer followed.
func (a *app) leave(l *link, job *v1.Job, cause error) error {
	page := a.page(a.errScreen, false)
	if l.runsHere() {
		page.Suggest("Job "+job.GetId()+" has stopped, and is not finished. To carry on:", "teardown resume "+job.GetId())
	} else {
		page.Suggest("No longer following job "+job.GetId()+", which goes on. To follow it again:", "teardown watch "+job.GetId())
	}
	a.stderr.Print(page.String())
	return cause
}

// showProgress keeps progress drawn until stop is called. The first drawing comes
// after one interval, so a quick job shows none.
func (a *app) showProgress(progress *render.Progress) (stop func()) {
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(progress.Interval())
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				progress.Tick(now)
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		progress.Close()
	}
}
