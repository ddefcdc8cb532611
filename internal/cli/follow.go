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

// followOptions says how to follow a job.
type followOptions struct {
	// cancelOnInterrupt makes Ctrl-C cancel the job. Without it, Ctrl-C only stops following.
	cancelOnInterrupt bool
	// confirmed says that the user has just seen the plan.
	confirmed bool
	// detach is --wait=false.
	detach bool
	result *resultFlags
}

// follow shows a job's progress and then its result, and returns its exit status.
func (a *app) follow(ctx context.Context, conn *serviceConn, job *v1.Job, options followOptions) error {
	progress := render.NewProgress(a.stderr, a.style(a.errScreen, options.result.all), job, options.confirmed)
	canStopFollowing := func(job *v1.Job) bool {
		// An embedded job stops with its process, so it must run until every DELETE has been sent.
		// A job in teardownd only has to be planned.
		plannedOnServer := conn.server != nil && job.GetState() != v1.Job_PLANNING
		return job.GetDone() || (options.detach && (job.GetAllAsked() || plannedOnServer))
	}
	var err error
	if job.GetDone() {
		progress.Observe(&v1.Event{Type: v1.Event_JOB, Job: job})
	} else {
		stop := a.showProgress(progress)
		err = conn.events(ctx, job.GetId(), func(event *v1.Event) bool {
			progress.Observe(event)
			if event.GetType() != v1.Event_JOB {
				return true
			}
			job = event.GetJob()
			return !canStopFollowing(job)
		})
		stop()
	}

	var status error
	switch {
	case errors.Is(err, errIdle):
		status = &exitError{status: exitFailed}
	case errors.Is(err, errInterrupted) && options.cancelOnInterrupt:
		a.note("Cancelling. Press Ctrl-C again to leave at once.")
		job, err = a.cancel(a.shutdownCtx, conn, job)
		if err != nil {
			return a.reportUnfollowed(conn, job, err)
		}
		if job.GetState() == v1.Job_CANCELLED {
			status = errInterrupted
		}
	case err != nil:
		return a.reportUnfollowed(conn, job, err)
	}

	if !job.GetDone() {
		// The last JOB event may be much older than the events of its objects, so read the job again.
		latest, err := conn.job(a.shutdownCtx, job.GetId())
		if err != nil {
			return a.reportUnfollowed(conn, job, err)
		}
		job = latest
	}
	outcome := &render.Outcome{
		Job:      job,
		Accepted: options.detach && status == nil,
		Idle:     !job.GetDone() && (conn.idle() || conn.runsHere()),
	}
	if err := a.showResult(a.shutdownCtx, conn, outcome, options.result); err != nil {
		return err
	}
	if a.stdout.closed() {
		a.note(fmt.Sprintf("Standard output was closed. Job %s is %s.", job.GetId(), job.GetState()))
	}
	return cmp.Or(status, jobError(outcome))
}

// reportUnfollowed says what becomes of a job that is no longer followed.
func (a *app) reportUnfollowed(conn *serviceConn, job *v1.Job, cause error) error {
	page := a.page(a.errScreen, false)
	if conn.runsHere() {
		page.Suggest("Job "+job.GetId()+" has stopped, and is not finished. To carry on:", "teardown resume "+job.GetId())
	} else {
		page.Suggest("No longer following job "+job.GetId()+", which goes on. To follow it again:",
			"teardown watch "+job.GetId())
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
