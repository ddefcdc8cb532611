package cli

import (
	"github.com/spf13/cobra"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func (a *app) orphansCommand() *cobra.Command {
	var output format
	var allNamespaces bool
	command := &cobra.Command{
		Use:   "orphans",
		Short: "Find what earlier deletions left behind",
		Long: `Find objects whose owner, controller or release is gone, and those that point at
something that is. Nothing is changed.

A terminal gets a table. A pipe gets a Kubernetes List that run accepts; it holds
each object's UID, so a later namesake is safe.`,
		Example: `  # Look in the whole cluster
  teardown orphans -A

  # Delete a namespace's orphans, after seeing the plan
  teardown orphans -n shop | teardown run -f -`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			namespace, err := a.scope(allNamespaces)
			if err != nil {
				return err
			}
			conn, err := a.connectToCluster()
			if err != nil {
				return err
			}
			defer conn.close()
			request := &v1.ListOrphansRequest{Namespace: namespace, AllNamespaces: allNamespaces}
			list, err := call(command.Context(), conn, api.ListOrphans, request)
			if err != nil {
				return err
			}
			return a.showOrphans(list, namespace, &output)
		},
	}
	command.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "look in the whole cluster")
	output.register(command.Flags(), formatJSON, formatYAML, formatTable)
	return command
}

func (a *app) showOrphans(list *v1.ListOrphansResponse, namespace string, output *format) error {
	isPiped := output.name == formatText && a.outScreen.file == nil
	if output.isDocument() || isPiped {
		page := a.page(a.errScreen, false)
		page.Uninspected(list.GetUninspected())
		a.stderr.Print(page.String())
		return output.writeDocument(a.stdout, list)
	}
	where := "the cluster"
	scope := "-A"
	if namespace != "" {
		where = "namespace " + namespace
		scope = "-n " + shellQuote(namespace)
	}
	page := a.page(a.outScreen, false)
	if len(list.GetItems()) == 0 {
		page.Note("No orphans in " + where + ".")
	} else {
		page.Orphans(list.GetItems())
		page.Suggest("To delete them, after seeing the plan:", "teardown orphans "+scope+" | teardown run -f -")
	}
	page.Uninspected(list.GetUninspected())
	_, err := page.WriteTo(a.stdout)
	return err
}
