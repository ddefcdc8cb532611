package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"

	"teardown.dev/teardown/internal/version"
	"teardown.dev/teardown/service"
)

// dialServer connects to teardownd. It uses TLS unless the address is loopback.
func (c *connectionFlags) dialServer() (*grpc.ClientConn, error) {
	host, _, err := net.SplitHostPort(c.server)
	if err != nil {
		return nil, badInput("%s %q is not HOST:PORT", c.serverSource(), c.server)
	}
	if name := c.serverCluster(); !isWord(name) {
		return nil, badInput("cluster %q is not one word of ASCII, as teardownd's names are", name)
	}
	token, err := c.tokenSource()
	if err != nil {
		return nil, err
	}
	// Read the token once now, so that a missing token is bad input and not a failed call.
	if _, err := token(); err != nil {
		return nil, err
	}
	secure := c.serverTLS || c.serverCA != "" || c.serverName != "" || !isLoopback(host)
	options := []grpc.DialOption{
		grpc.WithUserAgent("teardown/" + version.Version),
		grpc.WithPerRPCCredentials(bearer{token, c.serverCluster(), secure}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  100 * time.Millisecond,
				Multiplier: 1.6,
				Jitter:     0.2,
				MaxDelay:   3 * time.Second,
			},
			MinConnectTimeout: 10 * time.Second,
		}),
	}
	if secure {
		config, err := c.serverTLSConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	} else {
		options = append(options,
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(dialLoopback),
		)
	}
	conn, err := grpc.NewClient("passthrough:///"+c.server, options...)
	if err != nil {
		return nil, badInput("%s %q: %v", c.serverSource(), c.server, err)
	}
	return conn, nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// dialLoopback uses no proxy, and does not trust "localhost" to resolve as it should.
func dialLoopback(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		if host, _, err := net.SplitHostPort(resolved); err != nil || !isLoopback(host) {
			return fmt.Errorf("%s is not loopback, so a token may not go there without TLS", resolved)
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func (c *connectionFlags) serverTLSConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.serverName}
	if c.serverCA == "" {
		return config, nil
	}
	pem, err := os.ReadFile(c.serverCA)
	if err != nil {
		return nil, badInput("--server-ca: %v", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, badInput("--server-ca: %s holds no PEM certificate", c.serverCA)
	}
	return config, nil
}

// tokenSource returns a function, since a token may be replaced during a long job.
func (c *connectionFlags) tokenSource() (func() (string, error), error) {
	switch {
	case c.token != "":
		return func() (string, error) { return checkToken("--token", c.token) }, nil
	case c.tokenFile != "":
		token, err := readToken(c.tokenFile)
		info, statErr := os.Stat(c.tokenFile)
		if err != nil || statErr != nil || !info.Mode().IsRegular() {
			// A pipe, such as <(kubectl create token ci), can be read only once.
			return func() (string, error) { return token, nil }, err
		}
		return func() (string, error) { return readToken(c.tokenFile) }, nil
	case c.sendKubeconfigToken:
		return c.kubeconfigToken()
	case os.Getenv("TEARDOWN_TOKEN") != "":
		return func() (string, error) { return checkToken("TEARDOWN_TOKEN", os.Getenv("TEARDOWN_TOKEN")) }, nil
	default:
		return nil, badInput("%s needs a token of the cluster: "+
			"set TEARDOWN_TOKEN, or use --token-file, --token or --send-kubeconfig-token\n"+
			"To make one: kubectl create token SERVICE_ACCOUNT", c.serverSource())
	}
}

func readToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", badInput("--token-file: %v", err)
	}
	text, err := decodeText(path, data)
	if err != nil {
		return "", err
	}
	return checkToken(path, text)
}

// isWord reports whether text can be sent in a header.
func isWord(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

func checkToken(source, token string) (string, error) {
	token = strings.TrimSpace(token)
	if token == "" || !isWord(token) {
		return "", badInput("%s does not hold a token: it must be one word of ASCII", source)
	}
	return token, nil
}

// kubeconfigToken lets client-go authorise a request that is never sent, and reads
// its header. That covers tokens, token files and exec plugins alike.
func (c *connectionFlags) kubeconfigToken() (func() (string, error), error) {
	// The current context may well be another cluster's, whose token this one must not see.
	if name := c.serverCluster(); name != "" && c.firstGiven("context", "user") == "" {
		return nil, badInput("--send-kubeconfig-token needs --context, to say which token is for cluster %s", name)
	}
	config, _, err := c.cluster()
	if err != nil {
		return nil, err
	}
	if config.Impersonate.UserName != "" {
		return nil, badInput("the kubeconfig's user impersonates %s, which teardownd would not do; "+
			"use a token of that user", config.Impersonate.UserName)
	}
	authorise, err := rest.HTTPWrappersForConfig(config, echoHeaders{})
	if err != nil {
		return nil, kubeconfigError(err)
	}
	return func() (string, error) {
		request, err := http.NewRequest(http.MethodGet, config.Host, nil)
		if err != nil {
			return "", kubeconfigError(err)
		}
		response, err := authorise.RoundTrip(request)
		if err != nil {
			return "", fmt.Errorf("getting the kubeconfig user's token: %w", err)
		}
		token, ok := strings.CutPrefix(response.Header.Get("Authorization"), "Bearer ")
		if !ok {
			return "", badInput("the kubeconfig's user has no token, and teardownd cannot take a client certificate\n" +
				"To make one: kubectl create token SERVICE_ACCOUNT")
		}
		return token, response.Body.Close()
	}, nil
}

// echoHeaders answers a request with its own headers.
type echoHeaders struct{}

func (echoHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: request.Header, Body: http.NoBody}, nil
}

// bearer puts a token on each call, and the name of its cluster if there is one.
type bearer struct {
	token   func() (string, error)
	cluster string
	secure  bool
}

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := b.token()
	if err != nil {
		return nil, err
	}
	headers := map[string]string{"authorization": "Bearer " + token}
	if b.cluster != "" {
		headers[service.ClusterHeader] = b.cluster
	}
	return headers, nil
}

func (b bearer) RequireTransportSecurity() bool { return b.secure }
