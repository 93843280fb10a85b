package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"

	"github.com/postroom/postroom/internal/devserver"
)

// profilePath returns a new path for a CPU profile, or nothing if none are wanted.
func (r *rig) profilePath(what string) string {
	if r.profiles == "" {
		return ""
	}
	return filepath.Join(r.profiles, r.name(r.suite+"-"+what+"-")+".pprof")
}

// profiled runs do, and saves this process's CPU profile unless path is empty.
func profiled(path string, do func() error) error {
	if path == "" {
		return do()
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(f); err == nil {
		err = do()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, f.Close())
}

// sampled runs do. If profiles are wanted and perf is installed, it samples the whole machine meanwhile,
// since most of the time is spent in the servers and the kernel.
func (r *rig) sampled(what string, do func() error) error {
	perf, err := exec.LookPath("perf")
	if r.profiles == "" || err != nil {
		return do()
	}
	path := strings.TrimSuffix(r.profilePath(what), "pprof") + "perf"
	process, err := devserver.StartProcess(exec.Command(perf, "record", "-q", "-a", "-B", "-N", "--no-bpf-event", "-F", "999", "-o", path), syscall.SIGKILL)
	if err != nil {
		return err
	}
	defer func() { _ = process.Stop(syscall.SIGINT, 10*time.Second) }() // perf ends by that signal
	return do()
}
