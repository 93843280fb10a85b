package devserver

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// No server starts on Windows. This lets the command's other parts build there.

func startTied(*exec.Cmd, syscall.Signal) (func(), error) { return nil, errors.ErrUnsupported }
func tryLock(*os.File) (bool, error)                      { return false, errors.ErrUnsupported }
func runAsNobody(*exec.Cmd)                               {}
func isOurs(os.FileInfo) bool                             { return false }
