//go:build !linux

package devserver

import (
	"os/exec"
	"syscall"
)

// Only Linux can signal a child when its parent dies. Elsewhere, Ctrl-C reaches the whole group.
func tieToParent(*exec.Cmd, syscall.Signal) {}
