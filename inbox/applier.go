package inbox

import (
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// An applier takes messages to their outcome: applied, a duplicate or parked.
// New messages enter at settle, and parked ones at apply.
type applier struct {
	cfg        *Config
	store      *inboxstore.Replica
	faults     *faults
	reporter   *reporter
	dispatcher *dispatcher
	leftBehind *leftBehind
	held       *heldKeys
	runner     *runner
	parker     *parker
	crashes    *crashDetector
	routes     *routes
}

// work does what the turn of j is for, with new messages. Those that it leaves unfinished need another turn.
func (a *applier) work(j *job) error {
	ds := j.turn.Messages
	if j.turn.Work == schedule.Run {
		return a.settle(j, ds)
	}
	for _, d := range ds {
		if d.entry.Park && d.parking == nil {
			d.parking = &decide.Parking{Error: "it was moved aside, since its backlog kept other messages from being fetched"}
		}
	}
	// Those whose keys prove to be free are left unfinished.
	return a.faults.keepTrying(j, func() error { return a.parker.park(j, schedule.Unfinished(ds)) })
}

// settle returns nil once each of ds is done, or waits out an outage. They are new messages of one partition, in order.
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
	for ds = j.turn.toRun(ds); len(ds) > 0; ds = j.turn.toRun(ds) {
		var result applyResult
		if err := a.faults.keepTrying(j, func() (err error) {
			if next := a.nextTransaction(ds); len(next) > 0 {
				result, err = a.applyNew(j, next)
				return err
			}
			a.store.RollBack(j.stop, j.turn.takeAhead()) // or parking would wait for that claim
			return a.parker.park(j, schedule.Unfinished(ds))
		}); err != nil {
			return err
		}
		for _, part := range result.parts {
			// Invariant NoStall: halving a batch that hangs would keep all of it waiting for one timeout after another.
			if result.timedOut || a.dispatcher.isTripped(part[0]) {
				for _, d := range j.turn.Messages {
					d.entry.Single = true
				}
				return errTurnOver
			}
			if err := a.settleInOrder(j, part); err != nil {
				return err
			}
		}
	}
	return nil
}

// nextTransaction returns the messages of ds that run together next, or none if each key's first must be parked.
func (a *applier) nextTransaction(ds []*delivery) []*delivery {
	now := time.Now()
	return schedule.NextTransaction(ds, func(d *delivery) bool {
		if d.parking == nil && a.leftBehind.has(d.ID) {
			d.parking = &decide.Parking{Error: "an earlier run of its handler has yet to return"}
		}
		return d.mustPark(now) || d.obstructed || a.held.has(d.entry.Key)
	}, (*delivery).isCopyOf)
}

func (a *applier) applyNew(j *job, ds []*delivery) (applyResult, error) {
	if j.turn.ahead != nil {
		ds[0].claim = j.turn.ahead.Claim
	} else if err := completeClaims(j.stop, a.store, ds); err != nil {
		return applyResult{}, err
	} else if met, err := a.waitForCodec(j, ds); met {
		return applyResult{}, err
	}
	return a.apply(j, ds, &newBatch{store: a.store, reporter: a.reporter, runner: a.runner, job: j, ds: ds,
		ignoreConflicts: a.cfg.IgnoreConflicts, undecoded: slices.ContainsFunc(ds, (*delivery).undecoded)})
}

// An applyResult is what is left to do about a batch, beyond what is noted in its messages.
type applyResult struct {
	// parts are smaller batches to try in its place, in order.
	parts [][]*delivery
	// timedOut means that it was split because it ran past its timeout.
	timedOut bool
	// leaked means that its messages must not run again unasked.
	leaked bool
}

// apply runs the handlers of ds, which are b's messages, in one transaction. Afterwards each message is done, or has
// a parking for the caller to store, or has yet to run. An error is no fault of the messages, and costs them nothing.
func (a *applier) apply(j *job, ds []*delivery, b batch) (result applyResult, err error) {
	run, err := a.runner.run(j, ds[0], b)
	switch {
	case err != nil || len(run.ran) == 0:
		return result, err
	case run.failure == nil && ds[0].onlyCompared:
		a.reporter.settledAll(j, run.ran, Duplicate)
	case run.failure == nil:
		a.reporter.settledAll(j, run.ran, Applied)
	case run.step == decide.SplitBatch:
		result.parts, result.timedOut = decide.Split(run.ran, run.failure.Culprit), run.failure.Code == decide.CodeTimeout
	case run.step == decide.WaitForDeployment:
		return result, a.stall(j, run.ran[0], run.failure)
	case run.step == decide.WaitForDependency:
		return result, a.waitOut(j, run.ran[0], run.failure.Err)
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

// stall gives a parking to a message whose handler met a fault of the deployment, and shows that until its next run.
func (a *applier) stall(j *job, d *delivery, f *decide.Failure) error {
	found := deploymentFault(f, d)
	if !j.parksStalls {
		return found
	}
	stalls := 0
	if d.row != nil {
		stalls = d.row.Stalls
	}
	d.parking = decide.Stall(stalls, f, decisionMoment(a.cfg))
	a.faults.showFor(found, d.parking.Wait+8*a.cfg.PollInterval)
	return nil
}

// handedOver is the stored error of a message that was parked for another replica.
const handedOver = "another replica has the handler for its type"

// settleUnhandled deals with the new messages that this replica has no handler for: each is ignored or gets a parking.
// So does one whose version only another replica knows. Another shard's is passed over.
// It asks the database after they were fetched, so it misses no replica that was running by then.
func (a *applier) settleUnhandled(j *job, ds []*delivery) error {
	a.passOver(j, ds)
	if !slices.ContainsFunc(ds, func(d *delivery) bool { return !d.elsewhere() && (d.route == nil || d.tooNew) }) {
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
		if d.tooNew && d.parking == nil && d.routeKey().versionKnownBy(elsewhere, d.Version) {
			d.parking = &decide.Parking{Error: "another replica knows its version"}
		}
		if d.route != nil || d.elsewhere() {
			continue
		}
		switch handled := d.routeKey().handledBy(elsewhere); {
		case d.parking != nil && (handled || d.Type == "" || a.routes.keepsUnhandled(d.Topic)):
			// It could not be identified, so nobody can say that it is not for this consumer.
		case handled:
			d.parking = &decide.Parking{Error: handedOver}
		case a.routes.keepsUnhandled(d.Topic):
			d.parking = decide.Unhandled(d.Type)
		default:
			a.reporter.settled(j, d, Ignored, nil)
		}
	}
	return nil
}
