package relay

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/health"
)

// These can be at fault. A part's rank is its index in parts, and an earlier one may explain the later ones.
var (
	databasePart = health.Part{Name: "database", Rank: 0}
	historyPart  = health.Part{Name: "history", Rank: 1}
	brokersPart  = health.Part{Name: "brokers", Rank: 2}
	termPart     = health.Part{Name: "publishing", Rank: 3}
	parts        = [...]health.Part{databasePart, historyPart, brokersPart, termPart}
)

var (
	errStarting   = errors.New("not reached yet")
	errNotRunning = errors.New("the relay is not running")
)

// hungAfter is far beyond every timeout in the lease keeper's loop.
const hungAfter = 2 * time.Minute

// A monitor holds the status of one Run, for the probes, the heartbeat and the observer.
// A nil monitor is that of a relay that has never run.
type monitor struct {
	cfg       Config
	faults    health.Tracker
	startedAt time.Time
	// tried says which parts have reported a first result.
	tried           [len(parts)]atomic.Bool
	active, stopped atomic.Bool
	// aliveAt is when the lease keeper last began its loop, in which it takes the dispatcher's lock.
	aliveAt atomic.Pointer[time.Time]
	// observing keeps the observer's calls in order.
	observing sync.Mutex
}

func newMonitor(cfg Config) *monitor {
	m := &monitor{cfg: cfg, startedAt: time.Now()}
	m.faults.Logger, m.faults.Changed = cfg.Logger.With("component", "relay"), m.tellObserver
	m.tried[termPart.Rank].Store(true) // a standby is ready without a term
	m.tried[historyPart.Rank].Store(true)
	m.markAlive()
	return m
}

func (m *monitor) tellObserver() {
	if m.cfg.Observer != nil {
		m.observing.Lock()
		defer m.observing.Unlock()
		m.cfg.Observer.StatusChanged(Status{Active: m.active.Load(), Fault: m.ready()})
	}
}

func (m *monitor) markAlive() { m.aliveAt.Store(new(time.Now())) }

func (m *monitor) setActive(active bool) {
	m.active.Store(active)
	m.tellObserver()
}

func (m *monitor) stop() {
	m.stopped.Store(true)
	m.setActive(false)
}

// set records how a part's last try went: its fault, or nil.
func (m *monitor) set(part health.Part, err error) {
	m.faults.Set(part, err)
	if first := !m.tried[part.Rank].Swap(true); first && err == nil {
		m.tellObserver()
	}
}

// fault returns a part's fault. A part that has not been tried yet has one too.
func (m *monitor) fault(part health.Part) (health.Fault, bool) {
	tried := m.tried[part.Rank].Load()
	if f, ok := m.faults.Fault(part); ok || tried {
		return f, ok
	}
	return health.Fault{Part: part, Err: errStarting, Since: m.startedAt}, true
}

// failingFor returns how long a part has been at fault.
func (m *monitor) failingFor(part health.Part) time.Duration {
	if f, ok := m.fault(part); ok {
		return time.Since(f.Since)
	}
	return 0
}

// firstFault returns the fault of the first of these parts that has one, or nil.
func (m *monitor) firstFault(parts ...health.Part) error {
	for _, part := range parts {
		if f, ok := m.fault(part); ok {
			return fmt.Errorf("%s: %w", part.Name, f.Err)
		}
	}
	return nil
}

func (m *monitor) running() bool { return m != nil && !m.stopped.Load() }

func (m *monitor) ready() error {
	if !m.running() {
		return errNotRunning
	}
	return m.firstFault(parts[:]...)
}

func (m *monitor) live() error {
	if !m.running() {
		return nil
	}
	if silent := time.Since(*m.aliveAt.Load()); silent > hungAfter+2*m.cfg.Lease {
		return fmt.Errorf("the relay has hung for %v; restart it", silent.Round(time.Second))
	}
	return nil
}
