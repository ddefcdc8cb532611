package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"teardown.dev/teardown/test/testcluster"
)

// onTerminal starts a command on a terminal of its own, and returns its keyboard.
// Standard output, and standard input if it is set, stay pipes.
func (p *process) onTerminal() (keyboard *os.File) {
	t := p.user.t
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, keyboard.Close()) })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)

	p.Stderr = terminal
	if p.Stdin == nil {
		p.Stdin = terminal
	}
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 2}
	p.start()
	require.NoError(t, terminal.Close())
	go func() { _, _ = io.Copy(&p.stderr, keyboard) }() // It ends with an error when the command exits.
	return keyboard
}

func TestOnlyWhatWasConfirmedRuns(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.ConfigMaps(1))
	answer := func(run *process, keys string, meanwhile func()) *process {
		keyboard := run.onTerminal()
		run.awaitOutput("[y/N]")
		meanwhile()
		_, err := keyboard.WriteString(keys)
		require.NoError(t, err)
		return run
	}
	const line = "run cm -l app=config -o json"
	assert.Equal(t, "CANCELLED", answer(u.command(line), "\n", func() {}).exits(exitFailed).document().State)
	answer(u.command(line), "\x03", func() {}).exits(exitInterrupted)
	assert.Empty(t, u.stateFiles())

	changed := answer(u.command(line), "y\n", func() { refs = u.apply(testcluster.ConfigMaps(2)) })
	assert.Equal(t, "PLAN_CHANGED", changed.exits(exitRefused).document().Refusals[0].Reason)
	assert.Len(t, u.remaining(refs...), 2)

	piped := u.command("run -f -")
	piped.Stdin = strings.NewReader(testcluster.ConfigMaps(2))
	answer(piped, "yes\n", func() {}).exits(exitOK)
	assert.Empty(t, u.remaining(refs...))
}

func TestSignals(t *testing.T) {
	u := newUser(t)
	held := u.held()
	run := u.command("run cm/held --yes --job-id j").start()
	u.awaitTerminating(held)
	for _, file := range append(u.stateFiles(), filepath.Join(u.home, "teardown")) {
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077, file)
	}

	u.command("watch j").start().awaitOutput("Cluster").signal(os.Interrupt).exits(exitInterrupted)
	assert.Contains(t, run.signal(syscall.SIGTERM).exits(exitInterrupted).text(), "teardown resume j")
	assert.Equal(t, "RUNNING", u.command("status j -o json").exits(exitOK).document().State)

	resume := u.command("resume j -o json").start().awaitOutput("Cluster")
	assert.Equal(t, "CANCELLED", resume.signal(os.Interrupt).exits(exitInterrupted).document().State)
}

func TestAClosedPipeDoesNotStopAJob(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.ConfigMaps(20))
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	run := u.command("run cm -l app=config --yes")
	run.Stdout = writer
	run.Stderr = writer
	run.exits(exitOK)
	require.NoError(t, writer.Close())
	assert.Empty(t, u.remaining(refs...))
}
