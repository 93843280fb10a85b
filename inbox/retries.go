package inbox

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// maxChain is how many transactions a worker gives one key before other due keys get their turn.
const maxChain = 50

// wakeAfter has the retries looked at after d, if the next poll might be late for that.
func (in *Inbox) wakeAfter(d time.Duration) {
	if d < in.cfg.PollInterval {
		time.AfterFunc(d, func() { signal(in.wake) })
	}
}

// A crew is the parked messages that this process has leased, which it must not take a second time.
type crew struct {
	mu      sync.Mutex
	running map[int64]struct{}
	workers int
	// faults are the goroutines that each keep a fault showing for a while.
	faults sync.WaitGroup
}

func (c *crew) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// retryLoop works the parked messages that fall due, until ctx ends.
func (in *Inbox) retryLoop(ctx context.Context) {
	work, cancel := wait.Grace(ctx, in.cfg.DrainTimeout)
	defer cancel()
	j, c := &job{stop: ctx, work: work, impatient: true}, &crew{running: map[int64]struct{}{}}
	defer c.faults.Wait()
	var workers sync.WaitGroup
	defer workers.Wait()
	ticker := time.NewTicker(in.cfg.PollInterval)
	defer ticker.Stop()
	for {
		// The lock is held through the commit, so that no worker gets a lease of which this has not heard.
		var due []inboxstore.Parked
		_ = in.persist(&job{stop: ctx}, func() (err error) { // it fails only when ctx ends
			c.change(func() {
				if free := in.cfg.Workers - c.workers; free > 0 {
					due, err = in.takeDue(ctx, slices.Collect(maps.Keys(c.running)), free)
				}
				if err != nil {
					due = nil
				}
				for _, p := range due {
					c.running[p.ID] = struct{}{}
					c.workers++
				}
			})
			return err
		})
		for i := range due {
			workers.Go(func() {
				in.workKey(j, c, &due[i])
				c.change(func() { c.workers-- })
				signal(in.wake)
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-in.wake:
		}
	}
}

func (in *Inbox) takeDue(ctx context.Context, running []int64, n int) ([]inboxstore.Parked, error) {
	return ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Parked, error) {
		return in.store.Take(ctx, tx, in.taker, running, n)
	})
}

// workKey runs a leased message, and those behind it for as long as they succeed.
func (in *Inbox) workKey(j *job, c *crew, p *inboxstore.Parked) {
	for n := 0; p != nil; n++ {
		var next *inboxstore.Parked
		if n == maxChain || j.stop.Err() != nil {
			in.release(j, p, 0)
		} else {
			next = in.rerunOrRelease(j, c, p)
		}
		c.change(func() {
			delete(c.running, p.ID)
			if next == nil {
				return
			}
			if _, taken := c.running[next.ID]; taken { // its lease ran out already, and the loop took it
				next = nil
			} else {
				c.running[next.ID] = struct{}{}
			}
		})
		p = next
	}
}

func (in *Inbox) rerunOrRelease(j *job, c *crew, p *inboxstore.Parked) *inboxstore.Parked {
	next, err := in.rerun(j, p)
	switch {
	case err == nil:
		return next
	case j.stop.Err() != nil:
		in.release(j, p, 0)
	default:
		// Held up at no cost. The fault shows until the message has had another chance, and the worker is free meanwhile.
		h, pause := holdupOf(err), 4*in.cfg.PollInterval
		over := in.holdFault(h.kind, h.text)
		c.faults.Go(func() {
			defer over()
			wait.Sleep(j.stop, 2*pause)
		})
		in.release(j, p, pause)
	}
	return nil
}

func (in *Inbox) release(j *job, p *inboxstore.Parked, after time.Duration) {
	in.tidy(j.stop, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.Release(ctx, tx, in.taker, p.ID, after) })
}

// reread identifies a parked message afresh, as the extractor or the payload may have been mended.
func (in *Inbox) reread(p *inboxstore.Parked) *delivery {
	r := Record{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Key: p.Key, Payload: p.Payload, Timestamp: p.Timestamp.Time}
	for _, h := range p.Headers {
		r.Headers = append(r.Headers, Header{Name: string(h.Name), Value: h.Value})
	}
	d := in.read(r, in.extractorFor(r))
	if d.setback != nil && d.setback.Reason == inboxstore.ReasonNoID {
		d.setback, d.ID, d.claim.ID = nil, p.MessageID, p.MessageID // a person has redriven it
	}
	d.Attempt, d.Replay, d.untimed = p.Attempts+1, p.Replay != 0, p.Redrives > 0
	if p.Undecided && d.setback == nil {
		in.compareInstead(d, p)
	} else if !p.Undecoded {
		d.decoding = nil // its claim is complete
	}
	return d
}

// rerun gives a leased message its turn. It returns the key's next message if it has leased that too.
func (in *Inbox) rerun(j *job, p *inboxstore.Parked) (*inboxstore.Parked, error) {
	d := in.reread(p)
	if d.setback == nil && d.route == nil {
		return in.rerunUnhandled(j, p, d)
	}
	if d.setback == nil {
		d.setback = d.overdue(time.Now())
	}
	if p.Abandoned {
		watched := *j
		watched.watch = newWatch(1)
		unmark, err := in.mark(&watched, []*delivery{d}, true)
		if err != nil {
			return nil, err
		}
		defer unmark()
	}
	if d.setback == nil && p.Attempts > p.Forgiven && p.Operation == "" && !in.afford(j, p, d) && d.setback == nil {
		return nil, nil
	}
	if d.setback != nil {
		return nil, in.setBack(j, p, d)
	}

	ps, ds, err := in.followers(j, p, d)
	if err != nil {
		return nil, err
	}
	for {
		next, ran, f, err := in.runParked(j, ps, ds)
		switch {
		case stalled(err) && len(ds) > 1: // it may be a follower's alone
			ps, ds = ps[:len(ps)/2], ds[:len(ds)/2]
		case err != nil:
			return nil, err
		case ran && f == nil:
			return next, nil
		case f != nil && f.leaked:
			return nil, in.setBackLeak(j, ps, ds, f)
		case f != nil && len(ds) == 1:
			d.setback = in.judge(d, f, p)
			return nil, in.setBack(j, p, d)
		case len(ds) == 1: // a person changed it, or paused the consumer
			in.release(j, p, 0)
			return nil, nil
		case f != nil && f.culprit >= 0:
			ps, ds = ps[:max(f.culprit, 1)], ds[:max(f.culprit, 1)]
		default:
			ps, ds = ps[:len(ps)/2], ds[:len(ds)/2]
		}
	}
}

// afford pays for a retry. If it cannot, it has put the message off or given it a setback.
func (in *Inbox) afford(j *job, p *inboxstore.Parked, d *delivery) bool {
	policy, course := d.course(p)
	delay, ok := policy.Budget.Withdraw(j.stop)
	if ok {
		return true
	}
	limit, _ := policy.Limit(course)
	left := limit.Sub(course.Now)
	if j.stop.Err() == nil && (policy.StopOnEmptyBudget || left <= 0) {
		d.setback = &inboxstore.Setback{Reason: inboxstore.ReasonBudget,
			Error: "the retry budget of " + policy.Budget.Name() + " is empty; the last error was: " + p.LastError}
		return false
	}
	// The longer it has waited, the less often it asks, so that a crowd of them does not keep the database busy.
	spread := min(max(delay, p.Failing/4, in.cfg.PollInterval), time.Minute)
	in.release(j, p, min(delay+rand.N(spread), left))
	return false
}

// followers returns p and the messages behind it that may share its transaction. Without that,
// a busy key of a batch handler would be parked faster than it drains.
func (in *Inbox) followers(j *job, p *inboxstore.Parked, d *delivery) ([]*inboxstore.Parked, []*delivery, error) {
	ps, ds := []*inboxstore.Parked{p}, []*delivery{d}
	plain := func(p *inboxstore.Parked) bool {
		return p.Attempts == 0 && p.Redrives == 0 && p.Operation == "" && !p.Undecided
	}
	if !plain(p) || p.Abandoned || !in.shares(d.route, d.route) {
		return ps, ds, nil
	}
	behind, err := ask(j.stop, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Parked, error) {
		return in.store.Followers(ctx, tx, p, d.route.BatchSize-1, maxBatchBytes)
	})
	for i := range behind {
		p := &behind[i]
		next := in.reread(p)
		if p.State != "queued" || !plain(p) || next.setback != nil || !in.shares(d.route, next.route) || next.overdue(time.Now()) != nil {
			break
		}
		ps, ds = append(ps, p), append(ds, next)
	}
	return ps, ds, err
}

func rowsOf(ps []*inboxstore.Parked) []int64 {
	ids := make([]int64, len(ps))
	for i, p := range ps {
		ids[i] = p.ID
	}
	return ids
}

// runParked runs parked messages of one key in one transaction. ran is false if they were not as they had been read.
func (in *Inbox) runParked(j *job, ps []*inboxstore.Parked, ds []*delivery) (next *inboxstore.Parked, ran bool, _ *failure, _ error) {
	ids, first, duplicate := rowsOf(ps), ds[0], false
	var copies []int64
	done, f, err := in.try(j, ds, protocol{
		places: in.gate.retries,
		open: func(ctx context.Context, tx *sqlx.Tx, seal *inboxstore.Seal) ([]*delivery, error) {
			if held, err := in.store.Hold(ctx, tx, in.taker, ids, seal); err != nil || !held {
				return nil, err
			}
			if first.ID != ps[0].MessageID && strings.HasPrefix(ps[0].MessageID, noIDPrefix) {
				// Its id could not be read when it was parked. Now that it can, it may prove to be a copy.
				status, err := in.store.ClaimBare(ctx, tx, in.name, first.Topic, first.Type, first.route.Retention, first.claim)
				// Invariant KeyOrder: if a later copy waits behind it, it takes effect here and not in the copy's place.
				if copies = nil; err == nil && status == inboxstore.Duplicate {
					copies, err = in.store.QueuedCopies(ctx, tx, ps[0].Lane, first.claim)
				}
				if duplicate = status == inboxstore.Duplicate && len(copies) == 0; err != nil || duplicate {
					return nil, err
				}
			}
			return ds, nil
		},
		close: func(ctx context.Context, tx *sqlx.Tx) (err error) {
			next, err = in.store.Finish(ctx, tx, in.taker, ps[0], slices.Concat(ids, copies))
			if err == nil && !ps[0].Undecided && slices.ContainsFunc(ps, func(p *inboxstore.Parked) bool { return p.Undecoded }) {
				err = in.storeContents(ctx, tx, ds, ids)
			}
			return err
		},
	})
	if err == nil && duplicate {
		next, err = in.finishUnrun(j, ps[0], first, Duplicate)
		return next, true, nil, err
	}
	if err != nil || f != nil || len(done) == 0 {
		return nil, len(done) > 0, f, err
	}
	if ps[0].Undecided {
		in.settledAll(j, ds, Duplicate)
	} else {
		in.settledAll(j, ds, Applied)
		in.breaker(first.Topic).succeeded(len(ds))
	}
	if next == nil {
		in.held.set(ps[0].Lane, false)
	}
	return next, true, nil, nil
}

// rerunUnhandled deals with a parked message for which this replica has no handler.
func (in *Inbox) rerunUnhandled(j *job, p *inboxstore.Parked, d *delivery) (*inboxstore.Parked, error) {
	elsewhere, err := in.routesElsewhere(j.stop)
	switch {
	case err != nil:
		return nil, err
	case handledBy(elsewhere, d.key()):
		in.release(j, p, in.cfg.PollInterval)
		return nil, nil
	case in.cfg.DeadLetterUnhandled || p.Attempts > 0 || p.Redrives > 0 || p.Operation != "":
		d.setback = unhandled(d)
		return nil, in.setBack(j, p, d)
	}
	return in.finishUnrun(j, p, d, Ignored)
}

// finishUnrun closes a parked message that needs no handler after all.
func (in *Inbox) finishUnrun(j *job, p *inboxstore.Parked, d *delivery, result Result) (next *inboxstore.Parked, err error) {
	held, err := ask(j.work, in, func(ctx context.Context, tx *sqlx.Tx) (bool, error) {
		held, err := in.store.Hold(ctx, tx, in.taker, []int64{p.ID}, &inboxstore.Seal{Idle: in.cfg.DatabaseTimeout})
		if err == nil {
			err = inboxstore.Unseal(ctx, tx, in.cfg.DatabaseTimeout)
		}
		if err != nil || !held {
			return false, err
		}
		if next, err = in.store.Finish(ctx, tx, in.taker, p, []int64{p.ID}); err != nil || result != Ignored {
			return true, err
		}
		return true, in.store.Forget(ctx, tx, p)
	})
	if err != nil || !held {
		return nil, err
	}
	in.settled(j, d, result, nil)
	return next, nil
}

// setBack records d's setback, unless a person has changed the message meanwhile.
func (in *Inbox) setBack(j *job, p *inboxstore.Parked, d *delivery) error {
	b := d.setback
	stored, err := ask(j.work, in, func(ctx context.Context, tx *sqlx.Tx) (bool, error) {
		stored, err := in.store.SetBack(ctx, tx, in.taker, in.rules(0), p, *b)
		if stored && b.Reason != "" {
			err = in.copyDeadLetter(ctx, tx, d, b)
		}
		return stored, err
	})
	if err != nil || !stored {
		return err
	}
	in.wakeAfter(b.Wait)
	in.settled(j, d, resultOf(b), b)
	return nil
}

// setBackLeak leaves to a person all the messages of a transaction that a handler ended by SQL.
// Invariant EffectOnce: any of them may have writes that were committed, so none runs again unasked.
func (in *Inbox) setBackLeak(j *job, ps []*inboxstore.Parked, ds []*delivery, f *failure) error {
	b := &inboxstore.Setback{Reason: inboxstore.ReasonPermanent, Error: f.err.Error()}
	head := *b
	head.Attempted = true
	// It waits out an outage, since giving the messages back would have them run again.
	var dead []int64
	err := in.persist(&job{stop: j.work}, func() error {
		return in.inTx(j.work, func(ctx context.Context, tx *sqlx.Tx) (err error) {
			if dead, err = in.store.Implicate(ctx, tx, in.rules(0), rowsOf(ps[1:]), *b); err != nil {
				return err
			}
			stored, err := in.store.SetBack(ctx, tx, in.taker, in.rules(0), ps[0], head)
			if stored {
				dead = append(dead, ps[0].ID)
			}
			for i := 0; err == nil && i < len(ps); i++ {
				if slices.Contains(dead, ps[i].ID) {
					err = in.copyDeadLetter(ctx, tx, ds[i], b)
				}
			}
			return err
		})
	})
	for i, setback := 0, &head; err == nil && i < len(ps); i, setback = i+1, b {
		if slices.Contains(dead, ps[i].ID) {
			in.settled(j, ds[i], Dead, setback)
		}
	}
	return err
}
