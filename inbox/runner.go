package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// A runner runs a batch's handlers in a transaction, and repeats that after a failure that is not the messages' doing.
type runner struct {
	cfg             *Config
	store           *inboxstore.Replica
	dispatcher      *dispatcher
	faults          *faults
	reporter        *reporter
	log             *slog.Logger
	databaseTimeout time.Duration
	leftBehind      *leftBehind
	// slots has one for each handler that the scheduler can start.
	slots wait.Slots
	// aloneSlot is taken by whoever is about to take all the others.
	aloneSlot wait.Slots
}

// A runResult is what became of a batch's transaction.
type runResult struct {
	// ran are the messages whose handlers were to run. With none, nothing happened.
	ran []*delivery
	// failure is nil if the transaction committed. Otherwise step says whether to split the batch, or how to park it.
	failure *decide.Failure
	step    decide.Step
}

// run runs b, whose first message is given. An error is no fault of the messages.
func (r *runner) run(j *job, first *delivery, b batch) (runResult, error) {
	var repeats decide.Repeats
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for outages := r.faults.outages.Load(); ; {
		result, err := r.transactInSlot(j, first, b)
		f := result.failure
		if f == nil {
			return result, err
		}
		if err := cmp.Or(j.work.Err(), j.turn.err()); err != nil && !f.Leaked {
			return runResult{}, err
		}
		result.step = repeats.Next(f, decide.Run{Messages: len(result.ran), Outage: r.faults.outages.Load() != outages,
			Classifiers: result.ran[max(f.Culprit, 0)].route.Retry.Classifiers})
		switch result.step {
		case decide.ParkMessages, decide.SplitBatch, decide.WaitForDeployment, decide.WaitForDependency:
			return result, nil
		case decide.WaitForDatabase:
			return runResult{}, fmt.Errorf("the database was out of reach: %w", f.Err)
		case decide.Reconnect:
			if !backoff.Sleep(j.stop) {
				return runResult{}, j.stop.Err()
			}
		case decide.RunAgain:
		}
	}
}

func (r *runner) transactInSlot(j *job, first *delivery, b batch) (runResult, error) {
	if first.entry.Alone {
		return r.transactAlone(j, first, b)
	}
	if !r.slots.Take(j.stop) {
		return runResult{}, j.stop.Err()
	}
	defer r.slots.Release()
	return r.transact(j, first.route.Timeout, b)
}

// transactAlone runs a suspect of a crash, and notes that it does. On its last chance no other handler runs beside it.
func (r *runner) transactAlone(j *job, suspect *delivery, b batch) (runResult, error) {
	// Its mark may be that of a live process which is running it now, and the other handlers must not be stopped
	// to wait for that. So it first takes the message and gives it back.
	if err := j.stop.Err(); err != nil {
		return runResult{}, err
	}
	ctx, cancel := r.store.StepContext(j.stop)
	defer cancel()
	tx, _, err := b.begin(ctx, 0)
	if tx == nil {
		return runResult{}, err
	}
	_ = tx.Rollback()

	needed := []wait.Slots{r.slots}
	if suspect.lastChance {
		needed = append([]wait.Slots{r.aloneSlot}, slices.Repeat(needed, cap(r.slots))...)
	}
	for _, slots := range needed {
		if !slots.Take(j.stop) {
			return runResult{}, j.stop.Err()
		}
		defer slots.Release()
	}
	if err := r.store.MarkAlone(j.stop, suspect.ID, true); err != nil {
		return runResult{}, err
	}
	defer cleanUp(j.stop, r.log, func(ctx context.Context) error { return r.store.MarkAlone(ctx, suspect.ID, false) })
	return r.transact(j, suspect.route.Timeout, b)
}

// handlersTime is how long handlers with a timeout may keep their transaction.
func handlersTime(timeout time.Duration) time.Duration { return timeout + 2*stuckAfter }

var errSlowDatabase = errors.New("no answer within Config.DatabaseTimeout")

// transact is one transaction: begin, the handlers, finish and commit.
//
// Invariant EffectOnce: what b took and what the handlers wrote commit together or not at all.
// If the commit's outcome is unknown, the next try finds out from the claim.
func (r *runner) transact(j *job, timeout time.Duration, b batch) (runResult, error) {
	ctx, cancel := context.WithCancelCause(j.work)
	defer cancel(nil) // which also rolls back under a handler that was left behind
	j.turn.abort.Store(&cancel)
	timer := time.AfterFunc(r.databaseTimeout, func() { cancel(errSlowDatabase) })
	defer timer.Stop()
	explain := func(err error) error {
		if cause := context.Cause(ctx); cause != nil && err != nil {
			return cause
		}
		return err
	}

	tx, ran, err := b.begin(ctx, handlersTime(timeout))
	if tx == nil {
		return runResult{}, explain(err)
	}
	c := newCalls(r.cfg, r.reporter, r.store, tx, ran)
	if c.several() || tx.Seed == "" && ran[0].route.many == nil { // a message that could have shared its commit
		err = tx.OpenReset(ctx, c.seedAt(0))
	}
	if err == nil {
		err = fitIDs(ctx, tx, c.msgs)
	}
	if err == nil && !timer.Stop() {
		err = errSlowDatabase
	}
	if err != nil {
		_ = tx.Rollback()
		return runResult{}, explain(err)
	}

	handlers, aborted := r.supervise(ctx, func() { cancel(context.DeadlineExceeded) }, c, timeout)
	if aborted {
		return runResult{ran: ran, failure: handlers}, nil
	}
	timer.Reset(r.databaseTimeout)
	if handlers != nil {
		return runResult{ran: ran, failure: r.rollBack(ctx, tx, c.routes[max(handlers.Culprit, 0)], handlers, explain(tx.Unseal(ctx)))}, nil
	}

	defer func() { _ = tx.Rollback() }()
	if !b.needsFinish() {
		err = b.commit(ctx, tx)
	} else if err = tx.TakeBack(ctx); err == nil {
		if err := b.finish(ctx, tx); err != nil {
			return runResult{}, explain(err)
		}
		err = tx.Commit(ctx)
	}
	return runResult{ran: ran, failure: failureOf(nil, explain(err))}, nil
}

// rollBack ends a transaction whose handlers failed, and returns its failure. unsealed is the error of unsealing it.
func (r *runner) rollBack(ctx context.Context, tx *inboxstore.HandlerTx, of *route, handlers *decide.Failure, unsealed error) *decide.Failure {
	f := failureOf(handlers, unsealed)
	if handlers.Code != decide.CodePanic {
		_ = tx.Rollback()
		return f
	}
	// After a panic in a Value or Scan method, database/sql keeps a lock for which Rollback waits for ever.
	// Each further attempt would cost the pool another connection, so there is none.
	tx.Abort(ctx)
	result := make(chan error, 1)
	go func() { result <- tx.Rollback() }()
	select {
	case <-result:
		return f
	case <-time.After(2 * stuckAfter):
		r.log.Error("a handler panicked inside database/sql, which keeps its connection")
		r.leftBehind.add(of, nil, func() { <-result })
		return &decide.Failure{Err: retry.Permanent(handlers.Err), Code: handlers.Code, Culprit: handlers.Culprit, Leaked: f.Leaked}
	}
}

// failureOf returns a transaction's failure, or nil, given the handlers' own and the error of taking it back from them.
func failureOf(handlers *decide.Failure, err error) *decide.Failure {
	return decide.FailureOf(handlers, txStateOf(err), err)
}

func txStateOf(err error) decide.TxState {
	switch code := sqlstate.Of(err); {
	case err == nil:
		return decide.TxIntact
	case errors.Is(err, pgtx.ErrReadOnly):
		return decide.TxReadOnly
	case errors.Is(err, sql.ErrTxDone):
		return decide.TxEndedByCall
	case code == inboxstore.StateEnded:
		return decide.TxEndedBySQL
	case code == inboxstore.StateAborted:
		return decide.TxAborted
	case code == "", strings.HasPrefix(code, "08"), strings.HasPrefix(code, "57"):
		return decide.TxLost
	}
	return decide.TxRefused
}
