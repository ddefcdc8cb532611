package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// asCommand makes the test binary act as teardown, so that tests get real
// processes, signals, pipes and file locks.
const asCommand = "TEARDOWN_TEST_AS_COMMAND"

var shared *testcluster.Cluster

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(Main(os.Args))
	}
	suite.Main(m, 2, func(s *suite.Suite) (err error) {
		shared, err = s.StartCluster(testcluster.Options{})
		return err
	})
}

// user is somebody with a namespace of their own, and a home with no jobs.
type user struct {
	t         *testing.T
	cluster   *testcluster.Cluster
	namespace string
	home      string
	env       []string
}

func newUser(t *testing.T) *user {
	t.Parallel()
	namespace, err := shared.NewNamespace(t.Context(), "cli")
	require.NoError(t, err)
	// This path is too long for a Unix socket.
	home := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	require.NoError(t, os.Mkdir(home, 0o700))
	return &user{t: t, cluster: shared, namespace: namespace, home: home, env: []string{
		asCommand + "=1", "HOME=" + home, "XDG_STATE_HOME=" + home, "KUBECONFIG=" + shared.Kubeconfig,
	}}
}

func (u *user) apply(manifest string) testcluster.Refs {
	refs, err := u.cluster.Apply(u.t.Context(), u.namespace, manifest)
	require.NoError(u.t, err)
	return refs
}

func (u *user) remaining(refs ...testcluster.Ref) testcluster.Refs {
	left, err := u.cluster.Remaining(u.t.Context(), refs)
	require.NoError(u.t, err)
	return left
}

func (u *user) await(what string, condition func() bool) {
	u.t.Helper()
	check := func(context.Context) (bool, error) { return condition(), nil }
	require.NoError(u.t, testcluster.Await(u.t.Context(), what, check))
}

// held makes a ConfigMap named "held", whose finalizer blocks its deletion until removeFinalizers.
func (u *user) held() testcluster.Ref {
	return u.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}")[0]
}

func (u *user) removeFinalizers(ref testcluster.Ref) {
	require.NoError(u.t, u.cluster.Patch(u.t.Context(), ref, "metadata: {finalizers: null}"))
}

func (u *user) awaitTerminating(ref testcluster.Ref) {
	u.await(ref.String()+" to be terminating", func() bool {
		object, err := u.cluster.Get(u.t.Context(), ref)
		return err == nil && object.GetDeletionTimestamp() != nil
	})
}

func (u *user) stateFiles() []string {
	files, err := filepath.Glob(filepath.Join(u.home, "teardown", "*"))
	require.NoError(u.t, err)
	return files
}

// syncBuffer is output that can be read while it is written.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *syncBuffer) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// process is one teardown command.
type process struct {
	*exec.Cmd
	user           *user
	stdout, stderr syncBuffer
}

// command prepares a command line, in the user's namespace.
func (u *user) command(line string) *process {
	self, err := os.Executable()
	require.NoError(u.t, err)
	args := append([]string{"-n", u.namespace}, strings.Fields(line)...)
	p := &process{user: u, Cmd: exec.CommandContext(u.t.Context(), self, args...)}
	p.Env = u.env
	p.Dir = u.home
	p.Stdout = &p.stdout
	p.Stderr = &p.stderr
	return p
}

func (p *process) start() *process {
	require.NoError(p.user.t, p.Start())
	return p
}

func (p *process) awaitOutput(text string) *process {
	p.user.t.Helper()
	p.user.await(fmt.Sprintf("%v to say %q", p.Args[1:], text), func() bool { return strings.Contains(p.text(), text) })
	return p
}

func (p *process) signal(signal os.Signal) *process {
	require.NoError(p.user.t, p.Process.Signal(signal))
	return p
}

func (p *process) exits(status int) *process {
	p.user.t.Helper()
	if p.Process == nil {
		p.start()
	}
	if err := p.Wait(); err != nil {
		_, exited := errors.AsType[*exec.ExitError](err)
		require.True(p.user.t, exited, err)
	}
	require.Equal(p.user.t, status, p.ProcessState.ExitCode(), "%v\n%s", p.Args[1:], p.text())
	return p
}

func (p *process) text() string { return p.stderr.String() + p.stdout.String() }

// document is the part of -o json that the tests read.
type document struct {
	ID, State, RetryOf string
	Done               *bool
	Refusals           []struct{ Reason string }
	Resources          []struct{ Name, State string }
}

func (p *process) document() (d document) {
	p.user.t.Helper()
	require.NoError(p.user.t, json.Unmarshal([]byte(p.stdout.String()), &d), p.text())
	return d
}
