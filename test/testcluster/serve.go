package testcluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// discardLog is the log of servers whose broken connections are deliberate.
var discardLog = log.New(io.Discard, "", 0)

// serve runs server until the returned function, or the Cluster's Stop, is called.
func (c *Cluster) serve(listener net.Listener, server *http.Server) (stop func() error) {
	server.ErrorLog = discardLog
	server.ReadHeaderTimeout = time.Minute
	ended := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			ended <- server.ServeTLS(listener, "", "")
		} else {
			ended <- server.Serve(listener)
		}
	}()
	stop = sync.OnceValue(func() error {
		closeErr := server.Close()
		if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve %s: %w", listener.Addr(), err)
		}
		return closeErr
	})
	c.onStop(stop)
	return stop
}

// serveTLS serves on a free loopback port, with a certificate for name from
// the cluster's authority.
func (c *Cluster) serveTLS(name string, server *http.Server) (address string, stop func() error, err error) {
	pair, err := c.ca.issue(name)
	if err != nil {
		return "", nil, err
	}
	server.TLSConfig = &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{{Certificate: [][]byte{pair.cert.Raw}, PrivateKey: pair.key}},
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, fmt.Errorf("listen for %s: %w", name, err)
	}
	return listener.Addr().String(), c.serve(listener, server), nil
}
