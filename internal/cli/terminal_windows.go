package cli

import (
	"os"

	"golang.org/x/sys/windows"
)

const (
	keyboardDevice = "CONIN$"
	errBrokenPipe  = windows.ERROR_NO_DATA
)

// enableANSI asks the console to understand escape codes, and reports whether it will.
func enableANSI(file *os.File) bool {
	console := windows.Handle(file.Fd())
	var mode uint32
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
