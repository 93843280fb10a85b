package inbox

import (
	"context"

	"github.com/postroom/postroom/inbox/internal/stepwise"
	"github.com/postroom/postroom/internal/pg/pgtx"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/outbox"
)

type stepwiseLink = stepwise.Link[Record, Outcome]

// Stepper implements stepwise.Consumer.
func (c *consumer) Stepper(db pgtx.DB) stepwise.Stepper[Record, Outcome] {
	cfg, own := *c.cfg, *c
	cfg.BreakerKeys, own.cfg = -1, &cfg // a test may fail as many messages as it likes
	return stepper{newEngine(&own, db)}
}

// A stepper is an engine whose loops do not run. Package inboxtest takes each step for it.
type stepper struct{ *engine }

func (s stepper) Store() *inboxstore.Replica { return s.store }

func (s stepper) Record(m outbox.Message) Record { return recordOf(m) }

func (s stepper) Process(ctx context.Context, r Record, noDeadline bool) (outcome Outcome, err error) {
	if err := s.routes.freeze(true); err != nil {
		return outcome, s.wrap(err)
	}
	r.Topic = s.routes.full(r.Topic)
	d, err := s.reader.read(ctx, r)
	if err != nil {
		return outcome, s.wrap(err)
	}
	d.noDeadline = noDeadline
	err = s.settleOne(&job{stop: ctx, work: ctx, failFast: true, settled: func(o Outcome) { outcome = o }}, d)
	return outcome, s.wrap(err)
}

func (s stepper) Retry(ctx context.Context) (outcomes []Outcome, err error) {
	if err = s.routes.freeze(true); err == nil {
		err = s.store.WakeAll(ctx)
	}
	if err != nil {
		return nil, s.wrap(err)
	}
	j := &job{stop: ctx, work: ctx, failFast: true, settled: func(o Outcome) { outcomes = append(outcomes, o) }}
	var seen []int64
	for {
		row, err := s.leaseNext(ctx, seen)
		if err != nil || row == nil {
			return outcomes, s.wrap(err)
		}
		for row != nil {
			seen = append(seen, row.ID)
			next, err := s.retrier.retry(j, row)
			if f := outageIn(err); f != nil {
				s.retrier.releaseInOutage(j, row, f, 0)
				outcomes = append(outcomes, Outcome{Consumer: s.name, Topic: row.Topic, MessageID: row.MessageID, Result: stepwise.Unavailable})
			} else if err != nil {
				s.retrier.release(j, row, 0)
				return outcomes, s.wrap(err)
			}
			row = next
		}
	}
}

// leaseNext returns nil if nothing is due but what has been seen.
func (s stepper) leaseNext(ctx context.Context, seen []int64) (*inboxstore.Parked, error) {
	scopes, err := s.store.DueScopes(ctx, nil, inboxstore.Forever)
	for i := 0; err == nil && i < len(scopes); i++ {
		var due []inboxstore.Parked
		if due, err = s.store.LeaseDue(ctx, scopes[i], s.routes.names, seen, 1); len(due) > 0 {
			return &due[0], nil
		}
	}
	return nil, err
}
