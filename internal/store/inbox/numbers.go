package inboxstore

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A numberCache holds the database's numbers for a consumer and its scopes, and the consumer's secret.
type numberCache struct {
	fence    *fence
	consumer int32
	secret   atomic.Pointer[[]byte]
	mu       sync.RWMutex
	scopes   map[[2]string]int32 // by topic and type
}

// At maxScopes the cache of scopes starts again.
const maxScopes = 10_000

const (
	consumerSQL   = `SELECT postroom.inbox_consumer($1)`
	scopeSQL      = `SELECT postroom.inbox_scope_v2($1, $2, postroom.inbox_text(decode($3, 'hex')), NULLIF($4::text, '')::interval, $5::text::integer)`
	makeSecretSQL = `INSERT INTO postroom.inbox_secret (consumer) VALUES ($1) ON CONFLICT DO NOTHING`
	secretSQL     = `SELECT secret FROM postroom.inbox_secret WHERE consumer = $1`
)

// ForgetNumbers empties the cache. Call it after a failure, since the database may come back as another.
func (r *Replica) ForgetNumbers() { r.numbers.Store(nil) }

func (r *Replica) cache(ctx context.Context) (*numberCache, error) {
	if c := r.numbers.Load(); c != nil {
		return c, nil
	}
	f := r.fence.Load()
	consumer, err := transactShort(ctx, r, func(s step) (int32, error) { return value[int32](s, consumerSQL, r.cfg.Consumer) })
	if err != nil {
		return nil, err
	}
	c := &numberCache{fence: f, consumer: consumer, scopes: map[[2]string]int32{}}
	r.numbers.Store(c)
	return c, nil
}

// A ScopeID names a consumer's topic and type.
type ScopeID struct {
	consumer, scope int32
	fence           *fence
}

// KnownScopeID is [Replica.ScopeID] without the database.
func (r *Replica) KnownScopeID(topic, eventType string) (_ ScopeID, known bool) {
	c := r.numbers.Load()
	if c == nil {
		return ScopeID{}, false
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	scope, known := c.scopes[[2]string{topic, eventType}]
	return ScopeID{c.consumer, scope, c.fence}, known
}

// ScopeID finds a scope, or makes it with this retention.
func (r *Replica) ScopeID(ctx context.Context, topic, eventType string, retention time.Duration) (ScopeID, error) {
	if id, known := r.KnownScopeID(topic, eventType); known {
		return id, nil
	}
	c, err := r.cache(ctx)
	if err != nil {
		return ScopeID{}, err
	}
	scope, err := transactShort(ctx, r, func(s step) (int32, error) {
		return value[int32](s, scopeSQL, c.consumer, topic, hexText(eventType), interval(retention), r.prefixLength(topic))
	})
	if err != nil {
		return ScopeID{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.scopes) >= maxScopes {
		clear(c.scopes)
	}
	c.scopes[[2]string{topic, eventType}] = scope
	return ScopeID{c.consumer, scope, c.fence}, nil
}

// prefixLength is that of a topic's scopes, as text.
func (r *Replica) prefixLength(topic string) string {
	bare, _ := r.cfg.TopicPrefix.Cut(topic)
	return strconv.Itoa(len(topic) - len(bare))
}

// KnownSecret is [Replica.Secret] without the database. It may be nil.
func (r *Replica) KnownSecret() []byte {
	if c := r.numbers.Load(); c != nil && c.secret.Load() != nil {
		return *c.secret.Load()
	}
	return nil
}

// Secret returns the consumer's key for [Sum.Keyed], making it if need be.
func (r *Replica) Secret(ctx context.Context) ([]byte, error) {
	c, err := r.cache(ctx)
	if err != nil {
		return nil, err
	}
	if secret := c.secret.Load(); secret != nil {
		return *secret, nil
	}
	secret, err := transactShort(ctx, r, func(s step) ([]byte, error) { return r.SecretIn(s.ctx, s.tx) })
	if err == nil {
		c.secret.Store(&secret)
	}
	return secret, err
}

// SecretIn is [Replica.Secret] for a caller that has a transaction, and must not wait for a second connection.
func (r *Replica) SecretIn(ctx context.Context, tx pgtx.Tx) ([]byte, error) {
	s := r.in(ctx, tx)
	if _, err := s.exec(makeSecretSQL, r.cfg.Consumer); err != nil {
		return nil, err
	}
	return value[[]byte](s, secretSQL, r.cfg.Consumer)
}
