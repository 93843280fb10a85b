package relay

import (
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/pgio"
)

// slots are a pool's connections. A server process takes milliseconds to load each schema that is new to it, which is
// longer than most calls take. So a call would rather wait for an open connection than open another, and the tick,
// which goes through every schema, waits for the first.
type slots struct {
	connector *pgio.Connector
	// patience is the longest that a call waits.
	patience time.Duration
	// spareFor is how long a connection beyond the first stays open unused.
	spareFor time.Duration

	mu  sync.Mutex
	all []*slot
	// waiting is in order of lane.
	waiting []*slotWaiter
	// Each wait moves calmAt on by a multiple of its length, so many short ones show as well as a long one.
	calmAt time.Time
}

// A slot has at most one connection.
type slot struct {
	connection
	db     *sqlx.DB
	busy   bool
	usedAt time.Time
}

type slotWaiter struct {
	lane  lane
	given chan *slot
}

// waitWeight has a pool grow once its calls spend a fifth of the time waiting.
const waitWeight = 5

// take returns a slot. The lanes bound how many are taken.
func (s *slots) take(l lane) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := time.Now()
	first := s.firstFree()
	switch {
	case first == 0, l != tickLane && first < len(s.all) && start.Sub(s.all[first].usedAt) < s.spareFor:
		return s.occupy(first)
	case l != tickLane && s.calmAt.Sub(start) > waitWeight*s.patience:
		s.calmAt = start
		return s.occupy(first)
	}
	if given := s.await(l); given != nil {
		if l != tickLane {
			s.calmAt = start.Add(max(s.calmAt.Sub(start), 0) + waitWeight*time.Since(start))
		}
		return given
	}
	return s.occupy(s.firstFree())
}

// await returns the next slot that is given back, or nil if that takes too long. It releases the lock meanwhile.
func (s *slots) await(l lane) (given *slot) {
	w := &slotWaiter{l, make(chan *slot, 1)}
	s.waiting = append(s.waiting, w)
	slices.SortStableFunc(s.waiting, func(a, b *slotWaiter) int { return int(a.lane - b.lane) })
	s.mu.Unlock()
	select {
	case given = <-w.given:
	case <-time.After(s.patience):
	}
	s.mu.Lock()
	if len(w.given) > 0 {
		given = <-w.given
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(other *slotWaiter) bool { return other == w })
	return given
}

// firstFree may be one past the last. Always taking the first lets the others fall idle and close.
func (s *slots) firstFree() int {
	if i := slices.IndexFunc(s.all, func(slot *slot) bool { return !slot.busy }); i >= 0 {
		return i
	}
	return len(s.all)
}

func (s *slots) occupy(i int) *slot {
	if i == len(s.all) {
		db := s.connector.Open()
		if db.SetMaxOpenConns(1); i > 0 {
			db.SetConnMaxIdleTime(s.spareFor)
		}
		s.all = append(s.all, &slot{db: db})
	}
	s.all[i].busy = true
	return s.all[i]
}

func (s *slots) giveBack(slot *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.waiting, func(w *slotWaiter) bool { return w.lane != tickLane || slot == s.all[0] })
	if slot.usedAt, slot.busy = time.Now(), i >= 0; slot.busy {
		s.waiting[i].given <- slot
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
}

// closeIdle has the free slots connect again when they are next used.
func (s *slots) closeIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.all {
		if !slot.busy {
			slot.db.SetMaxIdleConns(0)
			slot.db.SetMaxIdleConns(1)
		}
	}
}

// close comes after the last call.
func (s *slots) close() {
	for _, slot := range s.all {
		_ = slot.db.Close()
	}
}
