package relay

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A heartbeat describes this relay for its row in relay_instance, and logs the waits that are new in it.
type heartbeat struct {
	cfg     Config
	id      uuid.UUID
	name    string
	monitor *monitor
	term    *atomic.Pointer[term]

	// loggedAt is when each wait of the term loggedTerm was last logged.
	loggedAt   map[relaydata.Wait]time.Time
	loggedTerm *term
}

func newHeartbeat(cfg Config, id uuid.UUID, m *monitor, current *atomic.Pointer[term]) *heartbeat {
	host, _ := os.Hostname()
	name := text.Storable(fmt.Sprintf("%s:%d", host, os.Getpid()), wire.MaxName)
	return &heartbeat{cfg: cfg, id: id, name: name, monitor: m, term: current}
}

func (h *heartbeat) instance() relaystore.Instance {
	in := relaystore.Instance{ID: h.id, Name: h.name, Owner: h.cfg.Owner, SentLog: h.cfg.SentLog}
	// The database's fault is left out. If this row gets written, the database is in reach.
	if err := h.monitor.firstFault(historyPart, brokersPart, termPart); err != nil && !errors.Is(err, errStarting) {
		in.Fault = text.Storable(err.Error(), relaydata.MaxError)
	}
	t := h.term.Load()
	if t != h.loggedTerm {
		h.loggedAt, h.loggedTerm = nil, t
	}
	if t != nil {
		now := time.Now()
		t.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { in.Partitions, in.Waiting = p.Report(now) })
		in.Fenced, in.Notifications = t.fencer.fenced.Load(), t.doorbell.status()
		if in.Fault == "" { // a fault explains all the waits
			h.logWaits(in.Waiting, now)
		}
	}
	if h.cfg.NoDoorbell {
		in.Notifications = "off"
	}
	return in
}

const (
	// maxLoggedWaits bounds the lines for one heartbeat, since one broker may lead hundreds of partitions.
	maxLoggedWaits = 10
	// logWaitEvery is how often a lasting wait is logged again.
	logWaitEvery = 5 * time.Minute
)

func (h *heartbeat) logWaits(waits []relaydata.Wait, now time.Time) {
	loggedAt := make(map[relaydata.Wait]time.Time, len(waits))
	due := 0
	for _, w := range waits {
		id := relaydata.Wait{Topic: w.Topic, Partition: w.Partition, Reason: w.Reason}
		if loggedAt[id] = h.loggedAt[id]; now.Sub(loggedAt[id]) <= logWaitEvery {
			continue
		}
		loggedAt[id] = now
		if due++; due <= maxLoggedWaits {
			h.cfg.Logger.Warn("relay: messages wait, and will go on in order once the cause is fixed",
				"topic", w.Topic, "partition", w.Partition, "reason", w.Reason, "error", w.Error)
		}
	}
	if due > maxLoggedWaits {
		h.cfg.Logger.Warn("relay: more topics or partitions wait; postroom status lists them", "count", due-maxLoggedWaits)
	}
	h.loggedAt = loggedAt
}
