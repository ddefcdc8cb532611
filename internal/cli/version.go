package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"teardown.dev/teardown/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print this command's version",
		Example:           "  teardown version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(a.stdout, "teardown", version.Version)
			return err
		},
	}
}
