package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"teardown.dev/teardown/test/testcluster"
)

// deployKappApp makes the app "shop", which holds one ConfigMap, and returns that.
func (u *user) deployKappApp(configMap, namespace string) testcluster.Ref {
	refs, err := u.cluster.Apply(u.t.Context(), namespace, fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata:
  name: %[1]s
  labels: {kapp.k14s.io/app: %[2]s}
  annotations: {kapp.k14s.io/owned-for-deletion: ""}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop, labels: {kapp.k14s.io/is-app: ""}}
data: {spec: '{"labelKey": "kapp.k14s.io/app", "labelValue": "%[2]s"}'}
`, configMap, namespace))
	require.NoError(u.t, err)
	return refs[0]
}

func TestKappsVariablesSayWhereItsAppIs(t *testing.T) {
	u := newHelmUser(t)
	namesake := u.deployKappApp("namesake", u.namespace)
	meant := u.deployKappApp("meant", u.newNamespace())
	u.addContext("there", u.cluster, meant.Namespace)
	other := u.kubeconfig.DeepCopy()
	other.CurrentContext = "there"
	require.NoError(t, clientcmd.WriteToFile(*other, filepath.Join(u.home, "other")))
	u.write("spec.yaml", "targets: [{kappApp: {name: shop}}]")

	for variable, flag := range map[string]string{
		"KAPP_NAMESPACE=" + meant.Namespace: "-n " + u.namespace,
		"KAPP_KUBECONFIG_CONTEXT=there":     "--context here",
		"KAPP_KUBECONFIG=other":             "--kubeconfig kubeconfig",
	} {
		for line, want := range map[string]string{
			"plan --kapp-app shop":         "configmap/meant",
			"plan --spec spec.yaml":        "configmap/meant",
			"plan --kapp-app shop " + flag: "configmap/namesake",
			"plan cm/namesake":             "configmap/namesake",
		} {
			assert.Contains(t, u.teardown(line+" -o name", variable).exits(exitOK).stdout.String(), want, variable, line)
		}
		assert.Equal(t, []string{"cm/meant"}, u.teardown("run --kapp-app shop --keep cm/me", variable).completions())
	}
	u.teardown("run --kapp-app shop --yes", "KAPP_KUBECONFIG_CONTEXT=there", "HELM_KUBECONTEXT=here").exits(exitOK)
	assert.Empty(t, u.remaining(meant))
	u.requireUntouched(namesake)
}

func TestAKappVariableThatCannotBeHonouredIsBadInput(t *testing.T) {
	u := newHelmUser(t)
	member := u.deployKappApp("member", u.namespace)
	u.addContext("there", u.cluster, u.namespace)
	address := u.serve()
	const line = "run --kapp-app shop --yes"
	rejects := func(line string, variables ...string) string {
		t.Helper()
		name, _, _ := strings.Cut(variables[0], "=")
		text := u.teardown(line, variables...).exits(exitBadInput).text()
		assert.Contains(t, text, name)
		return text
	}

	for _, variable := range []string{"KAPP_KUBECONFIG_CONTEXT=there", "KAPP_KUBECONFIG=" + u.cluster.Kubeconfig} {
		rejects(line+" cm/member", variable)
		rejects(line+" -n "+u.namespace, variable, "TEARDOWN_SERVER="+address)
	}
	rejects(line+" cm/member", "KAPP_NAMESPACE=elsewhere")
	rejects(line+" --helm-release web", "KAPP_KUBECONFIG_CONTEXT=there", "HELM_KUBECONTEXT=here")

	kubeconfig, err := os.ReadFile(u.cluster.Kubeconfig)
	require.NoError(t, err)
	assert.NotContains(t, rejects(line, "KAPP_KUBECONFIG_YAML="+string(kubeconfig)), "testcluster")
	u.requireUntouched(member)
}
