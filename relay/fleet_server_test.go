package relay

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

func TestNoStall_CallsThatHangGiveUpTheirTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := &server{wait.NewSlots(serverTurns)}, time.Now()
		for n := range 3 * serverTurns {
			end, err := s.take(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer end()
			if got, want := time.Since(start), time.Duration(n/serverTurns)*longestTurn; got != want {
				t.Errorf("call %d began after %v, want %v", n, got, want)
			}
		}
	})
}
