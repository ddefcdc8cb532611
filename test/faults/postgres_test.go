//go:build linux

package faults

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/testdb"
)

// database is started by the first scenario that needs it.
var database struct {
	once   sync.Once
	server *testdb.Server
	err    error
}

type postgresStore struct {
	t   *scenario
	url string
}

func newPostgresStore(t *scenario) jobStore {
	database.once.Do(func() { database.server, database.err = testdb.Start(context.Background()) })
	require.NoError(t, database.err)
	return postgresStore{t, must(database.server.NewDatabase(t.ctx))(t)}
}

func stopDatabase() error {
	if database.server == nil {
		return nil
	}
	return database.server.Stop()
}

func (p postgresStore) flags() []string { return []string{"--database-url", p.url} }

func (p postgresStore) connect() *pgx.Conn {
	conn := must(pgx.Connect(p.t.ctx, p.url))(p.t)
	p.t.Cleanup(func() { _ = conn.Close(context.Background()) }) // The test may have ended it.
	return conn
}

func (p postgresStore) content() string {
	t := p.t
	conn := p.connect()
	tables := must(conn.Query(t.ctx, "select relid::regclass::text from pg_stat_user_tables"))(t)
	var all strings.Builder
	for _, table := range must(pgx.CollectRows(tables, pgx.RowTo[string]))(t) {
		rows := must(conn.Query(t.ctx, "select * from "+table))(t)
		for rows.Next() {
			fmt.Fprintf(&all, "%s", must(rows.Values())(t))
		}
		require.NoError(t, rows.Err())
	}
	require.NoError(t, conn.Close(t.ctx))
	return all.String()
}

// failWrites makes the database read-only, as a fail-over to a standby or a full volume does.
func (p postgresStore) failWrites(*process) func() {
	conn := p.connect()
	set := func(readOnly bool) {
		name := pgx.Identifier{conn.Config().Database}.Sanitize()
		alter := fmt.Sprintf("alter database %s set default_transaction_read_only = %t", name, readOnly)
		must(conn.Exec(p.t.ctx, alter))(p.t)
		disconnect := "select pg_terminate_backend(pid, 60000) from pg_stat_activity " +
			"where datname = current_database() and pid <> pg_backend_pid()"
		must(conn.Exec(p.t.ctx, disconnect))(p.t)
	}
	set(true)
	return func() { set(false) }
}

func (p postgresStore) backUp() func() {
	dump := filepath.Join(p.t.dir, "backup.dump")
	// A restore runs while the scenario is locked, so these are not among its processes.
	run := func(program string, args ...string) {
		path := filepath.Join(must(testdb.Binaries())(p.t), program)
		tool := must(spawn(p.t.ctx, nil, path, append(args, "--dbname", p.url)...))(p.t)
		require.Zero(p.t, tool.status(), tool.output())
	}
	run("pg_dump", "--format", "custom", "--file", dump)
	return func() { run("pg_restore", "--clean", dump) }
}
