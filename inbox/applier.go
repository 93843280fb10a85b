package inbox

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// An applier takes messages to their outcome: applied, a duplicate or parked.
// New messages enter at settle, and parked ones at apply.
type applier struct {
	cfg      *Config
	store    *inboxstore.Replica
	faults   *faults
	reporter *reporter
	breakers *breakers
	held     *heldKeys
	runner   *runner
	parker   *parker
	crashes  *crashDetector
}

// settle returns nil once each of ds is done. They are new messages of one partition, in order.
func (a *applier) settle(j *job, ds []*delivery) error {
	unmark, err := a.crashes.mark(j, ds, j.replay.Again)
	if err != nil {
		return err
	}
	defer unmark()
	return a.settleInOrder(j, ds)
}

// Invariant KeyOrder: a message's claim commits with or after that of its key's previous message.
func (a *applier) settleInOrder(j *job, ds []*delivery) error {
	for ds = schedule.Unfinished(ds); len(ds) > 0; ds = schedule.Unfinished(ds) {
		var result applyResult
		if err := a.faults.keepTrying(j, func() (err error) {
			if next := a.nextTransaction(ds); len(next) > 0 {
				result, err = a.applyNew(j, next)
				return err
			}
			return a.parker.park(j, schedule.Unfinished(ds))
		}); err != nil {
			return err
		}
		for _, part := range result.parts {
			if err := a.settleInOrder(j, part); err != nil {
				return err
			}
		}
	}
	return nil
}

// parkBehind parks new messages behind their keys. Those whose keys prove to be free are left unfinished.
func (a *applier) parkBehind(j *job, ds []*delivery) error {
	return a.faults.keepTrying(j, func() error { return a.parker.park(j, schedule.Unfinished(ds)) })
}

// nextTransaction returns the messages of ds that run together next, or none if each key's first must be parked.
func (a *applier) nextTransaction(ds []*delivery) []*delivery {
	now := time.Now()
	run := schedule.NextTransaction(ds, func(d *delivery) bool {
		return d.mustPark(now) || d.obstructed || a.held.has(d.entry.Key)
	}, (*delivery).isCopyOf)
	if len(run) == 0 {
		return nil
	}
	// Invariant NoStall: after a fault of the deployment, one key's first message runs in place of the batch until
	// its handler has applied something. Otherwise nothing would show that one message is to blame.
	if d := run[rand.IntN(len(run))]; d.appliedAtFault != nil && d.route.applied.Load() <= *d.appliedAtFault {
		first := slices.IndexFunc(run, func(e *delivery) bool { return e.entry.Key == d.entry.Key })
		return run[first : first+1]
	}
	return run
}

func (a *applier) applyNew(j *job, ds []*delivery) (applyResult, error) {
	if err := a.breakers.of(ds[0].Topic).pass(j); err != nil {
		return applyResult{}, err
	}
	if err := completeClaims(j.stop, a.store, ds); err != nil {
		return applyResult{}, err
	}
	return a.apply(j, ds, &newBatch{store: a.store, reporter: a.reporter, job: j, ds: ds,
		ignoreConflicts: a.cfg.IgnoreConflicts, undecoded: slices.ContainsFunc(ds, (*delivery).undecoded)})
}

// An applyResult is what is left to do about a batch, beyond what is noted in its messages.
type applyResult struct {
	// parts are smaller batches to try in its place, in order.
	parts [][]*delivery
	// leaked means that its messages must not run again unasked.
	leaked bool
}

// apply runs the handlers of ds, which are b's messages, in one transaction. Afterwards each message is done, or has
// a parking for the caller to store, or has yet to run. An error is no fault of the messages, and costs them nothing.
func (a *applier) apply(j *job, ds []*delivery, b batch) (result applyResult, err error) {
	run, err := a.runner.run(j, ds[0], b)
	switch left := schedule.Unfinished(ds); {
	case isDeploymentFault(err) && b.mayBeToBlame(left):
		// Invariant NoStall: it waits in the database, still at no cost, and not in the way of other keys.
		if len(left) > 1 {
			result.parts = decide.Split(left, decide.NoCulprit)
		} else {
			left[0].parking = &decide.Parking{Error: err.Error()}
		}
	case err != nil || len(run.ran) == 0:
		return result, err
	case run.failure == nil && ds[0].row != nil && ds[0].row.Undecided: // its handler only compared it
		a.reporter.settledAll(j, run.ran, Duplicate)
	case run.failure == nil:
		a.reporter.settledAll(j, run.ran, Applied)
		a.breakers.of(ds[0].Topic).succeeded(len(run.ran))
	case run.step == decide.SplitBatch:
		result.parts = decide.Split(run.ran, run.failure.Culprit)
	default:
		result.leaked = run.failure.Leaked
		for _, d := range run.ran {
			if conflict, ok := errors.AsType[*conflictError](run.failure.Err); ok {
				d.parkAsConflict(conflict)
			} else {
				d.parking = decide.Park(d.history(), run.failure, decisionMoment(a.cfg))
			}
		}
	}
	return result, nil
}

// handedOver is the stored error of a message that was parked for another replica.
const handedOver = "another replica has the handler for its type"

// settleUnhandled deals with the new messages that this replica has no handler for: each is ignored or gets a parking.
// It asks the database after they were fetched, so it misses no replica that was running by then.
func (a *applier) settleUnhandled(j *job, ds []*delivery) error {
	if !slices.ContainsFunc(ds, func(d *delivery) bool { return d.route == nil }) {
		return nil
	}
	var elsewhere []string
	if err := a.faults.keepTrying(j, func() (err error) {
		elsewhere, err = a.store.Routes(j.stop)
		return err
	}); err != nil {
		return err
	}
	for _, d := range ds {
		if d.route != nil {
			continue
		}
		switch handled := d.routeKey().handledBy(elsewhere); {
		case d.parking != nil && (handled || d.Type == "" || a.cfg.DeadLetterUnhandled):
			// It could not be identified, so nobody can say that it is not for this consumer.
		case handled:
			d.parking = &decide.Parking{Error: handedOver}
		case a.cfg.DeadLetterUnhandled:
			d.parking = decide.Unhandled(d.Type)
		default:
			a.reporter.settled(j, d, Ignored, nil)
		}
	}
	return nil
}
