package oncestore

import (
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/state"
)

// Row is a row of postroom.operation; the migration describes its columns. A zero time is NULL.
type Row struct {
	Name, Key   string
	State       state.State
	Local       bool
	Fingerprint []byte

	Input, Result []byte
	Response      string
	Erased        bool
	Cancelled     bool

	Reference, Cause string

	Attempts, Sent    int
	InDoubt, Accepted bool
	Overlap           bool
	Token             string

	NextAt, QuietAt, DedupUntil, ResultBy, Deadline time.Time

	RoundAt               time.Time
	RoundAttempts, Checks int
	Hooked, HookDue       bool
	Reports               bool

	Attention state.Reason
	Owner     string

	Source, Consumer     string
	Origin               string
	Untraced             bool // origin is NULL
	TraceID, TraceParent string
	Baggage              task.Baggage
	CreatedAt, ChangedAt time.Time
	// ExistedAt is the least of existed_at, task_created_at and created_at.
	ExistedAt, LossAt time.Time
	History           History

	// Now is the database's clock when the row was read.
	Now time.Time
	// InOutage is whether its operation had an [Outage] then. If the row is being taken for a call, Outage is that outage.
	InOutage bool
	Outage   Outage
	// Probe is set if its call is a probe. Outage is then saved with the row.
	Probe bool
	// LateReports, in a locked row, are the reports that have yet to be applied.
	LateReports []Event
	// TokenEvents is set by [Update.Token].
	TokenEvents int
	// HeldUntil, which is not stored, is set if its call was held back: it is when to look again.
	HeldUntil time.Time
	// Seed, which is not stored, is set while its hook or its local work runs. The ids of follow-ups are derived from it.
	Seed string
	// Events are the history that saving the row will add.
	Events []Event
	// err is the first forbidden transition. Save refuses the row, so deciding code need not check each move.
	err error

	loaded       loaded
	reportsTaken bool
	hookTaken    bool
	// outerSeed is that of the handler or hook in whose transaction the row's hook runs.
	outerSeed string
}

// loaded is what a row held when it was read.
type loaded struct {
	final, hookDue bool
	attention      state.Reason
}

// Event is a row of postroom.operation_event. postroom.operation_save reads its JSON by these field names.
type Event struct {
	From, To state.State
	Actor    Actor
	// Who is the process or the person. Empty means the one that saves the row.
	Who       string
	Attempt   int
	Cause     string
	Response  string
	Result    []byte
	Reference string
	// TraceID defaults to the operation's.
	TraceID string
	Wait    time.Duration
	Token   string
	Report  string
}

// Move changes the state and records e. Whatever belonged to the old state ends with it:
// its lease or lookup, its timer and its need for a person.
func (r *Row) Move(to state.State, e Event) {
	if !Permitted(r.State, to, e.Actor) && r.err == nil {
		r.err = fmt.Errorf("operation %s, key %q: a %s may not move it from %s to %s", r.Name, r.Key, e.Actor, r.State, to)
	}
	r.record(to, e)
	r.State, r.ChangedAt, r.Cause = to, r.Now, e.Cause
	r.Token, r.NextAt, r.ResultBy = "", time.Time{}, time.Time{}
	r.Attention, r.Checks, r.HookDue = "", 0, false
	r.Learn(e.Reference, e.Response)
	if to.Final() {
		r.InDoubt, r.Accepted, r.Overlap = false, false, false
	}
}

// Learn keeps the target's reference and response, where there are any.
func (r *Row) Learn(reference, response string) {
	if reference != "" {
		r.Reference = reference
	}
	if response != "" {
		r.Response = response
	}
}

// Note records e and leaves the state.
func (r *Row) Note(e Event) { r.record(r.State, e) }

func (r *Row) record(to state.State, e Event) {
	e.From, e.To = r.State, to
	if e.Attempt == 0 {
		e.Attempt = r.Attempts
	}
	r.Events = append(r.Events, e)
}

// Err returns the first forbidden transition that was asked of the row.
func (r *Row) Err() error { return r.err }

// Calling reports whether a worker has leased the row for a call, though the lease may have run out.
func (r *Row) Calling() bool { return r.State == state.Processing && r.ResultBy.IsZero() }

// plainlyLeasedTo reports whether token holds the lease for a call, with no late report to weigh.
func (r *Row) plainlyLeasedTo(token string) bool {
	return r.Token == token && r.Calling() && !r.Reports
}

// Waiting reports whether the row's next step is a call.
func (r *Row) Waiting() bool { return r.State == state.Received || r.State == state.RetryableFailed }

// AtRisk reports whether a waiting row is, or in this round has been, in doubt.
func (r *Row) AtRisk() bool { return r.InDoubt || r.Sent > 0 && r.RoundAttempts > 0 }

// Due reports whether a worker has something to do for the row now.
func (r *Row) Due() bool { return !r.NextAt.IsZero() && !r.NextAt.After(r.Now) }

// InFlight reports whether a request in doubt can still take effect, which it can until QuietAt.
// Until then, finding nothing at the target shows nothing.
func (r *Row) InFlight() bool { return r.InDoubt && r.Now.Before(r.QuietAt) }

// Restarted reports whether the row waits because a person resent or reopened it.
func (r *Row) Restarted() bool {
	return r.Cause == string(state.Resend) || r.Cause == string(state.Reopen)
}

// JustFinished reports whether the row has got its result since it was read.
func (r *Row) JustFinished() bool { return r.State.Final() && !r.loaded.final }

// JustListed reports whether the row has got a new reason to need a person since it was read.
func (r *Row) JustListed() bool { return r.Attention != "" && r.Attention != r.loaded.attention }

// TakeReports returns the late reports. Saving the row marks them as applied.
func (r *Row) TakeReports() []Event {
	reports := r.LateReports
	r.LateReports, r.Reports, r.reportsTaken = nil, false, r.reportsTaken || len(reports) > 0
	return reports
}

// takeHook reports whether the hook is to run in the transaction that saves the row, and records that it has.
// It runs for a result that is new, or for an update that has taken it over by clearing HookDue.
func (r *Row) takeHook() bool {
	run := !r.loaded.final && r.HookDue || r.loaded.hookDue && !r.HookDue
	if run {
		r.HookDue, r.NextAt, r.Token, r.hookTaken = false, time.Time{}, "", true
	}
	return run
}
