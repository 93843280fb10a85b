package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime reads a process's CPU clock, which is finer than the ticks in /proc.
func cpuTime(pid int) (time.Duration, error) {
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &t); err != nil { // as clock_getcpuclockid makes it
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(t.Nano()), nil
}

// procField returns the value of a line "name: value".
func procField(path, name string) string {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if field, value, _ := strings.Cut(line, ":"); strings.TrimSpace(field) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procMiB(path, name string) (float64, error) {
	kB, err := strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64)
	if err != nil {
		return 0, fmt.Errorf("read %s in %s: %w", name, path, err)
	}
	return kB / 1024, nil
}

func peakMiB(pid int) (float64, error) { return procMiB(fmt.Sprintf("/proc/%d/status", pid), "VmHWM") }

// socketsTo counts a process's connections to a port on IPv4.
func socketsTo(pid int, addr string) (n int, _ error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return 0, err
	}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	open := map[string]bool{}
	for _, file := range files {
		target, _ := os.Readlink(file) // empty if it has just been closed
		open[target] = true
	}
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", pid))
	for line := range strings.Lines(string(table)) {
		const remote, inode = 2, 9
		if f := strings.Fields(line); len(f) > inode && strings.HasSuffix(f[remote], fmt.Sprintf(":%04X", to.Port())) && open["socket:["+f[inode]+"]"] {
			n++
		}
	}
	return n, err
}

// usage is the CPU time of each part.
type usage struct{ process, postgres, kafka time.Duration }

func (u usage) since(v usage) usage {
	return usage{u.process - v.process, u.postgres - v.postgres, u.kafka - v.kafka}
}

func (p *relayProcess) usage() (usage, error) {
	u, err := p.db.usage(p.process.Pid())
	return u, errors.Join(err, p.alive())
}

func (d *database) usage(pid int) (u usage, err error) {
	pidFile, err := os.ReadFile(filepath.Join(d.server.DataDir(), "postmaster.pid"))
	if err != nil {
		return u, err
	}
	postmaster, _, _ := strings.Cut(string(pidFile), "\n")
	self := strconv.Itoa(os.Getpid())
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // empty if the process has just ended
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 15 {
			continue
		}
		var used time.Duration
		for _, field := range fields[11:15] { // user and system time, its own and its ended children's
			ticks, _ := strconv.Atoi(field)
			used += time.Duration(ticks) * 10 * time.Millisecond
		}
		switch dir, parent := filepath.Dir(path), fields[1]; {
		case parent == postmaster || filepath.Base(dir) == postmaster:
			u.postgres += used
		case parent == self:
			if command, _ := os.ReadFile(dir + "/cmdline"); bytes.Contains(command, []byte("\x00kafka.Kafka\x00")) {
				u.kafka += used
			}
		}
	}
	u.process, err = cpuTime(pid)
	return u, err
}
