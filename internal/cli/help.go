package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const sectionAnnotation = "teardown.dev/section"

// inSection registers flags under a heading of the help.
func inSection(flags *pflag.FlagSet, title string, register func(*pflag.FlagSet)) {
	section := pflag.NewFlagSet(title, pflag.ContinueOnError)
	section.SortFlags = false
	flags.SortFlags = false
	register(section)
	section.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{sectionAnnotation: {title}} })
	flags.AddFlagSet(section)
}

// addHelp replaces cobra's one long list of flags with a list for each purpose.
func (a *app) addHelp(root *cobra.Command) {
	listCommands := root.UsageFunc()
	root.SetUsageFunc(func(command *cobra.Command) error {
		useProgramName := strings.NewReplacer("  teardown ", "  "+a.program+" ", "| teardown ", "| "+a.program+" ")
		command.Example = useProgramName.Replace(command.Example)
		if command.HasAvailableSubCommands() {
			return listCommands(command)
		}
		var text strings.Builder
		fmt.Fprintf(&text, "Usage:\n  %s\n", command.UseLine())
		if len(command.Aliases) > 0 {
			fmt.Fprintf(&text, "\nAliases:\n  %s\n", command.NameAndAliases())
		}
		if command.HasExample() {
			fmt.Fprintf(&text, "\nExamples:\n%s\n", command.Example)
		}
		width := a.style(a.outScreen, false).Width
		for _, section := range sections(command) {
			fmt.Fprintf(&text, "\n%s:\n%s", section.Name(), section.FlagUsagesWrapped(width))
		}
		_, err := io.WriteString(command.OutOrStdout(), text.String())
		return err
	})
}

func sections(command *cobra.Command) []*pflag.FlagSet {
	var list []*pflag.FlagSet
	byTitle := map[string]*pflag.FlagSet{}
	add := func(title string, flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		if titles := flag.Annotations[sectionAnnotation]; len(titles) > 0 {
			title = titles[0]
		}
		if byTitle[title] == nil {
			byTitle[title] = pflag.NewFlagSet(title, pflag.ContinueOnError)
			byTitle[title].SortFlags = false
			list = append(list, byTitle[title])
		}
		byTitle[title].AddFlag(flag)
	}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) { add("Flags", flag) })
	command.InheritedFlags().VisitAll(func(flag *pflag.Flag) { add("Global flags", flag) })
	return list
}
