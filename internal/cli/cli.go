// Package cli is the teardown command.
//
// It is always a gRPC client of the service: of teardownd with --server or
// TEARDOWN_SERVER, and otherwise of one that package embedded runs. Flags become a
// Spec, events go to package render, and a job's state becomes the exit status.
// Results go to standard output, and progress and questions to standard error.
package cli

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"teardown.dev/teardown/internal/cli/render"
	"teardown.dev/teardown/internal/version"
)

// app is what every command shares.
type app struct {
	// program is what the user types: "teardown" or "kubectl teardown".
	program string
	stdin   *os.File
	stdout  *output
	stderr  *render.Console
	// outScreen and errScreen describe standard output and standard error.
	outScreen, errScreen screen
	// shutdownCtx is not cancelled by the first signal, so that a job can still be stopped cleanly.
	shutdownCtx context.Context

	connection connectionFlags
	debug      bool
	// started is set once flags and arguments have been accepted.
	started bool
}

// Main runs the command line in args, which starts with the program's name, and
// returns the exit status.
func Main(args []string) int {
	a := newApp()
	name := strings.TrimSuffix(filepath.Base(args[0]), ".exe")
	args = args[1:]
	if strings.HasPrefix(name, "kubectl") {
		a.program = "kubectl teardown"
	}
	// kubectl runs a program of this name to complete a plugin's arguments.
	if name == "kubectl_complete-teardown" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	for _, arg := range args {
		if !utf8.ValidString(arg) {
			return a.exit(nil, badInput("the argument %q is not valid UTF-8", arg))
		}
	}

	ctx, shutdownCtx, stop := notifyContexts()
	defer stop()
	a.shutdownCtx = shutdownCtx
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err != nil && ctx.Err() != nil && !hasStatus(err) {
		err = context.Cause(ctx)
	}
	return a.exit(command, err)
}

// Commands returns the tree of commands, for generating their reference.
func Commands() *cobra.Command { return newApp().root() }

func newApp() *app {
	a := &app{
		program:   "teardown",
		stdin:     os.Stdin,
		stdout:    &output{to: os.Stdout},
		stderr:    render.NewConsole(os.Stderr),
		outScreen: screenOf(os.Stdout),
		errScreen: screenOf(os.Stderr),
	}
	if a.errScreen.ansi {
		a.stderr.Size = a.errScreen.size
	}
	return a
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "teardown",
		Short: "Delete Kubernetes objects in the right order, and prove that they are gone",
		Long: `teardown deletes a set of Kubernetes objects as one durable job: in the right
order, each on its own clock, keeping what must stay. It says what is gone,
and why the rest is not.

Exit status: 0 succeeded, 1 failed, 2 bad input, 3 refused, 130 interrupted.`,
		Example: `  # See what would go, and why
  teardown plan -f app.yaml

  # Delete a Helm release, but not its data
  teardown run --helm-release web -n shop --keep pvc

  # Find out what holds a Namespace
  teardown why namespace/pr-1234`,
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: a.program},
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			a.started = true
			// client-go's own log would corrupt the live view.
			klog.SetSlogLogger(a.logger(slog.LevelError + 1))
			if !needsConnection(command) {
				return nil
			}
			return a.connection.check(command.Flags())
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("teardown {{.Version}}\n")
	a.connection.register(root.PersistentFlags())
	root.PersistentFlags().BoolVar(&a.debug, "debug", false, "log the job's work to standard error")

	addSection := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	addSection("Delete", a.planCommand(), a.runCommand())
	addSection("Jobs", a.listCommand(), a.statusCommand(), a.watchCommand(), a.cancelCommand(),
		a.retryCommand(), a.resumeCommand(), a.forgetCommand())
	addSection("Diagnose", a.whyCommand(), a.orphansCommand())
	root.AddCommand(a.versionCommand())
	a.addCompletion(root)
	a.addHelp(root)
	return root
}

// needsConnection is false for the commands that must work whatever the environment
// holds. A request for completions is checked later, once its flags have been parsed.
func needsConnection(command *cobra.Command) bool {
	return !slices.Contains([]string{"version", "help", "completion", cobra.ShellCompRequestCmd}, command.Name())
}

// logger logs to standard error from a level up, or everything with --debug.
func (a *app) logger(level slog.Level) *slog.Logger {
	if a.debug {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
}

// log is for the embedded service, whose errors the user must see.
func (a *app) log() *slog.Logger { return a.logger(slog.LevelError) }

// note tells the user something on standard error.
func (a *app) note(text string) {
	page := a.page(a.errScreen, false)
	page.Note(text)
	a.stderr.Print(page.String())
}

func (a *app) page(s screen, all bool) *render.Page { return render.NewPage(a.style(s, all)) }

func (a *app) style(s screen, all bool) render.Style {
	style := render.Style{Color: s.ansi && os.Getenv("NO_COLOR") == "", All: all, Command: a.suggestion}
	if s.file != nil {
		style.Width, _ = s.size()
	}
	return style
}
