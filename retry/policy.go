package retry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Policy says which failures are retried, how often and for how long.
// Zero limits and waits are those of [Background], except in [Do], where they are those of [Interactive].
type Policy struct {
	// MaxAttempts counts the first attempt too, so 1 means no retry.
	MaxAttempts int
	// MaxElapsed is how long after the first attempt began another may begin.
	MaxElapsed time.Duration
	// Deadline is the business deadline: how long after the work was created it still makes sense.
	// Unlike MaxElapsed, it includes time spent in queues. Zero means none.
	Deadline time.Duration
	// BaseWait bounds the first wait. The bound doubles with each attempt, up to MaxWait,
	// and each wait is drawn from the upper half of its bound.
	BaseWait time.Duration
	// MaxWait is the cap. Only a Retry-After can make a wait longer.
	MaxWait time.Duration
	// Strict retries only what a wrapper or a rule lists. An unclassified error then goes to a person.
	Strict bool
	// Classifiers are asked in order, before the built-in rules.
	Classifiers []Classifier
	// Budget limits retries together with every other policy that has it. Nil means no budget.
	Budget *Budget
	// StopOnEmptyBudget makes stored work give up at once when the budget is empty,
	// instead of waiting for it until the time limit. [Do] always gives up at once.
	StopOnEmptyBudget bool
}

// Interactive is for work that someone is waiting for: 3 attempts within 5 seconds, with waits from 100ms up to 1s.
func Interactive() Policy {
	return Policy{MaxAttempts: 3, MaxElapsed: 5 * time.Second, BaseWait: 100 * time.Millisecond, MaxWait: time.Second}
}

// Background is for stored work: 25 attempts within 6 hours, with waits from 1s up to 10 minutes.
func Background() Policy {
	return Policy{MaxAttempts: 25, MaxElapsed: 6 * time.Hour, BaseWait: time.Second, MaxWait: 10 * time.Minute}
}

// Or returns p with its zero fields taken from defaults, and the classifiers of defaults after its own.
// A wait taken from defaults gives way to the one that p sets, if the two would cross.
func (p Policy) Or(defaults Policy) Policy {
	p = p.orLimits(defaults)
	p.Deadline = cmp.Or(p.Deadline, defaults.Deadline)
	p.Strict = p.Strict || defaults.Strict
	p.Classifiers = slices.Concat(p.Classifiers, defaults.Classifiers)
	p.Budget = cmp.Or(p.Budget, defaults.Budget)
	p.StopOnEmptyBudget = p.StopOnEmptyBudget || defaults.StopOnEmptyBudget
	return p
}

func (p Policy) orLimits(defaults Policy) Policy {
	p.MaxAttempts = cmp.Or(p.MaxAttempts, defaults.MaxAttempts)
	p.MaxElapsed = cmp.Or(p.MaxElapsed, defaults.MaxElapsed)
	if p.BaseWait == 0 {
		p.BaseWait = defaults.BaseWait
		if p.MaxWait > 0 {
			p.BaseWait = min(p.BaseWait, p.MaxWait)
		}
	}
	if p.MaxWait == 0 && defaults.MaxWait != 0 {
		p.MaxWait = max(defaults.MaxWait, p.BaseWait)
	}
	return p
}

// Validate reports every field that makes no sense.
func (p Policy) Validate() error {
	var errs []error
	if p.MaxAttempts < 0 {
		errs = append(errs, fmt.Errorf("retry: MaxAttempts is %d; use 1 for no retry, or 0 for the default (there is no unlimited)", p.MaxAttempts))
	}
	for _, f := range [...]struct {
		name  string
		value time.Duration
	}{{"MaxElapsed", p.MaxElapsed}, {"Deadline", p.Deadline}, {"BaseWait", p.BaseWait}, {"MaxWait", p.MaxWait}} {
		if f.value < 0 {
			errs = append(errs, fmt.Errorf("retry: %s is %v; use a positive duration, or 0 for the default", f.name, f.value))
		}
	}
	if p.MaxWait > 0 && p.BaseWait > p.MaxWait {
		errs = append(errs, fmt.Errorf("retry: BaseWait %v is above MaxWait %v; lower the one or raise the other", p.BaseWait, p.MaxWait))
	}
	if slices.ContainsFunc(p.Classifiers, func(c Classifier) bool { return c == nil }) {
		errs = append(errs, errors.New("retry: Classifiers has a nil entry; remove it"))
	}
	if p.Budget != nil && p.Budget.Name() == "" {
		errs = append(errs, errors.New("retry: Budget is a zero value; make it with NewBudget"))
	}
	return errors.Join(errs...)
}

// Window is the longest that the last attempt can begin after the first. Retention must outlast it.
// It does not depend on MaxAttempts above 1, since a Retry-After or an empty budget can lengthen any wait.
func (p Policy) Window() time.Duration {
	p = p.orLimits(Background())
	switch {
	case p.MaxAttempts == 1:
		return 0
	case p.Deadline > 0:
		return min(p.MaxElapsed, p.Deadline)
	}
	return p.MaxElapsed
}
