package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"
)

const (
	// idleFor is how long an unused connection is kept.
	idleFor = 20 * time.Second
	// maxIdle bounds the unused connections to one broker; further ones are closed.
	maxIdle = 8
)

// A pool sends kafka-go's protocol messages to brokers by address. Unlike kafka.Transport it caches
// no metadata, runs nothing in the background, breaks a request when its context is cancelled, and
// replaces a connection before its SASL session ends.
type pool struct {
	client *Client

	mu     sync.Mutex
	idle   map[string][]*conn
	known  []string // the brokers that the last metadata named
	last   string   // the broker that last answered a question for any broker
	closed bool
}

// newPool returns a pool for one Run or Consume, which closes it at the end.
func (c *Client) newPool() *pool {
	return &pool{client: c, idle: map[string][]*conn{}}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for addr := range p.idle {
		p.dropLocked(addr)
	}
}

// ask sends req to the broker at addr, and waits for the answer for the client's timeout.
// req must be safe to repeat. R is the request's response type. Error codes inside the answer are left to the caller.
func ask[R protocol.Message](ctx context.Context, p *pool, addr string, req protocol.Message) (R, error) {
	return askWithin[R](ctx, p, addr, p.client.timeout, req)
}

// askWithin is ask for a request that the broker may rightly hold for a while.
func askWithin[R protocol.Message](ctx context.Context, p *pool, addr string, limit time.Duration, req protocol.Message) (R, error) {
	var res R
	err := p.use(ctx, addr, limit, true, func(cn *conn) error {
		msg, err := cn.roundTrip(req)
		if err != nil {
			return err
		}
		var ok bool
		if res, ok = msg.(R); !ok {
			return fmt.Errorf("the answer is a %T, not a %T", msg, res)
		}
		return nil
	})
	return res, err
}

// use lends talk a connection to addr for at most limit. A kept connection may have been closed by
// the broker meanwhile, so if one fails, a repeatable talk gets a new one.
func (p *pool) use(ctx context.Context, addr string, limit time.Duration, repeatable bool, talk func(*conn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	cn := p.take(addr)
	for {
		fresh := cn == nil
		if fresh {
			var err error
			if cn, err = p.client.connect(ctx, addr); err != nil {
				return fmt.Errorf("connect to broker %s: %w", addr, err)
			}
		}
		bounded, cancel := context.WithTimeout(ctx, limit)
		err := cn.within(bounded, func() error { return talk(cn) })
		cancel()
		if err == nil {
			p.keep(addr, cn)
			return nil
		}
		cn.close()
		cn = nil
		if !errors.Is(err, context.Canceled) {
			p.drop(addr) // its neighbours most likely went the same way
		}
		if fresh || !repeatable || ctx.Err() != nil || timedOut(err) {
			if fresh && p.client.sasl == nil && ctx.Err() == nil && !timedOut(err) {
				err = fmt.Errorf("%w (does this listener need SASL?)", err)
			}
			return fmt.Errorf("broker %s: %w", addr, err)
		}
	}
}

func (p *pool) take(addr string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle[addr]) > 0 {
		n := len(p.idle[addr]) - 1
		cn := p.idle[addr][n]
		p.idle[addr] = slices.Delete(p.idle[addr], n, n+1)
		cn.idle.Stop()
		if cn.retire.IsZero() || time.Now().Before(cn.retire) {
			return cn
		}
		cn.close()
	}
	return nil
}

func (p *pool) keep(addr string, cn *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[addr]) >= maxIdle {
		cn.close()
		return
	}
	p.idle[addr] = append(p.idle[addr], cn)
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

func (p *pool) drop(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked(addr)
}

func (p *pool) dropLocked(addr string) {
	for _, cn := range p.idle[addr] {
		cn.idle.Stop()
		cn.close()
	}
	delete(p.idle, addr)
}
