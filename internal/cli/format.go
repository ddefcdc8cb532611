package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	"teardown.dev/teardown/internal/cli/render"
)

// The values of -o. Text, the default, has none.
const (
	formatText    = ""
	formatJSON    = "json"
	formatYAML    = "yaml"
	formatName    = "name"
	formatMermaid = "mermaid"
	formatTable   = "table"
)

// format is the -o flag of one command.
type format struct {
	name    string
	choices []string
}

func (f *format) register(flags *pflag.FlagSet, choices ...string) {
	f.choices = choices
	flags.VarP(f, "output", "o", "print the result in this `FORMAT`: "+strings.Join(choices, ", "))
}

func (f *format) String() string { return f.name }
func (f *format) Type() string   { return "format" }

func (f *format) Set(name string) error {
	if !slices.Contains(f.choices, name) {
		return fmt.Errorf("choose one of %s", strings.Join(f.choices, ", "))
	}
	f.name = name
	return nil
}

func (f *format) isDocument() bool { return f.name == formatJSON || f.name == formatYAML }

// writeDocument writes a message as JSON if that was asked for, and else as YAML.
func (f *format) writeDocument(w io.Writer, m proto.Message) error {
	if f.name == formatJSON {
		return render.JSON(w, m)
	}
	return render.YAML(w, m)
}
