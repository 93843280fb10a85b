package broker

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/run/wait"
)

// A broker answers a client that is over its quota at once, names a time, and reads nothing more from that
// connection until the time is up (KIP-219). Another connection would only earn a longer time. So requests of the
// same kind wait in the pool, before their timeout starts, and other kinds take another connection.

// maxThrottle bounds one wait, so that a quota that was lifted is noticed.
const maxThrottle = 5 * time.Minute

type throttleKey struct {
	addr string
	key  protocol.ApiKey
}

// Throttled returns how much longer a quota holds back requests of one kind to a broker.
func (p *Pool) Throttled(addr string, key protocol.ApiKey) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(0, time.Until(p.throttles[throttleKey{addr, key}]))
}

func (p *Pool) awaitThrottle(ctx context.Context, addr string, key protocol.ApiKey) error {
	if left := p.Throttled(addr, key); left > 0 && !wait.Sleep(ctx, left) {
		return fmt.Errorf("waiting out a quota of broker %s: %w", addr, ctx.Err())
	}
	return ctx.Err()
}

func (p *Pool) noteThrottle(addr string, key protocol.ApiKey, until time.Time) {
	if until.IsZero() {
		return
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.throttles, func(_ throttleKey, end time.Time) bool { return end.Before(now) })
	if k := (throttleKey{addr, key}); until.After(p.throttles[k]) {
		p.throttles[k] = now.Add(min(until.Sub(now), maxThrottle))
	}
}

// Brokers before Kafka 2.0, and some hosted services, hold the answer back in place of naming a time. So after a late
// answer the next request gets twice as long. A timeout counts only on a new connection, on which the broker has
// just answered: on a kept one it is more likely the network's doing, and must not slow the recovery from that.

// maxDelay bounds the extra time, in timeouts.
const maxDelay = 5

func (p *Pool) delay(addr string, key protocol.ApiKey) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.delays[throttleKey{addr, key}]
}

func (p *Pool) noteDelay(addr string, key protocol.ApiKey, took, limit time.Duration) {
	if key != protocol.Produce && key != protocol.Fetch {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	k := throttleKey{addr, key}
	if p.delays[k] = min(max(2*took-limit, p.delays[k]/2), maxDelay*p.cfg.Timeout); p.delays[k] < time.Millisecond {
		delete(p.delays, k)
	}
}

func (cn *conn) mute(throttle time.Duration) {
	if cn.mutedUntil = (time.Time{}); throttle > 0 {
		cn.mutedUntil = time.Now().Add(throttle)
	}
}

// throttleOf returns the throttle time in one of kafka-go's answers, which spell the field in two ways.
func throttleOf(res protocol.Message) time.Duration {
	field := reflect.ValueOf(res).Elem().FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, "ThrottleTimeMs") })
	if !field.IsValid() {
		return 0
	}
	return time.Duration(field.Int()) * time.Millisecond
}
