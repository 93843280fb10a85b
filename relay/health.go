package relay

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A part is something that can be at fault. An earlier one may explain the later ones.
type part int

const (
	databasePart part = iota
	brokersPart
	termPart
	parts
)

var (
	partNames = [parts]string{"database", "brokers", "publishing"}

	errStarting   = errors.New("not reached yet")
	errNotRunning = errors.New("the relay is not running")
)

// hungAfter is far beyond every timeout in the loops that it watches.
const hungAfter = 2 * time.Minute

// health gathers faults for the probes, the heartbeat, the log and the observer.
type health struct {
	cfg Config
	// pulse is when the lease's loop last came round. It takes the term's lock on its way.
	pulse atomic.Pointer[time.Time]

	// telling keeps the observer's calls in order, without making the probes wait for them.
	telling sync.Mutex
	mu      sync.Mutex
	running bool
	active  bool
	faults  [parts]error
	since   [parts]time.Time
	logged  [parts]time.Time
}

func newHealth(cfg Config) *health { return &health{cfg: cfg} }

func (h *health) start() {
	h.beat()
	h.update(func() bool {
		h.running, h.faults = true, [parts]error{databasePart: errStarting, brokersPart: errStarting}
		h.since[brokersPart] = time.Now()
		return true
	})
}

func (h *health) stop() {
	h.pulse.Store(nil)
	h.update(func() bool {
		h.running, h.active = false, false
		return true
	})
}

func (h *health) beat() { h.pulse.Store(new(time.Now())) }

func (h *health) setActive(active bool) {
	h.update(func() bool {
		h.active = active
		return true
	})
}

// set records a part's fault, or nil. A lasting fault is logged once a minute.
func (h *health) set(p part, err error) {
	var report, recovered bool
	h.update(func() bool {
		was := h.faults[p]
		fresh := was == nil || errors.Is(was, errStarting)
		h.faults[p], recovered = err, err == nil && !fresh
		if err != nil && fresh {
			h.since[p] = time.Now()
		}
		if report = err != nil && (fresh || time.Since(h.logged[p]) > time.Minute); report {
			h.logged[p] = time.Now()
		}
		return report || was != nil && err == nil
	})
	if report {
		h.cfg.Logger.Error("relay: cannot work, and keeps trying; no message is lost", "part", partNames[p], "error", err)
	} else if recovered {
		h.cfg.Logger.Info("relay: the fault is over", "part", partNames[p])
	}
}

func (h *health) update(change func() bool) {
	h.telling.Lock()
	defer h.telling.Unlock()
	h.mu.Lock()
	changed := change()
	active := h.active
	h.mu.Unlock()
	if changed && h.cfg.Observer != nil {
		h.cfg.Observer.StatusChanged(Status{Active: active, Fault: h.ready()})
	}
}

// failingFor returns how long a part has been at fault.
func (h *health) failingFor(p part) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.faults[p] == nil {
		return 0
	}
	return time.Since(h.since[p])
}

func (h *health) ready() error { return h.faultFrom(databasePart) }

func (h *health) faultFrom(first part) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.running {
		return errNotRunning
	}
	for p := first; p < parts; p++ {
		if err := h.faults[p]; err != nil {
			return fmt.Errorf("%s: %w", partNames[p], err)
		}
	}
	return nil
}

func (h *health) live() error {
	if at := h.pulse.Load(); at != nil && time.Since(*at) > hungAfter+2*h.cfg.Lease {
		return fmt.Errorf("the relay has hung for %v; restart it", time.Since(*at).Round(time.Second))
	}
	return nil
}
