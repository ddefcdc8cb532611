package cli

import (
	"context"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/embedded"
)

func (a *app) retryCommand() *cobra.Command {
	var policy policyFlags
	var start startFlags
	command := &cobra.Command{
		Use:   "retry JOB",
		Short: "Start a new job for what a finished one left",
		Long: `Start a new job for what a failed, cancelled or refused job left. It does not ask
again. Timeouts replace the old job's, and rules are added to them.`,
		Example: `  # Once the cause is mended
  teardown retry k3f9xq2mna

  # Give up on a controller that is gone for good
  teardown retry k3f9xq2mna --remove-finalizer example.com/cleanup --resource-timeout 10s`,
		Args:              requireOneJobID,
		ValidArgsFunction: a.completeJobs,
		RunE: func(command *cobra.Command, args []string) error {
			return a.retry(command.Context(), args[0], &policy, &start)
		},
	}
	policy.register(command.Flags())
	start.register(command.Flags())
	ignoreYes(command.Flags())
	return command
}

func (a *app) retry(ctx context.Context, id string, policy *policyFlags, flags *startFlags) error {
	changes := &v1.Spec{}
	if err := policy.apply(changes); err != nil {
		return err
	}
	if err := flags.result.checkReports(); err != nil {
		return err
	}
	if err := a.rejectLocalJobs(id); err != nil {
		return err
	}
	conn, err := a.connect(func(home *embedded.Home) (*embedded.Session, error) {
		config, origin, err := a.connection.clusterOfJob(home, id)
		if err != nil {
			return nil, err
		}
		return home.Create(ctx, embedded.NewJob{
			ID:        flags.jobID,
			RequestID: flags.requestID,
			RetryOf:   id,
			Origin:    origin,
			Cluster:   config,
		})
	})
	if err != nil {
		return err
	}
	defer conn.close()
	return a.start(ctx, conn, flags, false, func(ctx context.Context, jobID, requestID string) (*v1.Job, error) {
		return call(ctx, conn, api.RetryJob, &v1.RetryJobRequest{
			Id:               id,
			JobId:            jobID,
			RequestId:        requestID,
			ResourceTimeout:  changes.GetResourceTimeout(),
			Timeout:          changes.GetTimeout(),
			Rules:            changes.GetRules(),
			Allow:            changes.GetAllow(),
			IncludeInstances: changes.GetIncludeInstances(),
			MaxObjects:       changes.GetMaxObjects(),
			NoHooks:          changes.GetNoHooks(),
			Prune:            changes.Prune,
		})
	})
}
