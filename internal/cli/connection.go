package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // Kubeconfigs that name an auth provider.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"teardown.dev/teardown/internal/embedded"
)

// connectionFlags say where jobs run: here, against a kubeconfig's cluster, or in teardownd.
type connectionFlags struct {
	kube *genericclioptions.ConfigFlags
	set  *pflag.FlagSet

	server, serverCA, serverName string
	serverTLS                    bool
	token, tokenFile             string
	sendKubeconfigToken          bool
	// serverFromVariable says that TEARDOWN_SERVER named the server, and no flag did.
	serverFromVariable bool
	// toolNamespace is HELM_NAMESPACE or KAPP_NAMESPACE, if it applies to this command.
	toolNamespace string

	// origin says how the embedded job that the command names reached its cluster. It may be nil.
	origin *embedded.Origin
}

// listedKubeFlags are the flags of kubectl that the help lists. The rest work too.
var listedKubeFlags = map[string]string{
	"namespace":  "the `NAMESPACE` of whatever names none (default: the context's; with --server, none)",
	"kubeconfig": "the kubeconfig `FILE` to use",
	"context":    "the `NAME` of the kubeconfig context to use",
	"cluster":    "with --server, the `NAME` of one of its clusters; without, of a cluster in the kubeconfig",
	"as":         "act as this `USER`",
	"as-group":   "with --as, act as a member of this `GROUP`",
}

func (c *connectionFlags) register(flags *pflag.FlagSet) {
	c.set = flags
	c.kube = genericclioptions.NewConfigFlags(false)
	// --server and --token are teardown's own.
	c.kube.APIServer = nil
	c.kube.BearerToken = nil
	c.kube.AddFlags(flags)
	c.kube.BearerToken = &c.token
	flags.VisitAll(func(flag *pflag.Flag) {
		usage, listed := listedKubeFlags[flag.Name]
		flag.Usage = cmp.Or(usage, flag.Usage)
		flag.Hidden = !listed
	})
	inSection(flags, "Using teardownd", func(flags *pflag.FlagSet) {
		flags.StringVarP(&c.server, "server", "s", "",
			"run jobs in the teardownd at this gRPC `HOST:PORT`, and not in this command (default: $TEARDOWN_SERVER)")
		flags.StringVar(&c.token, "token", "", "a `TOKEN` of the cluster (default with --server: $TEARDOWN_TOKEN)")
		flags.StringVar(&c.tokenFile, "token-file", "", "read the token from this `FILE`")
		flags.BoolVar(&c.sendKubeconfigToken, "send-kubeconfig-token", false, "send teardownd the kubeconfig user's token")
		flags.StringVar(&c.serverCA, "server-ca", "", "trust the certificates in this PEM `FILE`, and not the system's")
		flags.StringVar(&c.serverName, "server-name", "", "the `NAME` to expect in teardownd's certificate")
		flags.BoolVar(&c.serverTLS, "server-tls", false, "use TLS on loopback too; elsewhere it is always used")
	})
}

func (c *connectionFlags) remote() bool { return c.server != "" }

// serverCluster returns the name of teardownd's cluster, if one is given.
func (c *connectionFlags) serverCluster() string { return c.set.Lookup("cluster").Value.String() }

// firstGiven returns the first of some flags that the user gave, or "".
func (c *connectionFlags) firstGiven(names ...string) string {
	if i := slices.IndexFunc(names, c.set.Changed); i >= 0 {
		return "--" + names[i]
	}
	return ""
}

var (
	impersonationFlags = []string{"as", "as-group", "as-uid", "as-user-extra"}
	clusterFlags       = []string{"context", "cluster", "user"}
	credentialFlags    = []string{"token", "token-file", "client-certificate"}
)

// check reads TEARDOWN_SERVER, and rejects flags that contradict each other or it.
func (c *connectionFlags) check(flags *pflag.FlagSet) error {
	// An unset shell variable must not fall back to some other cluster, user or job.
	for _, name := range slices.Concat(clusterFlags, credentialFlags,
		[]string{"server", "namespace", "kubeconfig", "as", "job-id", "request-id"}) {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return badInput("--%s is empty", name)
		}
	}
	hasTokenFlag := c.token != "" || c.tokenFile != ""
	hasBothTokenFlags := c.token != "" && c.tokenFile != ""
	if hasBothTokenFlags || (hasTokenFlag && c.sendKubeconfigToken) {
		return badInput("give only one of --token, --token-file and --send-kubeconfig-token")
	}
	if err := c.useServerVariable(); err != nil {
		return err
	}
	if !c.remote() {
		if hasTokenFlag && *c.kube.CertFile != "" {
			return badInput("give a token or --client-certificate, not both")
		}
		if flag := c.firstGiven("server-ca", "server-name", "server-tls", "send-kubeconfig-token"); flag != "" {
			return badInput("%s needs --server or TEARDOWN_SERVER", flag)
		}
		return nil
	}
	if strings.Contains(c.server, "://") {
		return badInput("%s is teardownd's gRPC HOST:PORT, not a URL; "+
			"to choose a cluster, use --cluster, --context or --kubeconfig", c.serverSource())
	}
	if err := c.rejectLocalFlags(); err != nil {
		return err
	}
	// --cluster is teardownd's name, so it must pick nothing in the kubeconfig.
	c.kube.ClusterName = new("")
	return nil
}

// rejectLocalFlags fails if a flag picks a cluster or user that teardownd would not use.
func (c *connectionFlags) rejectLocalFlags() error {
	flag := c.firstGiven(impersonationFlags...)
	if flag == "" {
		flag = c.firstGiven("client-certificate", "client-key")
	}
	if flag != "" {
		return c.serverConflict(flag, "teardownd runs a job as the token's own user")
	}
	flag = c.firstGiven("kubeconfig", "context", "user")
	if flag != "" && !c.sendKubeconfigToken {
		return c.serverConflict(flag, "teardownd deletes from its own cluster, or one of its own that --cluster names")
	}
	flag = c.firstGiven("insecure-skip-tls-verify", "certificate-authority", "tls-server-name", "proxy-url")
	if flag != "" {
		return c.serverConflict(flag, "it is for the API server; teardownd's flags are --server-ca and --server-name")
	}
	if c.clusterIsAmbiguous() {
		return c.serverConflict("--cluster "+c.serverCluster(),
			"the kubeconfig has a cluster of that name too; to mean teardownd's, add"+flagText("server", c.server))
	}
	return nil
}

// namespace returns the default namespace for targets, and whether -n gave it.
func (c *connectionFlags) namespace() (namespace string, explicit bool, err error) {
	if *c.kube.Namespace != "" {
		return *c.kube.Namespace, true, nil
	}
	if c.toolNamespace != "" || c.remote() {
		return c.toolNamespace, false, nil
	}
	namespace, _, err = c.kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", false, kubeconfigError(err)
	}
	return namespace, false, nil
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return badInput("no cluster is configured: set KUBECONFIG, or use --kubeconfig or --server")
	}
	return badInput("reading the kubeconfig: %v", err)
}

// cluster returns how to reach the kubeconfig's cluster, and a record of the choice.
func (c *connectionFlags) cluster() (*rest.Config, embedded.Origin, error) {
	loader := c.kube.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, embedded.Origin{}, kubeconfigError(err)
	}
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, embedded.Origin{}, kubeconfigError(err)
	}
	// With nothing chosen, client-go falls back to localhost:8080.
	contextName := cmp.Or(*c.kube.Context, raw.CurrentContext)
	if config.Host == clientcmd.ClusterDefaults.Server && raw.Contexts[contextName] == nil {
		return nil, embedded.Origin{}, kubeconfigError(clientcmd.ErrEmptyConfig)
	}
	if err := c.useToken(config); err != nil {
		return nil, embedded.Origin{}, err
	}
	origin := c.originFromFlags()
	origin.Server = config.Host
	origin.Context = contextName
	if *c.kube.KubeConfig != "" {
		origin.Kubeconfig, err = filepath.Abs(*c.kube.KubeConfig)
		if err != nil {
			return nil, embedded.Origin{}, fmt.Errorf("locating the kubeconfig: %w", err)
		}
	}
	return config, origin, nil
}

// originFromFlags returns what the flags say of the cluster and the user.
func (c *connectionFlags) originFromFlags() embedded.Origin {
	kube := c.kube
	return embedded.Origin{
		Kubeconfig: *kube.KubeConfig,
		Context:    *kube.Context,
		Cluster:    *kube.ClusterName,
		User:       *kube.AuthInfoName,
		As:         *kube.Impersonate,
		AsUID:      *kube.ImpersonateUID,
		AsGroups:   *kube.ImpersonateGroup,
		AsExtra:    *kube.ImpersonateUserExtra,
		Credential: c.firstGiven(credentialFlags...),
	}
}

// useToken makes a token from the flags the only credential. The API server would
// prefer a client certificate to it, and client-go the kubeconfig's token file.
func (c *connectionFlags) useToken(config *rest.Config) (err error) {
	if c.token == "" && c.tokenFile == "" {
		return nil
	}
	config.CertFile = ""
	config.CertData = nil
	config.KeyFile = ""
	config.KeyData = nil
	config.AuthProvider = nil
	config.ExecProvider = nil
	config.Username = ""
	config.Password = ""
	config.BearerToken = c.token
	config.BearerTokenFile = ""
	if c.tokenFile != "" {
		config.BearerToken, err = readToken(c.tokenFile)
		// client-go rereads the file to pick up a rotated token. A pipe can be read only once.
		if info, err := os.Stat(c.tokenFile); err == nil && info.Mode().IsRegular() {
			config.BearerTokenFile = c.tokenFile
		}
	}
	return err
}

// clusterOfJob is like cluster, but for an existing job. The job keeps the cluster and user that it
// began with, even if the current context has changed. A flag overrides only the setting that it names.
func (c *connectionFlags) clusterOfJob(home *embedded.Home, id string) (*rest.Config, embedded.Origin, error) {
	stored, err := home.Origin(id)
	if errors.Is(err, fs.ErrNotExist) {
		return c.cluster()
	}
	if err != nil {
		return nil, stored, err
	}
	if stored.Credential != "" && c.firstGiven(credentialFlags...) == "" && c.firstGiven("user") == "" {
		return nil, stored, badInput("job %s began with %s, which is not stored; "+
			"give it again, or name a kubeconfig user with --user", id, stored.Credential)
	}
	kube := c.kube
	flags := c.originFromFlags()
	if c.firstGiven(impersonationFlags...) == "" {
		*kube.Impersonate = stored.As
		*kube.ImpersonateUID = stored.AsUID
		*kube.ImpersonateGroup = stored.AsGroups
		*kube.ImpersonateUserExtra = stored.AsExtra
	}
	*kube.AuthInfoName = cmp.Or(flags.User, stored.User)
	*kube.KubeConfig = cmp.Or(flags.Kubeconfig, stored.Kubeconfig)
	if flags.Context == "" {
		*kube.Context = stored.Context
		*kube.ClusterName = cmp.Or(flags.Cluster, stored.Cluster)
	}
	clusterGiven := c.firstGiven("context", "cluster") != ""
	config, origin, err := c.cluster()
	if err != nil || (origin.Server != stored.Server && !clusterGiven) {
		// The stored file or context is gone, or now points at another cluster. Try the flags alone.
		*kube.KubeConfig = flags.Kubeconfig
		*kube.Context = flags.Context
		*kube.ClusterName = flags.Cluster
		config, origin, err = c.cluster()
	}
	if err == nil && origin.Server != stored.Server && !clusterGiven && flags.Kubeconfig == "" {
		err = badInput("the cluster differs: job %s belongs to %s, but the kubeconfig points at %s; "+
			"choose its cluster with --context or --kubeconfig", id, stored.Server, origin.Server)
	}
	if err == nil {
		c.origin = &origin
	}
	return config, origin, err
}
