package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"teardown.dev/teardown/store/bolt"
)

const (
	// backupSocket is in the data folder, so it is open to those who could read
	// the data anyway. It speaks HTTP, so a client can detect a truncated copy.
	backupSocket = "backup.sock"
	// backupTimeout bounds how long a stalled reader keeps the store from growing.
	backupTimeout = 10 * time.Minute
	// maxSocketPath is below the limit of every system.
	maxSocketPath = 100
)

func (d *Daemon) serveBackups(ctx context.Context) error {
	if d.file == nil {
		return nil
	}
	folder, err := os.Open(d.options.DataDir)
	if err != nil {
		return err
	}
	d.onStop(folder.Close)
	path := socketPath(folder)
	// This process holds the store's lock, so any socket is a dead server's.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return errors.Join(err, listener.Close())
	}
	server := &http.Server{
		Handler:           http.HandlerFunc(d.sendBackup),
		ReadHeaderTimeout: handshakeTimeout,
		WriteTimeout:      backupTimeout,
	}
	var serving sync.WaitGroup
	serving.Go(func() { d.reportServeError(server.Serve(listener)) })
	d.onStop(func() error {
		defer serving.Wait()
		return server.Close()
	})
	return nil
}

// socketPath gives the socket a short name, for as long as the folder is open.
func socketPath(folder *os.File) string {
	path := filepath.Join(folder.Name(), backupSocket)
	if len(path) > maxSocketPath && runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), backupSocket)
	}
	return path
}

func (d *Daemon) sendBackup(w http.ResponseWriter, _ *http.Request) {
	if err := d.file.Backup(w); err != nil {
		d.log.Error("a backup failed", "error", err)
		panic(http.ErrAbortHandler)
	}
	d.log.Info("sent a backup")
}

// backUp copies the store itself or, if a server has it open, asks that server.
func backUp(ctx context.Context, dataDir string, w io.Writer) error {
	path := filepath.Join(dataDir, dataFile)
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("--data-dir holds no jobs: %w", err)
	}
	jobs, err := bolt.Open(path)
	if errors.Is(err, bolt.ErrLocked) {
		if err := fetchBackup(ctx, dataDir, w); err != nil {
			return fmt.Errorf("asking the server that has %s open: %w", path, err)
		}
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(jobs.Backup(w), jobs.Close())
}

func fetchBackup(ctx context.Context, dataDir string, w io.Writer) (err error) {
	folder, err := os.Open(dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath(folder))
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/", nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, response.Body)
	return errors.Join(err, response.Body.Close())
}

// backUpToFile replaces output only with a whole copy that opens.
func backUpToFile(ctx context.Context, dataDir, output string) error {
	if existing, err := os.Stat(output); err == nil {
		if !existing.Mode().IsRegular() {
			return fmt.Errorf("--output %s is not a regular file: name one, or use - for standard output", output)
		}
		if live, err := os.Stat(filepath.Join(dataDir, dataFile)); err == nil && os.SameFile(existing, live) {
			return fmt.Errorf("--output %s is the store itself", output)
		}
	}
	partial, err := os.CreateTemp(filepath.Dir(output), filepath.Base(output)+".partial-*")
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	err = errors.Join(backUp(ctx, dataDir, partial), partial.Sync(), partial.Close())
	if err == nil {
		err = checkOpens(partial.Name())
	}
	if err == nil {
		err = os.Rename(partial.Name(), output)
	}
	if err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return nil
}

func checkOpens(path string) error {
	copied, err := bolt.Open(path)
	if err != nil {
		return fmt.Errorf("checking the copy: %w", err)
	}
	return copied.Close()
}
