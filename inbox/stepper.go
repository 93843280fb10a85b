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
	d := s.reader.read(r)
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
	for seen := []int64(nil); ; {
		due, err := s.store.LeaseDue(ctx, s.routes.names, seen, 1)
		if err != nil || len(due) == 0 {
			return outcomes, s.wrap(err)
		}
		for row := &due[0]; row != nil; {
			seen = append(seen, row.ID)
			next, err := s.retrier.retry(j, row)
			if err != nil {
				s.retrier.release(j, row, 0)
				return outcomes, s.wrap(err)
			}
			row = next
		}
	}
}
