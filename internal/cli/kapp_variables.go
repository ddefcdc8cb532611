package cli

import (
	"os"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// kapp follows the flags in kapp's pkg/kapp/cmd/core.
var kapp = releaseTool{
	noun:              "kapp apps",
	release:           (*v1.Target).GetKappApp,
	namespaceVariable: "KAPP_NAMESPACE",
	flagVariables: []flagVariable{
		{name: "KAPP_KUBECONFIG", flag: "kubeconfig"},
		{name: "KAPP_KUBECONFIG_CONTEXT", flag: "context"},
	},
	checkOtherVariables: rejectKappKubeconfigYAML,
}

// rejectKappKubeconfigYAML fails for a kubeconfig that is not in a file, since a job
// could not find its cluster again. The error must not quote it: it holds credentials.
func rejectKappKubeconfigYAML(*connectionFlags) error {
	if os.Getenv("KAPP_KUBECONFIG_YAML") == "" {
		return nil
	}
	return badInput("KAPP_KUBECONFIG_YAML is set, but teardown reads a kubeconfig only from a file; " +
		"save it in one, give that to --kubeconfig, and unset the variable")
}
