//go:build linux

package faults

import (
	"bytes"
	"context"
	"os/exec"
	"sync"
	"syscall"
)

// process is one run of teardownd or the command.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr syncBuffer
	// alive is done once the process has exited, and its output is read.
	alive context.Context
}

// spawn starts a program with no environment but env, so that it can find no
// cluster but the one that it is given.
func spawn(ctx context.Context, env []string, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, program, args...)}
	p.cmd.Env = append([]string{}, env...)
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	var exited context.CancelFunc
	p.alive, exited = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer exited()
		_ = p.cmd.Wait() // status tells how it ended.
	}()
	return p, nil
}

// status waits for the exit status, which is -1 after a signal that was not handled.
func (p *process) status() int {
	<-p.alive.Done()
	return p.cmd.ProcessState.ExitCode()
}

// stop sends a signal, and waits for the exit status.
func (p *process) stop(signal syscall.Signal) int {
	_ = p.cmd.Process.Signal(signal) // It may have exited by itself.
	return p.status()
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

// syncBuffer is output that can be read while it is written.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
