package render

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/mattn/go-runewidth"
)

// Console is where progress goes. On a terminal it keeps a live view below
// whatever else is written to it. It is safe for concurrent use.
type Console struct {
	// Size returns the terminal's width and height. It is nil in a pipe.
	Size func() (width, height int)

	mu   sync.Mutex
	out  io.Writer
	view string
}

// NewConsole returns a console that writes to out.
func NewConsole(out io.Writer) *Console { return &Console{out: out} }

// Write adds text above the live view.
func (c *Console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := io.WriteString(c.out, c.erase()+string(text)+c.view); err != nil {
		return 0, err
	}
	return len(text), nil
}

// Print adds text above the live view. Progress that cannot be shown is dropped:
// there is nowhere left to complain, and it must not stop a job.
func (c *Console) Print(text string) {
	if text != "" {
		_, _ = c.Write([]byte(text))
	}
}

// show replaces the live view, in one write so that it does not flicker.
func (c *Console) show(view string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if view != c.view {
		_, _ = io.WriteString(c.out, c.erase()+view) // As in Print.
		c.view = view
	}
}

// erase returns the codes that remove the live view. If the window has narrowed
// since it was drawn, the terminal has wrapped its lines.
func (c *Console) erase() string {
	if c.view == "" {
		return ""
	}
	width, _ := c.Size()
	rows := 0
	for line := range strings.Lines(c.view) {
		rows += 1 + max(visibleWidth(line)-1, 0)/max(width, 1)
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", rows)
}

// visibleWidth measures a line of a Page, whose only escapes are colours.
func visibleWidth(line string) int {
	text, rest, _ := strings.Cut(line, "\x1b[")
	width := runewidth.StringWidth(text)
	for piece := range strings.SplitSeq(rest, "\x1b[") {
		_, text, _ = strings.Cut(piece, "m")
		width += runewidth.StringWidth(text)
	}
	return width
}
