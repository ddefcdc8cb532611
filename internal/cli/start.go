package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const sectionJob = "The job"

// startFlags belong to the commands that create a job.
type startFlags struct {
	jobID, requestID string
	wait             bool
	result           resultFlags
}

func (f *startFlags) register(flags *pflag.FlagSet) {
	inSection(flags, sectionJob, func(flags *pflag.FlagSet) {
		flags.BoolVar(&f.wait, "wait", true,
			"if false, return once every DELETE is accepted or, with --server, once the job is planned")
		flags.StringVar(&f.jobID, "job-id", "", "give the job this `ID`, which must be unused")
		flags.StringVar(&f.requestID, "request-id", "",
			"make the command safe to repeat: the same `KEY` and flags give the same job")
	})
	f.result.register(flags)
}

// createGrace is how long an interrupted create may take to answer. Until it does,
// there may be a job whose ID is not known, and which cannot be cancelled.
const createGrace = 3 * time.Second

// start creates a job and follows it.
func (a *app) start(
	ctx context.Context, conn *serviceConn, flags *startFlags, confirmed bool,
	create func(ctx context.Context, jobID, requestID string) (*v1.Job, error),
) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	jobID := flags.jobID
	if conn.session != nil {
		jobID = conn.session.ID
	}
	createCtx, cancel := context.WithCancel(a.shutdownCtx)
	defer cancel()
	stopAfterFunc := context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })
	defer stopAfterFunc()
	job, err := create(createCtx, jobID, cmp.Or(flags.requestID, rand.Text()))
	if err != nil {
		if createCtx.Err() != nil {
			a.note("The job may have been accepted all the same. To find out: " + a.suggestion("teardown list"))
		}
		return err
	}
	// A repeated request may return a job whose process was killed before it finished.
	if conn.session != nil && !job.GetDone() {
		if err := conn.session.Resume(a.shutdownCtx); err != nil {
			return err
		}
	}
	return a.follow(ctx, conn, job, followOptions{
		cancelOnInterrupt: true,
		confirmed:         confirmed,
		detach:            !flags.wait,
		result:            &flags.result,
	})
}
