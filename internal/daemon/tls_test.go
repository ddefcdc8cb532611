package daemon_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/util/cert"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/daemon"
)

// issue writes a new certificate and key, and returns a client's trust in them.
func issue(t *testing.T, opts daemon.Options) *tls.Config {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(opts.TLSCertFile, certificate, 0o600))
	require.NoError(t, os.WriteFile(opts.TLSKeyFile, key, 0o600))
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(certificate))
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

func (s *server) answersHTTPS(trust *tls.Config) bool {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	response, err := client.Get("https://" + s.HTTPAddr() + "/healthz")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func TestTLSWithARenewedCertificate(t *testing.T) {
	opts := options(t)
	folder := t.TempDir()
	opts.TLSCertFile, opts.TLSKeyFile = filepath.Join(folder, "tls.crt"), filepath.Join(folder, "tls.key")
	old := issue(t, opts)
	s := start(t, opts)
	require.True(t, s.answersHTTPS(old))
	_, err := s.client.ListJobs(s.ctx, &v1.ListJobsRequest{})
	require.Error(t, err, "gRPC answered in the clear")

	require.NoError(t, os.WriteFile(opts.TLSKeyFile, []byte("half written"), 0o600))
	require.Never(t, func() bool { return !s.answersHTTPS(old) }, 75*tick, 5*tick)

	renewed := issue(t, opts)
	require.Eventually(t, func() bool { return s.answersHTTPS(renewed) }, waitTimeout, tick)
	s.dial(credentials.NewTLS(renewed))
	_, err = s.client.ListJobs(s.ctx, &v1.ListJobsRequest{})
	require.NoError(t, err)
}
