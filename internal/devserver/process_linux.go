package devserver

import (
	"os/exec"
	"syscall"
)

// tieToParent also gives the child its own process group, so that Ctrl-C reaches only
// this program, which then stops things in order.
func tieToParent(cmd *exec.Cmd, sig syscall.Signal) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setpgid = sig, true
}
