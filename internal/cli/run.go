package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/embedded"
)

type runFlags struct {
	spec             specFlags
	start            startFlags
	yes, interactive bool
	dryRun           string
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	command := &cobra.Command{
		Use:        "run " + targetUsage,
		Aliases:    []string{"delete"},
		SuggestFor: []string{"rm", "remove", "uninstall", "destroy"},
		Short:      "Delete objects, and wait until they are gone",
		Long: `Show the cluster and the plan, ask, and then delete what was confirmed. Without
a terminal, run needs --yes.

Ctrl-C cancels the job; DELETEs that were accepted cannot be taken back. If the
command is killed, resume carries on.`,
		Example: `  # What a manifest created, with its dependents
  teardown run -f app.yaml -n shop

  # By label, as with kubectl delete
  teardown delete deploy,svc -l app=web

  # A Helm release, but not its data
  teardown run --helm-release web -n shop --keep pvc

  # In a pipeline
  teardown run namespace/pr-1234 --yes --fail-if-kept --timeout 15m --report junit=teardown.xml`,
		ValidArgsFunction: a.completeObjects,
		RunE: func(command *cobra.Command, args []string) error {
			return a.run(command.Context(), &flags, args)
		},
	}
	flags.spec.register(command.Flags())
	inSection(command.Flags(), sectionJob, func(set *pflag.FlagSet) {
		set.BoolVarP(&flags.yes, "yes", "y", false, "do not ask")
		set.StringVar(&flags.dryRun, "dry-run", "none", "only show the plan; `MODE` client and server mean the same")
		set.Lookup("dry-run").NoOptDefVal = "server"
		set.BoolVarP(&flags.interactive, "interactive", "i", false, "ask, which is the default")
		set.Lookup("interactive").Hidden = true
	})
	flags.start.register(command.Flags())
	flags.start.result.registerFailIfKept(command.Flags())
	return command
}

func (a *app) run(ctx context.Context, flags *runFlags, args []string) error {
	spec, err := a.spec(ctx, &flags.spec, args)
	if err != nil {
		return err
	}
	switch flags.dryRun {
	case "none", "false":
		// Not a dry run.
	case "client", "server", "true":
		return a.showPlan(ctx, spec, &flags.start.result)
	default:
		return badInput("--dry-run %q is not none, client or server", flags.dryRun)
	}
	if err := flags.start.result.checkReports(); err != nil {
		return err
	}
	confirmFirst := !flags.yes || flags.interactive
	if confirmFirst {
		spec.PlanDigest, err = a.confirm(ctx, spec, flags)
		if err != nil {
			return err
		}
	} else if err := a.previewHelmStore(ctx, spec); err != nil {
		return err
	}

	conn, err := a.connect(func(home *embedded.Home) (*embedded.Session, error) {
		config, origin, err := a.connection.cluster()
		if err != nil {
			return nil, err
		}
		return home.Create(ctx, embedded.NewJob{
			ID:        flags.start.jobID,
			RequestID: flags.start.requestID,
			Origin:    origin,
			Cluster:   config,
		})
	})
	if err != nil {
		return err
	}
	defer conn.close()
	create := func(ctx context.Context, jobID, requestID string) (*v1.Job, error) {
		return call(ctx, conn, api.CreateJob, &v1.CreateJobRequest{Spec: spec, JobId: jobID, RequestId: requestID})
	}
	return a.start(ctx, conn, &flags.start, confirmFirst, create)
}
