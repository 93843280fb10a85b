//go:build unix && !linux

package devserver

import (
	"os/exec"
	"strconv"
	"syscall"
)

// startTied starts a child that gets sig if this program dies. Only Linux's kernel does that,
// so here a shell waits for the end of a pipe that this program holds.
func startTied(cmd *exec.Cmd, sig syscall.Signal) (untie func(), err error) {
	ownGroup(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	watcher := exec.Command("/bin/sh", "-c", `read line; kill "-$0" "$1"`, strconv.Itoa(int(sig)), strconv.Itoa(cmd.Process.Pid))
	ownGroup(watcher)
	if _, err = watcher.StdinPipe(); err == nil {
		err = watcher.Start()
	}
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return nil, err
	}
	return func() { _, _ = watcher.Process.Kill(), watcher.Wait() }, nil
}
