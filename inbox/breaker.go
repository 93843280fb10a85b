package inbox

import (
	"errors"
	"sync"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
)

// breakers has a breaker for each topic.
type breakers struct {
	threshold int
	faults    *faults
	byTopic   sync.Map
}

func (bs *breakers) of(topic string) *breaker {
	b, ok := bs.byTopic.Load(topic)
	if !ok {
		b, _ = bs.byTopic.LoadOrStore(topic, &breaker{topic: topic, faults: bs.faults, state: decide.Breaker{Threshold: bs.threshold}})
	}
	return b.(*breaker)
}

// A breaker makes a topic's transactions wait as a [decide.Breaker] says, and shows a fault while that is open.
type breaker struct {
	topic  string
	faults *faults

	mu       sync.Mutex
	state    decide.Breaker
	endFault func()        // set while it is open
	success  chan struct{} // closed by a success, if anyone waits
}

func (b *breaker) failed(key schedule.KeyID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state.Failed(key); b.state.Open() && b.endFault == nil {
		b.endFault = b.faults.hold(&fault{part: "failures on " + b.topic, text: "nearly every message of topic " + b.topic +
			" is failing, so only probes are let through; fix the cause, and redrive or discard the dead letters"})
	}
}

func (b *breaker) succeeded(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state.Succeeded(n); !b.state.Open() && b.endFault != nil {
		b.endFault()
		b.endFault = nil
	}
	if b.success != nil {
		close(b.success)
		b.success = nil
	}
}

// pass waits until a transaction may go.
func (b *breaker) pass(j *job) error {
	for {
		b.mu.Lock()
		delay := b.state.Admit(time.Now())
		if delay > 0 && b.success == nil {
			b.success = make(chan struct{})
		}
		success := b.success
		b.mu.Unlock()
		if delay == 0 {
			return nil
		}
		if j.failFast {
			return errors.New("nearly every message is failing, so only probes are let through")
		}
		select {
		case <-time.After(delay):
		case <-success:
		case <-j.stop.Done():
			return j.stop.Err()
		}
	}
}
