package retry_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/retry"
)

func TestDo(t *testing.T) {
	dry := retry.Policy{MaxAttempts: 9}
	for name, c := range map[string]struct {
		cfg         retry.Config
		burst       int
		timeout     time.Duration
		cancelAfter time.Duration
		errs        []error // one for each attempt that is expected
		stop        retry.Stop
		class       retry.Class
		least, most time.Duration
	}{
		"succeeds after retries": {errs: []error{errDial, errDial, nil}, least: 150 * time.Millisecond, most: 300 * time.Millisecond},
		"runs out of attempts":   {errs: []error{errDial, errDial, errDial}, stop: retry.StopAttempts, class: retry.ClassRetryable, most: 300 * time.Millisecond},
		"may have happened":      {errs: []error{errRead}, stop: retry.StopUnknown, class: retry.ClassUnknown},
		"unclassified":           {errs: []error{errOdd}, stop: retry.StopUnknown, class: retry.ClassUnknown},
		"refused":                {errs: []error{retry.Permanent(errOdd)}, stop: retry.StopPermanent, class: retry.ClassPermanent},
		"doubt outlives a refusal": {cfg: retry.Config{Repeatable: true}, errs: []error{errRead, errDial, errDial},
			stop: retry.StopAttempts, class: retry.ClassUnknown, most: 300 * time.Millisecond},
		"heeds Retry-After":             {errs: []error{retry.After(errOdd, 2*time.Second), nil}, least: 2 * time.Second, most: 2200 * time.Millisecond},
		"Retry-After past the deadline": {timeout: time.Second, errs: []error{retry.After(errOdd, 2*time.Second)}, stop: retry.StopDeadline, class: retry.ClassRetryable},
		"cancelled while waiting":       {cancelAfter: time.Millisecond, errs: []error{errDial}, stop: retry.StopCancelled, class: retry.ClassRetryable, most: time.Millisecond},
		"empty budget stops at once": {cfg: retry.Config{Policy: dry}, burst: 1, errs: []error{errDial, errDial},
			stop: retry.StopBudget, class: retry.ClassRetryable, most: 100 * time.Millisecond},
		"contention is free": {burst: 1, errs: []error{sqlError("40001"), sqlError("40001"), nil}, most: 15 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if c.cancelAfter > 0 {
					time.AfterFunc(c.cancelAfter, cancel)
				}
				if c.timeout > 0 {
					var stop context.CancelFunc
					ctx, stop = context.WithTimeout(ctx, c.timeout)
					defer stop()
				}
				if c.burst > 0 {
					c.cfg.Policy.Budget = newBudget(t, retry.BudgetConfig{Burst: c.burst, PerSecond: 0.001})
				}
				calls, failures, reported, began := 0, 0, 0, time.Now()
				c.cfg.OnFailure = func(retry.Failure, retry.Decision) { reported++ }
				err := retry.Do(ctx, c.cfg, func(context.Context) error {
					if calls++; calls > len(c.errs) {
						t.Fatalf("attempt %d is one too many", calls)
					}
					if c.errs[calls-1] != nil {
						failures++
					}
					return c.errs[calls-1]
				})
				if took := time.Since(began); calls != len(c.errs) || reported != failures || took < c.least || took > c.most {
					t.Errorf("%d attempts in %v, %d of %d failures reported", calls, took, reported, failures)
				}
				if c.stop == "" {
					if err != nil {
						t.Fatal(err)
					}
					return
				}
				e, ok := errors.AsType[*retry.Error](err)
				if !ok || e.Stop != c.stop || e.Attempts != calls || retry.Classify(err).Class != c.class || !errors.Is(err, c.errs[calls-1]) {
					t.Errorf("got %v (%v), want %s (%v)", err, retry.Classify(err).Class, c.stop, c.class)
				}
				if c.stop == retry.StopCancelled && !errors.Is(err, context.Canceled) {
					t.Errorf("%v hides the cancellation", err)
				}
			})
		})
	}
}

func TestDo_DoesNotStartWhatItCannotFinish(t *testing.T) {
	work := func(context.Context) error { t.Error("work was called"); return nil }
	if err := retry.Do(t.Context(), retry.Config{Policy: retry.Policy{MaxAttempts: -1}}, work); err == nil {
		t.Error("a faulty policy was accepted")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := retry.Do(ctx, retry.Config{}, work); !errors.Is(err, context.Canceled) || retry.Classify(err).Class != retry.ClassRetryable {
		t.Errorf("got %v, want a cancellation that had no effect", err)
	}
}
