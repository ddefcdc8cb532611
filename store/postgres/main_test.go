package postgres_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/postgres"
	"teardown.dev/teardown/test/testdb"
)

const (
	waitTimeout  = time.Minute
	pollInterval = 10 * time.Millisecond
)

// shared is the server of every test that does not stop it.
var shared *testdb.Server

func TestMain(m *testing.M) {
	var err error
	if _, missing := testdb.Binaries(); missing == nil {
		shared, err = testdb.Start(context.Background())
	}
	code := 1
	if err == nil {
		code = m.Run()
	}
	if shared != nil {
		err = shared.Stop()
	}
	if err == nil && code == 0 {
		err = goleak.Find()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func newDatabase(t *testing.T) string {
	t.Helper()
	testdb.Require(t)
	url, err := shared.NewDatabase(t.Context())
	require.NoError(t, err)
	return url
}

func open(t *testing.T, url string) *postgres.Store {
	t.Helper()
	s, err := postgres.Open(t.Context(), url, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// connectDirectly opens a connection that bypasses the store.
func connectDirectly(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close(context.Background())) })
	return conn
}

func execute(t *testing.T, url, sql string) {
	t.Helper()
	_, err := connectDirectly(t, url).Exec(t.Context(), sql)
	require.NoError(t, err)
}

func await(t *testing.T, signal <-chan struct{}) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(waitTimeout):
		t.Fatal("no signal came")
	}
}

func awaitClaim(t *testing.T, s store.Store, id string) (lease store.Lease) {
	t.Helper()
	require.Eventually(t, func() bool {
		lease, _ = s.Claim(t.Context(), id)
		return lease != nil
	}, waitTimeout, pollInterval)
	t.Cleanup(lease.Release)
	return lease
}

// link is the network between a replica and the shared server. While it is
// locked, connections stay open and nothing passes.
type link struct{ sync.RWMutex }

// proxyURL returns a URL that connects through a new link.
func proxyURL(t *testing.T, url string) (string, *link) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{}
	var copies sync.WaitGroup
	t.Cleanup(func() {
		require.NoError(t, listener.Close())
		copies.Wait()
	})
	copies.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", shared.Addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			copies.Go(func() { l.copy(client, server) })
			copies.Go(func() { l.copy(server, client) })
		}
	})
	return strings.Replace(url, shared.Addr, listener.Addr().String(), 1), l
}

func (l *link) copy(to io.WriteCloser, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		l.RLock()
		_, writeErr := to.Write(buffer[:n])
		l.RUnlock()
		if readErr != nil || writeErr != nil {
			_ = to.Close()
			return
		}
	}
}

// cut blocks all traffic until reconnect is called, or the test ends.
func (l *link) cut(t *testing.T) (reconnect func()) {
	l.Lock()
	reconnect = sync.OnceFunc(l.Unlock)
	t.Cleanup(reconnect)
	return reconnect
}
