package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

// confirm shows the plan and asks. It returns the digest of what the user agreed to.
func (a *app) confirm(ctx context.Context, spec *v1.Spec, flags *runFlags) (digest string, err error) {
	keyboard := a.stdin
	if flags.spec.readsStdin() && a.errScreen.file != nil {
		if tty, openErr := os.Open(keyboardDevice); openErr == nil {
			defer func() { err = errors.Join(err, tty.Close()) }()
			keyboard = tty
		}
	}
	// Only standard input is checked: isTerminal calls Fd, after which a pending read of
	// /dev/tty would block its Close.
	if keyboard == a.stdin && !isTerminal(keyboard) {
		return "", badInput("there is no terminal to ask on, so nothing was changed: " +
			"add --yes to go ahead, or --dry-run to see the plan")
	}

	plan, err := a.plan(ctx, spec)
	if err != nil {
		return "", err
	}
	result := &flags.start.result
	page := a.page(a.errScreen, result.all)
	page.Plan(plan)
	a.stderr.Print(page.String())
	if len(plan.GetRefusals()) > 0 {
		showErr := a.showUnstartedJob(plan, v1.Job_REFUSED, "the plan was refused", result)
		return "", cmp.Or(showErr, refusalError(plan.GetRefusals()))
	}
	if plan.GetCounts().GetPending() == 0 && len(plan.GetPreparations()) == 0 {
		return plan.GetDigest(), nil
	}

	a.stderr.Print("\n" + render.Question(plan))
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(keyboard).ReadString('\n') })
	answer = strings.ToLower(strings.TrimSpace(answer))
	if err != nil {
		a.stderr.Print("\n")
	} else if answer == "y" || answer == "yes" {
		return plan.GetDigest(), nil
	}
	a.note("Nothing was changed.")
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return "", fmt.Errorf("reading the answer: %w", err)
	}
	if err := a.showUnstartedJob(plan, v1.Job_CANCELLED, "the plan was not confirmed", result); err != nil {
		return "", err
	}
	return "", &exitError{status: exitFailed}
}

// showUnstartedJob gives scripts the document and reports that they asked for, when a
// plan did not become a job. The job that they describe has no ID.
func (a *app) showUnstartedJob(plan *v1.Plan, state v1.Job_State, message string, result *resultFlags) error {
	outcome := &render.Outcome{Job: &v1.Job{
		State: state, Done: true, Message: message, Cluster: plan.GetCluster(), Counts: plan.GetCounts(),
		Refusals: plan.GetRefusals(), Warnings: plan.GetWarnings(), Uninspected: plan.GetUninspected(),
	}}
	resources := func(yield func(*v1.Resource, error) bool) {
		for _, r := range plan.GetResources() {
			if !yield(r, nil) {
				return
			}
		}
	}
	if err := a.writeResources(outcome, resources, result); err != nil {
		return err
	}
	return a.writeReports(outcome, resources, result)
}
