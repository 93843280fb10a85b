package main

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/postroom/postroom/internal/wait"
)

// settle finishes what earlier work left to do, so that the next measurement does not pay for it.
func (r *rig) settle(ctx context.Context, d *database) error {
	if r.short {
		return nil
	}
	err := d.run(ctx, `CHECKPOINT`)
	r.awaitCalm(ctx, 3*time.Second)
	return err
}

// awaitCalm waits, for a bounded time, until the machine is nearly idle. A JVM compiles for seconds after its load has changed.
func (r *rig) awaitCalm(ctx context.Context, bound time.Duration) {
	if r.short {
		return
	}
	syscall.Sync()
	runtime.GC()
	const step, calmTicks = 200 * time.Millisecond, 6 // a tick is 10 ms of one core
	for start := time.Now(); time.Since(start) < bound; {
		before := busyTicks()
		if !wait.Sleep(ctx, step) || busyTicks()-before <= calmTicks {
			return
		}
	}
}

// touchMemory uses and frees memory for the page cache to take. A virtual machine may have given its free
// pages back to the host, and the first write to each would then cost more than all else that is measured.
func touchMemory() error {
	memory, err := syscall.Mmap(-1, 0, 768<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	return syscall.Munmap(memory)
}

// busyTicks is the machine's user and system time.
func busyTicks() (ticks int) {
	stat, _ := os.ReadFile("/proc/stat")
	if fields := strings.Fields(string(stat)); len(fields) > 3 {
		for _, field := range fields[1:4] {
			n, _ := strconv.Atoi(field)
			ticks += n
		}
	}
	return ticks
}
