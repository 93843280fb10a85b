package consume

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// holdings are the partitions that a member works on, each in a goroutine that outlasts rebalances.
type holdings struct {
	tasks   *tasks
	consume func(context.Context, broker.TopicPartition)

	mu      sync.Mutex
	kept    map[broker.TopicPartition]holding
	revoked []holding // until they are seen to have drained
}

type holding struct {
	revoke  context.CancelFunc
	drained chan struct{}
}

func newHoldings(ctx context.Context, consume func(context.Context, broker.TopicPartition)) *holdings {
	return &holdings{tasks: newTasks(ctx), consume: consume, kept: map[broker.TopicPartition]holding{}}
}

// add starts on those of the partitions that are new. Call awaitRevoked before one of them comes back.
func (hs *holdings) add(partitions []broker.TopicPartition) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, tp := range partitions {
		if _, ok := hs.kept[tp]; ok {
			continue
		}
		owned, revoke := context.WithCancel(hs.tasks.ctx)
		h := holding{revoke, make(chan struct{})}
		if hs.tasks.start(func(context.Context) { defer close(h.drained); hs.consume(owned, tp) }) {
			hs.kept[tp] = h
		}
	}
}

// revokeExcept tells all other partitions to drain, and reports whether there were any. keep is sorted.
func (hs *holdings) revokeExcept(keep []broker.TopicPartition) (some bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for tp, h := range hs.kept {
		if _, ok := slices.BinarySearchFunc(keep, tp, broker.TopicPartition.Compare); !ok {
			h.revoke()
			delete(hs.kept, tp)
			hs.revoked, some = append(hs.revoked, h), true
		}
	}
	return some
}

// awaitRevoked waits until those have drained, and returns the partitions that are kept, sorted.
func (hs *holdings) awaitRevoked() []broker.TopicPartition {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for len(hs.revoked) > 0 {
		revoked := hs.revoked
		hs.revoked = nil
		hs.mu.Unlock()
		for _, h := range revoked {
			<-h.drained
		}
		hs.mu.Lock()
	}
	return slices.SortedFunc(maps.Keys(hs.kept), broker.TopicPartition.Compare)
}

// consume calls work on a partition, and again if the call ends while the partition is still ours.
func (m *member) consume(owned context.Context, tp broker.TopicPartition) {
	for backoff := broker.NewBackoff(); ; {
		// The watch reports what keeps a topic from being looked up.
		if md, err := m.topics.lookUp(owned); err == nil && int(tp.Number) < len(md.Topics[tp.Topic].Partitions) {
			ctx, end := context.WithCancelCause(owned)
			p := newPartition(m, tp, identify(md, tp.Topic), end)
			m.fetcher.add(p)
			m.work(ctx, p)
			end(nil)
			m.fetcher.remove(p)
		}
		if !backoff.Sleep(owned) {
			return
		}
	}
}
