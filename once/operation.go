package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/once/internal/decide"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// An Operation is a declared call to another system. It is safe for concurrent use.
type Operation[In, Out any] struct {
	op   *op
	spec Spec[In, Out]
}

// op is an operation without its types or its driver.
type op struct {
	s         *Store
	rules     decide.Rules
	name      string
	local     bool
	retention time.Duration
	wait      time.Duration
	workers   int

	call, lookup request
	hook         func(context.Context, pgtx.Tx, *row) error
	checkResult  func([]byte) error

	hookOutage hookOutage
	calls      callTracker
	stuck      leftBehind
	// due wakes one idle worker.
	due wait.Signal
}

const defaultRetention = 30 * 24 * time.Hour

// Declare checks spec and adds the operation to s. Declare every operation before calling [Store.Run].
func Declare[In, Out any](s *Store, spec Spec[In, Out]) (*Operation[In, Out], error) {
	return DeclareOn(s, spec, spec.OnResult)
}

// DeclareOn is [Declare] for package pgxonce. It takes onResult in place of [Spec.OnResult].
func DeclareOn[Tx, In, Out any](s *Store, spec Spec[In, Out], onResult func(context.Context, Tx, Outcome[In, Out]) error) (*Operation[In, Out], error) {
	policy := spec.Retry.Or(retry.Background())
	o := &op{
		rules: decide.Rules{
			Owner:         spec.Owner,
			Policy:        policy,
			Timeout:       cmp.Or(spec.Timeout, 30*time.Second),
			Allowance:     cmp.Or(spec.Allowance, 2*time.Minute),
			DedupWindow:   spec.DedupWindow,
			ResultTimeout: cmp.Or(spec.ResultTimeout, time.Hour),
			LookupWait:    cmp.Or(spec.LookupWait, 2*time.Second),
			EscalateAfter: cmp.Or(spec.EscalateAfter, 15*time.Minute),
			Lease:         s.lease,
			ManualResend:  spec.ManualResend,
			HasLookup:     spec.Lookup != nil,
			HasHook:       onResult != nil,
		},
		s: s, name: spec.Name, retention: cmp.Or(spec.Retention, defaultRetention),
		wait: spec.Wait, workers: cmp.Or(spec.Workers, 8), due: wait.NewSignal(),
		call: newRequest("Call", spec.Call), lookup: newRequest("Lookup", spec.Lookup), hook: newHook(onResult),
		checkResult: func(result []byte) error { _, err := decode[Out](result); return err },
	}
	o.rules.Policy.Deadline = 0 // it is stored with each row, where a person's reopening can lift it
	o.calls.recent.Timeout = o.rules.Timeout

	err := errors.Join(spec.Retry.Validate(), checkType[In]("input"), checkType[Out]("result"),
		checkDuration("Timeout", spec.Timeout), checkDuration("Allowance", spec.Allowance),
		checkDuration("DedupWindow", spec.DedupWindow), checkDuration("ResultTimeout", spec.ResultTimeout),
		checkDuration("LookupWait", spec.LookupWait), checkDuration("EscalateAfter", spec.EscalateAfter),
		checkDuration("Retention", spec.Retention), checkDuration("Wait", spec.Wait))
	switch {
	case err != nil:
	case onResult != nil && pgtx.CheckDriver[Tx](s.pools.app) != nil:
		err = fmt.Errorf("its OnResult does not fit the store; on a pgx pool, use package pgxonce: %w", pgtx.CheckDriver[Tx](s.pools.app))
	case spec.Call == nil:
		err = errors.New("it has no Call")
	case spec.Workers < 0 || spec.Workers > 10_000:
		err = fmt.Errorf("its Workers is %d; use 1 to 10000, or 0 for the default", spec.Workers)
	case o.rules.DedupWindow > 0 && o.rules.DedupWindow <= o.rules.Timeout+o.rules.Allowance:
		err = fmt.Errorf("its DedupWindow %v covers no attempt; it must exceed Timeout and Allowance together, %v", o.rules.DedupWindow, o.rules.Timeout+o.rules.Allowance)
	case o.retention < policy.Window():
		err = fmt.Errorf("its Retention %v is shorter than the %v for which its policy retries; raise it, or lower Policy.MaxElapsed", o.retention, policy.Window())
	default:
		err = s.add(o)
	}
	if err != nil {
		return nil, fmt.Errorf("once: declare operation %q: %w", spec.Name, err)
	}
	return &Operation[In, Out]{op: o, spec: spec}, nil
}

func (o *Operation[In, Out]) intent(ctx context.Context, key Key, input In) (oncestore.Intent, error) {
	in, err := newIntent(ctx, o.op, key, input, o.spec.Fingerprint)
	if err != nil {
		return in, err
	}
	if o.spec.Deadline != nil {
		if in.Deadline, err = guarded("Deadline", func() time.Time { return storableTime(o.spec.Deadline(input)) }); err != nil {
			return in, retry.Permanent(o.op.wrap(in.Key, err))
		}
	}
	if d := o.spec.Retry.Deadline; d > 0 {
		created := in.TaskCreated
		if created.IsZero() {
			created = time.Now()
		}
		in.Deadline = decide.Earliest(in.Deadline, created.Add(d))
	}
	return in, nil
}

// Do returns the result for key, making the call itself if that is due and nobody else is making it.
//
// Besides the database's errors it returns an [*UnresolvedError], a [*FailedError], [ErrConflict],
// [ErrInvalidKey], [ErrUnadopted] and [ErrErased]. An unresolved operation goes on under [Store.Run], whatever the caller does next.
// So may one for which the database returned an error, since its key may have committed.
// While the operation is paused, Do records the key and makes no call, unless a probe is due.
// If ctx ends during the call, the call is cancelled and may be left unknown.
func (o *Operation[In, Out]) Do(ctx context.Context, key Key, input In) (Result[Out], error) {
	in, err := o.intent(ctx, key, input)
	if err != nil {
		return Result[Out]{}, err
	}
	r, err := o.op.do(ctx, in)
	if err != nil {
		return Result[Out]{}, err
	}
	return answer[Out](o.op, r)
}

// Submit records the operation in tx. If and only if tx commits, a worker under [Store.Run] makes the call,
// and [Spec.OnResult] gets the result. Submitting a key again with the same input does nothing; with another
// input it returns [ErrConflict]. After an error from the database, roll tx back.
func (o *Operation[In, Out]) Submit(ctx context.Context, tx outbox.Tx, key Key, input In) error {
	in, err := o.intent(ctx, key, input)
	if err != nil {
		return err
	}
	if tx == nil {
		return o.op.wrap(in.Key, errNilTx)
	}
	return o.op.submit(ctx, tx, in)
}

var errNilTx = errors.New("the transaction is nil")

// Confirm records in tx that the target says the effect happened, as in a verified webhook, and runs
// [Spec.OnResult] there if that is news. Repeats change nothing. If it contradicts a stored failure, or names
// a second effect, the state stays and a person is told. It returns [ErrNoRecord] for a key not on record.
// After any other error, roll tx back.
func (o *Operation[In, Out]) Confirm(ctx context.Context, tx *sqlx.Tx, key Key, res Result[Out]) error {
	return ConfirmOn(ctx, o, fromSQLX(tx), key, res)
}

// ConfirmOn is [Operation.Confirm] for package pgxonce.
func ConfirmOn[In, Out any](ctx context.Context, o *Operation[In, Out], tx pgtx.Tx, key Key, res Result[Out]) error {
	return o.webhook(ctx, tx, key, replyOf(res, nil))
}

// Reject is [Operation.Confirm] for the target's final no. It never undoes a success. If several attempts
// may have reached the target, it settles the operation only when reference is that of the latest.
//
// An operation that waits for its first call fails, and no call is made. While a call is running,
// a rejection changes nothing and returns an error that matches [ErrInProgress]; send it again later.
func (o *Operation[In, Out]) Reject(ctx context.Context, tx *sqlx.Tx, key Key, reference, reason string) error {
	return RejectOn(ctx, o, fromSQLX(tx), key, reference, reason)
}

// RejectOn is [Operation.Reject] for package pgxonce.
func RejectOn[In, Out any](ctx context.Context, o *Operation[In, Out], tx pgtx.Tx, key Key, reference, reason string) error {
	return o.webhook(ctx, tx, key, replyOf(Result[Out]{Reference: reference}, Rejected(errors.New(cmp.Or(reason, "rejected")))))
}

func fromSQLX(tx *sqlx.Tx) pgtx.Tx {
	if tx == nil {
		return nil
	}
	return pgtx.FromSQLX(tx)
}

func (o *Operation[In, Out]) webhook(ctx context.Context, tx pgtx.Tx, key Key, re decide.Reply) error {
	if err := o.op.checkKey(key); err != nil {
		return err
	}
	if tx == nil {
		return o.op.wrap(string(key), errNilTx)
	}
	return o.op.webhook(ctx, tx, string(key), re)
}

// Status reads where key stands, or returns [ErrNoRecord].
func (o *Operation[In, Out]) Status(ctx context.Context, key Key) (Status[Out], error) {
	if err := o.op.checkKey(key); err != nil {
		return Status[Out]{}, err
	}
	var r *row
	err := o.op.s.pools.readyForCall(ctx)
	if err == nil {
		r, err = o.op.s.db.Read(ctx, o.op.name, string(key))
	}
	if err != nil {
		return Status[Out]{}, o.op.wrap(string(key), err)
	}
	value, err := decode[Out](r.Result)
	if err != nil {
		err = o.op.wrap(r.Key, fmt.Errorf("its stored result does not fit %T: %w", value, err))
	}
	return Status[Out]{State(r.State), r.Attempts, r.Attention != "", Result[Out]{value, r.Reference, r.Response}}, err
}
