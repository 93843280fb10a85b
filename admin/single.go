package admin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/session"
)

// A singleResult is what became of a change of one topic, consumer or replay.
type singleResult struct {
	// obstacle says why nothing changed. If it is empty, record says what did.
	obstacle string
	record   audit.Record
	// entry is set if the change has written its own audit entry, and has looked for later decisions.
	entry int64
}

// outdating lists, for a change of one thing, the decisions after which its preview no longer holds.
var outdating = map[state.Action][]state.Action{
	state.Pause:  {state.Pause, state.Resume},
	state.Resume: {state.Pause, state.Resume},
	state.Replay: {state.Replay},
}

// errDecidedSince rolls back a change whose preview no longer holds.
var errDecidedSince = errors.New(changedSince)

// changeOne is for a change of one thing. do gets the time as of which to judge it. In a dry run, do's transaction is read-only.
func (a *Admin) changeOne(ctx context.Context, action state.Action, in Intent, do func(*session.Tx, time.Time) (singleResult, error)) (Outcome, error) {
	out := a.outcome(action, in)
	if err := in.validate(); err != nil {
		return out, err
	}
	seen, err := a.asOf(ctx, in, []string{audit.StampedTable})
	if err != nil {
		return out, described(string(action), err)
	}
	transact := a.db.Write
	if in.DryRun {
		transact = a.db.Read
	}
	err = transact(ctx, func(tx *session.Tx) error {
		out = a.outcome(action, in)
		if out.At, out.Matched = tx.Now, 1; in.DryRun {
			out.At = seen
		}
		result, err := do(tx, seen)
		if err != nil || result.obstacle != "" {
			out.skip(result.obstacle, 1)
			return err
		}
		if out.Entry = result.entry; out.Entry != 0 {
			out.Changed = 1
			return nil
		}
		if in.DryRun || !in.Seen.IsZero() {
			if decided, err := audit.DecidedSince(tx, seen, result.record, outdating[action]); err != nil || decided {
				return cmp.Or(err, errDecidedSince)
			}
		}
		if out.Changed = 1; !in.DryRun {
			out.Entry, err = audit.AddStamped(tx, in.decision(action, 0), result.record)
		}
		return err
	})
	if errors.Is(err, errDecidedSince) {
		out.skip(changedSince, 1)
	} else if err != nil {
		failed := a.outcome(action, in)
		if errors.Is(err, ErrUnknownOutcome) {
			failed.Unknown = out.Changed
		}
		return failed, described(string(action), err)
	}
	return out, nil
}
