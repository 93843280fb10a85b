// Package health tracks what keeps a running relay, consumer or worker from its work.
// The probes, the heartbeat and the log all tell what one [Tracker] holds.
package health

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// A Part is something that can be at fault.
type Part struct {
	Name string
	// Rank orders faults. One of a lower rank is nearer the cause, and may explain the others.
	Rank int
	// Partial means that the rest of the work goes on, so the process is still ready.
	Partial bool
}

// A Fault is a part's present failure.
type Fault struct {
	Part
	// Err is the latest error. It must hold none of the users' content.
	Err error
	// Since is when the part last stopped working.
	Since time.Time
}

// logEvery is how often a lasting fault is logged again.
const logEvery = time.Minute

// A Tracker holds the present faults. The zero value is ready to use, and logs nothing.
// Set its fields before its first use.
type Tracker struct {
	// Logger, if set, gets a fault when it begins, once a minute while it is reported, and when it ends.
	Logger *slog.Logger
	// Changed, if set, is called after a fault has begun or ended, and with each repeat in the log.
	// The calls come one at a time and in order. It may read the tracker.
	Changed func()

	// reporting keeps the reports in order, without making readers wait for them.
	reporting sync.Mutex
	mu        sync.Mutex
	faults    map[Part]*entry
}

type entry struct {
	Fault
	loggedAt time.Time
	holders  int
}

// Set records how a part's last try went: its fault, or nil.
func (t *Tracker) Set(part Part, err error) { t.update(part, err, 0) }

// Hold records a fault for as long as any goroutine waits for it to pass. Each calls its release once.
func (t *Tracker) Hold(part Part, err error) (release func()) {
	t.update(part, err, +1)
	return func() { t.update(part, nil, -1) }
}

func (t *Tracker) update(part Part, err error, holders int) {
	t.reporting.Lock()
	defer t.reporting.Unlock()
	if !t.record(part, err, holders) {
		return
	}
	if t.Logger != nil && err != nil {
		t.Logger.Error("cannot work, and keeps trying; nothing is lost", "part", part.Name, "error", err)
	} else if t.Logger != nil {
		t.Logger.Info("the fault is over", "part", part.Name)
	}
	if t.Changed != nil {
		t.Changed()
	}
}

// record reports whether the change is news.
func (t *Tracker) record(part Part, err error, holders int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.faults[part]
	if e == nil {
		if err == nil {
			return false
		}
		if t.faults == nil {
			t.faults = map[Part]*entry{}
		}
		e = &entry{Fault: Fault{Part: part, Since: time.Now()}}
		t.faults[part] = e
	}
	e.holders += holders
	if err == nil {
		if e.holders <= 0 {
			delete(t.faults, part)
		}
		return e.holders <= 0
	}
	e.Err = err
	if time.Since(e.loggedAt) < logEvery {
		return false
	}
	e.loggedAt = time.Now()
	return true
}

// Faults returns the present faults, nearest the cause first.
func (t *Tracker) Faults() []Fault {
	t.mu.Lock()
	defer t.mu.Unlock()
	faults := make([]Fault, 0, len(t.faults))
	for _, e := range t.faults {
		faults = append(faults, e.Fault)
	}
	slices.SortFunc(faults, func(a, b Fault) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Name, b.Name)) })
	return faults
}

// Fault returns a part's present fault, if it has one.
func (t *Tracker) Fault(part Part) (Fault, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.faults[part]; e != nil {
		return e.Fault, true
	}
	return Fault{}, false
}
