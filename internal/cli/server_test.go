package cli

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/jobs"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store/bolt"
)

// newService returns a real service that accepts the kubeconfig user's token.
func (u *user) newService() *service.Service {
	db, err := bolt.Open(filepath.Join(u.t.TempDir(), "jobs.db"))
	require.NoError(u.t, err)
	cluster, err := kube.Connect(u.cluster.Config)
	require.NoError(u.t, err)
	log := slog.New(slog.DiscardHandler)
	runner := jobs.New(jobs.Config{Store: db, Cluster: cluster, AsKubeconfigUser: true, Log: log})
	u.t.Cleanup(func() {
		runner.Close()
		cluster.Close()
		assert.NoError(u.t, db.Close())
	})
	auth := service.SharedSecret(u.cluster.Token)
	svc, err := service.New(service.Config{Runner: runner, Store: db, Auth: auth, Log: log})
	require.NoError(u.t, err)
	return svc
}

// breakableListener is a listener whose connections can be broken.
type breakableListener struct {
	net.Listener
	mu    sync.Mutex
	conns []net.Conn
}

func (l *breakableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.conns = append(l.conns, conn)
	}
	return conn, err
}

func (l *breakableListener) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close() // Most have been closed by their client.
	}
}

func TestWithAServer(t *testing.T) {
	u := newUser(t)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener := &breakableListener{Listener: tcp}
	server := u.newService().GRPC()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer func() {
		server.Stop()
		assert.NoError(t, <-served)
	}()
	flags := " --server " + tcp.Addr().String()

	u.command("list --token wrong" + flags).exits(exitFailed)
	u.command("list --send-kubeconfig-token" + flags).exits(exitOK)
	u.env = append(u.env, "TEARDOWN_TOKEN="+u.cluster.Token)
	held := u.held()
	noNamespace := u.command("run cm/held --yes" + flags)
	noNamespace.Args = append(noNamespace.Args[:1], noNamespace.Args[3:]...)
	assert.Contains(t, noNamespace.exits(exitBadInput).text(), "namespace")
	u.command("run cm/held --yes --wait=false --plan-digest stale" + flags).exits(exitRefused)
	detached := u.command("run cm/held --yes --wait=false --job-id j" + flags).exits(exitOK)
	assert.Contains(t, detached.text(), "teardown watch j --server=")

	watch := u.command("watch j --events" + flags).start().awaitOutput("DELETING")
	listener.cut()
	u.removeFinalizers(held)
	lines := strings.Split(strings.TrimSpace(watch.exits(exitOK).stdout.String()), "\n")
	for i, line := range lines {
		var event struct{ Sequence string }
		require.NoError(t, json.Unmarshal([]byte(line), &event))
		assert.Equal(t, fmt.Sprint(i+1), event.Sequence)
	}
	assert.Contains(t, lines[len(lines)-1], "SUCCEEDED")
	u.command("forget j" + flags).exits(exitOK)
	u.command("status j" + flags).exits(exitBadInput)
	assert.Empty(t, u.stateFiles())
}

func TestTLS(t *testing.T) {
	u := newUser(t)
	server := httptest.NewUnstartedServer(u.newService().GRPC())
	server.EnableHTTP2 = true
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(filepath.Join(u.home, "ca.pem"), ca, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(u.home, "token"), []byte(u.cluster.Token+"\n"), 0o600))

	list := "list --token-file token --server " + server.Listener.Addr().String()
	u.command(list + " --server-ca ca.pem").exits(exitOK)
	assert.Contains(t, u.command(list+" --server-tls").exits(exitFailed).text(), "certificate")
}

func TestOnlyLoopbackGoesWithoutTLS(t *testing.T) {
	for host, want := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "::1": true,
		"": false, "0.0.0.0": false, "192.0.2.1": false, "localhost.example.com": false, "127.0.0.1.example.com": false,
	} {
		assert.Equal(t, want, isLoopback(host), host)
	}
}
