package inbox

import (
	"fmt"
	"sync/atomic"

	"github.com/postroom/postroom/inbox/internal/schedule"
)

// leftBehind tracks the calls of handlers that are still running although they were cancelled.
//
// Invariant NoStall: a message is not run again while such a call has it, so it leaks one goroutine and not one
// for each attempt. Which message holds up a batch handler is not known, so each of those runs once more, by itself.
type leftBehind struct {
	dispatcher *dispatcher
	faults     *faults
	count      atomic.Int64

	// alone and inBatch count the calls that have a message, by its id.
	alone, inBatch tally[string]
}

// add tracks a call until returned does.
func (l *leftBehind) add(r *route, msgs []Message, returned func()) {
	calls := &l.alone
	if len(msgs) > 1 {
		calls = &l.inBatch
	}
	note := func(n int) {
		for i := range msgs {
			calls.add(msgs[i].ID, n)
		}
		l.count.Add(int64(n))
		l.dispatcher.change(func(s *scheduler) { s.LeftBehind(r.id, n) })
	}
	note(+1)
	endFault := l.faults.hold(&fault{part: "stuck handlers", text: "a handler ignores its context and has not returned, " +
		"so its message is not run again; restart the process, or discard the message, which `postroom list` has"})
	go func() {
		returned()
		note(-1)
		endFault()
	}()
}

// has reports whether a message must not run.
func (l *leftBehind) has(id string) bool { return l.in(&l.alone, id) }

// suspects reports whether a message must not share a transaction.
func (l *leftBehind) suspects(id string) bool { return l.in(&l.inBatch, id) || l.has(id) }

// in takes no lock while nothing is left behind, which is nearly always.
func (l *leftBehind) in(calls *tally[string], id string) bool {
	return l.count.Load() > 0 && calls.of(id) > 0
}

func (l *leftBehind) live() error {
	if n := l.count.Load(); n >= schedule.MaxLeftBehind {
		return fmt.Errorf("%d handlers ignore their contexts and have not returned; restart the process", n)
	}
	return nil
}
