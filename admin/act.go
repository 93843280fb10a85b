package admin

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	oncestore "github.com/postroom/postroom/internal/store/once"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// Act does action to the cases that f picks and that allow it. The others are counted in
// [Outcome.Skipped], and are no error. It commits 200 cases at a time.
func (a *Admin) Act(ctx context.Context, action Action, f Filter, in Intent) (Outcome, error) {
	if action == Correct || action == Resolve || !slices.ContainsFunc(tables, func(t *table) bool { return slices.Contains(t.actions, action) }) {
		return a.outcome(action, in), invalidf("%q is not one of redrive, discard, resend, reopen, dismiss, run, refuse, apply and skip", action)
	}
	return a.change(ctx, f, bulk{request{action: action}, in, func(s *session, cases []Case) ([]record, error) {
		switch cases[0].Kind {
		case KindParked:
			return actOnParked(s, action, cases)
		case KindHeld:
			return actOnHeld(s, action, cases)
		case KindOperation, KindConflict:
			return eachOperation(s, in, cases, func(store *oncestore.Store, c Case, d oncestore.Decision) (map[string]string, error) {
				return actOnOperation(s, store, action, c, d)
			})
		}
		return actOnPartitions(s, action, cases)
	}})
}

func numbers(cases []Case) []int64 {
	ids := make([]int64, len(cases))
	for i, c := range cases {
		ids[i] = mustRef(c.Ref).number(0)
	}
	return ids
}

// recordsOf returns the records of those cases that are among changed.
func recordsOf(cases []Case, changed []int64, detail map[string]string) (records []record) {
	for i, id := range numbers(cases) {
		if slices.Contains(changed, id) {
			records = append(records, recordOf(cases[i], detail))
		}
	}
	return records
}

func actOnParked(s *session, action Action, cases []Case) ([]record, error) {
	do := s.inbox().Discard
	if action == Redrive {
		do = s.inbox().Redrive
	}
	change, err := do(s.ctx, s.tx, numbers(cases)...)
	return recordsOf(cases, change.Changed, nil), err
}

func actOnHeld(s *session, action Action, cases []Case) (_ []record, err error) {
	ids := numbers(cases)
	if action == Redrive { // all of them, since they are locked and allow it
		_, err = relaystore.Redrive(s.ctx, s.tx, s.schema, ids...)
	} else {
		ids, err = relaystore.Discard(s.ctx, s.tx, s.schema, ids...)
	}
	return recordsOf(cases, ids, nil), err
}

func eachOperation(s *session, in Intent, cases []Case, do func(*oncestore.Store, Case, oncestore.Decision) (map[string]string, error)) ([]record, error) {
	who := in.Who
	if who == "" {
		if err := s.get(&who, `SELECT session_user::text`); err != nil {
			return nil, err
		}
	}
	store := oncestore.New(s.schema, who)
	var records []record
	for _, c := range cases {
		detail, err := do(store, c, oncestore.Decision{Name: c.Name, Key: c.ID, Who: who})
		if errors.Is(err, oncestore.ErrNotAllowed) || errors.Is(err, oncestore.ErrNoRecord) {
			continue
		} else if err != nil {
			return nil, err
		}
		records = append(records, recordOf(c, detail))
	}
	return records, nil
}

func actOnOperation(s *session, store *oncestore.Store, action Action, c Case, d oncestore.Decision) (map[string]string, error) {
	detail := map[string]string{"attempts": strconv.Itoa(c.Attempts)}
	switch action {
	case Resend:
		return detail, store.Resend(s.ctx, s.tx, d)
	case Reopen:
		return detail, store.Reopen(s.ctx, s.tx, d)
	case Dismiss:
		return detail, store.Dismiss(s.ctx, s.tx, d)
	}
	newKey, err := store.DecideConflict(s.ctx, s.tx, mustRef(c.Ref).number(0), action == Run, d.Who)
	if newKey == "" {
		return nil, err
	}
	return map[string]string{"new_key": newKey}, err
}

func actOnPartitions(s *session, action Action, cases []Case) (records []record, err error) {
	for _, c := range cases {
		r, detail := mustRef(c.Ref), map[string]string{"extent": c.Error} // in our own words
		if action == Dismiss {
			err = s.exec(`DELETE FROM postroom.inbox_gap WHERE (consumer, topic, partition, record_offset) = ($1, $2, $3, $4)`,
				c.Name, c.Topic, r.number(2), r.number(3))
		} else {
			var change inboxstore.Change
			change, err = s.inbox().DecideFlood(s.ctx, s.tx, c.Name, c.Topic, int(r.number(2)), action == Apply, s.seen)
			detail["dead_letters"] = strconv.Itoa(len(change.Changed))
		}
		if err != nil {
			return nil, err
		}
		records = append(records, recordOf(c, detail))
	}
	return records, nil
}

// maxCorrection is the largest payload that a person can give.
const maxCorrection = 16 << 20

// Correct redrives one parked or held message with another payload, and keeps the original.
// A nil payload makes it a tombstone. JSON and other text lose a byte order mark, and must be UTF-8 or marked UTF-16.
func (a *Admin) Correct(ctx context.Context, ref string, payload []byte, in Intent) (Outcome, error) {
	payload, err := a.readCorrection(ctx, ref, payload)
	if err != nil {
		return a.outcome(Correct, in), err
	}
	return a.change(ctx, Filter{Refs: []string{ref}}, bulk{request{action: Correct}, in, func(s *session, cases []Case) ([]record, error) {
		ids, detail := numbers(cases), map[string]string{"bytes": strconv.Itoa(len(payload))}
		if cases[0].Kind == KindHeld {
			return recordsOf(cases, ids, detail), relaystore.RedriveWith(s.ctx, s.tx, s.schema, ids[0], payload)
		}
		change, err := s.inbox().Correct(s.ctx, s.tx, ids[0], payload)
		return recordsOf(cases, change.Changed, detail), err
	}})
}

// A Resolution is what a person found at an operation's target.
type Resolution struct {
	// Succeeded or Failed must be set, so that a forgotten field settles nothing.
	Succeeded, Failed bool
	// Result, for a success, is the JSON of the operation's result type. Empty means its zero value.
	Result []byte
	// Reference is the target's id for the effect.
	Reference string
	// Response is kept as the last response. For a failure it is the reason that callers get.
	Response string
}

func (r Resolution) validate(f Filter) error {
	switch {
	case r.Succeeded == r.Failed:
		return invalidf("say whether the operation succeeded or failed")
	case len(r.Result) > 0 && r.Failed:
		return invalidf("a failure has no result; give its reason as the response")
	case len(r.Result) > 0 && (len(r.Result) > oncestore.MaxContent || !json.Valid(r.Result)):
		return invalidf("the result must be JSON, of at most 16 MiB")
	case len(r.Reference) > oncestore.MaxReference || len(r.Response) > oncestore.MaxResponse:
		return invalidf("the reference and the response may have at most %d and %d bytes", oncestore.MaxReference, oncestore.MaxResponse)
	case r.Reference != "" && len(f.Refs) != 1 && (f.Name == "" || f.ID == ""):
		return invalidf("a reference belongs to one operation; name that one")
	}
	return requireText(r.Reference, r.Response)
}

// Resolve records the result of the operations that f picks. A worker then runs the application's hook,
// and messages that waited go on. Like [Admin.Act], it skips those that do not allow it.
func (a *Admin) Resolve(ctx context.Context, f Filter, r Resolution, in Intent) (Outcome, error) {
	var err error
	if r.Result, err = readResult(r.Result); err == nil {
		err = r.validate(f)
	}
	if err != nil {
		return a.outcome(Resolve, in), err
	}
	detail := map[string]string{"as": map[bool]string{true: "succeeded", false: "failed"}[r.Succeeded]}
	if r.Reference != "" {
		detail["reference"] = r.Reference
	}
	return a.change(ctx, f, bulk{request{action: Resolve, failed: r.Failed}, in, func(s *session, cases []Case) ([]record, error) {
		return eachOperation(s, in, cases, func(store *oncestore.Store, _ Case, d oncestore.Decision) (map[string]string, error) {
			return detail, store.Resolve(s.ctx, s.tx, d, oncestore.Resolution{Succeeded: r.Succeeded, Result: r.Result, Reference: r.Reference, Response: r.Response})
		})
	}})
}
