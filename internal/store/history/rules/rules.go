// Package rules decides whether a database is the one that its schema last worked in, and whether it has lost commits.
// It does no I/O and reads no clock.
package rules

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
)

const (
	// StaleAfter is how far a new timeline may lag before it is taken for a backup, and not a standby.
	StaleAfter = 5 * time.Minute
	// VouchWait is how long workers have to vouch for a failover. After it, the failover counts as a loss.
	VouchWait = time.Minute
	// ConsumerWait is how long consumers have to look at Kafka after a restart that nobody vouches for.
	ConsumerWait = 10 * time.Second
	// KeepPulses is how long a process's last write is remembered.
	KeepPulses = time.Hour
	// aliveFor is how long after its last write a process counts as running.
	aliveFor = 15 * time.Second
)

// A Role is what a process does.
type Role string

// The roles. Only a worker calls outside systems.
const (
	Relay    Role = "relay"
	Consumer Role = "consumer"
	Worker   Role = "worker"
)

// An Arrival is how an incarnation began. That of an adoption is its [state.Adoption].
type Arrival string

// The arrivals that need no person.
const (
	FirstUse Arrival = "first_use"
	Restart  Arrival = "restart"
	Upgrade  Arrival = "upgrade"
	Failover Arrival = "failover"
)

// A Record is the row of postroom.history, which describes the fields.
type Record struct {
	Timeline                                       int64
	Arrival                                        Arrival
	Since, RestorePoint, UndecidedUntil, AdoptedAt time.Time
	Vouched, Unvouchable, Clone, Lossless          bool
}

// Here is what the server says of itself.
type Here struct {
	Now      time.Time
	SchemaID string
	// Timeline is 0 if the server does not tell.
	Timeline int64
	// Elsewhere and Upgraded compare the location with the recorded one.
	Elsewhere, Upgraded bool
	// LastPulse is the newest write of any process.
	LastPulse time.Time
	// OldWorkers means that workers which keep no pulse were running then.
	OldWorkers bool
}

// A Pulse is a process's last write, as the database has it.
type Pulse struct {
	Process string
	Role    Role
	SeenAt  time.Time
	Stopped bool
}

// A Loss means that commits made between RestorePoint and DetectedAt may be gone.
type Loss struct {
	// ID is the incarnation that found it.
	ID                       string
	DetectedAt, RestorePoint time.Time
	Evidence                 state.Evidence
}

// A Memory is what a process knows of its last acknowledged write. It is empty but for Process before the first.
type Memory struct {
	Process, SchemaID, Incarnation string
	SeenAt                         time.Time
	// WorkMissing means that the process has looked for another of its writes, and not found it.
	WorkMissing bool
}

// A Database is all that the rules read and change.
type Database struct {
	Here Here
	Record
	// Incarnation is empty from a change until [Database.Check] or [Database.Adopt] accepts it.
	Incarnation string
	Pulses      []Pulse
	// Losses has the oldest first.
	Losses []Loss
}

// Unadopted says why the database needs a person, as far as the process with this memory can tell.
func (d *Database) Unadopted(m Memory) state.Unadopted {
	// A process that lost contact when the pulse ends shows that the time since was an outage, and not lost work.
	lag := d.Here.Now.Sub(d.Here.LastPulse)
	if m.SchemaID == d.Here.SchemaID && m.SeenAt.After(d.Here.LastPulse.Add(-aliveFor)) {
		lag = m.SeenAt.Sub(d.Here.LastPulse)
	}
	switch {
	case d.Clone:
		return state.Clone
	case d.Here.Elsewhere:
		return state.Elsewhere
	case d.NewTimeline() && lag > StaleAfter && d.ran(d.Here.LastPulse, Relay, Consumer, Worker):
		return state.Stale
	}
	return ""
}

// NewTimeline reports whether the database was promoted or recovered since the last check.
func (d *Database) NewTimeline() bool {
	return d.Arrival != "" && !d.Here.Upgraded && d.Here.Timeline != 0 && d.Here.Timeline != d.Timeline
}

// ran reports whether a process in one of the roles was running at a time, and has not written in this incarnation.
func (d *Database) ran(at time.Time, roles ...Role) bool {
	return slices.ContainsFunc(d.Pulses, func(p Pulse) bool {
		return !p.Stopped && slices.Contains(roles, p.Role) && p.SeenAt.After(at.Add(-aliveFor)) && (d.Incarnation == "" || p.SeenAt.Before(d.Since))
	})
}

// Undecided reports whether it is still open whether commits were lost.
func (d *Database) Undecided() bool { return !d.UndecidedUntil.IsZero() }

// Check is a process's look at the database. Unless that is unadopted, it begins the incarnation token if the last
// one has ended, weighs what the process remembers, and settles what can be settled. The process then writes its pulse.
func (d *Database) Check(m Memory, token string) state.Unadopted {
	if why := d.Unadopted(m); why != "" {
		return why
	}
	if d.Incarnation == "" {
		d.arrive(token)
	}
	if m.SchemaID == d.Here.SchemaID && m.Incarnation != d.Incarnation {
		d.weigh(m)
	}
	d.settle()
	return ""
}

func (d *Database) arrive(token string) {
	arrival := Restart
	switch {
	case d.Arrival == "":
		arrival = FirstUse
	case d.NewTimeline(), d.Arrival == Failover && d.Undecided():
		arrival = Failover
	case d.Here.Upgraded:
		arrival = Upgrade
	}
	unvouchable := d.Here.OldWorkers || d.Undecided() && d.Unvouchable
	d.begin(arrival, token)
	d.Unvouchable = unvouchable
	switch {
	case arrival == Failover && !d.Lossless:
		d.UndecidedUntil = d.Since.Add(VouchWait)
	case d.ran(d.RestorePoint, Consumer):
		d.UndecidedUntil = d.Since.Add(ConsumerWait)
	}
}

func (d *Database) begin(arrival Arrival, token string) {
	if !d.Undecided() { // or else the earlier question is still open
		d.RestorePoint = d.Here.LastPulse
	}
	// The new server's clock may be behind the old one's.
	d.Since = later(d.Here.Now, d.Here.LastPulse.Add(time.Microsecond))
	if d.Here.Timeline != 0 {
		d.Timeline = d.Here.Timeline
	}
	d.Arrival, d.Incarnation, d.UndecidedUntil, d.Vouched, d.Unvouchable = arrival, token, time.Time{}, false, false
}

// weigh looks for the last write that the process made in an earlier incarnation.
func (d *Database) weigh(m Memory) {
	var found time.Time
	if i := slices.IndexFunc(d.Pulses, func(p Pulse) bool { return p.Process == m.Process }); i >= 0 {
		found, d.Pulses[i].SeenAt = d.Pulses[i].SeenAt, d.Since
	}
	expired := found.IsZero() && m.SeenAt.Before(d.Here.LastPulse.Add(-KeepPulses))
	// In a move, an idle process keeps its pulse in the old database after the last row was copied.
	excused := expired || d.Arrival == Arrival(state.AsMoved)
	if m.WorkMissing || found.Before(m.SeenAt) && !excused {
		d.Lose(state.WriteMissing, time.Time{})
	} else if found.After(d.RestorePoint.Add(-aliveFor)) {
		d.Vouched = true
	}
}

func (d *Database) settle() {
	mustVouch := d.Arrival == Failover && !d.Lossless
	vouched := d.Vouched && (!mustVouch || !d.Unvouchable && !d.ran(d.RestorePoint, Worker))
	switch loss := d.loss(); {
	case vouched && loss != nil && loss.Evidence == state.Unvouched && d.Here.Now.Before(d.Since.Add(KeepPulses)):
		d.Losses = slices.DeleteFunc(d.Losses, func(l Loss) bool { return l.ID == d.Incarnation })
	case !d.Undecided():
	case vouched, !mustVouch && !d.Here.Now.Before(d.UndecidedUntil):
		d.UndecidedUntil = time.Time{}
	case mustVouch && (d.Unvouchable || !d.Here.Now.Before(d.UndecidedUntil)):
		d.Lose(state.Unvouched, time.Time{})
	}
}

func (d *Database) loss() *Loss {
	if i := slices.IndexFunc(d.Losses, func(l Loss) bool { return l.ID == d.Incarnation }); i >= 0 {
		return &d.Losses[i]
	}
	return nil
}

// Lose records the incarnation's loss, or adds to it. Unless it is zero, before is a time that the restore point is not after.
func (d *Database) Lose(evidence state.Evidence, before time.Time) {
	if d.Arrival == Upgrade && evidence == state.OffsetAhead && d.Here.Now.Before(d.Since.Add(KeepPulses)) {
		d.MarkClone() // pg_upgrade loses nothing, so this is a rehearsal beside the original
		return
	}
	if d.loss() == nil {
		d.Losses = append(d.Losses, Loss{d.Incarnation, later(d.Here.Now, d.Since), d.RestorePoint, evidence})
	}
	loss := d.loss()
	if loss.Evidence == state.Unvouched {
		loss.Evidence = evidence
	}
	if !before.IsZero() && before.Before(loss.RestorePoint) {
		loss.RestorePoint = before
	}
	d.UndecidedUntil = time.Time{}
}

// MarkClone ends the incarnation, and has the database wait for a person.
func (d *Database) MarkClone() { d.Clone, d.Incarnation = true, "" }

// An Objection is why an adoption should not be made, or empty.
type Objection string

// The objections.
const (
	AdoptedAlready Objection = "it has been adopted so already"
	AdoptedSince   Objection = "it has been adopted since you looked; look again"
	AtWork         Objection = "processes are at work in it, as in an original; stop them, or force the adoption"
)

// Objects says what speaks against adopting the database so.
func (d *Database) Objects(as state.Adoption) Objection {
	// A clone that passed for a failover or an upgrade is at work too, but has only just begun.
	suspect := (d.Arrival == Failover || d.Arrival == Upgrade) && d.Here.Now.Before(d.Since.Add(KeepPulses))
	switch {
	case d.Incarnation == "":
	case d.Arrival == Arrival(as):
		return AdoptedAlready
	case as == state.AsCopy && !suspect && slices.ContainsFunc(d.Pulses, func(p Pulse) bool {
		return !p.Stopped && !p.SeenAt.Before(d.Since) && p.SeenAt.After(d.Here.Now.Add(-aliveFor))
	}):
		return AtWork
	}
	return ""
}

// Adopt takes a person's word for what the database is, and begins the incarnation token.
func (d *Database) Adopt(as state.Adoption, token string) {
	// Processes that have worked since the data came back have moved the pulse.
	worked, point := d.Arrival != "" && !d.Here.Elsewhere && (d.Incarnation != "" || d.Clone), d.RestorePoint
	d.begin(Arrival(as), token)
	if worked {
		d.RestorePoint = point
	}
	d.Clone, d.AdoptedAt, d.Here.Elsewhere, d.Here.Upgraded = false, d.Since, false, false
	switch as {
	case state.AsRestored:
		d.Lose(state.Restored, time.Time{})
	case state.AsCopy:
		d.Losses, d.Lossless, d.AdoptedAt = nil, false, time.Time{}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
