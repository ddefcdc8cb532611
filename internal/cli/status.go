package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

// jobCommand sets up a command whose only argument is a job ID. It reads the job, then calls run.
func (a *app) jobCommand(
	command *cobra.Command, result *resultFlags, run func(context.Context, *serviceConn, *v1.Job) error,
) *cobra.Command {
	command.Args = requireOneJobID
	command.ValidArgsFunction = a.completeJobs
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := result.checkReports(); err != nil {
			return err
		}
		ctx := command.Context()
		conn, err := a.connectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		defer conn.close()
		job, err := conn.job(ctx, args[0])
		if err != nil {
			return err
		}
		if result.failIfKept && job.GetRetryOf() != "" {
			return badInput("--fail-if-kept does not work for a retry, which leaves out what job %s kept; "+
				"to check that everything is gone, repeat the run", job.GetRetryOf())
		}
		return run(ctx, conn, job)
	}
	result.register(command.Flags())
	return command
}

func requireOneJobID(command *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one job's ID; %s list shows them", command.Name(), command.Root().CommandPath())
	}
	return nil
}

func (a *app) statusCommand() *cobra.Command {
	var result resultFlags
	return a.jobCommand(&cobra.Command{
		Use:   "status JOB",
		Short: "Show where a job stands",
		Long: `Show what a job has deleted, what is left and why.

The exit status is 0 if the job could be read, whatever its state. For the job's
own exit status, use watch.`,
		Example: `  # What is left, and why
  teardown status k3f9xq2mna

  # Every object that timed out
  teardown status k3f9xq2mna -o json | jq '.resources[] | select(.state == "TIMED_OUT")'`,
	}, &result, func(ctx context.Context, conn *serviceConn, job *v1.Job) error {
		if result.format.name == formatText {
			page := a.page(a.outScreen, result.all)
			page.Header(job)
			if _, err := fmt.Fprintln(a.stdout, page); err != nil {
				return err
			}
		}
		outcome := &render.Outcome{Job: job, Idle: conn.idle() && !job.GetDone()}
		result.quiet = !outcome.Idle
		return a.showResult(ctx, conn, outcome, &result)
	})
}
