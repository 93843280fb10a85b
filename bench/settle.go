package main

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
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
