package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"teardown.dev/teardown/internal/version"
	"teardown.dev/teardown/service"
)

// Command returns teardownd. It serves until a signal, or the end of its context.
func Command() *cobra.Command {
	var options Options
	var kubeconfig, kubeContext string
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "teardownd --data-dir DIR",
		Short: "Serve the teardown API",
		Long: `Serve the teardown API over REST and gRPC.

Callers send a token of the cluster, and their jobs run as them. Unfinished jobs
in the data folder carry on at start-up.`,
		Example: `  # On this machine, for a kubeconfig's cluster
  teardownd --data-dir ./data --kubeconfig ~/.kube/config

  # In a Pod
  teardownd --data-dir /data --http-addr :8080 --grpc-addr :9090 \
    --tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key`,
		Version:           version.Version,
		Args:              cobra.NoArgs,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Cluster, err = loadCluster(kubeconfig, kubeContext); err != nil {
				return err
			}
			options.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			return serve(cmd, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.DataDir, "data-dir", "", "folder for the jobs' data (required)")
	flags.StringVar(&options.HTTPAddr, "http-addr", "127.0.0.1:8080", "address for REST, probes and metrics")
	flags.StringVar(&options.GRPCAddr, "grpc-addr", "127.0.0.1:9090", "address for gRPC")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file (default: the Pod's own service account)")
	flags.StringVar(&kubeContext, "context", "", "context in the kubeconfig (default: its current one)")
	flags.StringVar(&options.TLSCertFile, "tls-cert-file", "", "PEM certificate for both addresses, reloaded when it changes")
	flags.StringVar(&options.TLSKeyFile, "tls-key-file", "", "PEM key of the certificate")
	flags.BoolVar(&options.BehindTLSProxy, "behind-tls-proxy", false, "serve in the clear off loopback, because a proxy ends TLS")
	flags.StringSliceVar(&options.TokenAudiences, "token-audience", nil, "accept only tokens for one of these audiences (default: the API server's)")
	flags.DurationVar(&options.Retention, "retention", 720*time.Hour, "how long to keep a finished job; 0 keeps it for ever")
	flags.IntVar(&options.Limits.ActiveJobs, "max-active-jobs", service.DefaultActiveJobs, "most unfinished jobs for one user")
	flags.IntVar(&options.Limits.Streams, "max-streams", service.DefaultStreams, "most open event streams and waits for one user")
	flags.IntVar(&options.Limits.RequestsPerSecond, "max-request-rate", service.DefaultRequestsPerSecond, "most requests a second for one user; a status poll counts as a hundredth")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	cmd.AddCommand(backupCommand())
	return cmd
}

func serve(cmd *cobra.Command, options Options) error {
	klog.SetSlogLogger(options.Log)
	ctx, stopSignals := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stopSignals()
	d, err := Start(ctx, options)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case err = <-d.Failed():
	}
	// A second signal ends the process at once, which loses no job either.
	stopSignals()
	return errors.Join(err, d.Close())
}

// loadCluster never falls back to $KUBECONFIG or the home folder: a server that
// deletes things must not pick its cluster by accident.
func loadCluster(kubeconfig, kubeContext string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
			&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig},
			&clientcmd.ConfigOverrides{CurrentContext: kubeContext}).ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("reading --kubeconfig %s: %w", kubeconfig, err)
		}
		return config, nil
	}
	if kubeContext != "" {
		return nil, errors.New("--context needs --kubeconfig")
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("this is not a Pod: name the cluster with --kubeconfig FILE")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Pod's service account: %w", err)
	}
	return config, nil
}

func backupCommand() *cobra.Command {
	var dataDir, output string
	cmd := &cobra.Command{
		Use:   "backup --data-dir DIR --output FILE",
		Short: "Copy the jobs of a running or stopped server",
		Long: `Write a consistent copy of the jobs in a data folder. A running server carries on.

To restore it, stop the server and put the copy in its data folder as ` + dataFile + `.`,
		Example: `  teardownd backup --data-dir ./data --output jobs.db
  kubectl exec POD -- teardownd backup --data-dir /data --output - > jobs.db`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case dataDir == "" || output == "":
				return errors.New("--data-dir and --output are required")
			case output == "-":
				return backUp(cmd.Context(), dataDir, cmd.OutOrStdout())
			default:
				return backUpToFile(cmd.Context(), dataDir, output)
			}
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the server's data folder (required)")
	cmd.Flags().StringVarP(&output, "output", "o", "", "file to write, or - for standard output (required)")
	return cmd
}
