package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	err    error // set before exited is closed
}

func spawn(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go func() {
		// Linux sends the death signal when the forking thread ends, so that
		// thread has to last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return p, nil
}

// launch runs one of the control plane's programs, with its log in Dir.
func (c *Cluster) launch(name string, args []string) (*process, error) {
	return c.run(name, filepath.Join(c.binaries, name), args)
}

// run runs a program with no environment but what it is given, and with its log in Dir.
func (c *Cluster) run(name, program string, args []string, environment ...string) (*process, error) {
	log, err := os.OpenFile(c.path(name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // The child writes through its own copy.
	cmd := exec.Command(program, args...)
	cmd.Dir = c.Dir
	// An inherited KUBECONFIG, ETCD_* or HTTPS_PROXY could point it elsewhere.
	cmd.Env = append([]string{"HOME=" + c.Dir}, environment...)
	cmd.Stdout = log
	cmd.Stderr = log
	p, err := spawn(cmd)
	if err != nil {
		return nil, err
	}
	p.log = log.Name()
	return p, nil
}

// kill skips a graceful shutdown, which is slow and protects nothing here.
func (p *process) kill() error {
	if p == nil {
		return nil
	}
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stop %s: %w", p.cmd.Path, err)
	}
	<-p.exited
	return nil
}

func (p *process) checkAlive() error {
	select {
	case <-p.exited:
		return fmt.Errorf("%s ended (%s):\n%s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, p.logTail())
	default:
		return nil
	}
}

func (p *process) logTail() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}
