package deploy

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// process is a command in an empty folder, with only the variables it is given.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
	log string
}

func start(t *testing.T, env []string, program string, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	p := &process{t: t, cmd: exec.CommandContext(ctx, program, args...), log: filepath.Join(t.TempDir(), "output")}
	log := must(os.Create(p.log))(t)
	p.cmd.Dir = t.TempDir()
	p.cmd.Stdout = log
	p.cmd.Stderr = log
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.cmd.Dir}, env...)
	// A group of its own, so that what a script leaves running can be ended, as a CI runner does.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, p.cmd.Start())
	require.NoError(t, log.Close())
	return p
}

func (p *process) output() string { return string(must(os.ReadFile(p.log))(p.t)) }

func (p *process) awaitOutput(text string) {
	await(p.t, "the output "+text, func(context.Context) (bool, error) { return strings.Contains(p.output(), text), nil })
}

// wait requires an exit status, and returns the output.
func (p *process) wait(status int) string {
	p.t.Helper()
	err := p.end()
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode(), "%v\n%s", err, p.output())
	return p.output()
}

// waitForFailure requires any exit status but 0.
func (p *process) waitForFailure() {
	p.t.Helper()
	err := p.end()
	require.Positive(p.t, p.cmd.ProcessState.ExitCode(), "%v\n%s", err, p.output())
}

func (p *process) end() error {
	err := p.cmd.Wait()
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // Usually nothing is left.
	return err
}

func skipWithout(t *testing.T, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("this example needs %s: install it to test the example", program)
		}
	}
}
