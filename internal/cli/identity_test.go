package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"teardown.dev/teardown/test/testcluster"
)

func (u *user) deleter() *testcluster.Account {
	rule := testcluster.Rule("", "configmaps", "get,list,watch,delete")
	account, err := u.cluster.Account(u.t.Context(), u.namespace, "deleter", rule)
	require.NoError(u.t, err)
	return account
}

func TestARunningJobLendsNobodyItsRunner(t *testing.T) {
	u := newUser(t)
	held := u.held()
	other := u.deleter()
	const line = "run cm/held --yes --job-id j --request-id r"
	run := u.command(line).start()
	u.awaitTerminating(held)

	assert.Contains(t, u.command("run cm/held --yes --job-id j").exits(exitBadInput).text(), "teardown forget j")
	assert.Contains(t, u.command(line+" --kubeconfig "+other.Kubeconfig).exits(exitBadInput).text(), other.User)
	repeat := u.command(line).start().awaitOutput("Cluster")
	u.removeFinalizers(held)
	run.exits(exitOK)
	repeat.exits(exitOK)
	assert.Contains(t, u.command(line+" --kubeconfig "+other.Kubeconfig).exits(exitBadInput).text(), other.User)
}

func TestAResumeGainsNoRights(t *testing.T) {
	u := newUser(t)
	held := u.held()
	account := u.deleter()
	run := u.command("run cm/held --yes --job-id j --token " + account.Token).start()
	u.awaitTerminating(held)
	require.NoError(t, run.Process.Kill())
	require.Error(t, run.Wait())
	for _, file := range u.stateFiles() {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotContains(t, string(data), account.Token)
	}

	assert.Contains(t, u.command("resume j").exits(exitBadInput).text(), "--token")
	assert.Contains(t, u.command("resume j --user testcluster").exits(exitBadInput).text(), account.User)
	u.removeFinalizers(held)
	u.command("resume j --token " + account.Token).exits(exitOK)
}

func TestATokenIsTheOnlyCredential(t *testing.T) {
	config := &rest.Config{
		BearerTokenFile: "file", Username: "u", Password: "p",
		CAFile: "ca", CertFile: "c", KeyFile: "k", CertData: []byte("c"), KeyData: []byte("k"),
		ExecProvider: &clientcmdapi.ExecConfig{}, AuthProvider: &clientcmdapi.AuthProviderConfig{},
	}
	require.NoError(t, (&connectionFlags{token: "t"}).useToken(config))
	assert.Equal(t, &rest.Config{BearerToken: "t", CAFile: "ca"}, config)
}

func TestSuggestionsFollowTheJobsOrigin(t *testing.T) {
	u := newUser(t)
	u.held()
	readOnly := testcluster.Rule("", "configmaps", "get,list,watch")
	account, err := u.cluster.Account(t.Context(), u.namespace, "reader", readOnly)
	require.NoError(t, err)
	u.command("run cm/held --yes --job-id j --as " + account.User).exits(exitFailed)
	assert.Contains(t, u.command("status j").exits(exitOK).text(), "--context=testcluster --as="+account.User)
	u.env = append(u.env, "KUBECONFIG="+filepath.Join(u.home, "none"))
	assert.Contains(t, u.command("status j").exits(exitOK).text(), "<your context for "+u.cluster.Config.Host+">")
}
