package cli

import (
	"bufio"
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

const sectionOutput = "Output"

// resultFlags say how to show a job or a plan.
type resultFlags struct {
	format  format
	all     bool
	reports reports
	// quiet leaves out the summary when -o replaces it.
	quiet bool
	// failIfKept makes a job that kept anything a failure of the command.
	failIfKept bool
}

func (f *resultFlags) registerView(flags *pflag.FlagSet, formats ...string) {
	f.format.register(flags, formats...)
	flags.BoolVar(&f.all, "show-all", false, "do not fold or shorten long lists")
}

func (f *resultFlags) register(flags *pflag.FlagSet) {
	inSection(flags, sectionOutput, func(flags *pflag.FlagSet) {
		f.registerView(flags, formatJSON, formatYAML, formatName)
		flags.Var(&f.reports, "report", "also write a report: `KIND=FILE`, where KIND is junit or markdown")
	})
}

// registerFailIfKept is for the commands whose exit status is the job's. retry is not
// among them: its job leaves out what the first job kept, and so would pass.
func (f *resultFlags) registerFailIfKept(flags *pflag.FlagSet) {
	inSection(flags, sectionOutput, func(flags *pflag.FlagSet) {
		flags.BoolVar(&f.failIfKept, "fail-if-kept", false,
			"exit with 1 if the job kept anything, such as a Namespace that is marked to be kept")
	})
}

// showResult prints a job and its objects, and writes its reports. The summary is
// the result unless -o names another, and then it goes to standard error.
func (a *app) showResult(ctx context.Context, conn *serviceConn, outcome *render.Outcome, flags *resultFlags) error {
	outcome.FailIfKept = flags.failIfKept
	resources := conn.resources(ctx, outcome.Job)
	if err := a.writeResources(outcome, resources, flags); err != nil {
		return err
	}
	if flags.format.name == formatText {
		page := a.page(a.outScreen, flags.all)
		page.Summary(outcome, time.Now())
		if _, err := page.WriteTo(a.stdout); err != nil {
			return err
		}
	} else if !flags.quiet {
		page := a.page(a.errScreen, flags.all)
		page.Summary(outcome, time.Now())
		a.stderr.Print(page.String())
	}
	return a.writeReports(outcome, resources, flags)
}

// writeResources reads a job's objects once, both to write what -o asks for and to
// add them to its outcome.
func (a *app) writeResources(outcome *render.Outcome, resources render.Resources, flags *resultFlags) error {
	counted := func(yield func(*v1.Resource, error) bool) {
		for r, err := range resources {
			if err == nil {
				outcome.Add(r)
			}
			if !yield(r, err) {
				return
			}
		}
	}
	switch flags.format.name {
	case formatJSON:
		return render.JobJSON(a.stdout, outcome.Job, counted)
	case formatYAML:
		return render.JobYAML(a.stdout, outcome.Job, counted)
	}
	out := bufio.NewWriter(a.stdout)
	for r, err := range counted {
		if err != nil {
			return err
		}
		accepted := outcome.Accepted && r.GetState() == v1.Resource_DELETING
		if flags.format.name == formatName && (r.GetState() == v1.Resource_DELETED || accepted) {
			_, _ = fmt.Fprintln(out, render.TypedName(r)) // Flush reports a failure.
		}
	}
	return out.Flush()
}
