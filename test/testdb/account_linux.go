package testdb

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// account is who the server runs as. Nil is this process's own user.
type account syscall.Credential

// unprivileged picks nobody for root, because PostgreSQL refuses to run as root.
func unprivileged() (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("finding a user to run PostgreSQL as: %w", err)
	}
	uid, uidErr := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(nobody.Gid, 10, 32)
	return &account{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (a *account) chown(paths ...string) (err error) {
	if a == nil {
		return nil
	}
	for _, path := range paths {
		err = errors.Join(err, os.Chown(path, int(a.Uid), int(a.Gid)))
	}
	return err
}

// attributes also stop the server if this process dies without calling Stop.
func (a *account) attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: (*syscall.Credential)(a), Pdeathsig: syscall.SIGQUIT}
}
