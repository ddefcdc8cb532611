package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// scenarioRun is one run of a scenario. As in a test, the first check that fails
// ends it, so its methods are for the scenario's own goroutine.
type scenarioRun struct {
	*environment
	ctx       context.Context
	out       narrator
	namespace string
	err       error
}

func (s *scenarioRun) require(holds bool, format string, args ...any) {
	if !holds {
		s.err = fmt.Errorf(format, args...)
		runtime.Goexit()
	}
}

func (s *scenarioRun) check(err error) { s.require(err == nil, "%w", err) }

func (s *scenarioRun) narrate(text string) { s.out.say(aside, "\n%s", text) }

// proved reports what the checks just before it have shown.
func (s *scenarioRun) proved(format string, args ...any) {
	s.out.say(good, "✓ Checked: "+format, args...)
}

func (s *scenarioRun) apply(manifest string) testcluster.Refs {
	refs, err := s.cluster.Apply(s.ctx, s.namespace, manifest)
	s.check(err)
	return refs
}

// save writes a manifest where commands find it by its name.
func (s *scenarioRun) save(name, manifest string) {
	s.check(os.WriteFile(filepath.Join(s.dir, name), []byte(manifest), 0o600))
}

// inventory returns what is in the namespace, once this many Pods run there.
func (s *scenarioRun) inventory(pods int) testcluster.Refs {
	s.check(s.cluster.AwaitRunning(s.ctx, s.namespace, pods))
	all, err := s.cluster.Inventory(s.ctx, s.namespace)
	s.check(err)
	return all
}

// requireGone does not wait: a job that says an object is gone must be right at once.
func (s *scenarioRun) requireGone(refs ...testcluster.Ref) {
	left, err := s.cluster.Remaining(s.ctx, refs)
	s.check(err)
	s.require(len(refs) > 0 && len(left) == 0, "of %d objects, these are still there: %v", len(refs), left)
}

func (s *scenarioRun) requireAlive(refs ...testcluster.Ref) {
	s.require(len(refs) > 0, "the scenario has no survivor to check")
	for _, ref := range refs {
		live, err := s.cluster.Get(s.ctx, ref)
		s.check(err)
		s.require(live.GetUID() == ref.UID && live.GetDeletionTimestamp() == nil, "%s was deleted", ref)
	}
}

// teardown shows a command and runs it, and requires an exit status.
func (s *scenarioRun) teardown(status int, args ...string) {
	shown := slices.Clone(args)
	for i, arg := range shown {
		if strings.Contains(arg, " ") {
			shown[i] = "'" + arg + "'"
		}
	}
	s.out.say(command, "$ teardown %s --server %s", strings.Join(shown, " "), s.server.GRPC)
	cmd := s.command(args...)
	cmd.Stdout = s.out.Writer
	cmd.Stderr = s.out.Writer
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		s.check(err)
	}
	s.require(cmd.ProcessState.ExitCode() == status,
		"teardown ended with %s, and should have with %d", cmd.ProcessState, status)
}

func (s *scenarioRun) command(args ...string) *exec.Cmd {
	args = append(slices.Clip(args), "--server", s.server.GRPC)
	cmd := exec.CommandContext(s.ctx, filepath.Join(s.bin, "teardown"), args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(),
		"TEARDOWN_TOKEN="+s.cluster.Token, "KUBECONFIG="+s.cluster.Kubeconfig, "XDG_STATE_HOME="+s.dir)
	// On Ctrl-C the command must get to restore the terminal.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// requireJob reads a job as a script would, and requires its state.
func (s *scenarioRun) requireJob(id string, want v1.Job_State) *v1.Job {
	document, err := s.command("status", id, "-o", "json").Output()
	s.require(err == nil, "teardown status %s: %w", id, err)
	job := &v1.Job{}
	s.check(protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(document, job))
	s.require(job.GetState() == want, "job %s is %s, and should be %s", id, job.GetState(), want)
	return job
}

// requireProblem requires that a job has problems, all in this state and with these words.
func (s *scenarioRun) requireProblem(job *v1.Job, state v1.Resource_State, words string) {
	s.require(len(job.GetProblems()) > 0, "job %s reports no problem", job.GetId())
	for _, p := range job.GetProblems() {
		s.require(p.GetState() == state && strings.Contains(p.GetReason(), words),
			"%s is %s (%s), and should be %s with %q", p.GetName(), p.GetState(), p.GetReason(), state, words)
	}
}

// heldConfigMap stays, once it is deleted, until it is released.
func heldConfigMap(name string) string {
	return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", finalizers: [example.com/flush]}}\n"
}

// release may be called from any goroutine.
func (s *scenarioRun) release(refs ...testcluster.Ref) (err error) {
	for _, ref := range refs {
		err = errors.Join(err, s.cluster.Patch(s.ctx, ref, `{"metadata":{"finalizers":null}}`))
	}
	return err
}
