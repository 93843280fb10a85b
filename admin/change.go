package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// A change of cases takes four steps.
//
//  1. Fix a time. Triggers stamp a case whenever it arises or changes. A stamp is taken before its commit, so a dry run
//     first waits, for up to a second, for the transactions that have stamped something. If one stays open, it takes a
//     time just before that one began.
//  2. Plan. One snapshot counts the cases by their facts: the state, the reason, and whether they were stamped after
//     that time. The facts alone decide what is allowed. A dry run ends here, and returns the time as Outcome.At.
//  3. Confirm. The real run gets that time as Intent.Seen, and makes the same plan.
//  4. Change, 200 cases in each transaction. It has the store lock them, reads them again through the filter, applies
//     the action to those that still allow it, and writes their audit entries. The outcome counts a batch only after
//     its commit.
//
// AsPreviewed holds because every stamp up to the fixed time had committed before the dry run read anything. Whatever
// makes a case match a filter or allow an action later moves its stamp past that time, and step 4 skips such a case
// under its lock. So the set can only shrink. A discard goes through a key from its last message to its first, so
// wherever it stops, it has freed none that it has yet to reach.
//
// A pause or a replay has no stamp. Its confirmation looks in the audit log for a later decision on the same topic or
// consumer.

// An Intent goes with every change.
type Intent struct {
	// Who is the person, as authenticated by the caller. Empty means the database role.
	Who string
	// Why is required, except in a dry run. It is kept for ever and cannot be erased.
	Why string
	// DryRun counts what would change, and changes nothing.
	DryRun bool
	// Seen is the At of the [Detail] or the dry run that the person decided on. Only the cases that it counted
	// are changed, and only if they are still as they were, so a form sent twice cannot resend a payment twice.
	// Zero means now.
	Seen time.Time
	// Progress, if set, is called after each batch with how many cases have been looked at.
	Progress func(done, total int64)
}

func (in Intent) validate() error {
	switch {
	case strings.TrimSpace(in.Why) == "" && !in.DryRun:
		return invalidf("say why, for the audit log")
	case len(in.Why) > 2000 || len(in.Who) > 255:
		return invalidf("who and why may have at most 255 and 2,000 bytes")
	}
	return requireText(in.Who, in.Why)
}

func (in Intent) decision(action state.Action, firstEntry int64) audit.Decision {
	return audit.Decision{Action: action, Who: in.Who, Why: strings.TrimSpace(in.Why), First: firstEntry}
}

// A change is an action on cases, with its arguments. Once it is planned, Seen is the time as of which it judges them.
type change struct {
	Intent
	action state.Action
	// payload is a correction's, and resolution is what Resolve records.
	payload    []byte
	resolution Resolution
	// discard lets an erasure take messages that have not finished.
	discard bool
	// everyName has a clearing cover operations of all names.
	everyName bool
	// byDetail means that the filter picks by something that a retry or a move can change.
	byDetail bool
	// detail is what the audit log says of the arguments.
	detail map[string]string
}

// assumesNoEffect reports whether c is right only if an operation's call did not take effect.
func (c change) assumesNoEffect() bool {
	return c.action == state.Resend || c.action == state.Clear || c.action == state.Reopen || c.resolution.Failed
}

// removes reports whether c takes messages out of their key queues for good.
func (c change) removes() bool { return c.action == state.Discard || c.action == state.Erase }

// outdatedBy reports whether the preview may not have counted the case as it is now. A message can be removed
// although it has been retried since, or nobody could discard one that is retried every second.
func (c change) outdatedBy(f cases.Facts) bool {
	return f.Revised || f.Touched && (c.byDetail || !c.removes()) || f.WasInFlight && c.assumesNoEffect()
}

// changeCases plans c for the cases that f picks and, unless it is a dry run, carries the plan out.
func (a *Admin) changeCases(ctx context.Context, f Filter, c change) (Outcome, error) {
	out := a.outcome(c.action, c.Intent)
	if !f.narrows() && !f.All {
		return out, invalidf("the filter is empty, which never means all; name some cases, or ask for all outright")
	}
	if err := c.validate(); err != nil {
		return out, err
	}
	if _, err := f.validate(); err != nil {
		return out, err
	}
	p, err := a.planChange(ctx, f, c)
	if err != nil {
		return out, described(string(c.action), err)
	}
	if c.DryRun || p.allowed == 0 {
		return a.withDelays(ctx, p.report(out)), nil
	}
	run := a.newBulkRun(p)
	for _, q := range p.selections {
		if err := run.changeAll(ctx, q); err != nil {
			return run.out, fmt.Errorf("%s, after changing %d of %d: %w", c.action, run.out.Changed, p.allowed, err)
		}
	}
	return a.withDelays(ctx, run.out), nil
}

func (a *Admin) withDelays(ctx context.Context, out Outcome) Outcome {
	if len(out.Sample) > 0 && out.Action != Action(state.Dismiss) && out.Action != Action(state.Refuse) {
		// The change stands, even if this cannot be read.
		_ = a.db.Read(ctx, func(tx *session.Tx) (err error) {
			out.Delays, err = a.delays(tx, out.Sample...)
			return err
		})
	}
	return out
}
