package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/postgres"
)

const databaseVariable = "TEARDOWN_DATABASE_URL"

// databaseFlags say where PostgreSQL is.
type databaseFlags struct{ url, file string }

func (f *databaseFlags) register(flags *pflag.FlagSet) {
	// The variable is not the flag's default, which --help would print.
	flags.StringVar(&f.url, "database-url", "",
		"keep jobs in the PostgreSQL at this `URL` (default: $"+databaseVariable+")")
	flags.StringVar(&f.file, "database-url-file", "", "read the database's URL from this `FILE`")
}

// load returns the URL, or nothing if none is given.
func (f *databaseFlags) load() (string, error) {
	switch {
	case f.file == "":
		return strings.TrimSpace(cmp.Or(f.url, os.Getenv(databaseVariable))), nil
	case f.url != "":
		return "", errors.New("give only one of --database-url and --database-url-file")
	case isURL(f.file):
		return "", errors.New("--database-url-file takes a file: a URL goes after --database-url")
	}
	data, err := os.ReadFile(f.file)
	if err != nil {
		return "", fmt.Errorf("--database-url-file: %w", err)
	}
	url := strings.TrimSpace(string(data))
	if url == "" {
		return "", fmt.Errorf("--database-url-file %s is empty", f.file)
	}
	return url, nil
}

func importCommand() *cobra.Command {
	var database databaseFlags
	var cluster string
	cmd := &cobra.Command{
		Use:   "import FILE|DIR --database-url URL",
		Short: "Copy a stopped server's jobs into PostgreSQL",
		Long: `Copy every job in a data folder, or in a backup of one, into PostgreSQL: all of
them, or after an error none. Replicas carry on the unfinished ones at once, so do
not start the old server again. Jobs that an earlier import copied are left alone.`,
		Example: `  teardownd import ./data --database-url-file /db/url
  teardownd import jobs.db --database-url-file /db/url --cluster east`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			url, err := database.load()
			if err != nil {
				return err
			}
			if url == "" || isURL(args[0]) {
				return errors.New("give the file to copy, and --database-url, --database-url-file or $" + databaseVariable)
			}
			from, err := openExisting(args[0])
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, from.Close()) }()
			to, err := postgres.Open(cmd.Context(), url, nil)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, to.Close()) }()
			count, err := to.Import(cmd.Context(), from, cluster)
			if err != nil {
				return fmt.Errorf("importing %s: %w", args[0], err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Copied %s, %d unfinished; %d already there.\n",
				snapshot.Count(count.Jobs, "job"), count.Unfinished, count.Present)
			return err
		},
	}
	database.register(cmd.Flags())
	cmd.Flags().StringVar(&cluster, "cluster", "",
		"the `NAME` that the replicas have for the old server's cluster, if they name theirs")
	return cmd
}

// openExisting opens a store's file or folder, and never makes one.
func openExisting(path string) (*bolt.Store, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, dataFile)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("%s is empty, so it is no store of jobs", path)
	}
	jobs, err := bolt.Open(path)
	if errors.Is(err, bolt.ErrLocked) {
		return nil, fmt.Errorf("%w; stop that teardownd first, or its jobs would run twice", err)
	}
	return jobs, err
}
