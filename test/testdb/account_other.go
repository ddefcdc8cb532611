//go:build !linux

package testdb

import "syscall"

// account is always this process's own user.
type account struct{}

func unprivileged() (*account, error) { return nil, nil }

func (*account) chown(...string) error { return nil }

func (*account) attributes() *syscall.SysProcAttr { return nil }
