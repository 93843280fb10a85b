// Package pipeline drives both ends of the whole path. It is also compiled against the released build,
// so of Postroom it uses only what that has.
package pipeline

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Plan is one turn of one contender.
type Plan struct {
	URL, Broker, Topic, Group string
	// Schema has Postroom's tables, and AppSchema the tables orders and effect.
	Schema, AppSchema string
	Keys              int
	Type              string
	Filler            []byte
	// The turn is LeadIn and Span at full speed, and then LeadIn and Span at Offered messages a second.
	LeadIn, Span time.Duration
	Offered      float64
}

// OrderSQL is a business transaction's own write.
func (p Plan) OrderSQL() string {
	return `INSERT INTO ` + p.AppSchema + `.orders (customer, cents) VALUES ($1, $2)`
}

// EffectSQL is a handler's write. It takes what [Head] returns.
func (p Plan) EffectSQL() string {
	return `INSERT INTO ` + p.AppSchema + `.effect (n, sent) VALUES ($1, $2)`
}

// Message returns message n, stamped with the time.
func (p Plan) Message(n int) (key, payload []byte) {
	payload = binary.BigEndian.AppendUint64(make([]byte, 0, 16+len(p.Filler)), uint64(n))
	payload = binary.BigEndian.AppendUint64(payload, uint64(time.Now().UnixMicro()))
	return []byte("key-" + strconv.Itoa(n%p.Keys)), append(payload, p.Filler...)
}

// Head returns a payload's number, and its time in microseconds.
func Head(payload []byte) (n, sent int64) {
	return int64(binary.BigEndian.Uint64(payload)), int64(binary.BigEndian.Uint64(payload[8:]))
}

// A Service is the application at both ends.
type Service struct {
	// Write commits an order and message n.
	Write func(ctx context.Context, n int) error
	// Consume runs until ctx ends, and calls handled as it writes each effect.
	Consume func(ctx context.Context, handled func()) error
	// Committed counts the effects.
	Committed func(context.Context) (int, error)
}

// A Result is what a turn did.
type Result struct {
	// Rate is effects a second at full speed.
	Rate float64
	// The messages from TimedFrom up to Total were offered at the plan's rate.
	TimedFrom, Total int
}

// Run carries out the plan.
func (p Plan) Run(ctx context.Context, s Service) (result Result, err error) {
	const window, patience = 500, 3 * time.Minute
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	t := &turn{Service: s, inFlight: make(chan struct{}, window)}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := s.Consume(running, t.handled); running.Err() == nil {
			return errors.Join(errors.New("the consumer stopped by itself"), err)
		}
		return nil
	})
	group.Go(func() (err error) {
		defer stop()
		result, err = t.run(running, p)
		return err
	})
	err = group.Wait()
	return result, err
}

type turn struct {
	Service
	next atomic.Int64 // the number of the next message
	// inFlight keeps the writers from running ahead of the consumer.
	inFlight chan struct{}
}

func (t *turn) write(ctx context.Context, n int) error {
	select {
	case t.inFlight <- struct{}{}:
		return t.Write(ctx, n)
	case <-ctx.Done():
		return fmt.Errorf("wait for the consumer: %w", ctx.Err())
	}
}

func (t *turn) handled() {
	select {
	case <-t.inFlight:
	default: // a repeat
	}
}

func (t *turn) catchUp(ctx context.Context) error {
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if len(t.inFlight) > 0 {
			continue
		}
		if n, err := t.Committed(ctx); err != nil || int64(n) >= t.next.Load() {
			return err
		}
	}
	return fmt.Errorf("wait for the consumer: %w", ctx.Err())
}

// flatOut's time includes that for the last effect.
func (t *turn) flatOut(ctx context.Context, d time.Duration) (rate float64, err error) {
	before, start := t.next.Load(), time.Now()
	if err = FlatOut(ctx, Writers, d, &t.next, t.write); err == nil {
		err = t.catchUp(ctx)
	}
	return float64(t.next.Load()-before) / time.Since(start).Seconds(), err
}

func (t *turn) run(ctx context.Context, p Plan) (r Result, err error) {
	if _, err := t.flatOut(ctx, p.LeadIn); err != nil {
		return r, err
	}
	if r.Rate, err = t.flatOut(ctx, p.Span); err != nil {
		return r, err
	}
	first := int(t.next.Load())
	r.TimedFrom = first + int(p.Offered*p.LeadIn.Seconds())
	r.Total = r.TimedFrom + int(p.Offered*p.Span.Seconds())
	t.next.Store(int64(r.Total))
	if err := Paced(ctx, p.Offered, first, r.Total, t.write); err != nil {
		return r, err
	}
	return r, t.catchUp(ctx)
}
