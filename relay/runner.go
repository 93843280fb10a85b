package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A runner runs the terms of one outbox, for a [Relay] or a [Fleet].
type runner struct {
	cfg       Config
	schema    pgschema.Name
	limits    plan.Limits
	intervals intervals
	stats     *stats.Recorder
	// newSite is called for each term, with the limit on its calls.
	newSite func(timeout time.Duration) site

	// monitor is that of the latest Run, and term is the one under way. Each may be nil.
	monitor atomic.Pointer[monitor]
	term    atomic.Pointer[term]
}

// runTerms runs one term after another for as long as the lease lasts.
func (r *runner) runTerms(ctx context.Context, l *lease, g *gate, session transport.Session) {
	defer r.monitor.Load().set(termPart, nil)
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	timeout := r.intervals.statement
	for ctx.Err() == nil && l.valid() {
		start := time.Now()
		err := r.runTerm(ctx, l, g, session, timeout)
		if ctx.Err() != nil || !l.valid() {
			return
		}
		if errors.Is(err, errClosed) {
			r.monitor.Load().set(termPart, nil)
		} else if relaystore.TermEnded(err) {
			r.cfg.Logger.Warn("relay: starting again from the head of the outbox", "reason", err)
		} else {
			r.monitor.Load().set(termPart, err)
		}
		lasted := time.Since(start)
		// A silent server must not raise the limit, or the next silence would take longer to notice.
		if errors.Is(err, relaystore.ErrTooSlow) && lasted < 2*timeout {
			timeout = min(2*timeout, 10*time.Minute) // the first read may have many dead rows to pass
		} else {
			timeout = r.intervals.statement
		}
		if lasted > 10*time.Second {
			backoff.Reset()
		}
		backoff.Sleep(ctx)
	}
}
