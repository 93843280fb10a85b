package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// An extraction calls the consumer's extractor, which may fail, panic or hang.
type extraction struct {
	// extract is nil if the consumer has no extractor of its own.
	extract ContextExtractor
	timeout time.Duration
	routes  *routes

	// abandoned counts the calls that were given up and have yet to return.
	abandoned tally[topicPartition]
}

type topicPartition struct {
	topic     string
	partition int
}

// At maxAbandoned calls for a partition, its records wait until one of them returns.
const maxAbandoned = 4

func newExtraction(cfg *Config, routes *routes) *extraction {
	x := &extraction{extract: cfg.ExtractContext, timeout: cfg.Timeout, routes: routes}
	if plain := cfg.Extract; plain != nil {
		x.extract = func(_ context.Context, m *Message) error { return plain(m) }
	}
	return x
}

// inline reports whether call runs none of the users' code.
func (x *extraction) inline() bool { return x.extract == nil && !x.routes.decodesIDs }

func (x *extraction) call(ctx context.Context, m *Message) (err error) {
	if x.extract == nil {
		err = ExtractPostroom(m)
	} else {
		err = x.extract(ctx, m)
	}
	if err != nil {
		return err
	}
	return x.routes.identify(ctx, m)
}

// run extracts some first of ds, which are of one partition, and returns the extractor's error or nil for each.
// It gets through at least one, unless it meets an outage or ctx ends. The others may still be written to, and must be dropped.
func (x *extraction) run(ctx context.Context, ds []*delivery) (verdicts []error, _ error) {
	verdicts = make([]error, 0, len(ds))
	if x.inline() {
		for _, d := range ds {
			verdicts = append(verdicts, x.call(ctx, &d.Message))
		}
		return verdicts, nil
	}
	where := topicPartition{ds[0].raw.Topic, ds[0].raw.Partition}
	if x.abandoned.of(where) >= maxAbandoned {
		return nil, extractorOutage(&ds[0].raw, "ignores its context and has not returned; fix it, or restart the process")
	}
	// One timer serves all the calls. If it runs out after some have returned, the caller goes on with another.
	timed, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	for len(verdicts) < len(ds) {
		n, err := x.runUntilFailure(timed, where, ds[len(verdicts):])
		if verdicts = append(verdicts, make([]error, n)...); err == nil {
			break
		}
		switch r := &ds[len(verdicts)].raw; {
		case ctx.Err() != nil:
			return verdicts, ctx.Err()
		case timed.Err() != nil && len(verdicts) > 0:
			return verdicts, nil
		case errors.Is(err, ErrUnavailable):
			return verdicts, extractorOutage(r, "has met an outage: "+publicCause("", err.Error(), &delivery{Message: Message{Record: *r}}))
		case timed.Err() != nil:
			return verdicts, extractorOutage(r, fmt.Sprintf("ran past its timeout of %v", x.timeout))
		}
		verdicts = append(verdicts, err)
	}
	return verdicts, nil
}

// runUntilFailure extracts ds in one goroutine. It returns how many succeeded, and the error of the next.
func (x *extraction) runUntilFailure(ctx context.Context, where topicPartition, ds []*delivery) (int, error) {
	var done progressMark
	result := guard.Go("the extractor", func() error {
		for i, d := range ds {
			if err := x.call(ctx, &d.Message); err != nil || !done.advance(i) {
				return err
			}
		}
		return nil
	})
	select {
	case err := <-result:
		return done.stop(), err
	case <-ctx.Done():
	}
	n := done.stop()
	if n == len(ds) {
		return n, nil
	}
	returned := make(chan error, 1)
	x.abandoned.add(where, +1)
	go func() {
		err := <-result
		x.abandoned.add(where, -1)
		returned <- err
	}()
	select {
	case err := <-returned:
		return n, cmp.Or(err, ctx.Err())
	case <-time.After(extractorGrace):
		return n, ctx.Err()
	}
}

// extractorGrace lets an extractor that heeds its context say what it was waiting for.
const extractorGrace = 50 * time.Millisecond

// A progressMark counts the messages that an extractor's goroutine has finished, until its caller stops listening.
type progressMark struct{ n atomic.Int64 }

func (p *progressMark) advance(from int) bool { return p.n.CompareAndSwap(int64(from), int64(from+1)) }

func (p *progressMark) stop() int { return int(p.n.Swap(-1)) }

func extractorOutage(r *Record, what string) *fault {
	return &fault{outage: true, unread: true, part: "the extractor on topic " + r.Topic,
		text: fmt.Sprintf("topic %s, partition %d waits at offset %d, since the extractor %s", r.Topic, r.Partition, r.Offset, what)}
}
