package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

func (a *app) cancelCommand() *cobra.Command {
	result := resultFlags{quiet: true}
	return a.jobCommand(&cobra.Command{
		Use:   "cancel JOB",
		Short: "Stop a job",
		Long: `Stop a job, and wait until it has stopped. DELETEs that were accepted cannot be
taken back. Flux and Argo CD objects that the job had stopped are restored.`,
		Example: `  # Stop a job that runs in another terminal, or that was killed
  teardown cancel k3f9xq2mna`,
	}, &result, func(ctx context.Context, conn *serviceConn, job *v1.Job) error {
		if job.GetDone() {
			a.note("Job " + job.GetId() + " had already ended.")
		}
		job, err := a.cancel(ctx, conn, job)
		if err != nil {
			return err
		}
		return a.showResult(ctx, conn, &render.Outcome{Job: job}, &result)
	})
}

// cancel stops a job, and returns its last known status even when it fails.
func (a *app) cancel(ctx context.Context, conn *serviceConn, job *v1.Job) (*v1.Job, error) {
	// This cannot use call. If the process that runs the job exits before it answers, the job
	// has either ended or become idle, and this process must take over an idle job first.
	retry := retryState{timeout: callRetryTimeout}
	for !job.GetDone() {
		if conn.idle() {
			latest, err := conn.job(ctx, job.GetId())
			if err != nil {
				return job, err
			}
			if latest.GetDone() {
				return latest, nil
			}
			config, _, err := a.connection.clusterOfJob(conn.home, job.GetId())
			if err == nil {
				err = conn.takeOver(ctx, config)
			}
			if err != nil {
				return job, fmt.Errorf("cancelling needs the cluster, to restore what the job stopped: %w", err)
			}
		}
		stopped, err := conn.client().CancelJob(ctx, &v1.CancelJobRequest{Id: job.GetId()})
		if err == nil {
			return stopped, nil
		}
		if err := conn.prepareRetry(ctx, &retry, err); err != nil {
			return job, err
		}
	}
	return job, nil
}
