package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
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
}

// everydayKubeFlags are the flags of kubectl that the help lists. The rest work too.
var everydayKubeFlags = map[string]string{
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
	c.kube.APIServer, c.kube.BearerToken = nil, nil
	c.kube.AddFlags(flags)
	c.kube.BearerToken = &c.token
	flags.VisitAll(func(flag *pflag.Flag) {
		usage, everyday := everydayKubeFlags[flag.Name]
		flag.Usage, flag.Hidden = cmp.Or(usage, flag.Usage), !everyday
	})
	inSection(flags, "Using teardownd", func(flags *pflag.FlagSet) {
		flags.StringVarP(&c.server, "server", "s", "", "run jobs in the teardownd at this gRPC `HOST:PORT`, and not in this command")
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

// given returns the first of some flags that the user gave, or "".
func (c *connectionFlags) given(names ...string) string {
	if i := slices.IndexFunc(names, c.set.Changed); i >= 0 {
		return "--" + names[i]
	}
	return ""
}

var (
	impersonationFlags = []string{"as", "as-group", "as-uid", "as-user-extra"}
	clusterFlags       = []string{"context", "cluster", "user"}
)

func (c *connectionFlags) check(flags *pflag.FlagSet) error {
	// An unset shell variable must not fall back to some other cluster or namespace.
	for _, name := range []string{"server", "namespace", "context", "cluster", "kubeconfig", "as", "token", "token-file"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return badInput("--%s is empty", name)
		}
	}
	if c.token != "" && c.tokenFile != "" || c.sendKubeconfigToken && c.token+c.tokenFile != "" {
		return badInput("give only one of --token, --token-file and --send-kubeconfig-token")
	}
	if !c.remote() {
		if flag := c.given("server-ca", "server-name", "server-tls", "send-kubeconfig-token"); flag != "" {
			return badInput("%s needs --server", flag)
		}
		return nil
	}
	if strings.Contains(c.server, "://") {
		return badInput("--server is teardownd's gRPC HOST:PORT, not a URL; to choose a cluster, use --cluster, --context or --kubeconfig")
	}
	if flag := c.given(impersonationFlags...); flag != "" {
		return badInput("%s does not work with --server: teardownd runs a job as the token's own user", flag)
	}
	if flag := c.given("context", "user"); flag != "" && !c.sendKubeconfigToken {
		return badInput("%s does not work with --server: teardownd deletes from its own cluster, or the one of its own that --cluster names", flag)
	}
	if flag := c.given("insecure-skip-tls-verify", "certificate-authority", "tls-server-name"); flag != "" {
		return badInput("%s is for the API server; for teardownd, use --server-ca and --server-name", flag)
	}
	// --cluster is teardownd's name, so it must pick nothing in the kubeconfig.
	c.kube.ClusterName = new("")
	return nil
}

// namespace returns the namespace of whatever names none, and whether -n gave it.
func (c *connectionFlags) namespace() (namespace string, explicit bool, err error) {
	if *c.kube.Namespace != "" || c.remote() {
		return *c.kube.Namespace, *c.kube.Namespace != "", nil
	}
	if namespace, _, err = c.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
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
	chosen := cmp.Or(*c.kube.Context, raw.CurrentContext)
	if config.Host == clientcmd.ClusterDefaults.Server && raw.Contexts[chosen] == nil {
		return nil, embedded.Origin{}, kubeconfigError(clientcmd.ErrEmptyConfig)
	}
	if c.tokenFile != "" {
		if config.BearerToken, err = readToken(c.tokenFile); err != nil {
			return nil, embedded.Origin{}, err
		}
		config.BearerTokenFile = c.tokenFile
	}
	origin := embedded.Origin{
		Server: config.Host, Context: chosen, Cluster: *c.kube.ClusterName, User: *c.kube.AuthInfoName,
		As: *c.kube.Impersonate, AsUID: *c.kube.ImpersonateUID, AsGroups: *c.kube.ImpersonateGroup, AsExtra: *c.kube.ImpersonateUserExtra,
	}
	if *c.kube.KubeConfig != "" {
		if origin.Kubeconfig, err = filepath.Abs(*c.kube.KubeConfig); err != nil {
			return nil, embedded.Origin{}, fmt.Errorf("locating the kubeconfig: %w", err)
		}
	}
	return config, origin, nil
}

// clusterOf is cluster for a job that exists. Unless flags say otherwise, the job
// goes on where and as whom it began, even if the current context has changed.
func (c *connectionFlags) clusterOf(home *embedded.Home, id string) (*rest.Config, embedded.Origin, error) {
	was, err := home.Origin(id)
	if errors.Is(err, fs.ErrNotExist) {
		return c.cluster()
	} else if err != nil {
		return nil, was, err
	}
	k := c.kube
	if c.given(impersonationFlags...) == "" && c.given(clusterFlags...) == "" {
		*k.Impersonate, *k.ImpersonateUID, *k.ImpersonateGroup, *k.ImpersonateUserExtra = was.As, was.AsUID, was.AsGroups, was.AsExtra
	}
	if c.given(clusterFlags...) != "" {
		return c.cluster()
	}

	kubeconfig := *k.KubeConfig
	*k.KubeConfig, *k.Context, *k.ClusterName, *k.AuthInfoName = cmp.Or(kubeconfig, was.Kubeconfig), was.Context, was.Cluster, was.User
	if config, origin, err := c.cluster(); err == nil && origin.Server == was.Server {
		return config, origin, nil
	}
	*k.KubeConfig, *k.Context, *k.ClusterName, *k.AuthInfoName = kubeconfig, "", "", ""
	config, origin, err := c.cluster()
	if err == nil && origin.Server != was.Server && kubeconfig == "" {
		err = badInput("job %s belongs to %s, but the kubeconfig points at %s; choose its cluster with --context or --kubeconfig", id, was.Server, origin.Server)
	}
	return config, origin, err
}
