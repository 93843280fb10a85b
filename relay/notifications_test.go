package relay

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

func TestLostNotificationIsTestedAgainSoonAndThenRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const recovers = 10
		n := &notifications{cfg: Config{Logger: slog.New(slog.DiscardHandler)}, changed: wait.NewSignal()}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var tests []time.Time
		n.keep(ctx, func(context.Context) error {
			switch tests = append(tests, time.Now()); len(tests) - 1 {
			case recovers:
				n.setState(notificationsArrive)
				return context.DeadlineExceeded
			case recovers + 2:
				cancel()
			}
			return errNotificationLost
		})
		pauseAfter := func(i int) time.Duration { return tests[i+1].Sub(tests[i]) }
		if first, again := pauseAfter(0), pauseAfter(recovers+1); max(first, again) > 10*time.Second {
			t.Errorf("one lost test cost %v, and %v after notifications had arrived", first, again)
		}
		if late := pauseAfter(recovers - 1); late < 5*time.Minute || late > 10*time.Minute {
			t.Errorf("after %d lost tests the pause is %v", recovers, late)
		}
	})
}
