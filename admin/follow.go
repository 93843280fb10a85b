package admin

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A Result is what has become of a change so far.
type Result struct {
	// Entry is the change's first in the audit log.
	Entry Entry
	// Cases are those that it changed, and Followers the messages that waited behind them.
	Cases, Followers Tally
	// Stuck has the first 20 of both that need a person now.
	Stuck []Case
	// Delays say why those that are under way cannot go on.
	Delays []Finding
}

// A Tally counts cases by how they stand.
type Tally struct {
	// States has the counts. A message that has failed an attempt since, and will be retried, is retryable_failed.
	States map[string]int64
	// Counted is their sum. Failed counts those that need a person or have failed for good since, and Underway the other unfinished ones.
	Counted, Failed, Underway int64
	// Partial means that there are more than were counted.
	Partial bool
}

// A message that goes through leaves no row, so a change notes in the audit log which ones waited.
// It does so for its first maxListed cases: the first maxListed behind each, and the last.
const (
	behindRefs  = "behind"
	behindCount = "behind_count"
)

// An awaitedKind has cases for which messages wait.
type awaitedKind interface {
	// waiters returns none for a case that itself waits for another.
	waiters(tx *session.Tx, row cases.Row) (cases.Waiters, error)
}

// notesOnWaiters returns, by ref, what the audit log is to say of the messages behind rows.
func notesOnWaiters(tx *session.Tx, kind caseKind, rows []cases.Row) (map[string]map[string]string, error) {
	notes := map[string]map[string]string{}
	awaited, ok := kind.(awaitedKind)
	for i := 0; ok && i < len(rows); i++ {
		w, err := awaited.waiters(tx, rows[i])
		if err != nil {
			return nil, err
		}
		refs := convert(w.First, func(r cases.Row) string { return r.Ref.String() })
		if len(refs) == 0 {
			continue
		}
		if last := string(w.First[0].Ref.Kind) + ":" + strconv.FormatInt(w.Last, 10); !slices.Contains(refs, last) {
			refs = append(refs, last)
		}
		notes[rows[i].Ref.String()] = map[string]string{behindRefs: strings.Join(refs, " "), behindCount: strconv.FormatInt(w.Count, 10)}
	}
	return notes, nil
}

// Follow returns what has become of the change whose [Outcome.Entry] is given, or [ErrNotFound].
// It counts the first 1,000 of its cases.
func (a *Admin) Follow(ctx context.Context, entry int64) (Result, error) {
	f := follower{Result: Result{Stuck: []Case{}, Cases: Tally{States: map[string]int64{}}, Followers: Tally{States: map[string]int64{}}}}
	err := a.read(ctx, "follow the change", func(tx *session.Tx) error {
		entries, err := audit.FirstOf(tx, entry, maxRefs)
		if err != nil {
			return err
		} else if len(entries) == 0 {
			return notFoundf("the audit log has no change %d", entry)
		}
		f.Entry = entryOf(entries[0])
		if err := f.read(tx, entries); err != nil {
			return err
		}
		f.Delays, err = a.delays(tx, f.underway...)
		return err
	})
	return f.Result, err
}

type follower struct {
	Result
	underway []Case
}

func (f *follower) read(tx *session.Tx, entries []audit.Entry) error {
	var changed, behind, tails []string
	for _, e := range entries {
		if key := e.Detail["new_key"]; key != "" { // a conflict's second input runs as this
			e.Ref = string(state.KindOperation) + ":" + e.Name + "@" + key
		}
		changed = append(changed, e.Ref)
		refs := strings.Fields(e.Detail[behindRefs])
		behind = append(behind, refs...)
		if n, _ := strconv.Atoi(e.Detail[behindCount]); n > len(refs) && len(refs) > 0 {
			tails = append(tails, refs[len(refs)-1])
		}
	}
	behind = slices.DeleteFunc(behind, func(ref string) bool { return slices.Contains(changed, ref) })
	f.Cases.Partial = f.Entry.More >= int64(len(entries))
	f.Followers.Partial = len(tails) > 0 || f.Entry.More >= maxListed
	if err := f.count(tx, &f.Cases, changed); err != nil {
		return err
	}
	if err := f.count(tx, &f.Followers, behind); err != nil {
		return err
	}
	// The last of a long queue shows whether one in its middle has failed.
	rows, err := findCases(tx, tails)
	for _, row := range rows {
		var d Detail
		if err := kindOf(row.Ref.Kind).describe(tx, row, &d); err != nil {
			return err
		}
		if len(d.WaitsFor) > 0 && d.WaitsFor[0].NeedsPerson && !slices.Contains(changed, d.WaitsFor[0].Ref) && !slices.Contains(behind, d.WaitsFor[0].Ref) {
			behind = append(behind, d.WaitsFor[0].Ref)
			f.add(&f.Followers, d.WaitsFor[0])
		}
	}
	return err
}

func (f *follower) count(tx *session.Tx, t *Tally, refs []string) error {
	refs = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(refs))), func(ref string) bool { return ref == "" })
	rows, err := findCases(tx, refs)
	if err != nil {
		return err
	}
	failing, err := inboxadmin.Failing(tx, cases.Numbers(ofKind(rows, state.KindParked)))
	found := map[string]bool{}
	for _, row := range rows {
		c := caseOf(row)
		if row.Ref.Kind == state.KindParked && slices.Contains(failing, row.Ref.Number()) {
			c.State = string(state.RetryableFailed)
		}
		found[c.Ref] = true
		f.add(t, c)
	}
	for _, ref := range refs {
		kind, _, _ := strings.Cut(ref, ":")
		gone := map[Kind]state.State{KindParked: state.Applied, KindHeld: state.Published}[Kind(kind)]
		if gone != "" && t == &f.Cases && f.Entry.Action == Discard {
			gone = state.Discarded
		}
		if gone != "" && !found[ref] {
			f.add(t, Case{State: string(gone)})
		}
	}
	return err
}

func (f *follower) add(t *Tally, c Case) {
	t.States[c.State]++
	t.Counted++
	switch s := state.State(c.State); {
	case c.NeedsPerson:
		if t.Failed++; len(f.Stuck) < maxListed {
			f.Stuck = append(f.Stuck, c)
		}
	case s == state.PermanentFailed && f.Entry.Action != Resolve && f.Entry.Action != Dismiss:
		t.Failed++
	case !s.Closed():
		t.Underway++
		f.underway = append(f.underway, c)
	}
}

// findCases returns those of the cases that still have a record.
func findCases(tx *session.Tx, refs []string) (rows []cases.Row, _ error) {
	if len(refs) == 0 {
		return nil, nil
	}
	selections, err := Filter{Refs: refs}.selections(tx)
	for _, q := range selections {
		more, err := q.First(tx, len(refs))
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return rows, err
}

// Redact clears users' content from the cases.
func (r *Result) Redact() { redact(nil, r.Stuck) }
