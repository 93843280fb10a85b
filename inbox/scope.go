package inbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
)

// numbers are the database's numbers for the consumer and its scopes.
type numbers struct {
	consumer int32
	secret   atomic.Pointer[[]byte] // read when a decoded message first needs it
	mu       sync.RWMutex
	scopes   map[routeKey]int32
}

// maxScopes bounds the cache, which starts again when it is full.
const maxScopes = 10_000

// resolve completes the claims of ds with their scopes and contents, and returns the consumer's number.
func (in *Inbox) resolve(ctx context.Context, ds []*delivery) (int32, error) {
	n := in.numbers.Load()
	if n == nil {
		consumer, err := askAt(ctx, in, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) (int32, error) { return in.store.Consumer(ctx, tx, in.name) })
		if err != nil {
			return 0, err
		}
		n = &numbers{consumer: consumer, scopes: map[routeKey]int32{}}
		in.numbers.Store(n)
	}
	decodeEarly(ctx, ds)
	for _, d := range ds {
		n.mu.RLock()
		scope, ok := n.scopes[d.key()]
		n.mu.RUnlock()
		if !ok {
			var err error
			if scope, err = askAt(ctx, in, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) (int32, error) {
				return in.store.Scope(ctx, tx, n.consumer, d.Topic, d.Type, in.retentionOf(d))
			}); err != nil {
				return 0, err
			}
			n.mu.Lock()
			if len(n.scopes) >= maxScopes {
				clear(n.scopes)
			}
			n.scopes[d.key()] = scope
			n.mu.Unlock()
		}
		if d.claim.Scope = scope; d.hasSums() {
			secret, err := in.secret(ctx, n)
			if err != nil {
				return 0, err
			}
			d.claim = d.decoding.complete(d.claim, secret)
		}
	}
	return n.consumer, nil
}

func (in *Inbox) secret(ctx context.Context, n *numbers) ([]byte, error) {
	if secret := n.secret.Load(); secret != nil {
		return *secret, nil
	}
	secret, err := askAt(ctx, in, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) ([]byte, error) { return in.store.Secret(ctx, tx, in.name) })
	if err == nil {
		n.secret.Store(&secret)
	}
	return secret, err
}

func (in *Inbox) retentionOf(d *delivery) time.Duration {
	if d.route != nil {
		return d.route.Retention
	}
	return in.cfg.Retention
}
