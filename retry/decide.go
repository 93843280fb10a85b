package retry

import "time"

// A Stop is why work is not tried again. The values are stable, and fit for logs and labels.
type Stop string

// The reasons to stop.
const (
	StopPermanent   Stop = "permanent"
	StopNeedsPerson Stop = "needs_person" // by verdict, or unclassified under a strict policy
	StopUnknown     Stop = "unknown"      // it may have happened, and is not repeatable
	StopAttempts    Stop = "attempts"
	StopTimeLimit   Stop = "time_limit"
	StopDeadline    Stop = "deadline"
	StopBudget      Stop = "budget"
	StopCancelled   Stop = "cancelled" // the context of Do ended
)

// A Failure is a failed attempt. Its times must come from one clock.
type Failure struct {
	Err error
	// Attempt is the number of the attempt that failed, from 1.
	Attempt int
	// Repeatable is whether doing the work twice is harmless: it is a transaction that
	// deduplicates, it only reads, or its target deduplicates by key.
	Repeatable bool
	// Now is when the attempt failed.
	Now time.Time
	// First is when the first attempt began. Zero means Now.
	First time.Time
	// Created is when the work came to be, from which Policy.Deadline counts. Zero means First.
	Created time.Time
	// Deadline is this work's own business deadline, if it has one.
	Deadline time.Time
	// Jitter is a random number from 0 to 1, such as rand.Float64().
	Jitter float64
}

// A Decision is what follows a [Failure].
type Decision struct {
	// Stop is empty if the work is to be tried again, after Wait.
	Stop Stop
	Wait time.Duration
	// Verdict is the verdict on the error. After a stop at a limit it can still be ClassUnknown.
	Verdict Verdict
}

// Next decides what follows f, from its arguments alone. It does not touch the budget: the caller
// withdraws from that just before the retry. An outage counts as an attempt here, so a caller that
// pauses instead looks at the verdict first.
func (p Policy) Next(f Failure) Decision {
	p = p.orLimits(Background())
	v := Classify(f.Err, p.Classifiers...)
	if stop := p.stopFor(v.Class, f.Repeatable); stop != "" {
		return Decision{Stop: stop, Verdict: v}
	}
	if f.Attempt >= p.MaxAttempts {
		return Decision{Stop: StopAttempts, Verdict: v}
	}
	least, most := p.waits(f.Attempt, v)
	limit, stop := p.Limit(f)
	left := limit.Sub(f.Now)
	if least >= left {
		return Decision{Stop: stop, Verdict: v}
	}
	// Chance never decides whether there is another attempt, and the wait leaves it room to begin.
	if most >= left {
		most = least + (left-least)/2
	}
	wait := least
	if f.Jitter > 0 { // false for NaN
		wait += min(duration(min(f.Jitter, 1)*(most-least).Seconds()), most-least)
	}
	return Decision{Wait: wait, Verdict: v}
}

// Limit returns the time from which no attempt may begin, and whether that is StopTimeLimit or
// StopDeadline. It reads only the times in f. Stored work checks it when a retry falls due late.
func (p Policy) Limit(f Failure) (time.Time, Stop) {
	p = p.orLimits(Background())
	if f.First.IsZero() {
		f.First = f.Now
	}
	if f.Created.IsZero() {
		f.Created = f.First
	}
	limit, stop := f.First.Add(p.MaxElapsed), StopTimeLimit
	if at := f.Created.Add(p.Deadline); p.Deadline > 0 && !at.After(limit) {
		limit, stop = at, StopDeadline
	}
	if !f.Deadline.IsZero() && !f.Deadline.After(limit) {
		limit, stop = f.Deadline, StopDeadline
	}
	return limit, stop
}

func (p Policy) stopFor(class Class, repeatable bool) Stop {
	switch class {
	case ClassRetryable, ClassContention:
		return ""
	case ClassPermanent:
		return StopPermanent
	case ClassNeedsPerson:
		return StopNeedsPerson
	}
	switch {
	case !repeatable:
		return StopUnknown
	case p.Strict && class != ClassUnknown && class != ClassOutage:
		return StopNeedsPerson
	}
	return ""
}

// contentionWait is just enough to part two transactions that would collide again.
const contentionWait = 5 * time.Millisecond

// waits returns the range from which the wait after an attempt is drawn.
func (p Policy) waits(attempt int, v Verdict) (least, most time.Duration) {
	most = p.BaseWait
	if v.Class == ClassContention {
		most = min(most, contentionWait)
	}
	for n := 1; n < attempt && most > 0 && most < p.MaxWait; n++ {
		most += min(most, p.MaxWait-most)
	}
	if v.Class != ClassContention {
		least = most / 2
	}
	if v.After <= least {
		return least, most
	}
	// Callers that were all told the same time must not all come back at it.
	spread := v.After + min(v.After/10, p.MaxWait)
	if v.After <= p.MaxWait {
		spread = min(spread, p.MaxWait)
	}
	return v.After, max(most, spread, v.After) // spread may have overflowed
}
