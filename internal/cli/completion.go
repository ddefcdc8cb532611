package cli

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
)

// completionTimeout bounds how long a Tab may hang on a cluster that does not answer.
const completionTimeout = 3 * time.Second

func (a *app) addCompletion(root *cobra.Command) {
	shells := map[string]func(io.Writer) error{
		"bash":       func(w io.Writer) error { return root.GenBashCompletionV2(w, true) },
		"zsh":        root.GenZshCompletion,
		"fish":       func(w io.Writer) error { return root.GenFishCompletion(w, true) },
		"powershell": root.GenPowerShellCompletionWithDesc,
	}
	root.AddCommand(&cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that completes commands, types, names and jobs",
		Example: `  # bash and zsh, in ~/.bashrc or ~/.zshrc
  source <(teardown completion bash)
  source <(teardown completion zsh)

  # fish
  teardown completion fish > ~/.config/fish/completions/teardown.fish

  # As a kubectl plugin: kubectl looks on the PATH for this name
  ln -s kubectl-teardown kubectl_complete-teardown`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE:      func(_ *cobra.Command, args []string) error { return shells[args[0]](a.stdout) },
	})

	fixed := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	object := func(command *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return a.completeObjects(command, nil, prefix)
	}
	values := map[string]cobra.CompletionFunc{
		"keep":        object,
		"ignore-keep": object,
		"context":     a.completeContexts,
		"allow":       fixed(allowableReasons...),
		"state":       fixed(jobStates...),
		"cascade":     fixed("background", "orphan"),
		"namespace": func(command *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
			return a.completeObjects(command, []string{"namespaces"}, prefix)
		},
	}
	for _, command := range append(slices.Clone(root.Commands()), root) {
		flags := command.Flags()
		if command == root {
			flags = root.PersistentFlags()
		}
		flags.VisitAll(func(flag *pflag.Flag) {
			complete := values[flag.Name]
			if output, ok := flag.Value.(*format); ok {
				complete = fixed(output.choices...)
			}
			if complete != nil {
				// This fails only for a flag that is missing, or registered twice.
				cobra.CheckErr(command.RegisterFlagCompletionFunc(flag.Name, complete))
			}
		})
	}
}

// completeWith returns the words from find that start with prefix. Errors are not shown,
// since a message would land in the middle of the user's line.
func completeWith(
	ctx context.Context, prefix string, find func(context.Context) ([]string, error),
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	words, err := interruptible(ctx, func() ([]string, error) { return find(ctx) })
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	return slices.DeleteFunc(words, func(word string) bool {
		word, _, _ = strings.Cut(word, "\t")
		return !strings.HasPrefix(word, prefix) || render.Clean(word) != word
	}), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeJobs(command *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	words, directive := completeWith(command.Context(), prefix, func(ctx context.Context) ([]string, error) {
		if err := a.connection.check(command.Flags()); err != nil {
			return nil, err
		}
		listing, err := a.jobs(ctx, v1.Job_STATE_UNSPECIFIED, 100)
		var words []string
		for _, job := range listing.Jobs {
			description := job.GetState().String() + " " + render.Clean(job.GetDescription())
			words = append(words, cobra.CompletionWithDesc(job.GetId(), description))
		}
		return words, err
	})
	return words, directive | cobra.ShellCompDirectiveKeepOrder
}

func (a *app) completeContexts(command *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return completeWith(command.Context(), prefix, func(context.Context) ([]string, error) {
		config, err := a.connection.kube.ToRawKubeConfigLoader().RawConfig()
		return slices.Sorted(maps.Keys(config.Contexts)), err
	})
}

// completeObjects completes TYPE, TYPE/NAME, and a NAME after a TYPE. The service
// cannot list a cluster, so this reads the cluster directly, and offers nothing with --server.
func (a *app) completeObjects(
	command *cobra.Command, args []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	return completeWith(command.Context(), prefix, func(ctx context.Context) ([]string, error) {
		if err := a.connection.check(command.Flags()); err != nil {
			return nil, err
		}
		if a.connection.remote() {
			return nil, nil
		}
		// The rest of the line is not known yet, so assume that releases are its only targets.
		spec := &v1.Spec{}
		if command.Flags().Changed("helm-release") {
			spec.Targets = append(spec.Targets, helmTarget(""))
		}
		if command.Flags().Changed("kapp-app") {
			spec.Targets = append(spec.Targets, kappTarget(""))
		}
		if err := a.connection.useToolVariables(spec); err != nil {
			return nil, err
		}
		if _, _, err := a.connection.cluster(); err != nil {
			return nil, err
		}
		if kind, _, named := strings.Cut(prefix, "/"); named {
			return a.nameCompletions(ctx, kind, kind+"/")
		}
		if len(args) > 0 && !strings.Contains(args[0], "/") {
			return a.nameCompletions(ctx, args[0], "")
		}
		return a.typeCompletions(prefix[:strings.LastIndex(prefix, ",")+1])
	})
}

func (a *app) typeCompletions(prefix string) ([]string, error) {
	client, err := a.connection.kube.ToDiscoveryClient()
	if err != nil {
		return nil, err
	}
	// Discovery returns partial results along with an error.
	lists, err := client.ServerPreferredResources()
	var words []string
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"delete"}}, lists) {
		group, _, grouped := strings.Cut(list.GroupVersion, "/")
		for _, resource := range list.APIResources {
			if grouped {
				resource.Name += "." + group
			}
			words = append(words, prefix+resource.Name)
		}
	}
	slices.Sort(words)
	return words, err
}

func (a *app) nameCompletions(ctx context.Context, kind, prefix string) ([]string, error) {
	mapper, err := a.connection.kube.ToRESTMapper()
	if err != nil {
		return nil, err
	}
	gvk, err := mapper.KindFor(schema.ParseGroupResource(strings.ToLower(kind)).WithVersion(""))
	if err != nil {
		return nil, err
	}
	mapping, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return nil, err
	}
	namespace, err := a.scope(mapping.Scope.Name() == meta.RESTScopeNameRoot)
	if err != nil {
		return nil, err
	}
	config, _, err := a.connection.cluster()
	if err != nil {
		return nil, err
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	list, err := client.Resource(mapping.Resource).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 5000})
	if err != nil {
		return nil, err
	}
	words := make([]string, len(list.Items))
	for i, item := range list.Items {
		words[i] = prefix + item.Name
	}
	return words, nil
}
