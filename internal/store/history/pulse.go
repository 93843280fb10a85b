package history

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/store/history/rules"
)

const pulseSQL = `SELECT postroom.history_renew('%s', '%s', %t)`

// A Pulse is the usual work of [Watcher.Check], or that of [Watcher.Leave], as a statement that gives one text.
// A process with many schemas sends them together.
type Pulse struct {
	SQL      string
	w        *Watcher
	expiring bool
}

// Pulse returns false if only a check will do, or one is under way. Otherwise the Watcher waits for [Pulse.Done].
func (w *Watcher) Pulse(leaving bool) (Pulse, bool) {
	select {
	case w.turn <- struct{}{}:
	default:
		return Pulse{}, false
	}
	if w.State().Incarnation == "" {
		w.unlock()
		return Pulse{}, false
	}
	p := Pulse{SQL: fmt.Sprintf(w.cfg.Schema.SQL(pulseSQL), w.memory.Process, w.memory.Incarnation, leaving), w: w}
	if p.expiring = time.Since(w.expired) >= rules.KeepPulses; p.expiring {
		p.SQL = strings.Replace(w.cfg.Schema.SQL(expireSQL), "$1", fmt.Sprint(rules.KeepPulses.Seconds()), 1) + ";" + p.SQL
	}
	return p, true
}

// Done takes the statement's text if it was durably committed, and else "". It returns false if a check has to follow.
func (p Pulse) Done(text string) bool {
	defer p.w.unlock()
	micros, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return false
	}
	if p.w.memory.SeenAt = time.UnixMicro(micros).UTC(); p.expiring {
		p.w.expired = time.Now()
	}
	return true
}
