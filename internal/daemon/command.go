package daemon

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"teardown.dev/teardown/internal/version"
	"teardown.dev/teardown/service"
)

// Main sets up the process, runs Command, and returns the exit status.
func Main() int {
	klog.SetSlogLogger(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if os.Getenv("GOGC") == "" {
		// Planning a large job has a short, high peak, which Go's default would double.
		debug.SetGCPercent(60)
	}
	if Command().Execute() != nil {
		return 1
	}
	return 0
}

// Command returns teardownd. It serves until a signal, or the end of its context.
func Command() *cobra.Command {
	var options Options
	var clusters clusterFlags
	var database databaseFlags
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "teardownd (--data-dir DIR | --database-url URL)",
		Short: "Serve the teardown API",
		Long: `Serve the teardown API over REST and gRPC.

Callers send a token of the cluster, and their jobs run as them. Unfinished jobs
carry on at start-up. Any number of replicas can share one PostgreSQL database.`,
		Example: `  # On this machine, for a kubeconfig's cluster
  teardownd --data-dir ./data --kubeconfig ~/.kube/config

  # In a Pod
  teardownd --data-dir /data --http-addr :8080 --grpc-addr :9090 \
    --tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key

  # One of several replicas, for two clusters
  teardownd --database-url-file /db/url --kubeconfig fleet.yaml --cluster east --cluster west`,
		Version:           version.Version,
		Args:              noArgs,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Cluster, options.Clusters, err = clusters.load()
			if err != nil {
				return err
			}
			options.DatabaseURL, err = database.load()
			if err != nil {
				return err
			}
			options.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			return serve(cmd, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.DataDir, "data-dir", "", "folder for the jobs' data, unless they are kept in PostgreSQL")
	database.register(flags)
	flags.StringVar(&options.HTTPAddr, "http-addr", "127.0.0.1:8080", "address for REST, probes and metrics")
	flags.StringVar(&options.GRPCAddr, "grpc-addr", "127.0.0.1:9090", "address for gRPC")
	clusters.register(flags)
	flags.StringVar(&options.TLSCertFile, "tls-cert-file", "",
		"PEM certificate for both addresses, reloaded when it changes")
	flags.StringVar(&options.TLSKeyFile, "tls-key-file", "", "PEM key of the certificate")
	flags.BoolVar(&options.BehindTLSProxy, "behind-tls-proxy", false,
		"serve in the clear off loopback, because a proxy ends TLS")
	flags.StringSliceVar(&options.TokenAudiences, "token-audience", nil,
		"accept only tokens for one of these audiences (default: the API server's)")
	flags.DurationVar(&options.Retention, "retention", 720*time.Hour,
		"how long to keep a finished job; 0 keeps it for ever")
	flags.IntVar(&options.Limits.ActiveJobs, "max-active-jobs", service.DefaultActiveJobs,
		"most unfinished jobs for one user")
	flags.IntVar(&options.Limits.Streams, "max-streams", service.DefaultStreams,
		"most open event streams and waits for one user")
	flags.IntVar(&options.Limits.RequestsPerSecond, "max-request-rate", service.DefaultRequestsPerSecond,
		"most requests a second for one user; a status poll counts as a hundredth")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	cmd.AddCommand(backupCommand(), importCommand())
	return cmd
}

func serve(cmd *cobra.Command, options Options) error {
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

// noArgs does not repeat a stray URL, which may hold a password.
func noArgs(cmd *cobra.Command, args []string) error {
	if slices.ContainsFunc(args, isURL) {
		return errors.New("a database URL goes after --database-url")
	}
	return cobra.NoArgs(cmd, args)
}

func isURL(arg string) bool { return strings.Contains(arg, "://") }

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
