package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/run/wait"
)

const (
	// idleFor is how long an unused connection is kept.
	idleFor = 20 * time.Second
	// maxIdle bounds the unused connections to one broker; further ones are closed.
	maxIdle = 8
)

// A Pool sends requests to the brokers of one cluster, by address. Unlike kafka.Transport it answers nothing
// from a cache, runs nothing in the background, breaks a request when its context is cancelled, waits out
// quotas, and replaces a connection before its SASL session ends. [NewSharedPool] says how a shared one differs.
type Pool struct {
	cfg     *Config
	maxIdle int
	// These, and turns, are nil unless the pool is shared.
	merger    *merger
	askingAny wait.Slots

	mu        sync.Mutex
	turns     map[turnKey]wait.Slots
	idle      map[string][]*conn
	throttles map[throttleKey]time.Time // when each ends
	// delays has the time that requests get beyond their limits.
	delays  map[throttleKey]time.Duration
	cluster string
	leaders leaderMemory
	known   []string             // the brokers that the last metadata named
	last    string               // the broker whose metadata was last believed
	silent  map[string]time.Time // when each last left a question for any broker unanswered
	closed  bool
}

// NewPool returns a pool without connections.
func NewPool(cfg *Config) *Pool {
	return &Pool{cfg: cfg, maxIdle: maxIdle, idle: map[string][]*conn{}, throttles: map[throttleKey]time.Time{}, delays: map[throttleKey]time.Duration{},
		leaders: leaderMemory{}, silent: map[string]time.Time{}}
}

// Timeout is how long the pool waits for a connection or an answer.
func (p *Pool) Timeout() time.Duration { return p.cfg.Timeout }

// Close closes the idle connections, and each busy one when its request ends.
func (p *Pool) Close() {
	if p.Shared() {
		defer p.merger.running.Wait() // a question ends with its last caller
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for addr := range p.idle {
		p.dropLocked(addr)
	}
}

// use lends exchange a connection to addr for at most limit, counted from the end of any throttle. A kept
// connection may have been closed by the broker meanwhile, so if one fails, a repeatable exchange gets a new one.
func (p *Pool) use(ctx context.Context, addr string, key protocol.ApiKey, limit time.Duration, repeatable bool, exchange func(*conn) error) error {
	if err := p.awaitThrottle(ctx, addr, key); err != nil {
		return err
	}
	turn, err := p.awaitTurnFor(ctx, addr, key)
	if err != nil {
		return err
	}
	defer turn.End()
	cn := p.take(addr)
	for {
		fresh := cn == nil
		if fresh {
			if cn, err = p.cfg.connect(ctx, addr); err != nil {
				return fmt.Errorf("connect to broker %s: %w", addr, err)
			}
		}
		if err := p.admit(ctx, addr, cn); err != nil {
			cn.close()
			return err
		}
		asked := time.Now()
		bounded, cancel := context.WithTimeout(ctx, limit+p.delay(addr, key))
		err := cn.within(bounded, func() error { return exchange(cn) })
		cancel()
		if ctx.Err() == nil && (err == nil || fresh && timedOut(err)) {
			p.noteDelay(addr, key, time.Since(asked), limit)
		}
		if err == nil {
			p.noteThrottle(addr, key, cn.mutedUntil)
			p.keep(addr, cn)
			return nil
		}
		cn.abort()
		cn = nil
		// That one caller has given up says nothing about the connections that others use.
		gaveUp := errors.Is(err, context.Canceled) || errors.Is(err, errExpired) || p.Shared() && ctx.Err() != nil
		if !gaveUp {
			p.Drop(addr) // the broker's other connections are most likely broken too
		}
		if !gaveUp && timedOut(err) {
			p.DropQuietSince(asked)
		}
		if fresh || !repeatable || ctx.Err() != nil || timedOut(err) {
			return fmt.Errorf("broker %s: %w", addr, err)
		}
	}
}

// take passes over connections that the broker has muted, so that no request waits behind another's quota.
func (p *Pool) take(addr string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for n := len(p.idle[addr]) - 1; n >= 0; n-- {
		cn := p.idle[addr][n]
		if now.Before(cn.mutedUntil) {
			continue
		}
		p.idle[addr] = slices.Delete(p.idle[addr], n, n+1)
		cn.idle.Stop()
		if cn.expires.IsZero() || now.Before(cn.expires) {
			return cn
		}
		cn.close()
	}
	if muted := p.idle[addr]; p.Shared() && len(muted) > 0 { // the new connection replaces one, to keep the bound
		muted[0].idle.Stop()
		muted[0].close()
		p.idle[addr] = slices.Delete(muted, 0, 1)
	}
	return nil
}

func (p *Pool) keep(addr string, cn *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[addr]) >= p.maxIdle {
		cn.close()
		return
	}
	p.idle[addr], cn.heardAt = append(p.idle[addr], cn), time.Now()
	if cn.idle != nil {
		cn.idle.Reset(idleFor)
		return
	}
	cn.idle = time.AfterFunc(idleFor, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle[addr], cn); i >= 0 {
			p.idle[addr] = slices.Delete(p.idle[addr], i, i+1)
			cn.close()
		}
	})
}

// Drop closes the idle connections to a broker.
func (p *Pool) Drop(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked(addr)
}

// DropQuietSince closes the idle connections, to any broker, that have carried no answer since a time. What silences
// one connection often silences them all, and finding that out one by one would cost a timeout each.
func (p *Pool) DropQuietSince(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for addr, conns := range p.idle {
		p.idle[addr] = slices.DeleteFunc(conns, func(cn *conn) bool {
			quiet := !cn.heardAt.After(since)
			if quiet {
				cn.idle.Stop()
				cn.close()
			}
			return quiet
		})
	}
}

func (p *Pool) hasIdle(addr string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle[addr]) > 0
}

func (p *Pool) dropLocked(addr string) {
	for _, cn := range p.idle[addr] {
		cn.idle.Stop()
		cn.close()
	}
	delete(p.idle, addr)
}
