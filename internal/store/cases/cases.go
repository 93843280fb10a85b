// Package cases filters, pages and counts cases of any kind. It knows no table: the store that owns
// a kind gives it one statement, which selects these columns.
//
//	name, topic, id, key, type, state, reason, cause, error, attempts, since,
//	owner, reference, source, trace_id    as in [Row]; '' (or NULL, for key) where the kind has none
//	number, partition, record_offset      those that are part of the kind's [Ref]
//	needs_person, open                    conditions that an index serves
//	needs_state, needs_since              state and since of a case that needs a person, as that index has them
//	erased, due, accepted, local,
//	in_flight, reported, hook_due         as in [Facts]
//	revised_at                            when the case arose, or its state last changed
//	touched_at                            when it was last retried, or moved to another queue
//	in_flight_until                       when its call can no longer take effect
//
// PostgreSQL merges that statement into the query around it, so conditions reach the table's indexes and
// unused columns cost nothing. A column that is filtered by must therefore be the indexed expression itself.
package cases

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/session"
)

// A Source is a table that holds cases of one kind.
type Source interface {
	// All selects every case.
	All() Selection
	// StampedTables names the tables whose revision stamps a change of these cases reads.
	StampedTables() []string
	// Lock takes the locks that a change needs, and calls change with the cases that it got.
	Lock(tx *session.Tx, refs []Ref, change func(locked []Ref) error) error
	// MarkAlerted marks and returns up to limit cases that need a person and are in no alert yet.
	// It passes over locked ones, so the alerter never waits.
	MarkAlerted(tx *session.Tx, limit int) ([]Alerted, error)
}

// Alerted is what an alert needs to know of a new case.
type Alerted struct {
	Ref, Name, Reason, Cause, Owner string
}

// A Row is one case. admin.Case describes the fields.
type Row struct {
	Ref Ref
	Facts
	Name, Topic, ID, Type, Cause, Error string
	Owner, Reference, Source, TraceID   string
	Key                                 []byte
	NeedsPerson                         bool
	Attempts                            int
	Since                               time.Time
}

// Facts are all that decides which actions a case allows, so a preview can count by them.
type Facts struct {
	State  state.State
	Reason state.Reason
	Erased bool
	// Due means that a retry is running the message, or is about to.
	Due bool
	// These are as in the operation's row. Reported means that a worker's late report is yet to be weighed.
	Accepted, Local, InFlight, Reported, HookDue, Cancelled bool

	// Revised means that the case arose, or its state changed, after the person looked.
	Revised bool
	// Touched means that it was retried, or moved to another queue, after the person looked.
	Touched bool
	// WasInFlight means that its call was in flight when the person looked.
	WasInFlight bool
}

// Numbers returns the [Ref.Number] of each row.
func Numbers(rows []Row) []int64 {
	numbers := make([]int64, len(rows))
	for i, r := range rows {
		numbers[i] = r.Ref.Number()
	}
	return numbers
}

// Waiters are the messages that wait for a case.
type Waiters struct {
	First []Row
	// Last is the [Ref.Number] of the last one that was counted.
	Count, Last int64
}

// Bounds on [Waiters].
const (
	MaxListedWaiters  = 20
	MaxCountedWaiters = 100_000
)
