package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// helmUser has a kubeconfig whose current context, "here", has the user's namespace.
type helmUser struct {
	*user
	kubeconfig *clientcmdapi.Config
}

func newHelmUser(t *testing.T) *helmUser {
	u := &helmUser{user: newUser(t), kubeconfig: clientcmdapi.NewConfig()}
	u.kubeconfig.CurrentContext = "here"
	u.addContext("here", u.cluster, u.namespace)
	u.env = append(u.env, "KUBECONFIG="+filepath.Join(u.home, "kubeconfig"))
	return u
}

func (u *helmUser) addContext(name string, cluster *testcluster.Cluster, namespace string) {
	source, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	require.NoError(u.t, err)
	u.kubeconfig.Clusters[name] = source.Clusters["testcluster"]
	u.kubeconfig.AuthInfos[name] = source.AuthInfos["testcluster"]
	u.kubeconfig.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Namespace: namespace}
	require.NoError(u.t, clientcmd.WriteToFile(*u.kubeconfig, filepath.Join(u.home, "kubeconfig")))
}

func (u *helmUser) newNamespace() string {
	namespace, err := u.cluster.NewNamespace(u.t.Context(), "other")
	require.NoError(u.t, err)
	return namespace
}

func (u *helmUser) write(name, text string) {
	path := filepath.Join(u.home, name)
	require.NoError(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
}

// helm runs Helm itself, so that the variables are known to mean what they do to it.
func (u *helmUser) helm(line string, variables ...string) string {
	program, err := testcluster.Helm(u.t.Context())
	require.NoError(u.t, err)
	cmd := exec.CommandContext(u.t.Context(), program, strings.Fields(line)...)
	cmd.Dir = u.home
	cmd.Env = slices.Concat(u.env, variables)
	output, err := cmd.CombinedOutput()
	require.NoError(u.t, err, string(output))
	return string(output)
}

// install makes the release "web", which holds one ConfigMap, and returns that.
func (u *helmUser) install(configMap, namespace string, variables ...string) testcluster.Ref {
	u.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}")
	u.write("chart/templates/all.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: "+configMap+"}")
	u.helm("install web ./chart --disable-openapi-validation --create-namespace -n "+namespace, variables...)
	return testcluster.Ref{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: configMap}
}

// teardown is command without -n, which would replace HELM_NAMESPACE.
func (u *helmUser) teardown(line string, variables ...string) *process {
	p := u.command(line).with(variables...)
	p.Args = slices.Delete(p.Args, 1, 3)
	return p
}

func TestHelmsContextChoosesTheCluster(t *testing.T) {
	u := newHelmUser(t)
	other := suite.OwnCluster(t, testcluster.Options{})
	u.addContext("there", other, u.namespace)
	const there = "HELM_KUBECONTEXT=there"
	namesake := u.install("namesake", u.namespace)
	meant := u.install("meant", u.namespace, there)
	u.write("spec.yaml", "targets: [{helmRelease: {name: web}}]")

	for line, want := range map[string]string{
		"plan --helm-release web":                "configmap/meant",
		"plan --spec spec.yaml":                  "configmap/meant",
		"plan --helm-release web --context here": "configmap/namesake",
		"plan cm/namesake":                       "configmap/namesake",
	} {
		assert.Contains(t, u.teardown(line+" -o name", there).exits(exitOK).stdout.String(), want, line)
	}
	assert.Equal(t, []string{"cm/meant"}, u.teardown("run --helm-release web --keep cm/me", there).completions())
	u.teardown("run --helm-release web --yes", "HELM_KUBECONTEXT=misspelt").exits(exitBadInput)

	// The job and its suggestions stay with that cluster, whatever the variable becomes.
	reader, err := other.Account(t.Context(), u.namespace, "reader",
		testcluster.Rule("*", "*", "get,list,watch"), testcluster.Rule("", "secrets", "update,patch,delete"))
	require.NoError(t, err)
	forbidden := u.teardown("run --helm-release web --yes --as "+reader.User, there).exits(exitFailed)
	assert.Contains(t, forbidden.text(), "kubectl --context=there ")
	require.NoError(t, other.Patch(t.Context(), meant, "metadata: {finalizers: [example.com/hold]}"))
	u.teardown("run --helm-release web --yes --job-id j --resource-timeout 1s", there).exits(exitFailed)
	require.NoError(t, other.Patch(t.Context(), meant, "metadata: {finalizers: null}"))
	u.teardown("retry j --resource-timeout 1m", "HELM_KUBECONTEXT=here").exits(exitOK)
	assert.Empty(t, u.helm("list --short", there))
	u.requireUntouched(namesake)
}

func TestHelmsNamespaceIsTheDefaultForReleases(t *testing.T) {
	u := newHelmUser(t)
	namesake := u.install("namesake", u.namespace)
	meant := u.install("meant", u.newNamespace())
	variable := "HELM_NAMESPACE=" + meant.Namespace
	u.write("bare.yaml", "targets: [{helmRelease: {name: web}}]")
	u.write("spec.yaml", "{namespace: "+u.namespace+", targets: [{helmRelease: {name: web}}]}")
	u.write("target.yaml", "targets: [{helmRelease: {name: web, namespace: "+u.namespace+"}}]")

	for line, want := range map[string]string{
		"plan --spec bare.yaml":                         "configmap/meant",
		"plan --helm-release web --server " + u.serve(): "configmap/meant",
		"plan --helm-release web -n " + u.namespace:     "configmap/namesake",
		"plan --spec spec.yaml":                         "configmap/namesake",
		"plan --spec target.yaml":                       "configmap/namesake",
		"plan cm/namesake":                              "configmap/namesake",
	} {
		assert.Contains(t, u.teardown(line+" -o name", variable).exits(exitOK).stdout.String(), want, line)
	}
	u.teardown("run --helm-release web --yes", variable).exits(exitOK)
	assert.Empty(t, u.remaining(meant))
	u.requireUntouched(namesake)
}

func TestHelmsVariablesChooseTheUser(t *testing.T) {
	u := newHelmUser(t)
	web := u.install("web", u.namespace)
	reader, err := u.cluster.Account(t.Context(), u.namespace, "reader", testcluster.Rule("*", "*", "get,list,watch"))
	require.NoError(t, err)
	const line = "run --helm-release web --yes"

	text := u.teardown(line+" --job-id token", "HELM_KUBETOKEN="+reader.Token).exits(exitRefused).text()
	assert.Contains(t, text, reader.User)
	assert.NotContains(t, text, reader.Token)
	require.NotEmpty(t, u.stateFiles())
	for _, path := range u.stateFiles() {
		stored, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.False(t, strings.Contains(string(stored), reader.Token), "%s holds the token", path)
	}
	assert.Contains(t, u.teardown("retry token").exits(exitBadInput).text(), "--token")
	u.teardown(line+" --job-id as", "HELM_KUBEASUSER="+reader.User).exits(exitRefused)
	u.teardown("retry as").exits(exitRefused)
	u.requireUntouched(web)

	u.teardown("plan --helm-release web --user here", "HELM_KUBETOKEN=wrong").exits(exitOK)
	u.teardown(line, "HELM_KUBEASUSER=somebody", "HELM_KUBEASGROUPS=a,system:masters,").exits(exitOK)
	assert.Empty(t, u.remaining(web))
}

func TestHelmsVariablesSayWhichCertificateToTrust(t *testing.T) {
	u := newHelmUser(t)
	u.install("web", u.namespace)
	const line = "plan --helm-release web"
	assert.Contains(t, u.teardown(line, "HELM_KUBETLS_SERVER_NAME=wrong").exits(exitFailed).text(), "certificate")

	u.kubeconfig.Clusters["here"] = &clientcmdapi.Cluster{Server: u.cluster.Config.Host}
	u.addContext("unused", u.cluster, u.namespace)
	u.teardown(line, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=false").exits(exitFailed)
	u.teardown(line, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=true").exits(exitOK)
	u.teardown(line, "HELM_KUBECAFILE="+filepath.Join(u.cluster.Dir, "ca.crt")).exits(exitOK)
}

func TestAHelmVariableThatCannotBeHonouredIsBadInput(t *testing.T) {
	u := newHelmUser(t)
	web := u.install("web", u.namespace)
	extra := u.apply(testcluster.ConfigMaps(1))[0]
	u.addContext("there", u.cluster, u.namespace)
	address := u.serve()
	const line = "run --helm-release web --yes"
	rejects := func(line string, variables ...string) {
		t.Helper()
		name, _, _ := strings.Cut(variables[0], "=")
		assert.Contains(t, u.teardown(line, variables...).exits(exitBadInput).text(), name)
	}

	for _, variable := range []string{
		"HELM_KUBECONTEXT=there", "HELM_KUBETOKEN=t", "HELM_KUBEASUSER=u", "HELM_KUBEASGROUPS=g", "HELM_KUBECAFILE=f",
		"HELM_KUBETLS_SERVER_NAME=n", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=1", "HELM_KUBEAPISERVER=http://" + address,
	} {
		rejects(line+" cm/config-0", variable)
		rejects(line+" -n "+u.namespace+" --server "+address, variable)
		rejects(line+" -n "+u.namespace, variable, "TEARDOWN_SERVER="+address)
	}
	rejects(line+" cm/config-0", "HELM_NAMESPACE="+u.newNamespace())
	rejects(line, "HELM_KUBEAPISERVER=http://"+address)
	rejects(line, "HELM_DRIVER=sql")
	rejects(line, "HELM_DRIVER=memory")
	u.requireUntouched(web, extra)
	assert.Empty(t, u.stateFiles())

	// A variable is harmless if a flag replaces it, or if it changes nothing.
	const mixed = "plan --helm-release web cm/config-0"
	u.teardown(mixed+" --context there -n "+u.namespace, "HELM_KUBECONTEXT=a", "HELM_NAMESPACE=b").exits(exitOK)
	u.teardown(mixed, "HELM_KUBECONTEXT=here", "HELM_KUBEAPISERVER="+u.cluster.Config.Host).exits(exitOK)
	defaults := strings.Split(strings.ReplaceAll(u.helm("env"), `"`, ""), "\n")
	require.Contains(t, defaults, "HELM_KUBECONTEXT=")
	u.teardown(mixed, defaults...).exits(exitOK)
	u.teardown("plan --helm-release web --server "+address, defaults...).exits(exitOK)
}

func TestHelmsDriverKeepsANamesakeInTheOtherStore(t *testing.T) {
	u := newHelmUser(t)
	const line = "run --helm-release web --yes"
	const inConfigMaps, inSecrets = "HELM_DRIVER=configmap", "HELM_DRIVER=secret"
	first := u.install("first", u.namespace, inConfigMaps)
	assert.Contains(t, u.teardown(line, inSecrets).exits(exitBadInput).text(), "HELM_DRIVER")

	second := u.install("second", u.namespace, inSecrets)
	for _, line := range []string{line, line + " --keep-history", "plan --helm-release web"} {
		assert.Contains(t, u.teardown(line, inConfigMaps).exits(exitBadInput).text(), "HELM_DRIVER")
	}
	u.requireUntouched(first, second)

	u.teardown(line, inSecrets).exits(exitOK)
	assert.Equal(t, testcluster.Refs{first}, u.remaining(first, second))
	for range 2 {
		u.teardown(line+" --request-id r", inConfigMaps).exits(exitOK)
	}
	assert.Empty(t, u.remaining(first))
}
