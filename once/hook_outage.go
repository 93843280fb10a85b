package once

import (
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/health"
)

// A hookOutage is an outage that an operation's hook has met in this process. It is shown until no run has met it
// for longer than a retry takes to come. A success would prove less, since that key may need only what is cached,
// and it may happen in another process.
type hookOutage struct {
	mu sync.Mutex
	// key is the first that met it, and has the error in its history. It is empty if there is no outage.
	key   string
	until time.Time
}

func (o *op) hookPart() health.Part { return health.Part{Name: o.name + ", hook", Partial: true} }

// showHookOutage tells the log and the status that the hook has met an outage, and reports whether that is news.
// They do not get the hook's error, which may hold users' data.
func (o *op) showHookOutage(key string, nextRun time.Duration) (news bool) {
	h := &o.hookOutage
	h.mu.Lock()
	defer h.mu.Unlock()
	if news = h.key == ""; news {
		h.key = key
	}
	if until := time.Now().Add(nextRun + o.s.poll + heartbeatInterval); until.After(h.until) {
		h.until = until
	}
	o.s.faults.Set(o.hookPart(), fmt.Errorf("results wait, since OnResult has met an outage; the history of key %q has its error", h.key))
	return news
}

func (o *op) lapseHookOutage() {
	h := &o.hookOutage
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.key != "" && time.Now().After(h.until) {
		h.key = ""
		o.s.faults.Set(o.hookPart(), nil)
	}
}
