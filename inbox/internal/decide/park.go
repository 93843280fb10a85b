package decide

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// A Parking is why a message cannot be applied now, and what becomes of it.
type Parking struct {
	// Reason makes the message a dead letter. Without one it runs again after Wait.
	Reason state.Reason
	Wait   time.Duration
	// Attempted counts an attempt, and adds it to the history.
	Attempted bool
	// Stalled means that its handler met a fault of the deployment, which costs no attempt.
	Stalled     bool
	Error, Code string
	// Operation and OperationKey name what the message waits for, if anything.
	Operation, OperationKey string
}

// State returns what p makes of a message. A nil p is for one that is only behind another.
func (p *Parking) State() state.State {
	switch {
	case p == nil:
		return state.Queued
	case p.Reason != "":
		return state.Dead
	case p.Operation != "":
		return state.Waiting
	case p.Attempted, p.Stalled:
		return state.Retrying
	}
	return state.Queued
}

// Ran reports whether p follows a run of the handler.
func (p *Parking) Ran() bool { return p != nil && (p.Attempted || p.Operation != "") }

// A Message is a message's retry policy, and how far the message has got under it.
type Message struct {
	Policy retry.Policy
	// Time is the message's own, and Deadline its business deadline. Either may be zero.
	Time, Deadline time.Time
	// NoDeadline lifts that deadline and the policy's, as a redrive does.
	NoDeadline bool
	// Failures counts the failed attempts since the last redrive, and FailingFor is the time since the first of them.
	Failures   int
	FailingFor time.Duration
}

// A Moment is the inputs to a decision that do not come from the message.
type Moment struct {
	Now time.Time
	// Jitter is a random number from 0 to 1.
	Jitter float64
	// Poll is how often the inbox looks for due retries.
	Poll time.Duration
}

func (m Message) attempt(at Moment) (retry.Policy, retry.Failure) {
	f := retry.Failure{Attempt: m.Failures + 1, Repeatable: true, Now: at.Now, First: at.Now.Add(-m.FailingFor),
		Created: m.Time, Deadline: m.Deadline, Jitter: at.Jitter}
	if m.NoDeadline {
		m.Policy.Deadline, f.Deadline = 0, time.Time{}
	}
	return m.Policy, f
}

// Bounds on how long a message waits for an operation before it looks again by itself.
const (
	usualOperationWait = 30 * time.Second
	maxOperationWait   = 5 * time.Minute
)

// Park says what follows a failure for which m is to blame.
func Park(m Message, f *Failure, at Moment) *Parking {
	p := &Parking{Error: f.Err.Error(), Code: f.Code}
	if w := f.Waiting(); w != nil {
		p.Operation, p.OperationKey, p.Wait = w.Operation, w.Key, usualOperationWait
		if w.After > 0 {
			p.Wait = min(max(w.After, at.Poll), maxOperationWait)
		}
		return p
	}
	p.Attempted = true
	if errors.Is(f.Err, outbox.ErrUndecodable) {
		p.Reason = state.DeadUndecodable
		return p
	}
	policy, attempt := m.attempt(at)
	attempt.Err = f.Err
	decision := policy.Next(attempt)
	p.Code, p.Wait, p.Reason = cmp.Or(p.Code, decision.Verdict.Code), decision.Wait, reasonFor(decision.Stop)
	return p
}

// maxStallWait bounds how long a message waits after its deployment has been fixed.
const maxStallWait = 30 * time.Second

// Stall says what follows a fault of the deployment, for a message that has met so many in a row before.
// Such an error can also come from the message's own data, so the message backs off, and never gives up.
func Stall(stalls int, f *Failure, at Moment) *Parking {
	first := float64(4 * at.Poll)
	wait := min(first*math.Pow(1.5, float64(min(stalls, 50))), max(float64(maxStallWait), first))
	return &Parking{Stalled: true, Error: f.Err.Error(), Wait: time.Duration(wait * (1 - at.Jitter/2))}
}

func reasonFor(stop retry.Stop) state.Reason {
	switch stop {
	case "":
		return ""
	case retry.StopAttempts:
		return state.DeadAttempts
	case retry.StopTimeLimit:
		return state.DeadTimeLimit
	case retry.StopDeadline:
		return state.DeadDeadline
	}
	return state.DeadPermanent
}

// Overdue returns a dead letter if m's business deadline has passed, or else nil.
func Overdue(m Message, now time.Time) *Parking {
	deadline := m.Deadline
	if after := m.Policy.Deadline; after > 0 && !m.Time.IsZero() && (deadline.IsZero() || m.Time.Add(after).Before(deadline)) {
		deadline = m.Time.Add(after)
	}
	if m.NoDeadline || deadline.IsZero() || now.Before(deadline) {
		return nil
	}
	return &Parking{Reason: state.DeadDeadline,
		Error: "its deadline passed at " + deadline.UTC().Format(time.RFC3339) + "; redrive it to apply it all the same"}
}

// EmptyBudget says what follows when the retry budget cannot pay for m's retry until after refill.
// The result is a dead letter, or else only its Wait is set.
func EmptyBudget(m Message, lastError string, refill time.Duration, at Moment) *Parking {
	policy, attempt := m.attempt(at)
	limit, _ := policy.Limit(attempt)
	left := limit.Sub(at.Now)
	if policy.StopOnEmptyBudget || left <= 0 {
		return &Parking{Reason: state.DeadBudget,
			Error: "the retry budget of " + policy.Budget.Name() + " is empty; the last error was: " + lastError}
	}
	// The longer it has waited, the less often it asks, so that many such messages do not keep the database busy.
	spread := min(max(refill, m.FailingFor/4, at.Poll), time.Minute)
	return &Parking{Wait: min(refill+time.Duration(at.Jitter*float64(spread)), left)}
}

// Crashed returns a dead letter if the process has died limit times while the message ran as a suspect, or else nil.
func Crashed(crashes, limit int) *Parking {
	if crashes < limit {
		return nil
	}
	return &Parking{Reason: state.DeadCrashed,
		Error: fmt.Sprintf("the process died %d times while this message's handler was running, the last time with no other; fix the handler, then redrive", crashes)}
}

// Unhandled returns the dead letter of a message that no replica has a handler for.
func Unhandled(eventType string) *Parking {
	return &Parking{Reason: state.DeadUndecodable, Code: "unhandled",
		Error: fmt.Sprintf("%s for type %q; deploy one and redrive the message, or discard it", state.NoHandler, eventType)}
}

// TooOld returns the dead letter of a parked message whose id has only now been found, and may have been purged.
func TooOld(id string) *Parking {
	return &Parking{Reason: state.DeadTooOld,
		Error: fmt.Sprintf("its id is %q, and it is older than what the inbox remembers; redrive it if it was never applied, or else discard it", id)}
}

// Moved returns the dead letter of a parked message that was this shard's, and is now another's.
// That one has passed it over, so to drop it would lose it.
func Moved(shard string) *Parking {
	return &Parking{Reason: state.DeadPermanent, Code: "moved",
		Error: fmt.Sprintf("it was parked before its key moved to shard %s; replay it there, and then discard it here", shard)}
}
