package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

const targetUsage = "[-f FILE] [TYPE/NAME...] [TYPE NAME...] [TYPE -l SELECTOR] [flags]"

func (a *app) planCommand() *cobra.Command {
	var flags specFlags
	var result resultFlags
	command := &cobra.Command{
		Use:   "plan " + targetUsage,
		Short: "Show what would be deleted, why, and in what order",
		Long: `Show what run would do with the same flags, and change nothing.

The plan is a tree that says why each object is in the job and what it waits for,
followed by what is kept, warnings and refusals. A refused plan exits with 3.`,
		Example: `  # Everything that goes with a Namespace
  teardown plan namespace/pr-1234

  # A Helm release without its claims, with every object listed
  teardown plan --helm-release web -n shop --keep pvc --show-all

  # A graph to paste into a pull request
  teardown plan -k overlays/preview -o mermaid`,
		ValidArgsFunction: a.completeObjects,
		RunE: func(command *cobra.Command, args []string) error {
			spec, err := a.spec(command.Context(), &flags, args)
			if err != nil {
				return err
			}
			return a.showPlan(command.Context(), spec, &result)
		},
	}
	flags.register(command.Flags())
	inSection(command.Flags(), sectionOutput, func(flags *pflag.FlagSet) {
		result.registerView(flags, formatJSON, formatYAML, formatName, formatMermaid)
	})
	// Accept --yes, so that any run command can be previewed by replacing "run" with "plan".
	ignoreYes(command.Flags())
	return command
}

// ignoreYes accepts --yes in a command that asks no question.
func ignoreYes(flags *pflag.FlagSet) {
	flags.BoolP("yes", "y", false, "no effect")
	flags.Lookup("yes").Hidden = true
}

func (a *app) plan(ctx context.Context, spec *v1.Spec) (*v1.Plan, error) {
	conn, err := a.connectToCluster()
	if err != nil {
		return nil, err
	}
	defer conn.close()
	planning := &v1.Job{State: v1.Job_PLANNING, CreateTime: timestamppb.Now()}
	stopProgress := a.showProgress(render.NewProgress(a.stderr, a.style(a.errScreen, false), planning, false))
	defer stopProgress()
	plan, err := call(ctx, conn, api.PlanJob, &v1.PlanJobRequest{Spec: spec})
	if err != nil {
		return nil, err
	}
	return plan, checkHelmStore(spec, plan)
}

func (a *app) showPlan(ctx context.Context, spec *v1.Spec, result *resultFlags) error {
	plan, err := a.plan(ctx, spec)
	if err != nil {
		return err
	}
	switch result.format.name {
	case formatText:
		page := a.page(a.outScreen, result.all)
		page.Plan(plan)
		page.Digest(plan)
		_, err = page.WriteTo(a.stdout)
	case formatMermaid:
		_, err = io.WriteString(a.stdout, render.Mermaid(plan, result.all))
	case formatName:
		var names strings.Builder
		for _, r := range plan.GetResources() {
			if r.GetAction() == v1.Resource_DELETE || r.GetAction() == v1.Resource_AWAIT {
				fmt.Fprintln(&names, render.TypedName(r))
			}
		}
		// The names of a refused plan must not reach a script that would delete them.
		if len(plan.GetRefusals()) == 0 {
			_, err = io.WriteString(a.stdout, names.String())
		}
	default:
		err = result.format.writeDocument(a.stdout, plan)
	}
	if err != nil || len(plan.GetRefusals()) == 0 {
		return err
	}
	if result.format.name != formatText {
		page := a.page(a.errScreen, result.all)
		page.Refusals(plan.GetRefusals())
		a.stderr.Print(page.String())
	}
	return refusalError(plan.GetRefusals())
}
