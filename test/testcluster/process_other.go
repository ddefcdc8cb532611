//go:build !linux

package testcluster

import "syscall"

// Only Linux can tie a child to its parent. Elsewhere the children share the
// parent's process group, so at least Ctrl-C reaches them.
func dieWithParent() *syscall.SysProcAttr { return nil }
