package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
	"teardown.dev/teardown/internal/embedded"
)

var jobStates = []string{"planning", "running", "succeeded", "failed", "refused", "cancelled"}

func (a *app) listCommand() *cobra.Command {
	var output format
	var state string
	var limit uint
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls", "jobs"},
		Short:   "List jobs, newest first",
		Long: `List the jobs on this machine or, with --server, those in teardownd that you may
see. A job is idle if it is unfinished and nothing runs it; resume carries on.`,
		Example: `  # Recent jobs
  teardown list

  # The ID of every failed job
  teardown list --state failed --limit 0 -o name`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			wanted := v1.Job_State(v1.Job_State_value[strings.ToUpper(state)])
			if state != "" && wanted == v1.Job_STATE_UNSPECIFIED {
				return badInput("--state %q is not one of %s", state, strings.Join(jobStates, ", "))
			}
			listing, err := a.jobs(command.Context(), wanted, limit)
			if err != nil {
				return err
			}
			return a.showJobs(listing, limit, &output)
		},
	}
	command.Flags().StringVar(&state, "state", "", "only jobs in this `STATE`: "+strings.Join(jobStates, ", "))
	command.Flags().UintVar(&limit, "limit", 50, "show at most `N` jobs; 0 shows all")
	output.register(command.Flags(), formatJSON, formatYAML, formatName)
	return command
}

// jobs returns the jobs in a state: all of them, or enough to know whether there are more than limit.
func (a *app) jobs(ctx context.Context, state v1.Job_State, limit uint) (embedded.Listing, error) {
	var listing embedded.Listing
	if !a.connection.remote() {
		home, err := embedded.FindHome(a.log())
		if err != nil {
			return listing, err
		}
		listing, err = home.List(ctx)
		listing.Jobs = slices.DeleteFunc(listing.Jobs, func(job *v1.Job) bool {
			return state != v1.Job_STATE_UNSPECIFIED && job.GetState() != state
		})
		return listing, err
	}
	conn, err := a.connect(nil)
	if err != nil {
		return listing, err
	}
	defer conn.close()
	request := &v1.ListJobsRequest{State: state, PageSize: 100}
	for {
		page, err := call(ctx, conn, api.ListJobs, request)
		listing.Jobs = append(listing.Jobs, page.GetJobs()...)
		request.PageToken = page.GetNextPageToken()
		hasEnough := limit > 0 && uint(len(listing.Jobs)) > limit
		if request.PageToken == "" || hasEnough {
			return listing, err
		}
	}
}

func (a *app) showJobs(listing embedded.Listing, limit uint, output *format) error {
	for _, err := range listing.Unreadable {
		a.note("warning: " + messageOf(err))
	}
	jobs := listing.Jobs
	if limit > 0 && uint(len(jobs)) > limit {
		jobs = jobs[:limit]
		defer a.note("There are older jobs; --limit 0 shows all.")
	}
	page := a.page(a.outScreen, false)
	switch {
	case output.isDocument():
		return output.writeDocument(a.stdout, &v1.ListJobsResponse{Jobs: jobs})
	case output.name == formatName:
		for _, job := range jobs {
			_, _ = fmt.Fprintln(a.stdout, render.Clean(job.GetId())) // app.exit reports a failed write.
		}
	case len(jobs) == 0:
		a.note("No jobs.")
	default:
		page.Jobs(jobs, listing.Idle, time.Now())
	}
	_, err := page.WriteTo(a.stdout)
	return err
}
