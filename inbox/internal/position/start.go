// Package position decides where a consumer begins a partition, from its stored position and the group's commit.
// It has no I/O and no clock of its own.
//
// A position is stored after the effects that it covers and before its commit to Kafka. So whatever a restore
// takes away, the position is at or behind the effects, and a commit that was made from a later write proves the loss.
// To begin too early is safe, since claims drop what was applied. To begin too late loses messages.
package position

import (
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// Stored is a partition's position in the consumer's database.
type Stored struct {
	transport.Position
	TopicID string
	// Floor is where reading began. What lies before it may have taken effect without a claim.
	Floor int64
	// Chosen means that the consumer had read nothing before Floor. Otherwise it took over a commit there.
	Chosen bool
	// Serial rises with every write, wherever Next goes.
	Serial int64
	// Since is when the first one was written.
	Since time.Time
	// InStep means that the group's commit has been at Next, or behind it, in the database's present incarnation.
	// Only then can a commit that is ahead be trusted to cover effects that the database has.
	InStep bool
}

// Facts are what is known when a partition is assigned. Log must be read before the others.
type Facts struct {
	Owner Owner
	Log   transport.Log
	// Stored is nil if the consumer has no position for this group and cluster.
	Stored *Stored
	// Now is the database's clock.
	Now time.Time

	// The rest matters only without a position.

	// RestorePoint is that of a recent loss, or zero.
	RestorePoint time.Time
	// Reached is an offset that the database shows to have been reached before positions were stored, or nil.
	Reached *int64
	// ClaimsFrom is the time of the topic's oldest claim from before positions were stored, or zero.
	ClaimsFrom time.Time
	// ReadingSince is when the consumer began the topic in another cluster, or with fewer partitions, or zero.
	ReadingSince time.Time
}

// Kafka answers questions about a partition, as [transport.Assigned] does.
type Kafka interface {
	FirstOffset() int64
	OffsetAt(time.Time) int64
	Validate(transport.Position) int64
}

// A Reason is why a partition begins where it does.
type Reason int

// The reasons.
const (
	Resumed   Reason = iota // at the stored position
	First                   // where the settings say
	Inherited               // at a commit, for want of a position
	Followed                // at a commit of a person's or of the previous release
	WentBack                // before the commit, as the database lacks or may lack what that covers
	Remade                  // at the start of a topic that was made anew
	Truncated               // where the log lost its tail
)

// A Start is how a partition begins.
type Start struct {
	// Stored is to be stored before anything is consumed or committed.
	Stored
	Reason Reason
	// Loss means that the database has lost a write. That must be recorded first.
	Loss bool
	// Yield means that the commit is that of a senior party, which may be away only for a deploy.
	Yield bool
}

// A commit is the group's commit, as it bears on one owner.
type commit int

const (
	none      commit = iota
	own              // ours, on this log
	unmarked         // a person's, another client's, or one that was carried over from another cluster
	renamed          // another consumer's in our schema
	strangers        // another schema's
)

func (f *Facts) commit() (commit, mark) {
	m, marked := markOf(f.Log.Commit)
	switch {
	case f.Log.Commit == nil:
		return none, m
	case !marked:
		return unmarked, m
	case m.schema != hash(f.Owner.Schema):
		return strangers, m
	case m.consumer != hash(f.Owner.Consumer):
		return renamed, m
	case m.log == logHash(f.Log):
		return own, m
	case f.Stored == nil:
		return unmarked, m
	}
	return none, m // it came late, and is about the topic that had this name before
}

func (f *Facts) remade() bool {
	return f.Stored.TopicID != f.Log.TopicID && f.Stored.TopicID != "" && f.Log.TopicID != ""
}

// Decide returns how the partition begins.
func Decide(f Facts, k Kafka) (s Start) {
	kind, m := f.commit()
	if f.Stored == nil {
		s = f.first(k, kind, m)
	} else {
		s = f.resume(k, kind, m)
	}
	if kind == own {
		s.Serial = max(s.Serial, m.serial) // so that the same mark proves nothing a second time
	}
	s.Serial++
	s.TopicID, s.Floor = f.Log.TopicID, min(s.Floor, s.Next)
	s.InStep = f.Log.Commit != nil && f.Log.Commit.Next == s.Next
	s.Yield = (kind == renamed || kind == strangers) && m.since <= s.Since.UnixMilli()
	return s
}

func at(offset int64) transport.Position {
	return transport.Position{Next: offset, Epoch: transport.NoEpoch}
}

func (f *Facts) resume(k Kafka, kind commit, m mark) Start {
	s := Start{Stored: *f.Stored, Loss: kind == own && m.serial > f.Stored.Serial}
	if f.remade() {
		s.Position, s.Chosen, s.Reason = at(0), true, Remade
		return s
	}
	if valid := k.Validate(s.Position); valid < s.Next {
		if valid <= f.Log.Start {
			// Nothing shows where the logs part. New records can lie below the floor only if they are younger than it.
			valid = min(s.Next, max(f.Log.Start, min(s.Floor, k.OffsetAt(s.Since))))
		}
		s.Position, s.Reason = at(valid), Truncated
	}
	switch c := f.Log.Commit; {
	case kind == unmarked && c.Next < s.Next:
		s.Position, s.Reason = at(c.Next), Followed
	case s.Loss && c.Next < s.Next: // a reset or a truncation is among what was lost
		s.Position, s.Reason = at(c.Next), WentBack
	case s.Reason == Truncated:
	case kind == unmarked && c.Next > s.Next && s.InStep && k.Validate(c.Position) == c.Next:
		s.Position, s.Reason = at(c.Next), Followed
	case s.Loss, kind == unmarked && c.Next > s.Next:
		s.Reason = WentBack
	}
	return s
}

// margin is for clocks that differ, and for records whose times are a little out of order.
const margin = time.Minute

func (f *Facts) first(k Kafka, kind commit, m mark) Start {
	s := Start{Stored: Stored{Since: f.Now}, Reason: Inherited}
	c := f.Log.Commit
	switch {
	case kind == own:
		s.Loss, s.Reason, s.Since, s.Chosen = true, WentBack, time.UnixMilli(m.since), m.chosen
		if s.Position = at(m.floor); !m.chosen {
			s.Next = min(s.Next, f.beforePositions(k))
		}
	case kind == unmarked && !f.RestorePoint.IsZero() && (f.Reached != nil || !f.ClaimsFrom.IsZero()):
		if s.Position = at(min(c.Next, f.beforePositions(k))); s.Next < c.Next {
			s.Reason = WentBack
		}
	case kind == unmarked, kind == renamed:
		s.Position = at(c.Next)
	default:
		s.Position, s.Reason, s.Chosen = at(k.FirstOffset()), First, true
		if !f.ReadingSince.IsZero() {
			s.Next = min(s.Next, k.OffsetAt(f.ReadingSince.Add(-margin)))
		}
	}
	if s.Reason != First && (s.Next > f.Log.End || k.Validate(c.Position) < min(s.Next, c.Next)) {
		s.Position, s.Reason = at(min(s.Next, f.Log.End, f.claimed(k))), Truncated
	}
	s.Floor = s.Next
	return s
}

// beforePositions returns an offset that is no later than where the consumer stood in a backup without positions.
func (f *Facts) beforePositions(k Kafka) int64 {
	switch {
	case f.Reached != nil:
		return *f.Reached
	case !f.ClaimsFrom.IsZero():
		return f.claimed(k)
	case f.RestorePoint.IsZero():
		return f.Log.Start
	}
	// It had applied nothing. The settings alone may say "latest", which would skip all that was lost.
	return min(k.FirstOffset(), k.OffsetAt(f.RestorePoint.Add(-margin)))
}

// claimed returns the offset from which claims tell what was applied. The newest claim would not do, since
// partitions lag by different amounts.
func (f *Facts) claimed(k Kafka) int64 {
	if f.ClaimsFrom.IsZero() {
		return f.Log.Start
	}
	return k.OffsetAt(f.ClaimsFrom)
}

// Reached returns the offset before which this database has dealt with every record, or -1 if that is not known.
// It is for a partition that another member may own.
func Reached(f Facts) int64 {
	kind, _ := f.commit()
	switch s := f.Stored; {
	case s == nil && kind == unmarked && f.RestorePoint.IsZero():
		return f.Log.Commit.Next
	case s == nil, f.remade():
		return -1
	case kind == unmarked && s.InStep && f.Log.Commit.Next <= f.Log.End:
		return max(s.Next, f.Log.Commit.Next)
	default:
		return s.Next
	}
}
