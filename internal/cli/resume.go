package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/embedded"
	"teardown.dev/teardown/internal/kube"
)

func (a *app) resumeCommand() *cobra.Command {
	var result resultFlags
	var wait bool
	command := a.jobCommand(&cobra.Command{
		Use:   "resume JOB",
		Short: "Carry on with a job whose command was killed",
		Long: `Carry on with a job that nothing runs, from its stored plan and with its original
deadlines. It uses the kubeconfig context that the job began with, unless flags
choose another, and goes on only as the same user. Ctrl-C cancels the job.

teardownd resumes its own jobs, so with --server this follows the job. Ctrl-C
still cancels it.`,
		Example: `  # Find the job, and carry on
  teardown list --state running
  teardown resume k3f9xq2mna`,
	}, &result, func(ctx context.Context, conn *serviceConn, job *v1.Job) error {
		if !job.GetDone() && conn.idle() {
			if err := a.resume(ctx, conn, job); err != nil {
				return err
			}
		}
		elsewhere := !job.GetDone() && conn.session != nil && !conn.runsHere()
		if elsewhere {
			a.note("Another command is running this job, so this one only follows it.")
		}
		return a.follow(ctx, conn, job, followOptions{cancelOnInterrupt: !elsewhere, detach: !wait, result: &result})
	})
	inSection(command.Flags(), sectionJob, func(flags *pflag.FlagSet) {
		flags.BoolVar(&wait, "wait", true, "if false, return once every DELETE is accepted")
	})
	result.registerFailIfKept(command.Flags())
	ignoreYes(command.Flags())
	return command
}

// resume runs an idle job here. The runner would end a job that it is given with
// the wrong cluster or user, so that mistake is caught first.
func (a *app) resume(ctx context.Context, conn *serviceConn, job *v1.Job) error {
	config, _, err := a.connection.clusterOfJob(conn.home, job.GetId())
	if err != nil {
		return err
	}
	err = embedded.CheckOwner(ctx, config, job)
	switch {
	case errors.Is(err, embedded.ErrNotOwner):
		return fmt.Errorf("%w; resume it with the cluster and credentials that it began with", err)
	case err != nil && !errors.Is(err, kube.ErrUnavailable): // The runner retries until the cluster is back.
		return fmt.Errorf("job %s was not resumed: %w", job.GetId(), err)
	}
	if err := conn.takeOver(ctx, config); err != nil {
		return err
	}
	return conn.session.Resume(ctx)
}
