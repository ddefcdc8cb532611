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
		flags.BoolVar(&f.wait, "wait", true, "if false, return once every DELETE is accepted or, with --server, once the job is planned")
		flags.StringVar(&f.jobID, "job-id", "", "give the job this `ID`, which must be unused")
		flags.StringVar(&f.requestID, "request-id", "", "make the command safe to repeat: the same `KEY` and flags give the same job")
	})
	f.result.register(flags)
}

// createGrace is how long an interrupted create may take to answer. Until it does,
// there may be a job whose ID is not known, and which cannot be cancelled.
const createGrace = 3 * time.Second

// start creates a job and follows it.
func (a *app) start(
	ctx context.Context, l *link, flags *startFlags, confirmed bool,
	create func(ctx context.Context, jobID, requestID string) (*v1.Job, error),
) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	jobID := flags.jobID
	if l.session != nil {
		jobID = l.session.ID
	}
	lenient, cancel := context.WithCancel(a.patient)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	job, err := create(lenient, jobID, cmp.Or(flags.requestID, rand.Text()))
	if err != nil {
		if lenient.Err() != nil {
			a.note("The job may have been accepted all the same. To find out: " + a.suggestion("teardown list"))
		}
		return err
	}
	// A repeated request may have found its job left unfinished by a kill.
	if l.session != nil && !job.GetDone() {
		if err := l.session.Resume(a.patient); err != nil {
			return err
		}
	}
	return a.follow(ctx, l, job, following{owner: true, confirmed: confirmed, detach: !flags.wait, result: &flags.result})
}
