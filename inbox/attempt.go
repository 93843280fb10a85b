package inbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// A protocol is what surrounds the handlers in their transaction, which differs for new and parked messages.
type protocol struct {
	places chan struct{}
	// open seals tx, takes the messages, and returns those to run. With none, tx is rolled back.
	open func(ctx context.Context, tx *sqlx.Tx, seal *inboxstore.Seal) ([]*delivery, error)
	// close, if set, comes between the handlers and the commit.
	close func(ctx context.Context, tx *sqlx.Tx) error
	// fold saves the round trips of BEGIN and COMMIT, where the driver can. It rules out close.
	fold bool
}

// A failure is a transaction that was undone after its handlers had started.
type failure struct {
	err  error
	code string
	// culprit is the index of the message whose handler failed, or -1 if that is not known.
	culprit int
	// lost is set if the connection failed, which is seldom the message's doing.
	lost bool
	// leaked is set if a handler ended the transaction by SQL, so that later writes were committed one by one.
	leaked bool
}

const (
	// maxContention is how often a transaction that lost to another runs again at once, at no cost in attempts.
	maxContention = 5
	// maxLost is how often in a row a message may lose its connection, while the database is well, before it is blamed.
	maxLost = 5
	// stuckAfter is how long a cancelled handler gets to return before it is left behind.
	stuckAfter = time.Second
)

// try runs the handlers of ds until they commit or fail. It returns the messages that ran.
// An error is no fault of the messages, and costs them nothing.
func (in *Inbox) try(j *job, ds []*delivery, p protocol) ([]*delivery, *failure, error) {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	outages := in.health.outages.Load()
	for contended, lost := 0, 0; ; {
		ran, f, err := in.admitted(j, ds, p)
		if f == nil || f.leaked {
			return ran, f, err
		}
		if err := j.work.Err(); err != nil {
			return nil, nil, err
		}
		if (f.lost || f.code == codeTimeout) && in.health.outages.Load() != outages {
			return nil, nil, fmt.Errorf("the database was out of reach: %w", f.err)
		}
		if f.lost {
			if lost++; lost == maxLost {
				// The cause is left out of the chain, or it would be taken for an outage again.
				f.err = errors.New("the handler keeps losing its database connection, or leaves rows open: " + f.err.Error())
				return ran, f, nil
			}
			if !backoff.Sleep(j.stop) {
				return nil, nil, j.stop.Err()
			}
			continue
		}
		if _, waiting := errors.AsType[*task.Waiting](f.err); waiting || errors.Is(f.err, ErrUndecodable) {
			return ran, f, nil
		}
		switch v := retry.Classify(f.err, ran[max(f.culprit, 0)].route.Retry.Classifiers...); v.Class {
		case retry.ClassOutage:
			return nil, nil, &holdup{kind: faultHandler, text: "a handler cannot work until the deployment is mended, as by a migration or a grant: " +
				describeOutage(v.Code, f.err, ran)}
		case retry.ClassContention:
			// A batch is split instead, since the same rows would collide again.
			if contended++; contended < maxContention && len(ran) == 1 {
				continue
			}
		}
		return ran, f, nil
	}
}

const faultHandler = "a handler"

// stalled reports whether err is a fault of the deployment that a handler met.
func stalled(err error) bool {
	h, ok := errors.AsType[*holdup](err)
	return ok && h.kind == faultHandler
}

// overtaken notes that ds have stalled, and reports whether a handler of theirs has applied another
// message since they first did. The fault is then not every message's: a row that a policy forbids, say.
func overtaken(ds []*delivery) (yes bool) {
	for _, d := range ds {
		applied := d.route.applied.Load()
		if d.stalledAt == nil {
			d.stalledAt = &applied
		}
		yes = yes || applied > *d.stalledAt
	}
	return yes
}

// describeOutage keeps the server's words for a missing table or privilege, which name objects and not data.
func describeOutage(code string, err error, ds []*delivery) string {
	if server, ok := errors.AsType[sqlstate.Error](err); ok && (sqlstate.Unmigrated(err) || server.SQLState() == "42501") {
		return server.Error()
	}
	return publicCause(code, err.Error(), ds...)
}

func waitingIn(err error) *task.Waiting {
	w, _ := errors.AsType[*task.Waiting](err)
	return w
}

// admitted is transact, once there is a place for it.
func (in *Inbox) admitted(j *job, ds []*delivery, p protocol) ([]*delivery, *failure, error) {
	if err := in.health.live(); err != nil {
		return nil, nil, &holdup{kind: "stuck handlers", text: err.Error()}
	}
	if !ds[0].suspect {
		if !take(j.stop, p.places) {
			return nil, nil, j.stop.Err()
		}
		defer func() { <-p.places }()
		return in.transact(j, ds[0].route.Timeout, p)
	}
	if due, err := in.rehearse(j, p); err != nil || !due {
		return nil, nil, err
	}
	leave, ok := in.gate.enterAlone(j.stop)
	if !ok {
		return nil, nil, j.stop.Err()
	}
	defer leave()
	alone := func(alone bool) func(context.Context, *sqlx.Tx) error {
		return func(ctx context.Context, tx *sqlx.Tx) error {
			return in.store.MarkAlone(ctx, tx, in.taker, ds[0].ID, alone)
		}
	}
	if err := in.inTx(j.stop, alone(true)); err != nil {
		return nil, nil, err
	}
	defer in.tidy(j.stop, alone(false))
	return in.transact(j, ds[0].route.Timeout, p)
}

// rehearse reports whether a suspect is still to be run, and keeps nothing. Its mark may be that of a live
// process which is running it now, and the other handlers must not be stopped to wait for that.
func (in *Inbox) rehearse(j *job, p protocol) (bool, error) {
	var ran []*delivery
	undo := errors.New("undo")
	err := in.inTx(j.stop, func(ctx context.Context, tx *sqlx.Tx) (err error) {
		if ran, err = p.open(ctx, tx, &inboxstore.Seal{Idle: in.cfg.DatabaseTimeout}); err != nil {
			return err
		}
		return undo
	})
	if !errors.Is(err, undo) {
		return false, err
	}
	return len(ran) > 0, nil
}

var (
	errSlowDatabase = errors.New("no answer within Config.DatabaseTimeout")
	errEnded        = errors.New("the handler committed or rolled back its transaction, which was undone; it must only return")
	errLeaked       = errors.New("a handler ended its transaction with COMMIT or ROLLBACK. What came before was undone, " +
		"but any write after that was committed by itself: check the effects before you redrive")
	errSwallowed = errors.New("one of the handler's statements failed, but it returned no error")
)

const (
	codeTimeout = "timeout"
	codePanic   = "panic"
)

// transact is one transaction.
//
// Invariant EffectOnce: what p.open took and what the handlers wrote commit together or not at all.
// If the commit's outcome is unknown, the next try finds out from the claim.
func (in *Inbox) transact(j *job, timeout time.Duration, p protocol) ([]*delivery, *failure, error) {
	ctx, cancel := context.WithCancelCause(j.work)
	defer cancel(nil) // which also rolls back under a handler that was left behind
	timer := time.AfterFunc(in.cfg.DatabaseTimeout, func() { cancel(errSlowDatabase) })
	defer timer.Stop()
	explain := func(err error) error {
		if cause := context.Cause(ctx); cause != nil && err != nil {
			return cause
		}
		return err
	}

	seal := &inboxstore.Seal{Idle: timeout + in.cfg.DatabaseTimeout + 2*stuckAfter}
	tx, fold, ran, err := in.open(ctx, p, seal)
	if len(ran) == 0 {
		return nil, nil, explain(err)
	}
	c := newCalls(tx, ran)
	if c.several() {
		if c.reset, err = pgtx.PrepareReset(ctx, tx, pgtx.Settings{Idle: seal.Idle}); err != nil {
			_ = tx.Rollback()
			return nil, nil, explain(err)
		}
	}
	if !timer.Stop() {
		_ = tx.Rollback()
		return nil, nil, errSlowDatabase
	}

	f, over := in.supervise(ctx, func() { cancel(context.DeadlineExceeded) }, c, timeout)
	if over {
		return ran, f, nil
	}
	timer.Reset(in.cfg.DatabaseTimeout)
	if f != nil {
		// Unsealing shows what state the handler left its transaction in.
		judged := judgeSeal(explain(inboxstore.Unseal(ctx, tx, in.cfg.DatabaseTimeout)), f)
		if f.code != codePanic {
			_ = tx.Rollback()
		} else if !in.rollBackPanic(ctx, tx) {
			judged = &failure{err: retry.Permanent(f.err), code: f.code, culprit: f.culprit, leaked: judged.leaked}
		}
		return ran, judged, nil
	}
	defer tx.Rollback()
	if j.beforeCommit != nil {
		if err := j.beforeCommit(); err != nil {
			return nil, nil, err
		}
	}
	if fold != nil {
		return ran, judgeCommit(explain(seal.Commit(tx, fold))), nil
	}
	if f = judgeCommit(explain(seal.Lift(ctx, tx, in.cfg.DatabaseTimeout, p.close != nil))); f != nil {
		return ran, f, nil
	}
	if p.close != nil {
		if err := p.close(ctx, tx); err != nil {
			return nil, nil, explain(err)
		}
	}
	return ran, judgeCommit(explain(tx.Commit())), nil
}

// rollBackPanic reports whether the connection came back. After a panic in a Value or Scan method, database/sql
// keeps a lock for which Rollback waits for ever, and each further attempt would cost the pool another connection.
func (in *Inbox) rollBackPanic(ctx context.Context, tx *sqlx.Tx) bool {
	_, _ = tx.ExecContext(ctx, "ROLLBACK AND CHAIN") // frees the claims in either case
	result := make(chan error, 1)
	go func() { result <- tx.Rollback() }()
	select {
	case <-result:
		return true
	case <-time.After(2 * stuckAfter):
		in.log.Error("a handler panicked inside database/sql, which keeps its connection")
		in.leaveBehind(func() { <-result })
		return false
	}
}

// open begins a transaction and takes the messages. If there are none to run, it has rolled back.
func (in *Inbox) open(ctx context.Context, p protocol, seal *inboxstore.Seal) (tx *sqlx.Tx, fold *pgtx.Fold, ran []*delivery, err error) {
	if p.fold {
		tx, fold, err = pgtx.BeginFolded(ctx, in.db)
	} else {
		tx, err = in.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	}
	if err != nil {
		pgtx.DropReadOnly(ctx, in.db, err)
		return nil, nil, nil, err
	}
	if ran, err = p.open(ctx, tx, seal); err == nil && len(ran) > 0 {
		return tx, fold, ran, nil
	}
	_ = tx.Rollback() // if it fails, the connection is dropped, which rolls back too
	pgtx.DropReadOnly(ctx, in.db, err)
	if _, cut := errors.AsType[*net.OpError](err); fold != nil && (cut || errors.Is(err, driver.ErrBadConn)) {
		p.fold = false // so that the pool passes over any other dead connection
		return in.open(ctx, p, seal)
	}
	return nil, nil, nil, err
}

// judgeCommit returns the failure, if any, of unsealing or committing after handlers that succeeded.
func judgeCommit(err error) *failure {
	switch state := sqlstate.Of(err); {
	case errors.Is(err, pgtx.ErrReadOnly):
		return &failure{err: retry.Permanent(err), culprit: -1}
	case state == "", state == inboxstore.StateAborted, state == inboxstore.StateEnded, state[:2] == "08", state[:2] == "57":
		return judgeSeal(err, nil)
	default: // the server refused: a deferred constraint, say
		return &failure{err: err, culprit: -1}
	}
}

// judgeSeal returns the failure, if any, given the handlers' own and what came of unsealing.
func judgeSeal(err error, f *failure) *failure {
	state := sqlstate.Of(err)
	switch {
	case err == nil, state == inboxstore.StateAborted && f != nil:
		return f
	case state == inboxstore.StateAborted:
		return &failure{err: errSwallowed, culprit: -1}
	case state == inboxstore.StateEnded:
		return &failure{err: retry.Permanent(errLeaked), culprit: -1, leaked: true}
	case errors.Is(err, sql.ErrTxDone) && f != nil:
		return &failure{err: retry.Permanent(fmt.Errorf("%w (it returned: %s)", errEnded, f.err.Error())), culprit: -1}
	case errors.Is(err, sql.ErrTxDone):
		return &failure{err: retry.Permanent(errEnded), culprit: -1}
	case f != nil:
		err = f.err
	}
	return &failure{err: err, culprit: -1, lost: true}
}
