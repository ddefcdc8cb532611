package testcluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"
)

const folderPattern = "teardown-cluster-*"

// reservePort finds a loopback port for a child process, and keeps it free
// until Stop, also across a restart. The range lies below the ephemeral ports,
// so the kernel never hands it out; other clusters, in any process, are kept
// off by holding the UDP port of the same number.
func (c *Cluster) reservePort() (string, error) {
	var last error
	for range 100 {
		port := strconv.Itoa(15000 + rand.IntN(10000))
		claim, err := net.ListenPacket("udp", "127.0.0.1:"+port)
		if err != nil {
			last = err
			continue
		}
		probe, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			last = errors.Join(err, claim.Close())
			continue
		}
		c.onStop(claim.Close)
		return port, probe.Close()
	}
	return "", fmt.Errorf("find a free loopback port: %w", last)
}

// reserveFolder makes Dir, and locks it to show that its owner is alive.
func (c *Cluster) reserveFolder() (err error) {
	removeAbandonedFolders()
	c.Dir, err = os.MkdirTemp("", folderPattern)
	if err != nil {
		return err
	}
	lock := flock.New(c.path("lock"))
	c.onStop(func() error { return errors.Join(os.RemoveAll(c.Dir), lock.Unlock()) })
	return lock.Lock()
}

// removeAbandonedFolders clears up after killed tests, each of which leaves
// over 100 MB of etcd data. It is best effort, so errors are ignored.
func removeAbandonedFolders() {
	locks, _ := filepath.Glob(filepath.Join(os.TempDir(), folderPattern, "lock"))
	for _, path := range locks {
		// A new lock file may be about to be locked.
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		lock := flock.New(path)
		if free, err := lock.TryLock(); err == nil && free {
			_ = os.RemoveAll(filepath.Dir(path))
			_ = lock.Unlock()
		}
	}
}
