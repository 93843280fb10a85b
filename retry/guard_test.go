package retry_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/postroom/postroom/internal/run/budget"
	"github.com/postroom/postroom/retry"
)

type wrapError struct{ cause error }

func (e *wrapError) Error() string { return "wrapped" }
func (e *wrapError) Unwrap() error { return e.cause }

var breakdowns = map[string]func(){"panic": func() { panic("broken") }, "Goexit": runtime.Goexit}

func TestClassify_BrokenClassifierGivesDoubt(t *testing.T) {
	classifiers := map[string]retry.Classifier{"no such class": func(error) retry.Verdict { return retry.Verdict{Class: 99} }}
	for name, breakDown := range breakdowns {
		classifiers[name] = func(error) retry.Verdict { breakDown(); return retry.Verdict{} }
	}
	for name, classify := range classifiers {
		if got := retry.Classify(errDial, classify); got != (retry.Verdict{Class: retry.ClassUnknown, Code: "classifier_failed"}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestClassify_UnreadableErrorGivesDoubt(t *testing.T) {
	cycle := &wrapError{}
	cycle.cause = cycle
	for name, broken := range map[string]error{"nil pointer": fmt.Errorf("reserve: %w", (*wrapError)(nil)), "cycle": cycle} {
		if got := retry.Classify(broken); got != (retry.Verdict{Class: retry.ClassUnknown, Code: "unreadable_error"}) {
			t.Errorf("%s: got %+v", name, got)
		}
		err := retry.Do(t.Context(), retry.Config{}, func(context.Context) error { return broken })
		if errors.Is(err, errOdd) || retry.Classify(err).Class != retry.ClassUnknown {
			t.Errorf("%s: Do returned %v", name, err)
		}
	}
}

type brokenLedger func()

func (l brokenLedger) Settle(context.Context, budget.Config, float64, int) (int, float64, error) {
	l()
	return 0, 0, nil
}

func TestDo_OutlivesItsObserverAndLedger(t *testing.T) {
	for name, breakDown := range breakdowns {
		synctest.Test(t, func(t *testing.T) {
			err := retry.Do(t.Context(), retry.Config{
				Policy:    retry.Policy{Budget: newShared(t, budget.Config{}, brokenLedger(breakDown))},
				OnFailure: func(retry.Failure, retry.Decision) { breakDown() },
			}, func(context.Context) error { return errDial })
			if e, ok := errors.AsType[*retry.Error](err); !ok || e.Stop != retry.StopAttempts {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
