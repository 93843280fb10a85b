package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// Config is how [Do] retries. The zero value is [Interactive], for work that is not safe to repeat.
type Config struct {
	Policy Policy
	// Repeatable declares that doing the work twice is harmless.
	// Without it, only failures known to have had no effect are retried.
	Repeatable bool
	// OnFailure, if set, is told of each failed attempt and what the policy decided.
	// If it panics, that is logged to slog.Default() and changes nothing.
	OnFailure func(Failure, Decision)
}

// An Error is why [Do] gave up.
type Error struct {
	Stop     Stop
	Attempts int
	// Verdict is what [Classify] returns for this error: the verdict on Err, but ClassUnknown where
	// that would deny an effect that an earlier attempt may have had.
	Verdict Verdict
	// Err is the last attempt's error. After StopCancelled it wraps the context's error too.
	Err error
}

func (e *Error) Error() string {
	doubt := ""
	if e.Verdict.Class == ClassUnknown {
		doubt = "; the work may have happened"
	}
	return fmt.Sprintf("retry: stopped (%s) after attempt %d%s: %v", e.Stop, e.Attempts, doubt, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Do calls work until it returns nil or the policy stops it, and then returns an [*Error].
// It returns another error only for a faulty policy or a context that had ended, without calling work.
//
// The context's deadline counts as a business deadline, so Do never sleeps towards an attempt that
// it could not make. The policy limits when attempts begin; only ctx limits how long one runs.
// Work runs on the caller's goroutine, so its panic is the caller's.
func Do(ctx context.Context, cfg Config, work func(ctx context.Context) error) error {
	if err := cfg.Policy.Validate(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return Retryable(err)
	}
	p := cfg.Policy.orLimits(Interactive())
	p.Classifiers = append(slices.Clip(p.Classifiers), failedRead)
	f := Failure{Repeatable: cfg.Repeatable, First: time.Now()}
	f.Deadline, _ = ctx.Deadline()
	p.Budget.Deposit()
	doubt := false
	for {
		f.Attempt++
		if f.Err = work(ctx); f.Err == nil {
			return nil
		}
		f.Err = cmp.Or(unreadable(f.Err), f.Err)
		f.Now, f.Jitter = time.Now(), rand.Float64()
		d := p.Next(f)
		if d.Stop == "" && ctx.Err() != nil {
			d.Stop, d.Wait = StopCancelled, 0
		}
		// Withdrawing before the wait lets a caller who would get no retry fail now.
		if d.Stop == "" && d.Verdict.Class != ClassContention {
			if _, ok := p.Budget.Withdraw(ctx); !ok {
				d.Stop, d.Wait = StopBudget, 0
			}
		}
		cfg.report(ctx, f, d)
		if d.Stop == "" && !sleep(ctx, time.Until(f.Now.Add(d.Wait))) {
			d.Stop = StopCancelled
		}
		class := d.Verdict.Class
		if d.Stop == "" {
			doubt = doubt || class == ClassUnknown || class == ClassNone || class == ClassOutage
			continue
		}
		if d.Stop == StopUnknown || doubt && (class == ClassRetryable || class == ClassContention || class == ClassPermanent) {
			d.Verdict.Class = ClassUnknown
		}
		if d.Stop == StopCancelled {
			f.Err = fmt.Errorf("%w (%w)", f.Err, ctx.Err())
		}
		return &Error{Stop: d.Stop, Attempts: f.Attempt, Verdict: d.Verdict, Err: f.Err}
	}
}

func (cfg Config) report(ctx context.Context, f Failure, d Decision) {
	if cfg.OnFailure == nil {
		return
	}
	err := guard.Call("OnFailure", func() error {
		cfg.OnFailure(f, d)
		return nil
	})
	if failure, ok := errors.AsType[*guard.Failure](err); ok {
		slog.ErrorContext(ctx, "retry: "+failure.Summary, "stack", failure.Stack)
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}
