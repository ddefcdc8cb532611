package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

// screen describes where a stream goes. The zero value is a pipe or a file.
type screen struct {
	// file is set for a terminal.
	file *os.File
	// ansi says that it can show colours and move its cursor.
	ansi bool
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func screenOf(file *os.File) screen {
	if !isTerminal(file) {
		return screen{}
	}
	return screen{file: file, ansi: os.Getenv("TERM") != "dumb" && enableANSI(file)}
}

func (s screen) size() (width, height int) {
	width, height, err := term.GetSize(int(s.file.Fd()))
	if err != nil || width <= 0 || height <= 0 {
		return 80, 24
	}
	return width, height
}

// output is standard output. It holds back the first failure until the command
// ends, so that a reader who has gone away cannot cut a job or a report short.
type output struct {
	to  io.Writer
	err error
}

func (o *output) Write(data []byte) (int, error) {
	if o.err == nil {
		_, o.err = o.to.Write(data)
	}
	return len(data), nil
}

// closed reports whether the reader of a pipe has gone, as head does on purpose.
func (o *output) closed() bool { return errors.Is(o.err, errBrokenPipe) }

func (o *output) failure() error {
	if o.err == nil || o.closed() {
		return nil
	}
	return fmt.Errorf("writing the output: %w", o.err)
}
