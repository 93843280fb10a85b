// Package spread decides which of the fleets that stand by an outbox should hold its lease. It does no I/O and reads no clock.
//
// Each outbox ranks the processes by a hash, so that all agree without talking, and one that comes or goes moves only its own
// outboxes. The rank is only advice: the lease alone says who may publish.
package spread

import (
	"bytes"
	"crypto/sha256"
	"time"

	"github.com/google/uuid"
)

// A fleet's instance has a UUID of version 8, whose first half stands for its process. A lone relay's is of version 4.
const version, processBytes = 8, 8

// ID returns the id of one of a process's instances. Both arguments are random.
func ID(process, instance uuid.UUID) uuid.UUID {
	copy(instance[:processBytes], process[:])
	instance[6] = instance[6]&0x0f | version<<4
	return instance
}

// Siblings reports whether two instances are in one process, as when two entries of its list lead to one outbox.
func Siblings(a, b uuid.UUID) bool { return bytes.Equal(a[:processBytes], b[:processBytes]) }

// A View is how an outbox's lease stands.
type View struct {
	Outbox string
	// Holder is the last to hold it, or zero if that gave it up. Vacant means that it has run out.
	Holder uuid.UUID
	Vacant bool
	// Peers are the other instances that are running without a fault.
	Peers []uuid.UUID
}

// first returns the instance of the highest rank, among self and the fleets' peers but for except.
func (v View) first(self, except uuid.UUID) uuid.UUID {
	rank := func(id uuid.UUID) []byte {
		sum := sha256.Sum256(append(id[:processBytes:processBytes], v.Outbox...))
		return append(sum[:], id[:]...)
	}
	best := self
	for _, id := range v.Peers {
		if id.Version() == version && id != except && bytes.Compare(rank(id), rank(best)) > 0 {
			best = id
		}
	}
	return best
}

const (
	// takeAfter is how many ticks a vacant lease is left to an instance of higher rank.
	takeAfter = 1.5
	// settleAfter is how many ticks such an instance must have been well before it is given the lease.
	settleAfter = 5
	// Each time that the lease soon comes back from the same instance, that wait grows by distrust, up to maxWait.
	distrust      = 8
	soon, maxWait = 10 * time.Minute, time.Hour
)

// A Candidate is one instance's memory of one outbox.
type Candidate struct {
	Self uuid.UUID
	// Tick is the time between two views.
	Tick time.Duration

	vacantSince time.Time
	// heir has ranked first since heirSince, while Self held the lease.
	heir      uuid.UUID
	heirSince time.Time
	// The lease was last given to givenTo at givenAt, after a wait of waited.
	givenTo uuid.UUID
	givenAt time.Time
	waited  time.Duration
}

// Take reports whether a standby should try to take the lease. One that is not well goes after all that are.
func (c *Candidate) Take(v View, well bool, now time.Time) bool {
	c.heir = uuid.Nil
	if !v.Vacant {
		c.vacantSince = time.Time{}
		return v.Holder == c.Self
	}
	if c.vacantSince.IsZero() {
		c.vacantSince = now
	}
	turn := time.Duration(takeAfter * float64(c.Tick))
	switch {
	case !well && len(v.Peers) > 0:
		turn *= 2
	case v.first(c.Self, v.Holder) == c.Self: // a holder that let its lease run out may be dead, though its row is fresh
		turn = 0
	}
	return now.Sub(c.vacantSince) >= turn
}

// HandOver reports whether the holder should drain and give up the lease.
func (c *Candidate) HandOver(v View, now time.Time) bool {
	c.vacantSince = time.Time{}
	first := v.first(c.Self, uuid.Nil)
	if Siblings(first, c.Self) {
		c.heir = uuid.Nil
		return false
	}
	if first != c.heir {
		c.heir, c.heirSince = first, now
	}
	wait := settleAfter * c.Tick
	if first == c.givenTo && c.heirSince.Sub(c.givenAt) < soon {
		wait = min(distrust*c.waited, maxWait)
	}
	if now.Sub(c.heirSince) < wait {
		return false
	}
	c.heir, c.givenTo, c.givenAt, c.waited = uuid.Nil, first, now, wait
	return true
}
