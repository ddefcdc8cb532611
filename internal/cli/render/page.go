// Package render turns the API's messages into text for people and for tools.
//
// Names, reasons and evidence come from the cluster, where anybody may have
// written them. A Page therefore passes every piece of text through Clean, and
// each other format has one escaping function of its own.
package render

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
)

// Clean makes text safe for one line of a terminal. Line breaks and tabs become
// spaces, and whatever else could move the cursor or reorder text is spelled out.
func Clean(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isControl) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '\n' || r == '\t':
			b.WriteByte(' ')
		case !isControl(r):
			b.WriteRune(r)
		case r < utf8.RuneSelf:
			fmt.Fprintf(&b, `\x%02x`, r)
		default:
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}

func isControl(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// Style says how a Page looks.
type Style struct {
	// Width is where lines wrap. Zero leaves them whole, as a pipe wants them.
	Width int
	// Color allows ANSI colours.
	Color bool
	// All turns folding off.
	All bool
	// Command adapts a suggested command to this invocation. It may be nil.
	Command func(string) string
}

// Page is text under construction. Building it in memory leaves the caller with
// one write, and one error to handle.
type Page struct {
	style Style
	text  strings.Builder
}

// NewPage starts an empty page.
func NewPage(style Style) *Page { return &Page{style: style} }

// String returns the text so far.
func (p *Page) String() string { return p.text.String() }

// WriteTo writes the text so far.
func (p *Page) WriteTo(w io.Writer) (int64, error) {
	n, err := io.WriteString(w, p.String())
	return int64(n), err
}

// Note adds a sentence.
func (p *Page) Note(text string) { p.line("", plain(text)) }

// Error adds an error message, which may have several lines.
func (p *Page) Error(message string) {
	first, rest, _ := strings.Cut(strings.TrimSpace(message), "\n")
	p.hangingLine("", "  ", span{"error: ", red}, plain(first))
	for line := range strings.Lines(rest) {
		p.line("  ", plain(strings.TrimSpace(line)))
	}
}

// tone is the parameter of an ANSI colour or style code.
type tone string

const (
	normal tone = ""
	bold   tone = "1"
	faint  tone = "2"
	red    tone = "1;31"
	green  tone = "32"
	yellow tone = "33"
	cyan   tone = "36"
)

// span is a piece of text in one tone.
type span struct {
	text string
	tone tone
}

func plain(text string) span { return span{text, normal} }
func dim(text string) span   { return span{text, faint} }

func (p *Page) put(text string, t tone) {
	if p.style.Color && t != normal && strings.TrimSpace(text) != "" {
		text = "\x1b[" + string(t) + "m" + text + "\x1b[0m"
	}
	p.text.WriteString(text)
}

func (p *Page) line(indent string, spans ...span) { p.hangingLine(indent, indent, spans...) }

// hangingLine adds a line that starts with first, and wraps onto lines that start with
// rest. A word is never split, so that a name can still be copied.
func (p *Page) hangingLine(first, rest string, spans ...span) {
	p.put(first, faint)
	column := runewidth.StringWidth(first)
	start := column
	var gap string
	for _, s := range spans {
		var run strings.Builder
		for piece := range strings.SplitAfterSeq(Clean(s.text), " ") {
			word := strings.TrimSuffix(piece, " ")
			if word != "" {
				width := runewidth.StringWidth(word)
				overflows := p.style.Width > 0 && column+len(gap)+width > p.style.Width
				if overflows && gap != "" && column > start {
					p.put(run.String(), s.tone)
					run.Reset()
					p.text.WriteByte('\n')
					p.put(rest, faint)
					column = runewidth.StringWidth(rest)
					gap = ""
					start = column
				}
				run.WriteString(gap + word)
				column += len(gap) + width
				gap = ""
			}
			gap += piece[len(word):]
		}
		p.put(run.String(), s.tone)
	}
	p.text.WriteByte('\n')
}

// clipped adds a line that is cut off at the page's width.
func (p *Page) clipped(spans ...span) {
	room := p.style.Width
	for _, s := range spans {
		text := Clean(s.text)
		width := runewidth.StringWidth(text)
		if p.style.Width > 0 && width > room {
			if room > 0 {
				p.put(runewidth.Truncate(text, room, "…"), s.tone)
			}
			break
		}
		p.put(text, s.tone)
		room -= width
	}
	p.text.WriteByte('\n')
}

// command adds a shell command. It is never wrapped, so that it can be pasted.
func (p *Page) command(indent, command string) {
	p.put(indent, faint)
	p.put(Clean(p.style.adapt(command)), cyan)
	p.text.WriteByte('\n')
}

func (s Style) adapt(command string) string {
	if s.Command == nil {
		return command
	}
	return s.Command(command)
}

// gap separates what follows from what is already on the page.
func (p *Page) gap() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
}

func (p *Page) heading(text string, t tone) {
	p.gap()
	p.line("", span{text, t})
}

// truncate returns the items that fit a folded page, and how many do not.
func truncate[T any](p *Page, items []T, limit int) (shown []T, hidden int) {
	// A line that says "1 more" is no shorter than the item.
	if p.style.All || len(items) <= limit+1 {
		return items, 0
	}
	return items[:limit], len(items) - limit
}

func (p *Page) more(indent string, hidden int) {
	if hidden > 0 {
		p.line(indent, dim("… and "+formatNumber(hidden)+" more"))
	}
}
