package inbox

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postroom/postroom/internal/run/probe"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// health is what the heartbeat and the probes tell.
type health struct {
	// outages goes up whenever the heartbeat fails.
	outages atomic.Int64
	// stuck counts handlers that are still running although they were cancelled.
	stuck atomic.Int64
	group atomic.Pointer[string]

	mu     sync.Mutex
	faults map[string]*fault
	feeds  map[*feed]struct{}
}

type fault struct {
	text string
	// unready is whether it fails /readyz.
	unready bool
	// holders counts the goroutines that are held up by it.
	holders int
}

// Kinds of fault that are set and cleared by one goroutine.
const (
	faultDatabase = "database"
	faultSource   = "source"
)

// maxStuck is how many handlers may ignore their cancellation before no more are started.
const maxStuck = 100

// setFault records a fault, or its end if text is empty, and logs the change.
func (in *Inbox) setFault(kind, text string, unready bool) {
	h := &in.health
	h.mu.Lock()
	defer h.mu.Unlock()
	in.changeFault(kind, text, unready, 0)
}

// holdFault records a fault for as long as any goroutine is held up by it.
func (in *Inbox) holdFault(kind, text string) (release func()) {
	h := &in.health
	h.mu.Lock()
	defer h.mu.Unlock()
	in.changeFault(kind, text, false, 1)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.faults[kind].holders--; h.faults[kind].holders == 0 {
			in.changeFault(kind, "", false, 0)
		}
	}
}

func (in *Inbox) changeFault(kind, text string, unready bool, holders int) {
	h := &in.health
	f := h.faults[kind]
	switch {
	case text == "" && f == nil:
	case text == "":
		delete(h.faults, kind)
		in.log.Info("the consumer is no longer held up", "by", kind)
	case f == nil:
		if h.faults == nil {
			h.faults = map[string]*fault{}
		}
		h.faults[kind] = &fault{text, unready, holders}
		in.log.Warn("the consumer is held up", "by", kind, "fault", text)
	default:
		*f = fault{text, unready, f.holders + holders}
	}
}

// describe joins the present faults, or only those that fail /readyz.
func (h *health) describe(onlyUnready bool) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var texts []string
	for _, kind := range slices.Sorted(maps.Keys(h.faults)) {
		if f := h.faults[kind]; f.unready || !onlyUnready {
			texts = append(texts, f.text)
		}
	}
	return strings.Join(texts, "; ")
}

func (h *health) groupID() string {
	if g := h.group.Load(); g != nil {
		return *g
	}
	return ""
}

func (h *health) track(f *feed) (untrack func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.feeds == nil {
		h.feeds = map[*feed]struct{}{}
	}
	h.feeds[f] = struct{}{}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.feeds, f)
	}
}

func (h *health) feedCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.feeds)
}

func (h *health) positions() []inboxstore.Position {
	h.mu.Lock()
	defer h.mu.Unlock()
	var all []inboxstore.Position
	for f := range h.feeds {
		if next := f.next.Load(); next >= 0 {
			all = append(all, inboxstore.Position{Topic: f.part.Topic(), Partition: f.part.Number(), Next: next, End: max(next, f.end.Load())})
		}
	}
	return all
}

func (h *health) live() error {
	if n := h.stuck.Load(); n >= maxStuck {
		return fmt.Errorf("%d handlers ignore their contexts and have not returned; restart the process", n)
	}
	return nil
}

// Probes answers paths that end in /healthz and /readyz.
//
// /readyz fails unless [Inbox.Run] or [Inbox.Work] is running and reaches the database and the brokers.
// /healthz fails only when a restart would help: when 100 handlers have outlived their timeouts.
// A dead letter or a pause fails neither.
func (in *Inbox) Probes() http.Handler {
	return probe.Handler(in.health.live, func() error {
		if !in.running.Load() {
			return errors.New("the consumer is not running")
		}
		if faults := in.health.describe(true); faults != "" {
			return errors.New(faults)
		}
		if in.workedAt.Load() == 0 {
			return errors.New("the consumer is starting")
		}
		return nil
	})
}
