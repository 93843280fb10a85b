package inbox

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A retrier gives the parked messages that fall due to the applier. leases.go finds them.
type retrier struct {
	cfg      *Config
	log      *slog.Logger
	routes   *routes
	store    *inboxstore.Replica
	faults   *faults
	reporter *reporter
	reader   *reader
	applier  *applier
	parker   *parker
	crashes  *crashDetector
	held     *heldKeys
	due      dueSignal
	terms    *terms

	dispatcher *dispatcher
	leftBehind *leftBehind
}

// A dueSignal wakes the retrier between its polls.
type dueSignal struct {
	wait.Signal
	poll time.Duration
}

// wakeAfter wakes the retrier after d, if its next poll might be late for that.
func (s dueSignal) wakeAfter(d time.Duration) {
	if d < s.poll {
		time.AfterFunc(d, s.Wake)
	}
}

func (r *retrier) wakeResolved(ctx context.Context) error {
	n, err := r.store.WakeResolved(ctx)
	if n > 0 {
		r.due.Wake()
	}
	return err
}

func (r *retrier) release(j *job, row *inboxstore.Parked, after time.Duration) {
	cleanUp(j.stop, r.log, func(ctx context.Context) error { return r.store.Release(ctx, row.ID, after) })
}

// releaseAfterFault costs no attempt. The fault shows until the message has had another chance.
func (r *retrier) releaseAfterFault(j *job, row *inboxstore.Parked, err error) {
	var pause time.Duration
	if j.stop.Err() == nil {
		pause = 4 * r.cfg.PollInterval
		if !errors.Is(err, errTurnOver) {
			r.faults.showFor(faultOf(err), 2*pause)
		}
	}
	r.release(j, row, pause)
}

// waitOutOutage gives back a message whose try took so long, and met an outage. It then pauses, so that the
// flow's leases bound how often its other messages try.
func (r *retrier) waitOutOutage(j *job, row *inboxstore.Parked, f *fault, took time.Duration) {
	pause := min(4*r.cfg.PollInterval, time.Second)
	r.faults.showFor(f, 2*(pause+took)+r.cfg.PollInterval)
	r.releaseInOutage(j, row, f, pause)
	wait.Sleep(j.stop, pause)
}

func (r *retrier) releaseInOutage(j *job, row *inboxstore.Parked, f *fault, after time.Duration) {
	paid := !f.unread // the extractor comes before the retry budget
	cleanUp(j.stop, r.log, func(ctx context.Context) error { return r.store.ReleaseInOutage(ctx, row.ID, after, paid) })
}

func neverRan(p *inboxstore.Parked) bool {
	return p.Attempts == 0 && p.Redrives == 0 && p.Stalls == 0 && p.Operation == "" && !p.Undecided
}

// retry runs a leased message in its turn. It returns the key's next message if it has leased that too.
func (r *retrier) retry(j *job, row *inboxstore.Parked) (next *inboxstore.Parked, err error) {
	return r.retryIn(&chain{retrier: r}, j, row)
}

// retryIn is retry for a chain's next message.
func (r *retrier) retryIn(c *chain, j *job, row *inboxstore.Parked) (next *inboxstore.Parked, err error) {
	d, err := c.moveTo(j, row)
	if err != nil {
		return nil, err
	}
	work := schedule.Retry
	if neverRan(row) {
		work = schedule.Resume
	}
	err = r.dispatcher.do(j, work, d, func(j *job) (err error) {
		next, err = r.attempt(c, j, d)
		return err
	})
	if d.entry.Applied && row.Stalls > 0 {
		r.faults.clear(handlerPart)
	}
	return next, err
}

// attempt runs d, if nothing speaks against that.
func (r *retrier) attempt(c *chain, j *job, d *delivery) (next *inboxstore.Parked, err error) {
	row := d.row
	if r.leftBehind.has(d.ID) {
		return nil, r.store.Keep(j.stop, row.ID, 8*r.cfg.PollInterval)
	}
	switch {
	case row.Undecided: // it is only compared
	case d.elsewhere() && row.Unplaced:
		return r.skip(j, d, OtherShard)
	case d.elsewhere():
		d.parking = decide.Moved(d.shard.other)
	case row.Unplaced && !d.shard.unknown:
		if err := r.store.Place(j.stop, row.ID); err != nil {
			return nil, err
		}
	}
	if d.parking == nil && d.tooNew {
		if handed, err := r.handOver(j, d); handed || err != nil {
			return nil, err
		}
	}
	if d.parking == nil && row.Undecided {
		d.compareInstead(r.store)
	}
	if d.parking == nil && d.route == nil {
		return r.retryUnhandled(j, d)
	}
	d.mustPark(time.Now())
	if row.Abandoned {
		watched := *j
		watched.watch = newCrashWatch(1)
		unmark, err := r.crashes.mark(&watched, []*delivery{d}, true)
		if err != nil {
			return nil, err
		}
		defer unmark()
	}
	if d.parking != nil {
		return nil, r.parker.repark(j, d)
	}
	if row.Attempts > row.Forgiven && row.Operation == "" && row.Stalls == 0 {
		if refill, paid := d.route.Retry.Budget.Withdraw(j.stop); !paid {
			return nil, r.postpone(j, d, refill)
		}
	}
	ds, err := r.withFollowers(j, d)
	if err == nil {
		err = c.lookBehind(j, d)
	}
	if err != nil {
		return nil, err
	}
	return r.applyFirst(c, j, ds)
}

// handOver leaves d to a replica that knows its version, if there is one. The wait varies, so that the other gets there first.
func (r *retrier) handOver(j *job, d *delivery) (bool, error) {
	elsewhere, err := r.store.Routes(j.stop)
	if err != nil || !d.routeKey().versionKnownBy(elsewhere, d.Version) {
		return false, err
	}
	r.release(j, d.row, r.cfg.PollInterval+rand.N(2*r.cfg.PollInterval))
	return true, nil
}

func (r *retrier) read(j *job, row *inboxstore.Parked) (*delivery, error) {
	d, err := r.reader.readParked(j.stop, row)
	if err != nil {
		return nil, err
	}
	notes.Of(&d.Message).Since = row.Since
	r.terms.judgeAsOfRecentLoss(d, row.Since)
	if err := r.cfg.place(j.stop, r.faults, d); err != nil {
		return nil, err
	}
	return d, nil
}

// postpone deals with a retry that its budget cannot pay for until after refill.
func (r *retrier) postpone(j *job, d *delivery, refill time.Duration) error {
	d.parking = decide.EmptyBudget(d.history(), d.row.LastError, refill, decisionMoment(r.cfg))
	if d.parking.Reason != "" && j.stop.Err() == nil {
		return r.parker.repark(j, d)
	}
	r.release(j, d.row, d.parking.Wait)
	return nil
}

// withFollowers returns first and the messages behind it that may share its transaction. Without them,
// a busy key of a batch handler would be parked faster than it drains.
func (r *retrier) withFollowers(j *job, first *delivery) ([]*delivery, error) {
	ds, group := []*delivery{first}, first.entry.Group
	if !neverRan(first.row) || first.row.Abandoned || !group.Shared() || r.leftBehind.suspects(first.ID) {
		return ds, nil
	}
	rows, err := r.store.Followers(j.stop, first.row, group.Size-1, schedule.MaxBatchBytes)
	for i := range rows {
		d, unread := r.read(j, &rows[i])
		if unread != nil || d.row.State != state.Queued || !neverRan(d.row) || !group.Admits(d.entry.Group) || d.tooNew || r.leftBehind.suspects(d.ID) ||
			d.changesShard() || d.mustPark(time.Now()) {
			break
		}
		ds = append(ds, d)
	}
	return ds, err
}

// applyFirst applies ds, or else ever fewer of them, until the first has an outcome. The others stay parked.
func (r *retrier) applyFirst(c *chain, j *job, ds []*delivery) (next *inboxstore.Parked, err error) {
	for first := ds[0]; ; {
		b := &parkedBatch{store: r.store, chain: c, ds: ds}
		result, err := r.applier.apply(j, ds, b)
		switch {
		case err != nil:
			return nil, err
		case b.duplicate, b.taken && r.cfg.IgnoreConflicts:
			return r.skip(j, first, Duplicate)
		case b.taken:
			first.compareInstead(r.store)
			ds = ds[:1]
		case b.tooOld:
			first.parking = decide.TooOld(first.ID)
			return nil, r.parker.repark(j, first)
		case first.entry.Done:
			if b.next == nil {
				r.held.set(first.row.KeyID, false)
			}
			return b.next, nil
		case result.leaked: // It waits out an outage, since giving the messages back would have them run again.
			return nil, r.faults.keepTrying(&job{stop: j.work}, func() error { return r.parker.repark(j, ds...) })
		case first.parking != nil:
			return nil, r.parker.repark(j, first)
		case r.leftBehind.has(first.ID):
			return nil, r.store.Keep(j.stop, first.row.ID, 0)
		case result.timedOut && r.leftBehind.suspects(first.ID):
			ds = ds[:1]
		case len(result.parts) > 0:
			ds = result.parts[0]
		case len(ds) > 1: // a person changed one of them, or paused the consumer
			ds = decide.Split(ds, decide.NoCulprit)[0]
		default:
			r.release(j, first.row, 0)
			return nil, nil
		}
	}
}

// retryUnhandled deals with a parked message for which this replica has no handler.
func (r *retrier) retryUnhandled(j *job, d *delivery) (next *inboxstore.Parked, err error) {
	elsewhere, err := r.store.Routes(j.stop)
	// It may be ignored only if it would have been but for another replica, and if Kafka can give it again.
	ignorable := d.row.LastError == handedOver && d.row.Attempts == 0 && d.row.Redrives == 0 && !r.routes.keepsUnhandled(d.Topic)
	if err == nil && ignorable {
		ignorable, err = r.store.HasPosition(j.stop, d.Topic, d.Partition)
	}
	switch row := d.row; {
	case err != nil:
		return nil, err
	case d.routeKey().handledBy(elsewhere):
		r.release(j, row, r.cfg.PollInterval)
		return nil, nil
	case !ignorable:
		d.parking = decide.Unhandled(d.Type)
		return nil, r.parker.repark(j, d)
	}
	return r.skip(j, d, Ignored)
}

// skip closes a parked message that needs no handler after all.
func (r *retrier) skip(j *job, d *delivery, result Result) (next *inboxstore.Parked, err error) {
	var skipped inboxstore.Skipped
	if result == OtherShard {
		skipped, err = r.store.PassOver(j.work, d.row)
	} else {
		skipped, err = r.store.Skip(j.work, d.row, result == Ignored)
	}
	if skipped.Closed {
		r.reporter.settled(j, d, result, nil)
	}
	return skipped.Next, err
}
