package flowtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	flowstore "github.com/postroom/postroom/internal/store/flow"
	"github.com/postroom/postroom/internal/wire"
)

// Run publishes and handles messages, and runs operations, until all that is left waits for a time, a webhook or a person.
// No wait ends in it, however short. It fails the test if the flow never gets quiet, or
// if something needs a person and was not given to [Flow.Expect].
func (f *Flow) Run() {
	f.t.Helper()
	f.do(func(r *run) error { return r.settle() })
}

// Advance is [Flow.Run] while d passes. It stops at each time when something falls due, in order: a scheduled message,
// a retry, a lookup, the end of an allowance or of the wait for a result. Deadlines and time limits pass too.
//
// It moves the times that Postroom has stored, so time.Now() stays right for a new DeliverAt or Deadline.
// Times in payloads and in your own tables do not move.
func (f *Flow) Advance(d time.Duration) {
	f.t.Helper()
	if d < 0 {
		f.t.Fatalf("flowtest: Advance(%v): time cannot go back", d)
	}
	f.do(func(r *run) error {
		for left := d; ; {
			if err := r.settle(); err != nil || left == 0 {
				return err
			}
			jump := min(left, cmp.Or(r.next, left))
			if err := r.age(jump); err != nil {
				return err
			}
			left -= jump
		}
	})
}

// A run is one call of Run or Advance.
type run struct {
	*Flow
	ctx context.Context //nolint:containedctx // a run is one call
	// steps counts all steps, and stepsBefore those before time last passed.
	steps, stepsBefore int
	// next is how long it is until the first timer of the last round, or zero.
	next time.Duration
}

func (f *Flow) do(work func(*run) error) {
	f.t.Helper()
	if !f.running.CompareAndSwap(false, true) {
		f.t.Fatal("flowtest: Run or Advance was called during another, as from a handler or a call")
	}
	defer f.running.Store(false)
	r := &run{Flow: f, ctx: wait.WithSlack(f.t.Context(), wait.TestSlack)}
	for _, d := range f.databases {
		f.must(d.findSchemas(r.ctx))
	}
	f.must(work(r))
	f.must(f.check(r.ctx, false))
}

func (r *run) age(by time.Duration) (err error) {
	for _, d := range r.databases {
		for _, s := range d.schemas {
			if d.agedAt, err = s.Age(r.ctx, by); err != nil {
				return d.wrap(err)
			}
		}
	}
	r.elapsed, r.stepsBefore = r.elapsed+by, r.steps
	return nil
}

// took notes a step, and returns an error if it is one too many.
func (r *run) took(format string, args ...any) error {
	r.account.add(r.elapsed, format, args...)
	switch r.steps++; {
	case r.steps-r.stepsBefore > r.cfg.MaxSteps:
		return fmt.Errorf("the flow is not quiet after %d steps; look for a loop in the last ones, or raise Config.MaxSteps", r.cfg.MaxSteps)
	case r.steps/20 > r.cfg.MaxSteps:
		return fmt.Errorf("the flow is not quiet after %d steps of one Advance; look for a timer that repeats, or raise Config.MaxSteps", r.steps)
	}
	return nil
}

// settle goes round until a round does nothing. Messages go first, so that a service hears all that it can before it calls out.
func (r *run) settle() error {
	for {
		before := r.steps + len(r.log)
		for _, phase := range []func() error{r.passMessages, r.runTimers, r.deliverLateCopies} {
			if err := phase(); err != nil {
				return err
			}
			if r.steps+len(r.log) != before {
				break
			}
		}
		if r.steps+len(r.log) == before {
			return nil
		}
	}
}

func (r *run) passMessages() error {
	for _, d := range r.databases {
		for _, s := range d.schemas {
			msgs, err := s.Take(r.ctx, d.agedAt)
			if err != nil {
				return d.wrap(err)
			}
			for _, m := range msgs {
				r.log = append(r.log, published{m, r.elapsed})
				r.account.add(r.elapsed, "%s publishes %q (%s) on %s", d.label, m.ID, cmp.Or(m.Type, wire.Untyped), m.Topic)
			}
		}
	}
	return r.eachInbox(func(p *part, topics []string) error {
		for ; p.next < len(r.log); p.next++ {
			if !slices.Contains(topics, r.log[p.next].Topic) {
				continue
			}
			outcome, err := r.deliver(p, p.next)
			if err == nil && r.cfg.Duplicates {
				_, err = r.deliver(p, p.next)
			}
			if err == nil {
				err = r.took("consumer %s: %s", p.inbox.Name(), outcome)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// deliverLateCopies counts no step, since a duplicate leaves nothing to do.
func (r *run) deliverLateCopies() error {
	return r.eachInbox(func(p *part, topics []string) error {
		for ; r.cfg.Duplicates && p.nextCopy < p.next; p.nextCopy++ {
			if !slices.Contains(topics, r.log[p.nextCopy].Topic) {
				continue
			}
			if _, err := r.deliver(p, p.nextCopy); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) deliver(p *part, offset int) (string, error) {
	outcome, err := p.inbox.Process(r.ctx, r.record(offset))
	if err != nil {
		return "", fmt.Errorf("message %q on %s: %w", r.log[offset].ID, r.log[offset].Topic, err)
	}
	return outcome, nil
}

func (r *run) eachInbox(do func(p *part, topics []string) error) error {
	for _, p := range r.parts {
		if p.inbox == nil || p.paused {
			continue
		}
		topics, err := p.inbox.Topics(p.subscribed)
		switch {
		case err != nil:
		case len(topics) == 0:
			err = fmt.Errorf("consumer %s has no route with a Topic; name its topics with Subscribe", p.inbox.Name())
		default:
			err = do(p, topics)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) runTimers() error {
	if err := r.eachInbox(func(p *part, _ []string) error { return p.inbox.Wake(r.ctx) }); err != nil {
		return err
	}
	r.next = 0
	for _, d := range r.databases {
		for _, s := range d.schemas {
			timers, err := s.Timers(r.ctx, d.agedAt)
			if err != nil {
				return d.wrap(err)
			}
			parts := slices.DeleteFunc(slices.Clone(r.parts), func(p *part) bool { return p.database != d || p.Schema != s.Schema })
			if err := r.runDue(timers, parts); err != nil {
				return err
			}
		}
	}
	return nil
}

// runDue runs the timers of one schema, given the parts that are on it.
func (r *run) runDue(timers []flowstore.Timer, parts []*part) error {
	for _, t := range timers {
		var err error
		switch {
		case t.Left > 0:
			r.next = min(t.Left, cmp.Or(r.next, t.Left))
		case t.Consumer != "":
			err = r.retry(t, parts)
		case t.Operation != "":
			err = r.work(t, parts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) retry(t flowstore.Timer, parts []*part) error {
	i := slices.IndexFunc(parts, func(p *part) bool { return p.inbox != nil && p.inbox.Name() == t.Consumer && !p.paused })
	if i < 0 {
		return nil
	}
	outcomes, err := parts[i].inbox.Retry(r.ctx, t.Row)
	if err == nil && len(outcomes) == 0 { // as when its budget is empty
		r.next = min(time.Second, cmp.Or(r.next, time.Second))
	}
	for _, outcome := range outcomes {
		err = cmp.Or(err, r.took("consumer %s, from the parked messages: %s", t.Consumer, outcome))
	}
	return err
}

func (r *run) work(t flowstore.Timer, parts []*part) error {
	declared := false
	for _, p := range parts {
		if p.operations == nil || !p.operations.Declares(t.Operation) {
			continue
		}
		if declared = true; p.paused {
			continue
		}
		outcome, err := p.operations.Work(r.ctx, t.Operation, t.Key, p.database.agedAt)
		if err != nil || outcome == "" {
			return err
		}
		return r.took("operation %s, key %q: %s", t.Operation, t.Key, outcome)
	}
	if !declared {
		return fmt.Errorf("operation %s has work for key %q, and no store of the flow declares it; give its once.Store to Add", t.Operation, t.Key)
	}
	return nil
}
