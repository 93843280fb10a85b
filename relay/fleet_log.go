package relay

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A database's outboxes log each message at most logBurst times in logPeriod. One more line counts the rest.
const (
	logBurst  = 5
	logPeriod = 10 * time.Second
)

// A logLimit keeps hundreds of outboxes from logging the same thing.
type logLimit struct {
	logger *slog.Logger
	// muted is set while the database has a fault, whose one line explains all the others.
	muted *atomic.Bool

	mu     sync.Mutex
	counts map[logKind]int
	since  time.Time
}

type logKind struct {
	level   slog.Level
	message string
}

// loggerFor returns the logger of one outbox.
func (l *logLimit) loggerFor(outbox string) *slog.Logger {
	return slog.New(limitedHandler{l.logger.Handler(), l}).With("outbox", outbox)
}

func (l *logLimit) allows(r slog.Record) bool {
	ofBrokers := false // the fleet logs their fault itself
	r.Attrs(func(a slog.Attr) bool {
		ofBrokers = a.Key == "part" && a.Value.String() == brokersPart.Name
		return !ofBrokers
	})
	if ofBrokers || l.muted.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts, l.since = map[logKind]int{}, time.Now()
	}
	kind := logKind{r.Level, r.Message}
	l.counts[kind]++
	return l.counts[kind] <= logBurst
}

// flush begins a new period, if this one has lasted so long.
func (l *logLimit) flush(ctx context.Context, after time.Duration) {
	l.mu.Lock()
	var counts map[logKind]int
	if time.Since(l.since) >= after {
		counts, l.counts = l.counts, nil
	}
	l.mu.Unlock()
	for kind, n := range counts {
		if n > logBurst {
			l.logger.Log(ctx, kind.level, "relay: this database's outboxes logged a line more often than is shown", "line", kind.message, "left_out", n-logBurst)
		}
	}
}

type limitedHandler struct {
	slog.Handler
	limit *logLimit
}

func (h limitedHandler) Handle(ctx context.Context, r slog.Record) error {
	if !h.limit.allows(r) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.limit}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.limit}
}
