package consume

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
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
	rankTopics // from here on, faults are partial
	rankStart
	rankFetch
	rankDecode
	rankCommit
)

func part(rank int, name string) health.Part {
	return health.Part{Name: name, Rank: rank, Partial: rank >= rankTopics}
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

// endGeneration forgets the faults of the partitions that the member has given up.
func (r *faultReporter) endGeneration() {
	r.mu.Lock()
	defer r.mu.Unlock()
	ends := func(p health.Part) bool { return p.Rank != rankGroup && p.Rank != rankTopics }
	for _, f := range r.tracker.Faults() {
		if ends(f.Part) {
			r.tracker.Set(f.Part, nil)
		}
	}
	maps.DeleteFunc(r.movingSince, func(p health.Part, _ time.Time) bool { return ends(p) })
	r.reportChange()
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
	mayReword := worst.Rank == rankTopics || time.Since(last.at) > rewordAfter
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
	if !worst.Partial {
		return worst.Part, err
	}
	if others := len(faults) - 1; others > 0 {
		err = fmt.Errorf("%w (and %d more faults)", err, others)
	}
	return worst.Part, transport.PartialFault{Err: err}
}

// advise adds the next step to the errors that an operator must fix.
func advise(err error) error {
	switch code, _ := errors.AsType[kafka.Error](err); code {
	case kafka.GroupAuthorizationFailed:
		return fmt.Errorf("%w (grant Read on the group)", err)
	case kafka.TopicAuthorizationFailed:
		return fmt.Errorf("%w (grant Read on the topic)", err)
	case kafka.InconsistentGroupProtocol:
		return fmt.Errorf("%w (stop the group's other clients, or give this consumer a group id of its own)", err)
	default:
		return err
	}
}
