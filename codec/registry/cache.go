package registry

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/outbox"
)

// A cache drops what was used longest ago, but never its newest entry. It is safe for concurrent use.
type cache[K comparable, V any] struct {
	mu              sync.Mutex
	entries         *simplelru.LRU[K, sized[V]]
	bytes, maxBytes int
}

type sized[V any] struct {
	value V
	bytes int
}

// newCache takes zero for no bound in bytes.
func newCache[K comparable, V any](maxEntries, maxBytes int) *cache[K, V] {
	c := &cache[K, V]{maxBytes: maxBytes}
	if maxBytes == 0 {
		c.maxBytes = math.MaxInt
	}
	c.entries, _ = simplelru.NewLRU(maxEntries, func(_ K, e sized[V]) { c.bytes -= e.bytes }) // it fails only for no entries
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(key)
	return e.value, ok
}

func (c *cache[K, V]) put(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	c.entries.Add(key, sized[V]{value, bytes})
	for c.bytes += bytes; c.bytes > c.maxBytes && c.entries.Len() > 1; {
		c.entries.RemoveOldest()
	}
}

const (
	// maxFailures bounds the failures that are remembered. They never take a schema's place.
	maxFailures = 1000
	// refusalPause is how long a refusal, such as an unknown id, is repeated without asking again.
	refusalPause = 5 * time.Second
	// maxFlights bounds the fetches under way; past it the registry counts as unavailable.
	maxFlights = 256
	// flightTime bounds one fetch, with all its requests.
	flightTime = time.Minute
)

// fetched is a cache of what the registry has said. All who miss one key share one fetch.
type fetched[K comparable, V any] struct {
	*cache[K, V]
	failures *cache[K, failure]

	flying  sync.Mutex
	flights map[K]*flight[V]
}

type failure struct {
	err   error
	until time.Time
}

// A flight outlives its callers, so that one caller's deadline fails no other, and a slow answer is not wasted.
type flight[V any] struct {
	// overdue is when callers stop waiting.
	overdue time.Time
	done    chan struct{}
	value   V
	err     error
}

func newFetched[K comparable, V any](maxEntries, maxBytes int) *fetched[K, V] {
	return &fetched[K, V]{cache: newCache[K, V](maxEntries, maxBytes), failures: newCache[K, failure](maxFailures, 0), flights: map[K]*flight[V]{}}
}

// A fetch returns a value and its size.
type fetch[V any] func(context.Context) (V, int, error)

// await returns the value of key, and waits for it no longer than the client's timeout.
func (f *fetched[K, V]) await(ctx context.Context, c *Client, key K, fetch fetch[V]) (value V, err error) {
	if value, ok := f.get(key); ok {
		return value, nil
	}
	fl, err := f.join(ctx, c, key, fetch)
	if err != nil {
		return value, err
	}
	overdue := time.NewTimer(time.Until(fl.overdue))
	defer overdue.Stop()
	select {
	case <-fl.done:
		return fl.value, fl.err
	case <-overdue.C:
		return value, c.slow()
	case <-ctx.Done():
		return value, unavailable(ctx.Err())
	}
}

func (f *fetched[K, V]) join(ctx context.Context, c *Client, key K, fetch fetch[V]) (*flight[V], error) {
	f.flying.Lock()
	defer f.flying.Unlock()
	if fl := f.flights[key]; fl != nil {
		return fl, c.outage.current()
	}
	fl := &flight[V]{overdue: time.Now().Add(c.cfg.Timeout), done: make(chan struct{})}
	if value, ok := f.get(key); ok { // a flight has just landed
		fl.value = value
		close(fl.done)
		return fl, nil
	}
	if last, ok := f.failures.get(key); ok && time.Now().Before(last.until) {
		return nil, last.err
	}
	if len(f.flights) >= maxFlights {
		return nil, unavailable(errors.New("too many schemas are being fetched"))
	}
	if err := c.outage.admit(c.cfg.Timeout); err != nil {
		return nil, err
	}
	f.flights[key] = fl
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(flightTime, c.cfg.Timeout))
	go func() {
		defer cancel()
		f.fly(ctx, key, fl, fetch)
	}()
	return fl, nil
}

func (f *fetched[K, V]) fly(ctx context.Context, key K, fl *flight[V], fetch fetch[V]) {
	var bytes int
	fl.err = guard.Call("the schema registry's client", func() (err error) {
		fl.value, bytes, err = fetch(ctx)
		return err
	})
	f.flying.Lock()
	defer f.flying.Unlock()
	switch {
	case fl.err == nil:
		f.put(key, fl.value, bytes)
	case errors.Is(fl.err, outbox.ErrUnavailable):
		f.failures.put(key, failure{fl.err, time.Now().Add(pause)}, 0)
	default:
		f.failures.put(key, failure{fl.err, time.Now().Add(refusalPause)}, 0)
	}
	delete(f.flights, key)
	close(fl.done)
}
