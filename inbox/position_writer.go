package inbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A positionWriter stores the positions of all partitions in one statement, at most once in each pause.
type positionWriter struct {
	store           *inboxstore.Replica
	pause           time.Duration
	pending, urgent wait.Signal

	mu   sync.Mutex
	next *writeRound
}

type writeRound struct {
	writes map[int64]inboxstore.PositionWrite // by lease
	done   chan struct{}
	held   []int64
	err    error
}

func newPositionWriter(store *inboxstore.Replica, cfg *Config) *positionWriter {
	return &positionWriter{store: store, pause: min(500*time.Millisecond, 2*cfg.PollInterval), pending: wait.NewSignal(), urgent: wait.NewSignal()}
}

var errPositionTaken = errors.New("the stored position is not as this process left it")

// write returns once w is stored. An urgent one does not wait for the pause to end.
func (pw *positionWriter) write(ctx context.Context, urgent bool, w inboxstore.PositionWrite) error {
	pw.mu.Lock()
	if pw.next == nil {
		pw.next = &writeRound{writes: map[int64]inboxstore.PositionWrite{}, done: make(chan struct{})}
	}
	round := pw.next
	round.writes[w.Lease] = w
	pw.mu.Unlock()
	if pw.pending.Wake(); urgent {
		pw.urgent.Wake()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-round.done:
	}
	if round.err == nil && !slices.Contains(round.held, w.Lease) {
		return errPositionTaken
	}
	return round.err
}

// start writes until stop is called, which is after the partitions' last commits.
func (pw *positionWriter) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		for last := (time.Time{}); pw.pending.Wait(ctx, 0); last = time.Now() {
			pw.urgent.Wait(ctx, max(pw.pause-time.Since(last), pw.pause/50)) // partitions that moved together come together
			pw.flush(ctx)
		}
	})
	return func() {
		cancel()
		running.Wait()
		pw.next = nil // it is of this term, and nobody waits for it
	}
}

func (pw *positionWriter) flush(ctx context.Context) {
	pw.mu.Lock()
	round := pw.next
	pw.next = nil
	pw.mu.Unlock()
	if round == nil {
		return
	}
	writes := make([]inboxstore.PositionWrite, 0, len(round.writes))
	for _, w := range round.writes {
		writes = append(writes, w)
	}
	round.held, round.err = pw.store.WritePositions(ctx, writes)
	close(round.done)
}
