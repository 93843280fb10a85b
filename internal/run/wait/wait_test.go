package wait_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

func TestRenewKeepsALeaseOfThreeIntervals(t *testing.T) {
	const interval, lease = 10 * time.Second, 30 * time.Second
	type answer struct {
		after time.Duration
		err   error
	}
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		grantedAfter time.Duration
		answers      []answer
	}{
		"a late grant":        {grantedAfter: 25 * time.Second},
		"a late answer":       {answers: []answer{{after: 9 * time.Second}, {0, broken}, {after: 9 * time.Second}}},
		"a silent connection": {answers: []answer{{after: time.Hour}, {after: time.Second}}},
		"four quick failures": {answers: []answer{{0, broken}, {0, broken}, {0, broken}, {0, broken}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 4*lease)
				defer cancel()
				asked := time.Now()
				time.Sleep(c.grantedAfter)
				wait.Renew(ctx, asked, interval, func(limited context.Context) error {
					start, a := time.Now(), answer{}
					if len(c.answers) > 0 {
						a, c.answers = c.answers[0], c.answers[1:]
					}
					if a.after > 0 && !wait.Sleep(limited, a.after) {
						return limited.Err()
					}
					if a.err != nil {
						return a.err
					}
					if age := time.Since(asked); age >= lease {
						t.Errorf("a lease of %v was renewed after %v", lease, age)
					}
					asked = start
					return nil
				})
				if age := time.Since(asked); age > interval {
					t.Errorf("the last renewal was %v ago", age)
				}
			})
		})
	}
}

func TestRenewLetsASlowServerAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		answered := false
		wait.Renew(ctx, time.Now(), time.Second, func(ctx context.Context) error {
			answered = wait.Sleep(ctx, 2*time.Second) || answered
			return ctx.Err()
		})
		if !answered {
			t.Error("every try was cut off")
		}
	})
}

func TestRenewSlowsDownInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		tries := 0
		wait.Renew(ctx, time.Now(), time.Second, func(context.Context) error {
			tries++
			return errors.New("away")
		})
		if tries < 100 || tries > 205 {
			t.Errorf("%d tries in 100 intervals; want one or two in each", tries)
		}
	})
}
