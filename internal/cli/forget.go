package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/embedded"
	"teardown.dev/teardown/store"
)

func (a *app) forgetCommand() *cobra.Command {
	var abandon bool
	command := &cobra.Command{
		Use:   "forget JOB...",
		Short: "Remove the record of finished jobs",
		Long: `Remove the record of finished jobs, and free their IDs. The cluster is not touched.
Finished jobs are forgotten anyway after 30 days, or teardownd's --retention.`,
		Example: `  # Use a job's ID again
  teardown forget pr-1234

  # A killed job whose cluster no longer exists
  teardown forget k3f9xq2mna --abandon`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeJobs,
		RunE: func(command *cobra.Command, ids []string) error {
			if abandon && a.connection.remote() {
				return a.connection.serverConflict("--abandon", "cancel a job in teardownd before you forget it")
			}
			if err := a.rejectLocalJobs(ids...); err != nil {
				return err
			}
			for _, id := range ids {
				if err := a.forget(command.Context(), id, abandon); err != nil {
					return err
				}
				a.note("Forgot job " + id + ".")
			}
			return nil
		},
	}
	command.Flags().BoolVar(&abandon, "abandon", false,
		"also forget an unfinished job that nothing runs; what it stopped is not restored")
	return command
}

func (a *app) forget(ctx context.Context, id string, abandon bool) error {
	if a.connection.remote() {
		conn, err := a.connect(nil)
		if err != nil {
			return err
		}
		defer conn.close()
		_, err = call(ctx, conn, api.DeleteJob, &v1.DeleteJobRequest{Id: id})
		return err
	}
	home, err := embedded.FindHome(a.log())
	if err != nil {
		return err
	}
	err = home.Forget(ctx, id, abandon)
	if errors.Is(err, store.ErrNotDone) {
		return fmt.Errorf("%w; cancel it first", err)
	}
	return err
}
