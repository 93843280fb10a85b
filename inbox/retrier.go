package inbox

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A retrier leases the parked messages that fall due, and gives them to the applier.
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

	goroutines sync.WaitGroup
	mu         sync.Mutex
	// leased are the rows that workers have, which must not be taken a second time.
	leased  map[int64]struct{}
	workers int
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

// run starts a worker for each key that falls due, until ctx ends.
func (r *retrier) run(ctx context.Context) {
	work, cancel := wait.Grace(ctx, r.cfg.DrainTimeout)
	defer cancel()
	defer r.goroutines.Wait()
	j := &job{stop: ctx, work: work, failFast: true}
	for ok := true; ok; ok = r.due.Wait(ctx, r.cfg.PollInterval) {
		_ = r.faults.keepTrying(&job{stop: ctx}, func() error { return r.startDue(j) }) // it fails only when ctx ends
	}
}

func (r *retrier) startDue(j *job) error {
	// The lock is held through the commit, so that no worker gets a lease of which this has not heard.
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.workers == r.cfg.Workers {
		return nil
	}
	due, err := r.store.LeaseDue(j.stop, r.routes.names, slices.Collect(maps.Keys(r.leased)), r.cfg.Workers-r.workers)
	for i := range due {
		r.leased[due[i].ID] = struct{}{}
		r.workers++
		r.goroutines.Go(func() { r.workKey(j, &due[i]) })
	}
	return err
}

func (r *retrier) wakeResolved(ctx context.Context) error {
	n, err := r.store.WakeResolved(ctx)
	if n > 0 {
		r.due.Wake()
	}
	return err
}

// maxChain is how many transactions a worker gives one key before it lets other due keys go first.
const maxChain = 50

// workKey runs a leased message, and those behind it for as long as they succeed.
func (r *retrier) workKey(j *job, row *inboxstore.Parked) {
	for n := 0; row != nil; n++ {
		var (
			next *inboxstore.Parked
			err  error
		)
		if n == maxChain || j.stop.Err() != nil {
			r.release(j, row, 0)
		} else if next, err = r.retry(j, row); err != nil {
			r.releaseAfterFault(j, row, err)
		}
		row = r.moveOn(row, next)
	}
	r.due.Wake()
}

// moveOn notes that a worker has left a row for next. It returns nil if the worker is to end.
func (r *retrier) moveOn(left, next *inboxstore.Parked) *inboxstore.Parked {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.leased, left.ID)
	if next != nil {
		if _, taken := r.leased[next.ID]; !taken { // else its lease ran out already, and another worker has it
			r.leased[next.ID] = struct{}{}
			return next
		}
	}
	r.workers--
	return nil
}

func (r *retrier) release(j *job, row *inboxstore.Parked, after time.Duration) {
	cleanUp(j.stop, r.log, func(ctx context.Context) error { return r.store.Release(ctx, row.ID, after) })
}

// releaseAfterFault costs no attempt. The fault shows until the message has had another chance, and the worker is free meanwhile.
func (r *retrier) releaseAfterFault(j *job, row *inboxstore.Parked, err error) {
	var pause time.Duration
	if j.stop.Err() == nil {
		pause = 4 * r.cfg.PollInterval
		endFault := r.faults.hold(faultOf(err))
		r.goroutines.Go(func() {
			defer endFault()
			wait.Sleep(j.stop, 2*pause)
		})
	}
	r.release(j, row, pause)
}

// retry runs a leased message, if nothing speaks against that. It returns the key's next message if it has leased that too.
func (r *retrier) retry(j *job, row *inboxstore.Parked) (next *inboxstore.Parked, err error) {
	d := r.read(row)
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
	if row.Attempts > row.Forgiven && row.Operation == "" {
		if refill, paid := d.route.Retry.Budget.Withdraw(j.stop); !paid {
			return nil, r.postpone(j, d, refill)
		}
	}
	ds, err := r.withFollowers(j, d)
	if err != nil {
		return nil, err
	}
	return r.applyFirst(j, ds)
}

func (r *retrier) read(row *inboxstore.Parked) *delivery {
	d := r.reader.readParked(row)
	notes.Of(&d.Message).Since = row.Since
	r.terms.judgeAsOfRecentLoss(d, row.Since)
	return d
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
	neverRan := func(p *inboxstore.Parked) bool {
		return p.Attempts == 0 && p.Redrives == 0 && p.Operation == "" && !p.Undecided
	}
	if !neverRan(first.row) || first.row.Abandoned || !group.Shared() {
		return ds, nil
	}
	rows, err := r.store.Followers(j.stop, first.row, group.Size-1, schedule.MaxBatchBytes)
	for i := range rows {
		d := r.read(&rows[i])
		if d.row.State != state.Queued || !neverRan(d.row) || !group.Admits(d.entry.Group) || d.mustPark(time.Now()) {
			break
		}
		ds = append(ds, d)
	}
	return ds, err
}

// applyFirst applies ds, or else ever fewer of them, until the first has an outcome. The others stay parked.
func (r *retrier) applyFirst(j *job, ds []*delivery) (next *inboxstore.Parked, err error) {
	for first := ds[0]; ; {
		b := &parkedBatch{store: r.store, ds: ds}
		result, err := r.applier.apply(j, ds, b)
		switch {
		case err != nil:
			return nil, err
		case b.duplicate:
			return r.skip(j, first, Duplicate)
		case first.entry.Done:
			if b.next == nil {
				r.held.set(first.row.KeyID, false)
			}
			return b.next, nil
		case result.leaked: // It waits out an outage, since giving the messages back would have them run again.
			return nil, r.faults.keepTrying(&job{stop: j.work}, func() error { return r.parker.repark(j, ds...) })
		case first.parking != nil:
			return nil, r.parker.repark(j, first)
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
	ignorable := d.row.LastError == handedOver && d.row.Attempts == 0 && d.row.Redrives == 0 && !r.cfg.DeadLetterUnhandled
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
	skipped, err := r.store.Skip(j.work, d.row, result == Ignored)
	if skipped.Closed {
		r.reporter.settled(j, d, result, nil)
	}
	return skipped.Next, err
}
