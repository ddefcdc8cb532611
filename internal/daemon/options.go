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

// Options are teardownd's flags. Cluster, DataDir and both addresses are required.
type Options struct {
	Cluster *rest.Config
	DataDir string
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
	case o.Cluster == nil:
		return errors.New("no cluster is configured")
	case o.DataDir == "":
		return errors.New("--data-dir is required: it is where jobs survive a restart")
	case (o.TLSCertFile == "") != (o.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together")
	case o.Retention < 0:
		return errors.New("--retention cannot be negative")
	case min(o.Limits.ActiveJobs, o.Limits.Streams, o.Limits.RequestsPerSecond) < 0:
		return errors.New("--max-active-jobs, --max-streams and --max-request-rate cannot be negative")
	}
	return errors.Join(o.checkAddr("--http-addr", o.HTTPAddr), o.checkAddr("--grpc-addr", o.GRPCAddr))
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
