package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
	"teardown.dev/teardown/internal/embedded"
	"teardown.dev/teardown/store"
)

// The exit statuses.
const (
	exitOK          = 0
	exitFailed      = 1
	exitBadInput    = 2
	exitRefused     = 3
	exitInterrupted = 130
)

// exitError chooses the exit status. Its message is empty if the error has already been shown.
type exitError struct {
	status  int
	message string
}

func (e *exitError) Error() string { return e.message }

func badInput(format string, args ...any) error {
	return &exitError{exitBadInput, fmt.Sprintf(format, args...)}
}

func hasStatus(err error) bool {
	_, ok := errors.AsType[*exitError](err)
	return ok
}

// jobError gives the exit status of a job that has been shown.
func jobError(outcome *render.Outcome) error {
	if message := outcome.KeptFailure(); message != "" {
		return &exitError{exitFailed, message}
	}
	switch job := outcome.Job; job.GetState() {
	case v1.Job_REFUSED:
		return refusalError(job.GetRefusals())
	case v1.Job_FAILED, v1.Job_CANCELLED:
		return &exitError{status: exitFailed}
	default:
		return nil
	}
}

func refusalError(refusals []*v1.Refusal) error {
	for _, refusal := range refusals {
		if refusal.GetReason() == v1.Refusal_INVALID_TARGET {
			return &exitError{exitBadInput, refusal.GetMessage()}
		}
	}
	return &exitError{status: exitRefused}
}

// exit reports a command's error, and returns its exit status.
func (a *app) exit(command *cobra.Command, err error) int {
	if err == nil {
		err = a.stdout.failure()
	}
	if err == nil {
		return exitOK
	}
	code := statusOf(err)
	message := messageOf(err)
	if !a.started && command != nil {
		code = exitBadInput
		message = strings.TrimSpace(message) + usageHint(command, message)
	}
	if message != "" {
		page := a.page(a.errScreen, false)
		page.Error(message)
		a.stderr.Print(page.String())
	}
	return code
}

func usageHint(command *cobra.Command, message string) string {
	if !command.HasParent() && !strings.Contains(message, "Did you mean") {
		return fmt.Sprintf("\nTo delete something, start with: %[1]s run\nSee: %[1]s --help", command.CommandPath())
	}
	return fmt.Sprintf("\nSee: %s --help", command.CommandPath())
}

func statusOf(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	inputErrors := []error{store.ErrNotFound, store.ErrExists, store.ErrNotDone, embedded.ErrBadID, embedded.ErrNotOwner}
	for _, inputErr := range inputErrors {
		if errors.Is(err, inputErr) {
			return exitBadInput
		}
	}
	switch status.Code(err) {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.OutOfRange:
		return exitBadInput
	default:
		return exitFailed
	}
}

// rpcError is an error from a gRPC call.
type rpcError interface {
	error
	GRPCStatus() *status.Status
}

// messageOf drops the "rpc error: code = …" that gRPC puts before the service's message.
func messageOf(err error) string {
	if rpc, ok := errors.AsType[rpcError](err); ok {
		return strings.Replace(err.Error(), rpc.Error(), rpc.GRPCStatus().Message(), 1)
	}
	return err.Error()
}
