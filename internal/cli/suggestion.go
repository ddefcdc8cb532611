package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"teardown.dev/teardown/internal/embedded"
)

// quotedOrSeparator matches a separator between two commands. It also matches quoted and
// escaped text, so that a separator in there is skipped.
var quotedOrSeparator = regexp.MustCompile(`'[^']*'|\\.|(; | && | \| )`)

// suggestion makes a suggested line act on the same cluster or server, and as the
// same user, as this command or its job. Without that, a pasted next step could
// delete from the wrong cluster.
func (a *app) suggestion(line string) string {
	for _, match := range quotedOrSeparator.FindAllStringSubmatchIndex(line, -1) {
		if from, to := match[2], match[3]; from >= 0 {
			return a.suggestion(line[:from]) + line[from:to] + a.suggestion(line[to:])
		}
	}
	program, rest, _ := strings.Cut(line, " ")
	switch program {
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
		return contextPlaceholder(cmp.Or(c.serverCluster(), "the cluster") + " of " + c.server)
	}
}

func (c *connectionFlags) teardownFlags(verb string) string {
	switch {
	case c.remote():
		flags := c.copyFlags("server", "cluster", "server-ca", "server-name", "server-tls",
			"token-file", "send-kubeconfig-token")
		if c.sendKubeconfigToken {
			flags += c.kubectlFlags()
		}
		return flags
	case slices.Contains([]string{"run", "plan", "why", "orphans"}, verb):
		return c.originFlags() + c.credentialFlags(true)
	case slices.Contains([]string{"retry", "resume", "cancel"}, verb):
		// An embedded job stores its cluster and user, but not its credentials.
		return c.credentialFlags(true)
	default:
		return ""
	}
}

// effectiveOrigin returns the origin of the command's job, or else what its flags chose.
func (c *connectionFlags) effectiveOrigin() embedded.Origin {
	if c.origin != nil {
		return *c.origin
	}
	return c.originFromFlags()
}

func (c *connectionFlags) originFlags() string {
	origin := c.effectiveOrigin()
	where := flagText("kubeconfig", origin.Kubeconfig) +
		flagText("context", origin.Context) +
		flagText("cluster", origin.Cluster)
	if c.origin != nil && !stillPointsAtServer(origin) {
		where = contextPlaceholder(origin.Server)
	}
	return where + flagText("user", origin.User) +
		flagText("as", origin.As) + flagText("as-uid", origin.AsUID) +
		flagText("as-group", origin.AsGroups...) + flagText("as-user-extra", origin.AsExtra...)
}

// stillPointsAtServer reports whether an origin's names mean what they did. Under
// another KUBECONFIG, the same context may be another cluster.
func stillPointsAtServer(origin embedded.Origin) bool {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = origin.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: origin.Context}
	overrides.Context.Cluster = origin.Cluster
	overrides.Context.AuthInfo = origin.User
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	return err == nil && config.Host == origin.Server
}

// contextPlaceholder is a --context flag that names the cluster, and fails until the user fills it in.
func contextPlaceholder(cluster string) string {
	return flagText("context", "<your context for "+cluster+">")
}

// credentialFlags writes a placeholder for a credential that is secret or was not stored.
func (c *connectionFlags) credentialFlags(takesTokenFile bool) string {
	credential := c.effectiveOrigin().Credential
	switch {
	case credential == "":
		return ""
	case credential == "--client-certificate":
		return flagText("client-certificate", cmp.Or(*c.kube.CertFile, "<your certificate>")) +
			flagText("client-key", cmp.Or(*c.kube.KeyFile, "<your key>"))
	case takesTokenFile && c.tokenFile != "":
		return flagText("token-file", c.tokenFile)
	default:
		return flagText("token", "<your token>")
	}
}

func (c *connectionFlags) copyFlags(names ...string) string {
	var flags strings.Builder
	for _, name := range names {
		flag := c.set.Lookup(name)
		switch flag.Value.String() {
		case flag.DefValue:
			continue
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
