package daemon

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const reloadInterval = time.Second

// serverTLS returns nil if there is no certificate.
func serverTLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	if certFile == "" {
		return nil, nil
	}
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	if err := c.load(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get}, nil
}

// certificate reads its files again as clients connect. That sees every way of
// replacing them, a mounted Secret's swap of symbolic links included.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	tried   time.Time
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.tried) >= reloadInterval {
		// In mid-renewal the two files do not match.
		if err := c.load(); err != nil {
			c.log.Warn("keeping the previous certificate", "error", err)
		}
	}
	return c.current, nil
}

func (c *certificate) load() error {
	c.tried = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("reading the certificate %s and its key %s: %w", c.certFile, c.keyFile, err)
	}
	c.current = &pair
	return nil
}
