package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/tern/v2/migrate"
)

const (
	// poolSize applies unless the URL has pool_max_conns.
	poolSize       = 8
	connectTimeout = 5 * time.Second
	versionTable   = "teardown_schema"
)

// settings make a commit durable whatever the database's defaults. They also make the server
// drop the connection of a replica that is cut off, which frees its locks and queued notifications.
const settings = `
	SET default_transaction_isolation = 'read committed';
	SET tcp_keepalives_idle = 3;
	SET tcp_keepalives_interval = 1;
	SET tcp_user_timeout = '6s';
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`

//go:embed migrations/*.sql
var migrations embed.FS

var (
	errBadURL = errors.New("the database URL cannot be used: it must be like " +
		"postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full, " +
		"with any of @ / ? # % in a value percent-encoded, and any file that it names readable")
	errNewerSchema = errors.New("a newer teardown wrote the database: upgrade this one")
)

// parseURL never repeats any of the URL in an error. In a malformed one, no
// parser can tell which part is the password.
func parseURL(url string) (*pgxpool.Config, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	at := strings.LastIndex(rest, "@")
	isPostgres := scheme == "postgres" || scheme == "postgresql"
	hasUnescapedCredentials := at >= 0 && strings.ContainsAny(rest[:at], "@/?#")
	if !isPostgres || hasUnescapedCredentials {
		return nil, errBadURL
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, errBadURL
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = poolSize
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	if config.ConnConfig.RuntimeParams["application_name"] == "" {
		config.ConnConfig.RuntimeParams["application_name"] = "teardownd"
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		_, err := conn.Exec(ctx, settings)
		return err
	}
	return config, nil
}

// upgrade brings the tables up to date. It reads the version first, so that replicas
// do not queue for the migrator's lock whenever they connect.
func upgrade(ctx context.Context, conn *pgx.Conn) error {
	folder, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	known, err := migrate.FindMigrations(folder)
	if err != nil {
		return err
	}
	const undefinedTable = "42P01"
	var version int
	err = conn.QueryRow(ctx, "SELECT coalesce(max(version), 0) FROM "+versionTable).Scan(&version)
	switch {
	case err != nil && sqlState(err) != undefinedTable:
		return err
	case version > len(known):
		return fmt.Errorf("%w (its schema is %d, and this one knows %d)", errNewerSchema, version, len(known))
	case version == len(known):
		return nil
	}
	migrator, err := migrate.NewMigrator(ctx, conn, versionTable)
	if err == nil {
		err = migrator.LoadMigrations(folder)
	}
	if err == nil {
		err = migrator.Migrate(ctx)
	}
	if err != nil {
		return fmt.Errorf("creating the tables: %w", err)
	}
	return nil
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// isRollback reports whether the server confirmed that it stored nothing, as when its disk is full.
func isRollback(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.SeverityUnlocalized == "ERROR"
}

// isPermanent reports whether an error is one that a retry will not fix.
func isPermanent(err error) bool {
	// Bad credentials, no such database, no such schema, and no right or an unknown setting.
	for _, class := range []string{"28", "3D", "3F", "42"} {
		if strings.HasPrefix(sqlState(err), class) {
			return true
		}
	}
	return errors.Is(err, errNewerSchema)
}
