package devserver

import (
	"os/exec"
	"syscall"
)

// startTied starts a child that gets sig if this program dies.
func startTied(cmd *exec.Cmd, sig syscall.Signal) (untie func(), err error) {
	ownGroup(cmd)
	cmd.SysProcAttr.Pdeathsig = sig
	return func() {}, cmd.Start()
}
