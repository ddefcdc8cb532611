package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAMalformedURLIsNotRepeated(t *testing.T) {
	for _, url := range []string{
		"postgres://user:12/secret@127.0.0.1/db",
		"postgres://user:12#secret@127.0.0.1/db",
		"postgres://user:12?secret@127.0.0.1/db",
		"postgres://user:my@secret@127.0.0.1/db",
		"postgres://user:%secret@127.0.0.1/db",
		"postgres://user:secret@127.0.0.1:port/db",
		"mysql://user:secret@127.0.0.1/db",
		"user:secret@127.0.0.1/db",
		"user:secret@127.0.0.1/db?sslmode=disable",
	} {
		_, err := parseURL(url)
		require.Equal(t, errBadURL, err, url)
	}
}

func TestAURLSetsThePool(t *testing.T) {
	for url, want := range map[string]int32{
		"postgres://user:my%40secret@127.0.0.1/db":                    poolSize,
		"postgresql://user:my%40secret@127.0.0.1/db?pool_max_conns=3": 3,
	} {
		config, err := parseURL(url)
		require.NoError(t, err)
		require.Equal(t, "my@secret", config.ConnConfig.Password)
		require.Equal(t, want, config.MaxConns)
	}
}

func TestASessionLapsesWithoutItsTimer(t *testing.T) {
	s := newSession("a", time.Now())
	require.True(t, s.held())
	// A process that has just resumed from a pause is in this state: expired, but the timer has not fired.
	s.timer.Stop()
	s.until = time.Now()
	require.False(t, s.extend(time.Now()))
	require.False(t, s.held())
	require.Error(t, s.lifetime.Err())
}
