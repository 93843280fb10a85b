package relay

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

// inSlots runs a test on a fake clock. No slot connects until it is used.
func inSlots(t *testing.T, test func(*testing.T, *slots)) {
	t.Helper()
	connector, err := pgio.NewConnector("postgres://127.0.0.1/unused", pgio.Config{})
	testenv.Must(t, err)
	synctest.Test(t, func(t *testing.T) {
		s := &slots{connector: connector, patience: 100 * time.Millisecond, spareFor: 10 * time.Second}
		defer s.close()
		test(t, s)
	})
}

func (s *slots) giveBackAfter(d time.Duration, taken *slot) {
	time.AfterFunc(d, func() { s.giveBack(taken) })
}

func TestSlots_ABriefWaitOpensNoConnection(t *testing.T) {
	t.Parallel()
	inSlots(t, func(t *testing.T, s *slots) {
		first := s.take(heavyLane)
		s.giveBackAfter(s.patience/2, first)
		if s.take(lightLane) != first || len(s.all) != 1 {
			t.Errorf("the pool has %d connections", len(s.all))
		}
	})
}

func TestSlots_ACallThatHangsDelaysOthersOnce(t *testing.T) {
	t.Parallel()
	inSlots(t, func(t *testing.T, s *slots) {
		s.take(heavyLane)
		start := time.Now()
		for range 10 {
			s.giveBack(s.take(lightLane))
		}
		if waited := time.Since(start); waited != s.patience || len(s.all) != 2 {
			t.Errorf("ten calls waited %v, and the pool has %d connections", waited, len(s.all))
		}
	})
}

func TestSlots_ManyBriefWaitsOpenAConnection(t *testing.T) {
	t.Parallel()
	inSlots(t, func(t *testing.T, s *slots) {
		for range 100 {
			s.giveBackAfter(s.patience/10, s.take(lightLane))
		}
		time.Sleep(s.patience)
		if len(s.all) < 2 {
			t.Error("calls that waited all the time were left with one connection")
		}
	})
}

func TestSlots_TheTickGoesFirst(t *testing.T) {
	t.Parallel()
	inSlots(t, func(t *testing.T, s *slots) {
		first, served := s.take(heavyLane), make(chan lane, 3)
		for _, l := range []lane{heavyLane, lightLane, tickLane} {
			go func() {
				taken := s.take(l)
				served <- l
				s.giveBack(taken)
			}()
			synctest.Wait()
		}
		s.giveBack(first)
		if got := [...]lane{<-served, <-served, <-served}; got != [...]lane{tickLane, lightLane, heavyLane} {
			t.Errorf("the lanes were served in the order %v", got)
		}
	})
}
