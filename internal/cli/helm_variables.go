package cli

import (
	"os"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// helm follows Helm's pkg/cli/environment.go.
var helm = releaseTool{
	noun:              "Helm releases",
	release:           (*v1.Target).GetHelmRelease,
	namespaceVariable: "HELM_NAMESPACE",
	flagVariables: []flagVariable{
		{name: "HELM_KUBECONTEXT", flag: "context"},
		{
			name: "HELM_KUBETOKEN", flag: "token",
			alsoReplacedBy: []string{"token-file", "client-certificate", "user", "send-kubeconfig-token"},
		},
		{name: "HELM_KUBEASUSER", flag: "as"},
		{name: "HELM_KUBEASGROUPS", flag: "as-group"},
		{name: "HELM_KUBECAFILE", flag: "certificate-authority"},
		{name: "HELM_KUBETLS_SERVER_NAME", flag: "tls-server-name"},
		{name: "HELM_KUBEINSECURE_SKIP_TLS_VERIFY", flag: "insecure-skip-tls-verify"},
	},
	checkOtherVariables: checkOtherHelmVariables,
}

func checkOtherHelmVariables(c *connectionFlags) error {
	if _, err := helmRecordKind(); err != nil {
		return err
	}
	return c.checkHelmAPIServer()
}

// checkHelmAPIServer accepts only the address that the kubeconfig leads to anyway.
// A job finds its cluster again through the kubeconfig, so it cannot use another.
func (c *connectionFlags) checkHelmAPIServer() error {
	address := os.Getenv("HELM_KUBEAPISERVER")
	if address == "" {
		return nil
	}
	if c.remote() {
		return c.variableServerConflict("HELM_KUBEAPISERVER")
	}
	const advice = "choose a context for that cluster with --context or --kubeconfig, or unset the variable"
	config, err := c.kube.ToRawKubeConfigLoader().ClientConfig()
	if err != nil {
		return badInput("HELM_KUBEAPISERVER is %s, but the kubeconfig cannot be used (%v); %s", address, err, advice)
	}
	if strings.TrimSuffix(config.Host, "/") != strings.TrimSuffix(address, "/") {
		return badInput("HELM_KUBEAPISERVER is %s, but the kubeconfig points at %s; %s", address, config.Host, advice)
	}
	return nil
}
