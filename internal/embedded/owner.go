package embedded

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

// ErrNotOwner is the error for credentials of another user or cluster than a job's.
var ErrNotOwner = errors.New("belongs to")

// CheckOwner asks the cluster whether config reaches a job's cluster as its creator.
func CheckOwner(ctx context.Context, config *rest.Config, job *v1.Job) error {
	cluster, err := kube.Connect(config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	client := cluster.Self()
	here, err := client.Identify(ctx)
	if err != nil {
		return err
	}
	if there := job.GetCluster(); !kube.SameCluster(there, here) {
		return fmt.Errorf("the cluster differs: job %s %w the cluster %s at %s, not %s at %s",
			job.GetId(), ErrNotOwner, there.GetId(), there.GetServer(), here.GetId(), here.GetServer())
	}
	caller, err := client.Caller(ctx)
	if err != nil {
		return err
	}
	creator := job.GetCreator()
	bothKnown := creator != kube.UnknownUser && caller.User != kube.UnknownUser
	if bothKnown && caller.User != creator {
		return fmt.Errorf("job %s %w %s, not %s", job.GetId(), ErrNotOwner, creator, caller.User)
	}
	return nil
}
