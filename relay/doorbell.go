package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
)

// A doorbell wakes the reader when a writer notifies.
type doorbell struct {
	rung  signal
	state atomic.Int32
}

const (
	bellUnknown int32 = iota
	bellOn
	bellUnheard
)

// works reports whether notifications arrive. Only then may the reader take a session lock.
func (b *doorbell) works() bool { return b.state.Load() == bellOn }

func (b *doorbell) String() string { return [...]string{"", "on", "unheard"}[b.state.Load()] }

func (b *doorbell) set(state int32) (changed bool) {
	defer b.rung.raise()
	return b.state.Swap(state) != state
}

const (
	// echoWithin is how long a notification to ourselves may take.
	echoWithin = 3 * time.Second
	// unheardFor is the pause before a doorbell that was not heard is tried again.
	unheardFor = 10 * time.Minute
)

var errUnheard = errors.New("a notification did not arrive")

// listen keeps the doorbell working where it can. Without it the reader polls, so no failure ends the term.
func (t *term) listen(ctx context.Context) error {
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second}
	for !t.cfg.NoDoorbell {
		err := t.listenOnce(ctx)
		if ctx.Err() != nil {
			break
		}
		if errors.Is(err, errUnheard) {
			if t.bell.set(bellUnheard) {
				t.cfg.Logger.Info("relay: notifications do not arrive, as behind a transaction pooler, so it polls", "interval", t.cfg.PollInterval)
			}
			wait.Sleep(ctx, unheardFor)
			continue
		}
		if t.bell.set(bellUnknown) {
			backoff.Reset()
			t.cfg.Logger.Warn("relay: polling until the doorbell is back", "error", err)
		}
		backoff.Sleep(ctx)
	}
	return nil //nolint:nilerr // the reader polls instead
}

func (t *term) listenOnce(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	word, listening, echo := uuid.NewString(), newSignal(), newSignal()
	wg.Go(func() {
		end(t.connector.Listen(ctx, t.store.Channel, func(payload string) {
			if payload == word {
				echo.raise()
				return
			}
			listening.raise()
			t.bell.rung.raise()
		}))
	})
	if !listening.await(ctx, 0) {
		return context.Cause(ctx)
	}
	// From another connection, and twice: a pooler could by chance deliver one.
	for range 2 {
		if err := t.store.Ring(ctx, t.db, word); err != nil {
			return err
		}
		select {
		case <-echo:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(echoWithin):
			return errUnheard
		}
	}
	t.bell.set(bellOn)
	<-ctx.Done()
	return context.Cause(ctx)
}
