package kafkaio

import (
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	// routineFor is how long a leader or a coordinator may be on the move before that is a fault.
	routineFor = 5 * time.Second
	// rewordAfter spaces out the reports of one fault, whose text may differ with each try.
	rewordAfter = 5 * time.Second
)

// A partialFault stops some topic or partition, while the brokers answer.
type partialFault struct{ error }

func (f partialFault) Unwrap() error { return f.error }

// Partial tells the inbox that the consumer as a whole is still ready.
func (partialFault) Partial() bool { return true }

// A concern is a part of a source that can fail. Those of lower rank are nearer the cause.
type concern struct {
	rank int
	name string
}

const (
	rankGroup = iota
	rankBroker
	rankTopics // from here on, faults are partial
	rankStart
	rankFetch
	rankUnpack
	rankCommit
)

// health folds the faults of a source's parts into one, and reports when that changes.
type health struct {
	report func(error)

	mu       sync.Mutex
	faults   map[concern]error
	moving   map[concern]time.Time
	joined   bool // until then, to have no fault does not show that the brokers answer
	reported struct {
		concern
		text string
		at   time.Time
	}
}

func newHealth(report func(error)) *health {
	return &health{report: report, faults: map[concern]error{}, moving: map[concern]time.Time{}}
}

// set records how the last try went. Callers set it again after each further try.
func (h *health) set(c concern, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		h.joined = h.joined || c.rank == rankGroup
		delete(h.faults, c)
		delete(h.moving, c)
	case !moving(err):
		h.faults[c] = err
	case h.moving[c].IsZero():
		h.moving[c] = time.Now()
	case time.Since(h.moving[c]) > routineFor:
		h.faults[c] = err
	}
	h.publish()
}

// endGeneration forgets the faults of partitions that are no longer ours.
func (h *health) endGeneration() {
	h.mu.Lock()
	defer h.mu.Unlock()
	stays := func(c concern) bool { return c.rank == rankGroup || c.rank == rankTopics }
	maps.DeleteFunc(h.faults, func(c concern, _ error) bool { return !stays(c) })
	maps.DeleteFunc(h.moving, func(c concern, _ time.Time) bool { return !stays(c) })
	h.publish()
}

func (h *health) publish() {
	var worst concern
	var fault error
	for c, err := range h.faults {
		if fault == nil || c.rank < worst.rank || c.rank == worst.rank && c.name < worst.name {
			worst, fault = c, err
		}
	}
	last := &h.reported
	text := ""
	if fault != nil {
		if others := len(h.faults) - 1; others > 0 && worst.rank >= rankTopics {
			fault = fmt.Errorf("%w (and %d more faults)", fault, others)
		}
		fault = fmt.Errorf("kafkaio: %w", fault)
		text = fault.Error()
		if worst.rank >= rankTopics {
			fault = partialFault{fault}
		}
	} else if !h.joined {
		return
	}
	same := worst == last.concern && (text == "") == (last.text == "")
	settled := worst.rank == rankTopics || time.Since(last.at) > rewordAfter
	if !last.at.IsZero() && same && (text == last.text || !settled) {
		return
	}
	last.concern, last.text, last.at = worst, text, time.Now()
	h.report(fault) // under the lock, so that reports arrive in order
}
