package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/client-go/rest"

	"teardown.dev/teardown/service"
)

// Options are teardownd's flags. Both addresses are required, with one of
// Cluster and Clusters, and one of DataDir and DatabaseURL.
type Options struct {
	// Cluster is the only cluster, and has no name.
	Cluster  *rest.Config
	Clusters map[string]*rest.Config
	DataDir  string
	// DatabaseURL may hold a password.
	DatabaseURL string
	// HTTPAddr and GRPCAddr may have port 0, for any free port.
	HTTPAddr, GRPCAddr      string
	TLSCertFile, TLSKeyFile string
	BehindTLSProxy          bool
	TokenAudiences          []string
	// Retention is how long a finished job is kept. Zero is for ever.
	Retention time.Duration
	Limits    service.Limits
	Log       *slog.Logger
}

func (o *Options) check() error {
	switch {
	case (o.Cluster == nil) == (len(o.Clusters) == 0):
		return errors.New("configure either one cluster or named ones")
	case o.DataDir == "" && o.DatabaseURL == "":
		return errors.New("--data-dir is required, or else --database-url: it is where jobs survive a restart")
	case o.DataDir != "" && o.DatabaseURL != "":
		return errors.New("--data-dir and a database URL are both given: " +
			"jobs are kept in one, and teardownd import moves them")
	case (o.TLSCertFile == "") != (o.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together")
	case o.Retention < 0:
		return errors.New("--retention cannot be negative")
	case min(o.Limits.ActiveJobs, o.Limits.Streams, o.Limits.RequestsPerSecond) < 0:
		return errors.New("--max-active-jobs, --max-streams and --max-request-rate cannot be negative")
	}
	return errors.Join(o.checkAddr("--http-addr", o.HTTPAddr), o.checkAddr("--grpc-addr", o.GRPCAddr))
}

// clusters returns every cluster, by its name or by none.
func (o *Options) clusters() map[string]*rest.Config {
	if o.Cluster != nil {
		return map[string]*rest.Config{"": o.Cluster}
	}
	return o.Clusters
}

func (o *Options) checkAddr(flag, addr string) error {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	if !resolved.IP.IsLoopback() && o.TLSCertFile == "" && !o.BehindTLSProxy {
		return fmt.Errorf("%s %q is not loopback, so callers' tokens would travel in the clear: "+
			"give --tls-cert-file and --tls-key-file, or --behind-tls-proxy", flag, addr)
	}
	return nil
}
