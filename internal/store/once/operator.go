package oncestore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/state"
)

// Bounds on what is stored. Longer keys, inputs and results are refused; longer text is cut.
const (
	MaxKey       = 255
	MaxContent   = 16 << 20
	MaxReference = 255
	MaxResponse  = 2048
)

// ErrNotAllowed means that the operation's state does not allow the action now. Nothing was changed,
// and the transaction is still usable.
var ErrNotAllowed = errors.New("not allowed")

// Allowed lists what an operator can do to a row. It reads only State, Attention, Accepted, Local, Erased and Cancelled,
// so a list can fill in just those. While [Row.InFlight], resending and resolving as failed must wait.
func Allowed(r *Row) []state.Action {
	var actions []state.Action
	for _, a := range []state.Action{state.Resolve, state.Resend, state.Clear, state.Reopen} {
		inTable := slices.ContainsFunc(Transitions, func(t Transition) bool {
			return t.From == r.State && slices.Contains(t.Actions, a)
		})
		if inTable && fits(r, a) {
			actions = append(actions, a)
		}
	}
	if r.State.Final() && r.Attention != "" {
		actions = append(actions, state.Dismiss)
	}
	return actions
}

// fits narrows the table of transitions by what else the row says.
func fits(r *Row, a state.Action) bool {
	switch {
	case a == state.Resolve && r.State == state.Processing:
		return r.Accepted // otherwise a call is running, and will tell
	case a == state.Resolve:
		return !r.State.Final() || r.Attention != ""
	case r.Cancelled:
		return false // its caller was promised that there will be no call
	case r.Erased, r.Attention == state.OperationBadResult, r.Attention == state.OperationContradiction, r.Attention == state.OperationRepeated:
		return false // no input is left, or the target says that the effect happened
	case a == state.Clear:
		return r.Attention == state.OperationHistoryLost
	case r.State == state.RetryableFailed:
		return r.Attention != "" && (a == state.Resend) == (r.Attention == state.OperationResend || r.Attention == state.OperationHistoryLost)
	}
	return true
}

// A Decision names an operation and the person who acts on it.
type Decision struct {
	Name, Key string
	Who       string
	// Attempts, unless nil, is the count that the person saw. If there has been another attempt since, the decision is refused.
	Attempts *int
}

// Resolution is what a person found at the target.
type Resolution struct {
	Succeeded bool
	// Result is the JSON of the operation's result type. Empty means its zero value, or no change if it had succeeded.
	Result    []byte
	Reference string
	// Response is kept as the last response; for a failure it is the reason that callers get.
	Response string
}

func (s *Store) lockFor(ctx context.Context, tx Tx, d Decision, a state.Action) (*Row, error) {
	r, err := s.Lock(ctx, tx, d.Name, d.Key)
	if err != nil {
		return nil, fmt.Errorf("%s operation %s, key %q: %w", a, d.Name, d.Key, err)
	}
	if allowed := Allowed(r); !slices.Contains(allowed, a) {
		return nil, refuse(r, string(a), fmt.Sprintf("it is %s, and allows %v", r.State, allowed))
	}
	if d.Attempts != nil && *d.Attempts != r.Attempts {
		return nil, refuse(r, string(a), "it has been attempted since you looked; look again")
	}
	return r, nil
}

func refuse(r *Row, what, why string) error {
	return fmt.Errorf("%s operation %s, key %q: %w: %s", what, r.Name, r.Key, ErrNotAllowed, why)
}

// absent refuses a decision that rests on the effect's absence while that cannot be known.
func absent(r *Row, a state.Action) error {
	switch {
	case r.InFlight():
		return refuse(r, string(a), "a request may be in flight until "+
			r.QuietAt.UTC().Add(time.Second).Format(time.RFC3339)+"; check the target again after that")
	case r.Reports:
		return refuse(r, string(a), "a worker has just reported what became of its call; read the history, or let a worker apply it")
	}
	return nil
}

// Resolve records an operation's result. A worker then runs the application's hook, and waiting messages go on.
func (s *Store) Resolve(ctx context.Context, tx Tx, d Decision, res Resolution) error {
	switch {
	case len(res.Result) > 0 && !res.Succeeded:
		return errors.New("resolve: a failure has no result; give its reason as the response")
	case len(res.Result) > 0 && (len(res.Result) > MaxContent || !json.Valid(res.Result)):
		return errors.New("resolve: the result must be JSON, of at most 16 MiB")
	case !storable(res.Reference, MaxReference) || !storable(res.Response, MaxResponse):
		return fmt.Errorf("resolve: the reference and response must be UTF-8 without NUL, of at most %d and %d bytes", MaxReference, MaxResponse)
	}
	r, err := s.lockFor(ctx, tx, d, state.Resolve)
	if err != nil {
		return err
	}
	to := state.Succeeded
	if !res.Succeeded {
		if err := absent(r, state.Resolve); err != nil {
			return err
		}
		to, r.Result = state.PermanentFailed, nil
	}
	if len(res.Result) > 0 {
		r.Result = res.Result
	}
	if res.Response == "" {
		res.Response = "resolved by a person"
	}
	e := Event{Actor: Operator, Who: d.Who, Cause: string(state.Resolve), Reference: res.Reference, Response: res.Response}
	if r.State == to {
		r.Note(e)
		r.Learn(res.Reference, res.Response)
		r.Attention, r.Checks = "", 0
	} else {
		r.Move(to, e)
		r.HookDue = !r.Local && !r.Erased && (!r.Cancelled || r.Input != nil)
	}
	if r.HookDue {
		r.NextAt = r.Now
	}
	return s.Save(ctx, tx, r)
}

func storable(s string, limit int) bool {
	return len(s) <= limit && utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}

// Resend has a worker call again, with the same key, on the person's word that this is right.
func (s *Store) Resend(ctx context.Context, tx Tx, d Decision) error {
	_, err := s.restart(ctx, tx, d, state.Resend)
	return err
}

// Reopen gives a failed operation fresh attempts, and lifts its deadline if that has passed.
func (s *Store) Reopen(ctx context.Context, tx Tx, d Decision) error {
	_, err := s.restart(ctx, tx, d, state.Reopen)
	return err
}

func (s *Store) restart(ctx context.Context, tx Tx, d Decision, a state.Action) (*Row, error) {
	r, err := s.lockFor(ctx, tx, d, a)
	if err != nil {
		return nil, err
	}
	if err := absent(r, a); err != nil {
		return nil, err
	}
	r.Move(state.Received, Event{Actor: Operator, Who: d.Who, Cause: string(a)})
	// DedupUntil stays: the target counts from the first attempt, whatever we do.
	r.InDoubt, r.Accepted, r.Reference, r.RoundAt, r.RoundAttempts = false, false, "", time.Time{}, 0
	if !r.Deadline.After(r.Now) {
		r.Deadline = time.Time{}
	}
	if !r.Local {
		r.NextAt = r.Now
	}
	return r, s.Save(ctx, tx, r)
}

// Dismiss takes a finished operation off the list for people. A hook that kept failing is not run again.
func (s *Store) Dismiss(ctx context.Context, tx Tx, d Decision) error {
	r, err := s.lockFor(ctx, tx, d, state.Dismiss)
	if err != nil {
		return err
	}
	r.Note(Event{Actor: Operator, Who: d.Who, Cause: string(state.Dismiss)})
	r.HookDue = r.HookDue && r.Attention != state.OperationHookFailed && r.Attention != state.OperationBadResult
	r.Attention = ""
	if r.HookDue {
		r.NextAt = r.Now
	}
	return s.Save(ctx, tx, r)
}

const (
	findConflictSQL = `SELECT name, key FROM postroom.operation_conflict WHERE id = $1`
	lockConflictSQL = `SELECT decision IS NOT NULL, erased_at IS NOT NULL FROM postroom.operation_conflict WHERE id = $1 FOR UPDATE`
	decideSQL       = `UPDATE postroom.operation_conflict SET decision = $2, new_key = nullif($3, ''), decided_at = clock_timestamp() WHERE id = $1`
	splitSQL        = `
WITH added AS (
    INSERT INTO postroom.operation (name, key, state, cause, fingerprint, input, owner, source, consumer, trace_id, retention, hooked, next_at, origin, existed_at,
        baggage, conversation)
    SELECT c.name, $2, 'received', 'conflict', c.fingerprint, c.input, c.owner, c.source, c.consumer, c.trace_id, o.retention, o.hooked, now(), c.origin, c.created_at,
        c.baggage, c.conversation
    FROM postroom.operation_conflict c JOIN postroom.operation o USING (name, key) WHERE c.id = $1
    ON CONFLICT (name, key) DO NOTHING
    RETURNING name, key, trace_id
), linked AS (
    INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
    SELECT a.name, a.key, 0, l.cause, l.key_hash, l.depth, l.sure, l.topic, l.message_id
    FROM added a, postroom.operation_conflict c JOIN postroom.operation_cause l ON (l.name, l.key, l.conflict) = (c.name, c.key, c.id)
    WHERE c.id = $1)
INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, cause, trace_id)
SELECT name, key, '', 'received', 'caller', $3, 'conflict', trace_id FROM added`
)

// DecideConflict settles the row of postroom.operation_conflict with this id. Both inputs stay on record.
// If run is false, the other input stays refused and troubles nobody again. If it is true, the other input
// becomes an operation of its own under the returned key, to which later calls with that input are led;
// that is not possible for a local operation.
func (s *Store) DecideConflict(ctx context.Context, tx Tx, id int64, run bool, who string) (newKey string, err error) {
	var (
		name, key       string
		decided, erased bool
		r               *Row
	)
	err = tx.QueryRowContext(ctx, s.sql(findConflictSQL), id).Scan(&name, &key)
	if err == nil {
		r, err = s.Lock(ctx, tx, name, key)
	}
	if err == nil {
		err = tx.QueryRowContext(ctx, s.sql(lockConflictSQL), id).Scan(&decided, &erased)
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNoRecord
	}
	const what = "decide a conflict of"
	switch {
	case err != nil:
		return "", fmt.Errorf("decide conflict %d: %w", id, err)
	case decided:
		return "", refuse(r, what, "it has been decided")
	case run && r.Local:
		return "", refuse(r, what, "only its caller can run a local operation; have it use another key")
	case run && erased:
		return "", refuse(r, what, "its input was erased")
	}
	decision := state.DecidedRefuse
	if run {
		suffix := fmt.Sprintf(":conflict-%d", id)
		decision, newKey = state.DecidedRun, strings.ToValidUTF8(key[:min(len(key), MaxKey-len(suffix))], "")+suffix
		n, err := s.count(ctx, tx, splitSQL, id, newKey, who)
		if err != nil {
			return "", err
		}
		if n == 0 {
			return "", refuse(r, what, fmt.Sprintf("the key %q is taken", newKey))
		}
	}
	if _, err := s.count(ctx, tx, decideSQL, id, string(decision), newKey); err != nil {
		return "", err
	}
	r.Note(Event{Actor: Operator, Who: who, Cause: "conflict_" + string(decision)})
	return newKey, s.Save(ctx, tx, r)
}

const eraseSQL = `
WITH history AS (
    UPDATE postroom.operation_event SET response = '', result = NULL WHERE name = $1 AND key = $2
), conflicts AS (
    UPDATE postroom.operation_conflict SET input = NULL, baggage = NULL, erased_at = coalesce(erased_at, clock_timestamp()) WHERE name = $1 AND key = $2)
UPDATE postroom.operation SET input = NULL, baggage = NULL, result = NULL, response = '', erased_at = coalesce(erased_at, clock_timestamp())
WHERE name = $1 AND key = $2`

// Erase removes an operation's input, result, responses and conflicting inputs. The key, state, fingerprint
// and reference stay, so the effect is still not repeated. An operation that has yet to finish needs its
// input, and is refused with [ErrNotAllowed].
func (s *Store) Erase(ctx context.Context, tx Tx, d Decision) error {
	r, err := s.Lock(ctx, tx, d.Name, d.Key)
	switch {
	case err != nil:
		return fmt.Errorf("erase operation %s, key %q: %w", d.Name, d.Key, err)
	case !r.State.Final():
		return refuse(r, string(state.Erase), fmt.Sprintf("it is %s and needs its input; resolve it first", r.State))
	case r.HookDue:
		return refuse(r, string(state.Erase), "the application has yet to hear its result; let a worker run its hook, or dismiss it")
	}
	if _, err := s.count(ctx, tx, eraseSQL, r.Name, r.Key); err != nil || r.Erased {
		return err
	}
	r.Erased = true
	r.Note(Event{Actor: Operator, Who: d.Who, Cause: CauseErased})
	return s.Save(ctx, tx, r)
}
