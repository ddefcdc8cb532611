package cli

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/testcluster"
)

// serve starts a teardownd, gives the user its token, and returns its address.
func (u *user) serve() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(u.t, err)
	server := u.newService().GRPC()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	u.t.Cleanup(func() {
		server.Stop()
		assert.NoError(u.t, <-served)
	})
	u.env = append(u.env, "TEARDOWN_TOKEN="+u.cluster.Token)
	return listener.Addr().String()
}

// with sets variables for this command alone.
func (p *process) with(variables ...string) *process {
	p.Env = slices.Concat(p.Env, variables)
	return p
}

// completions returns what the shell is offered for the command's last word.
func (p *process) completions() []string {
	p.Args[0] = "kubectl_complete-teardown"
	var words []string
	for line := range strings.Lines(p.exits(exitOK).stdout.String()) {
		// The last line is a directive to the shell.
		if !strings.HasPrefix(line, ":") {
			words = append(words, strings.Fields(line)[0])
		}
	}
	return words
}

// requireUntouched fails if any of the objects is gone or going.
func (u *user) requireUntouched(refs ...testcluster.Ref) {
	u.t.Helper()
	for _, ref := range refs {
		object, err := u.cluster.Get(u.t.Context(), ref)
		require.NoError(u.t, err)
		require.Nil(u.t, object.GetDeletionTimestamp(), ref)
	}
}

func TestTheServerVariableSendsEveryCommandToTheServer(t *testing.T) {
	u := newUser(t)
	address := u.serve()
	u.env = append(u.env, "TEARDOWN_SERVER="+address)
	held := u.held()

	// The kubeconfig's administrator could do all of these.
	for _, line := range []string{"run cm/held --yes --wait=false", "plan cm/held", "why", "orphans", "list"} {
		assert.Contains(t, u.command(line).with("TEARDOWN_TOKEN=wrong").exits(exitFailed).text(), "token", line)
	}
	u.requireUntouched(held)

	failed := u.command("run cm/held --yes --resource-timeout 1s --job-id first").exits(exitFailed)
	assert.Contains(t, failed.text(), "teardown retry first --server="+address)
	assert.Equal(t, "first\n", u.command("list -o name --server "+address).exits(exitOK).stdout.String())
	assert.Equal(t, []string{"first"}, u.command("status fi").completions())
	assert.Empty(t, u.command("run cm/he").completions(), "the kubeconfig's cluster is not the server's")
	u.removeFinalizers(held)
	u.command("retry first --job-id second").exits(exitOK)
	for _, verb := range []string{"status", "watch", "resume", "cancel", "forget"} {
		u.command(verb + " second").exits(exitOK)
	}
	assert.Empty(t, u.remaining(held))
	assert.Empty(t, u.stateFiles())
}

func TestTheServerVariableWithALocalChoiceIsBadInput(t *testing.T) {
	u := newUser(t)
	address := u.serve()
	u.env = append(u.env, "TEARDOWN_SERVER="+address)
	refs := u.apply(testcluster.ConfigMaps(1))
	u.command("run cm/none --yes --job-id finished").exits(exitOK)

	for _, flag := range []string{
		"--kubeconfig " + u.cluster.Kubeconfig, "--context testcluster", "--cluster testcluster", "--user testcluster",
		"--as admin", "--as-group a", "--as-uid 1", "--as-user-extra a=b", "--client-certificate c", "--client-key k",
		"--certificate-authority ca", "--insecure-skip-tls-verify", "--tls-server-name localhost",
	} {
		text := u.command("run cm/config-0 --yes " + flag).exits(exitBadInput).text()
		assert.Contains(t, text, strings.Fields(flag)[0])
		assert.Contains(t, text, "unset TEARDOWN_SERVER")
	}
	assert.Empty(t, u.command("status --context testcluster fin").completions())
	u.command("run cm/config-0 --yes --server " + address + " --kubeconfig " + u.cluster.Kubeconfig).exits(exitBadInput)
	u.requireUntouched(refs...)

	// These can only be meant for the server.
	u.command("list --send-kubeconfig-token --context testcluster").exits(exitOK)
	text := u.command("plan cm/config-0 --cluster east").exits(exitBadInput).text()
	assert.NotContains(t, text, "TEARDOWN_SERVER")
	assert.NotContains(t, text, "kubeconfig")
}

func TestABadServerVariableNeverFallsBackToTheKubeconfig(t *testing.T) {
	u := newUser(t)
	address := u.serve()
	refs := u.apply(testcluster.ConfigMaps(1))
	for _, value := range []string{"", " ", "localhost", "http://" + address} {
		variable := "TEARDOWN_SERVER=" + value
		text := u.command("run cm/config-0 --yes").with(variable).exits(exitBadInput).text()
		assert.Contains(t, text, "TEARDOWN_SERVER")
		assert.Empty(t, u.command("run cm/con").with(variable).completions())
		for _, line := range []string{"list --server " + address, "version", "help run", "completion bash"} {
			u.command(line).with(variable).exits(exitOK)
		}
	}
	u.requireUntouched(refs...)
}

func TestTheServerVariableDoesNotMistakeALocalJobForItsNamesake(t *testing.T) {
	u := newUser(t)
	address := u.serve()
	refs := u.apply(testcluster.ConfigMaps(2))
	u.command("run cm/none --yes --job-id j").exits(exitOK)
	u.command("run cm --all --max-objects 1 --yes --job-id j --server " + address).exits(exitRefused)

	u.env = append(u.env, "TEARDOWN_SERVER="+address)
	for _, verb := range []string{"retry --max-objects 9", "status", "watch", "resume", "cancel", "forget"} {
		assert.Contains(t, u.command(verb+" j").exits(exitBadInput).text(), "--server="+address, verb)
	}
	u.command("watch j --server " + address).exits(exitRefused)
	u.requireUntouched(refs...)
}
