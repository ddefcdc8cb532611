package daemon

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// clusterFlags say which clusters the server works on.
type clusterFlags struct {
	kubeconfig, context string
	names               []string
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig file (default: the Pod's own service account)")
	flags.StringVar(&f.context, "context", "", "context in the kubeconfig (default: its current one)")
	flags.StringArrayVar(&f.names, "cluster", nil,
		"serve the kubeconfig's context of this `NAME`, under that name; repeat it for several")
}

// load returns one cluster without a name, or named ones. It never falls back to
// $KUBECONFIG or the home folder: a server that deletes things must not pick its
// cluster by accident.
func (f *clusterFlags) load() (*rest.Config, map[string]*rest.Config, error) {
	switch {
	case f.kubeconfig == "" && f.context != "":
		return nil, nil, errors.New("--context needs --kubeconfig")
	case f.kubeconfig == "" && len(f.names) > 0:
		return nil, nil, errors.New("--cluster needs --kubeconfig")
	case f.context != "" && len(f.names) > 0:
		return nil, nil, errors.New("--context is for a server with one cluster: name each of several with --cluster")
	case f.kubeconfig == "":
		config, err := inCluster()
		return config, nil, err
	}
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: f.kubeconfig}
	file, err := rules.Load()
	if err != nil {
		return nil, nil, fmt.Errorf("reading --kubeconfig %s: %w", f.kubeconfig, err)
	}
	read := func(context string) (*rest.Config, error) {
		loader := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, rules)
		config, err := loader.ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("reading --kubeconfig %s: %w", f.kubeconfig, err)
		}
		return config, nil
	}
	if len(f.names) == 0 {
		config, err := read(f.context)
		return config, nil, err
	}
	named := map[string]*rest.Config{}
	for _, name := range f.names {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, nil, fmt.Errorf("--cluster %q: callers send the name in a header, so it must be one word of ASCII", name)
		}
		if file.Contexts[name] == nil {
			return nil, nil, fmt.Errorf("--cluster %s: %s has no context of that name", name, f.kubeconfig)
		}
		named[name], err = read(name)
		if err != nil {
			return nil, nil, fmt.Errorf("--cluster %s: %w", name, err)
		}
	}
	return nil, named, nil
}

func inCluster() (*rest.Config, error) {
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("this is not a Pod: name the cluster with --kubeconfig FILE")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Pod's service account: %w", err)
	}
	return config, nil
}
