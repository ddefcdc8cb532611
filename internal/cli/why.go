package cli

import (
	"strings"

	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func (a *app) whyCommand() *cobra.Command {
	var result resultFlags
	var allNamespaces bool
	command := &cobra.Command{
		Use:        "why [TYPE[/NAME]]",
		SuggestFor: []string{"explain", "stuck"},
		Short:      "Say why an object will not go",
		Long: `Follow what holds an object to its root cause, with the evidence and the next
steps. With no name, explain everything that is terminating. Nothing is changed,
and it does not matter who began the deletion.`,
		Example: `  # A Namespace that is stuck in Terminating
  teardown why namespace/pr-1234

  # Every terminating Pod in a namespace
  teardown why pods -n shop

  # Everything that is terminating in the cluster
  teardown why -A`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: a.completeObjects,
		RunE: func(command *cobra.Command, args []string) error {
			request := &v1.ExplainResourcesRequest{AllNamespaces: allNamespaces}
			var err error
			if len(args) > 0 {
				request.Kind, request.Name, err = splitObject(strings.Join(args, "/"))
				if err != nil {
					return err
				}
			}
			request.Namespace, err = a.scope(allNamespaces)
			if err != nil {
				return err
			}
			conn, err := a.connectToCluster()
			if err != nil {
				return err
			}
			defer conn.close()
			answer, err := call(command.Context(), conn, api.ExplainResources, request)
			if err != nil {
				return err
			}
			if result.format.isDocument() {
				return result.format.writeDocument(a.stdout, answer)
			}
			page := a.page(a.outScreen, result.all)
			page.Explanation(answer, request.GetNamespace())
			_, err = page.WriteTo(a.stdout)
			return err
		},
	}
	command.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "look in the whole cluster")
	result.registerView(command.Flags(), formatJSON, formatYAML)
	return command
}

// scope returns the namespace to look in. As in kubectl, -A overrides -n.
func (a *app) scope(allNamespaces bool) (string, error) {
	if allNamespaces {
		return "", nil
	}
	namespace, _, err := a.connection.namespace()
	return namespace, err
}
