//go:build !windows

package cli

import (
	"os"
	"syscall"
)

const (
	keyboardDevice = "/dev/tty"
	errBrokenPipe  = syscall.EPIPE
)

func enableANSI(*os.File) bool { return true }
