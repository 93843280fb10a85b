package consume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
	"github.com/postroom/postroom/retry"
)

const (
	// routineFor is how long a leader or a coordinator may be on the move before that is a fault.
	routineFor = 5 * time.Second
	// rewordAfter spaces out the reports of one fault, whose text may differ with each try.
	rewordAfter = 5 * time.Second
)

// The ranks of a source's parts. A fault of a lower rank is nearer the cause.
const (
	rankGroup = iota
	rankBroker
	rankRival // from here on, faults are partial
	rankTopics
	rankStart
	rankFetch
	rankDecode
	rankCommit
	rankQuota
)

func part(rank int, name string) health.Part {
	return health.Part{Name: name, Rank: rank, Partial: rank >= rankRival}
}

// A faultReporter sums up the faults of a source's parts in one error, and reports when that changes.
type faultReporter struct {
	report func(error)

	mu          sync.Mutex
	tracker     health.Tracker
	movingSince map[health.Part]time.Time
	joined      bool // until then, to have no fault does not show that the brokers answer
	reported    struct {
		part health.Part
		text string
		at   time.Time
	}
}

func newFaultReporter(report func(error)) *faultReporter {
	return &faultReporter{report: report, movingSince: map[health.Part]time.Time{}}
}

// set records how the last try went. Callers set it again after each further try.
func (r *faultReporter) set(p health.Part, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case errors.Is(err, context.Canceled):
	case err == nil:
		r.joined = r.joined || p.Rank == rankGroup
		r.tracker.Set(p, nil)
		delete(r.movingSince, p)
	case !broker.Moving(err):
		r.tracker.Set(p, err)
	case r.movingSince[p].IsZero():
		r.movingSince[p] = time.Now()
	case time.Since(r.movingSince[p]) > routineFor:
		r.tracker.Set(p, err)
	}
	r.reportChange()
}

// stop ends the reports, since the requests that a shutdown breaks show nothing about the brokers.
func (r *faultReporter) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report = func(error) {}
}

func (r *faultReporter) reportChange() {
	worst, fault := summarize(r.tracker.Faults())
	last, text := &r.reported, ""
	if fault != nil {
		text = fault.Error()
	} else if !r.joined {
		return
	}
	same := worst == last.part && (text == "") == (last.text == "")
	mayReword := worst.Rank == rankRival || worst.Rank == rankTopics || time.Since(last.at) > rewordAfter
	if !last.at.IsZero() && same && (text == last.text || !mayReword) {
		return
	}
	last.part, last.text, last.at = worst, text, time.Now()
	r.report(fault) // under the lock, so that reports arrive in order
}

// summarize returns the fault that is nearest the cause, or nil.
func summarize(faults []health.Fault) (health.Part, error) {
	if len(faults) == 0 {
		return health.Part{}, nil
	}
	worst := faults[0]
	err := fmt.Errorf("kafkaio: %w", worst.Err)
	if retry.Network(worst.Err).Class != retry.ClassNone {
		err = fmt.Errorf("kafkaio: %s: %w", state.KafkaSilent, worst.Err)
	}
	if !worst.Partial {
		return worst.Part, err
	}
	if others := len(faults) - 1; others > 0 {
		err = fmt.Errorf("%w (and %d more faults)", err, others)
	}
	return worst.Part, transport.PartialFault{Err: err}
}
