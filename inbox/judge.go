package inbox

import (
	"errors"
	"math/rand/v2"
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// Bounds on how long a message waits for an operation before it looks again by itself.
const (
	usualOperationWait = 30 * time.Second
	maxOperationWait   = 5 * time.Minute
)

// judge decides what follows a failure of d alone. p is its parked row, or nil on the first attempt.
func (in *Inbox) judge(d *delivery, f *failure, p *inboxstore.Parked) *inboxstore.Setback {
	if c := conflictIn(f.err); c != nil {
		return c.setback()
	}
	b := &inboxstore.Setback{Error: f.err.Error(), Code: f.code}
	if w := waitingIn(f.err); w != nil {
		b.Operation, b.OperationKey, b.Wait = w.Operation, w.Key, usualOperationWait
		if w.After > 0 {
			b.Wait = min(max(w.After, in.cfg.PollInterval), maxOperationWait)
		}
		return b
	}
	b.Attempted = true
	if errors.Is(f.err, ErrUndecodable) {
		b.Reason = inboxstore.ReasonUndecodable
		return b
	}
	policy, course := d.course(p)
	course.Err = f.err
	decision := policy.Next(course)
	if b.Code == "" {
		b.Code = decision.Verdict.Code
	}
	b.Wait, b.Reason = decision.Wait, reasonFor(decision.Stop)
	return b
}

// course returns d's policy and how far d has got under it. A redrive starts afresh.
func (d *delivery) course(p *inboxstore.Parked) (retry.Policy, retry.Failure) {
	policy := d.route.Retry
	f := retry.Failure{Attempt: 1, Repeatable: true, Now: time.Now(), Created: d.Time, Deadline: d.Deadline, Jitter: rand.Float64()}
	if p != nil {
		f.Attempt, f.First = p.Attempts-p.Forgiven+1, f.Now.Add(-p.Failing)
	}
	if d.untimed {
		policy.Deadline, f.Deadline = 0, time.Time{}
	}
	return policy, f
}

func reasonFor(stop retry.Stop) inboxstore.Reason {
	switch stop {
	case "":
		return ""
	case retry.StopAttempts:
		return inboxstore.ReasonAttempts
	case retry.StopTimeLimit:
		return inboxstore.ReasonTimeLimit
	case retry.StopDeadline:
		return inboxstore.ReasonDeadline
	}
	return inboxstore.ReasonPermanent
}
