// Package testenv gives tests real servers: a private schema in PostgreSQL, and topics in Kafka.
// See [stack.Stack] for which servers those are.
package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/stack"
)

// Patience is how long a test waits for something that should happen. It is generous
// so that a busy machine fails no test.
const Patience = 90 * time.Second

// Context is t.Context, with slack for the steps that Postroom gives up soon. See [wait.Brief].
func Context(t testing.TB) context.Context { return wait.WithSlack(t.Context(), wait.TestSlack) }

var servers stack.Stack

// Main runs a package's tests, stops the servers that they used, cleans up and exits.
func Main(m *testing.M, cleanups ...func()) {
	// Most tests wait half of the time, so one for each processor would leave a small machine idle. A -parallel overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 4))); err != nil {
		panic(err)
	}
	code := m.Run()
	servers.Close()
	for _, cleanup := range cleanups {
		cleanup()
	}
	os.Exit(code)
}

// Name returns prefix with a random suffix, usable as a schema, topic or group.
func Name(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()[:12]) }

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until cond holds, and fails the test after [Patience].
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	Within(t, Patience, what, cond)
}

// Within is [Eventually] for what may rightly take longer than [Patience].
func Within(t testing.TB, patience time.Duration, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Receive waits for a value or for ch to close, and fails the test after [Patience].
func Receive[T any](t testing.TB, what string, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

// Seed returns POSTROOM_SEED, or else 1, and logs it so that a failure can be replayed.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed := uint64(1)
	if given := os.Getenv("POSTROOM_SEED"); given != "" {
		var err error
		seed, err = strconv.ParseUint(given, 10, 64)
		Must(t, err)
	}
	t.Logf("POSTROOM_SEED=%d", seed)
	return seed
}

// Logger writes to the test's log.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Go calls run in a goroutine. The returned stop, also called when the test ends,
// cancels run's context, waits for it, and fails the test if it returned an error. That context has the slack of [Context].
func Go(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(wait.WithSlack(context.Background(), wait.TestSlack))
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-done:
			if err != nil && !errors.Is(err, context.Canceled) {
				t.Errorf("background work failed: %v", err)
			}
		case <-time.After(Patience):
			t.Error("background work did not stop")
		}
	})
	t.Cleanup(stop)
	return stop
}
