package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A purger removes the claims whose retention is over.
type purger struct {
	routes *routes
	store  *inboxstore.Replica
	terms  *terms
}

const purgeBatch = 1000

// purge removes expired claims, some batches from each scope at a time.
func (p *purger) purge(ctx context.Context) error {
	if may, err := p.terms.mayPurge(ctx); !may {
		return err
	}
	if err := p.store.Sweep(ctx, purgeBatch); err != nil {
		return err
	}
	// A replica without handlers must not put its own retention in place of theirs.
	decides := !p.routes.empty()
	if !decides {
		others, err := p.store.HasHandlers(ctx)
		if err != nil {
			return err
		}
		decides = !others
	}
	for {
		scopes, err := p.store.Scopes(ctx)
		var replicas int64
		if slices.ContainsFunc(scopes, func(s inboxstore.Scope) bool { return s.Expired }) {
			replicas, err = p.store.Replicas(ctx)
		}
		if err != nil {
			return err
		}
		more := false
		for _, s := range scopes {
			again, scopeErr := p.purgeScope(ctx, s, decides, replicas)
			more, err = more || again, errors.Join(err, scopeErr)
			if ctx.Err() != nil {
				break
			}
		}
		if err != nil || !more {
			return err
		}
	}
}

// purgeScope first brings the stored retention in line with the handler's. It reports whether to come back at once.
func (p *purger) purgeScope(ctx context.Context, s inboxstore.Scope, decides bool, replicas int64) (more bool, err error) {
	if want, known := p.retentionOf(s); decides && known && want != s.Retention {
		// Purging waits for the next round, so that two replicas that disagree do not keep each other busy.
		return false, p.store.SetRetention(ctx, s.ID, want)
	}
	if !s.Expired {
		return false, nil
	}
	for range 20 {
		start, applied := time.Now(), p.routes.applied()
		n, err := p.store.Purge(ctx, s.ID, purgeBatch)
		if err != nil || n < purgeBatch || !p.rest(ctx, time.Since(start), applied, replicas) {
			return false, err
		}
	}
	return true, nil
}

// rest rests as long as a batch took. Beside running handlers it rests up to seven times that,
// as long as purging stays twice as fast as they are in all replicas.
func (p *purger) rest(ctx context.Context, took time.Duration, appliedBefore, replicas int64) bool {
	for range 7 {
		if !wait.Sleep(ctx, took) {
			return false
		}
		if n := p.routes.applied() - appliedBefore; n == 0 || n*replicas >= purgeBatch/2 {
			break
		}
	}
	return true
}

// retentionOf is not known for a type that only other replicas handle.
func (p *purger) retentionOf(s inboxstore.Scope) (_ time.Duration, known bool) {
	if s.Topic == "" || s.Type == "*" || p.routes.empty() { // of any handler
		_, longest := p.routes.retentions()
		return longest, true
	}
	if r := p.routes.find(routeKey{s.Topic, s.Type}); r != nil {
		return r.Retention, true
	}
	return 0, false
}
