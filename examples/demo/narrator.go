package main

import (
	"fmt"
	"io"
)

// tone is the parameter of an ANSI colour sequence.
type tone string

const (
	plain   tone = "0"
	command tone = "1"
	heading tone = "1;36"
	aside   tone = "36"
	good    tone = "32"
	bad     tone = "1;31"
)

// narrator writes the demo's own lines. Commands write to its Writer directly,
// so that on a terminal they show their live view.
type narrator struct {
	io.Writer
	color bool
}

func (n narrator) say(t tone, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if n.color {
		text = "\x1b[" + string(t) + "m" + text + "\x1b[0m"
	}
	_, _ = fmt.Fprintln(n, text) // The checks matter even if nobody reads on.
}
