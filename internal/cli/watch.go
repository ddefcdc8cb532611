package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

func (a *app) watchCommand() *cobra.Command {
	var result resultFlags
	var events bool
	command := a.jobCommand(&cobra.Command{
		Use:   "watch JOB",
		Short: "Follow a job to its end",
		Long: `Follow a job to its end, and exit with its status. A lost connection is mended
without missing an event. Ctrl-C leaves the job running.`,
		Example: `  # Follow a job that runs in another terminal
  teardown watch k3f9xq2mna

  # Log every event of a job in teardownd
  teardown watch k3f9xq2mna --server teardown.example.com:9090 --events > events.jsonl`,
	}, &result, func(ctx context.Context, conn *serviceConn, job *v1.Job) error {
		if !events {
			return a.follow(ctx, conn, job, followOptions{result: &result})
		}
		if result.format.name != formatText || len(result.reports) > 0 {
			return badInput("--events does not go with -o or --report")
		}
		return a.printEvents(ctx, conn, job, result.failIfKept)
	})
	inSection(command.Flags(), sectionOutput, func(flags *pflag.FlagSet) {
		flags.BoolVar(&events, "events", false, "print every event from the first, as one line of JSON each")
	})
	result.registerFailIfKept(command.Flags())
	return command
}

func (a *app) printEvents(ctx context.Context, conn *serviceConn, job *v1.Job, failIfKept bool) error {
	var writeErr error
	err := conn.events(ctx, job.GetId(), func(event *v1.Event) bool {
		if event.GetType() == v1.Event_JOB {
			job = event.GetJob()
		}
		writeErr = render.JSONLine(a.stdout, event)
		return writeErr == nil && a.stdout.err == nil && !event.GetJob().GetDone()
	})
	if errors.Is(err, errIdle) {
		return fmt.Errorf("%w; to carry on: %s", err, a.suggestion("teardown resume "+job.GetId()))
	}
	if err := errors.Join(err, writeErr); err != nil {
		return err
	}
	if !job.GetDone() {
		// The output closed before the job ended, so the last event seen may be out of date.
		job, err = conn.job(ctx, job.GetId())
		if err != nil {
			return err
		}
		if !job.GetDone() {
			closedErr := fmt.Errorf("standard output was closed, and job %s is still %s", job.GetId(), job.GetState())
			return cmp.Or(a.stdout.failure(), closedErr)
		}
	}
	outcome := &render.Outcome{Job: job, FailIfKept: failIfKept}
	if failIfKept {
		for r, err := range conn.resources(ctx, job) {
			if err != nil {
				return err
			}
			outcome.Add(r)
		}
	}
	return jobError(outcome)
}
