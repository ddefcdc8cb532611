package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"teardown.dev/teardown/internal/embedded"
)

// quotedOrJoint matches what joins two commands, and the quoting that may hide one.
var quotedOrJoint = regexp.MustCompile(`'[^']*'|\\.|(; | && | \| )`)

// suggestion makes a suggested line act on the same cluster or server, and as the
// same user, as this command or its job. Without that, a pasted next step could
// delete from the wrong cluster.
func (a *app) suggestion(line string) string {
	for _, match := range quotedOrJoint.FindAllStringSubmatchIndex(line, -1) {
		if from, to := match[2], match[3]; from >= 0 {
			return a.suggestion(line[:from]) + line[from:to] + a.suggestion(line[to:])
		}
	}
	switch program, rest, _ := strings.Cut(line, " "); program {
	case "kubectl":
		return program + a.connection.kubectlFlags() + " " + rest
	case "teardown":
		verb, _, _ := strings.Cut(rest, " ")
		return a.program + " " + rest + a.connection.teardownFlags(verb)
	default:
		return line
	}
}

func (c *connectionFlags) kubectlFlags() string {
	switch {
	case !c.remote():
		return c.originFlags() + c.credentialFlags(false)
	case c.sendKubeconfigToken:
		return c.copyFlags("kubeconfig", "context", "user")
	default:
		return contextBlank(cmp.Or(c.serverCluster(), "the cluster") + " of " + c.server)
	}
}

func (c *connectionFlags) teardownFlags(verb string) string {
	switch {
	case c.remote():
		flags := c.copyFlags("server", "cluster", "server-ca", "server-name", "server-tls", "token-file", "send-kubeconfig-token")
		if c.sendKubeconfigToken {
			flags += c.kubectlFlags()
		}
		return flags
	case slices.Contains([]string{"run", "plan", "why", "orphans"}, verb):
		return c.originFlags() + c.credentialFlags(true)
	case slices.Contains([]string{"retry", "resume", "cancel"}, verb):
		// An embedded job remembers all but these.
		return c.credentialFlags(true)
	default:
		return ""
	}
}

// subject returns the origin of the command's job, or else what its flags chose.
func (c *connectionFlags) subject() embedded.Origin {
	if c.origin != nil {
		return *c.origin
	}
	return c.chosen()
}

func (c *connectionFlags) originFlags() string {
	o := c.subject()
	where := flagText("kubeconfig", o.Kubeconfig) + flagText("context", o.Context) + flagText("cluster", o.Cluster)
	if c.origin != nil && !stillLeadsToServer(o) {
		where = contextBlank(o.Server)
	}
	return where + flagText("user", o.User) +
		flagText("as", o.As) + flagText("as-uid", o.AsUID) + flagText("as-group", o.AsGroups...) + flagText("as-user-extra", o.AsExtra...)
}

// stillLeadsToServer reports whether an origin's names mean what they did. Under
// another KUBECONFIG, the same context may be another cluster.
func stillLeadsToServer(o embedded.Origin) bool {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.Context}
	overrides.Context.Cluster, overrides.Context.AuthInfo = o.Cluster, o.User
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	return err == nil && config.Host == o.Server
}

// contextBlank says which cluster a command is for, and fails until it is filled in.
func contextBlank(cluster string) string {
	return flagText("context", "<your context for "+cluster+">")
}

// credentialFlags leaves a blank for a credential that is secret or was not stored.
func (c *connectionFlags) credentialFlags(takesTokenFile bool) string {
	switch credential := c.subject().Credential; {
	case credential == "":
		return ""
	case credential == "--client-certificate":
		return flagText("client-certificate", cmp.Or(*c.kube.CertFile, "<your certificate>")) + flagText("client-key", cmp.Or(*c.kube.KeyFile, "<your key>"))
	case takesTokenFile && c.tokenFile != "":
		return flagText("token-file", c.tokenFile)
	default:
		return flagText("token", "<your token>")
	}
}

func (c *connectionFlags) copyFlags(names ...string) string {
	var flags strings.Builder
	for _, name := range names {
		switch flag := c.set.Lookup(name); flag.Value.String() {
		case flag.DefValue:
		case flag.NoOptDefVal:
			flags.WriteString(" --" + name)
		default:
			flags.WriteString(flagText(name, flag.Value.String()))
		}
	}
	return flags.String()
}

// flagText writes a flag once for each value that is not empty.
func flagText(name string, values ...string) string {
	var flags strings.Builder
	for _, value := range values {
		if value != "" {
			flags.WriteString(" --" + name + "=" + shellQuote(value))
		}
	}
	return flags.String()
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
