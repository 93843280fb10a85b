package inbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/step"
)

type flowLink = step.Link

func newFlowLink(c *consumer, db pgtx.DB) flowLink {
	return step.NewLink(step.Target{DB: db, Schema: c.settings.Schema, Inbox: func() step.Inbox {
		return flowStepper{c.Stepper(db).(stepper)}
	}})
}

// A flowStepper is a stepper as package flowtest needs it.
type flowStepper struct{ s stepper }

func (f flowStepper) Name() string { return f.s.name }

func (f flowStepper) Topics(more []string) ([]string, error) {
	if err := f.s.routes.freeze(true); err != nil {
		return nil, f.s.wrap(err)
	}
	topics := slices.Clone(f.s.routes.topics)
	for _, topic := range more {
		topics = append(topics, f.s.cfg.prefix().Add(topic))
	}
	return topics, nil
}

func (f flowStepper) Process(ctx context.Context, r Record) (string, error) {
	o, err := f.s.Process(ctx, r, false)
	return describeOutcome(o), err
}

func (f flowStepper) Wake(ctx context.Context) error {
	_, err := f.s.store.WakeResolved(ctx)
	return f.s.wrap(err)
}

func (f flowStepper) Retry(ctx context.Context, id int64) (outcomes []string, err error) {
	j := &job{stop: ctx, work: ctx, failFast: true, settled: func(o Outcome) { outcomes = append(outcomes, describeOutcome(o)) }}
	others, err := f.s.store.OpenBesides(ctx, id)
	if err != nil {
		return nil, f.s.wrap(err)
	}
	row, err := f.s.leaseNext(ctx, others)
	for err == nil && row != nil {
		leased := row
		if row, err = f.s.retrier.retry(j, leased); err != nil {
			f.s.retrier.release(j, leased, 0)
		}
	}
	return outcomes, f.s.wrap(err)
}

func describeOutcome(o Outcome) string {
	text := fmt.Sprintf("%q is %s", o.MessageID, o.Result)
	if o.Reason != "" {
		text += " (" + string(o.Reason) + ")"
	}
	return text
}
