package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

const purgeBatch = 1000

// purge removes expired claims, a batch from each scope in turn.
func (in *Inbox) purge(ctx context.Context) error {
	if err := in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
		if err := in.store.Sweep(ctx, tx, in.name); err != nil {
			return err
		}
		return in.store.Undate(ctx, tx, in.name, purgeBatch)
	}); err != nil {
		return err
	}
	// A replica without handlers must not put its own retention in place of theirs.
	decides := len(in.routes) > 0
	if !decides {
		others, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (bool, error) { return in.store.HasHandlers(ctx, tx, in.name) })
		if err != nil {
			return err
		}
		decides = !others
	}
	for {
		scopes, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Scope, error) {
			return in.store.Scopes(ctx, tx, in.name)
		})
		var replicas int64
		if slices.ContainsFunc(scopes, func(s inboxstore.Scope) bool { return s.Expired }) {
			replicas, err = ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (int64, error) { return in.store.Replicas(ctx, tx, in.name) })
		}
		if err != nil {
			return err
		}
		more := false
		for _, s := range scopes {
			again, scopeErr := in.purgeScope(ctx, s, decides, replicas)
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
func (in *Inbox) purgeScope(ctx context.Context, s inboxstore.Scope, decides bool, replicas int64) (more bool, err error) {
	if s.Retention == 0 {
		s.Retention = Forever
	}
	if want, known := in.retentionOfScope(s); decides && known && want != s.Retention {
		// Purging waits for the next round, so that two replicas that disagree do not keep each other busy.
		return false, in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.SetRetention(ctx, tx, s.ID, want) })
	}
	if !s.Expired {
		return false, nil
	}
	for range 20 {
		start, applied := time.Now(), in.applied()
		n, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (int, error) { return in.store.Purge(ctx, tx, s.ID, purgeBatch) })
		if err != nil || n < purgeBatch || !in.restFromPurging(ctx, time.Since(start), applied, replicas) {
			return false, err
		}
	}
	return true, nil
}

// restFromPurging rests as long as a batch took. Beside running handlers it rests up to seven times that,
// as long as purging stays twice as fast as they are in all replicas.
func (in *Inbox) restFromPurging(ctx context.Context, took time.Duration, appliedBefore, replicas int64) bool {
	for range 7 {
		if !wait.Sleep(ctx, took) {
			return false
		}
		if n := in.applied() - appliedBefore; n == 0 || n*replicas >= purgeBatch/2 {
			break
		}
	}
	return true
}

func (in *Inbox) applied() (n int64) {
	for _, r := range in.routes {
		n += r.applied.Load()
	}
	return n
}

// retentionOfScope is not known for a type that only other replicas handle.
func (in *Inbox) retentionOfScope(s inboxstore.Scope) (_ time.Duration, known bool) {
	if s.Topic == "" || s.Type == "*" || len(in.routes) == 0 { // of any handler
		_, longest := in.retentions()
		return longest, true
	}
	if r := in.routeFor(routeKey{s.Topic, s.Type}); r != nil {
		return r.Retention, true
	}
	return 0, false
}
