package produce

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

const (
	// repeatFor is how long an unacknowledged batch is worth repeating as it was, timestamp and all.
	repeatFor = time.Minute
	// keepStateFor is how long an unused partition's state is kept.
	keepStateFor = time.Hour
)

// A partitionState is what the producer knows of one partition. One Send uses it at a time.
//
// Invariant: a sequence number that the broker may have stored is only ever sent again with the same
// bytes. The broker acknowledges a repeated number without storing the batch.
type partitionState struct {
	epoch    epoch
	sequence int32
	// needsEpoch means that sequence cannot be trusted, so the next batch needs a newer epoch.
	needsEpoch bool
	// unacked is the last batch, if it may have been stored.
	unacked *unacknowledged
	// limit is the bytes for the next batch. It halves on a refusal, and grows back.
	limit int
	// corrupt counts the answers in a row that called a batch corrupt.
	corrupt int
	hangUps hangUps
	sentAt  time.Time
	// usedAt is guarded by the table's mu.
	usedAt time.Time
}

type unacknowledged struct {
	count, size int
	timestamp   time.Time
	sum         [sha256.Size]byte
}

// abandonSequence gives up the unacknowledged batch, and with it the epoch on this partition.
func (st *partitionState) abandonSequence() { st.unacked, st.needsEpoch = nil, true }

// A stateTable holds the states of the partitions that were used lately.
type stateTable struct {
	mu     sync.Mutex
	states map[broker.TopicPartition]*partitionState
	// forgotten is the epoch at the time when a state was last forgotten.
	forgotten epoch
}

func (t *stateTable) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.states, t.forgotten = map[broker.TopicPartition]*partitionState{}, epoch{}
}

func (t *stateTable) get(tp broker.TopicPartition) *partitionState {
	t.mu.Lock()
	defer t.mu.Unlock()
	st := t.states[tp]
	if st == nil {
		st = &partitionState{epoch: t.forgotten, needsEpoch: true, limit: batch.MaxBytes}
		t.states[tp] = st
	}
	st.usedAt = time.Now()
	return st
}

// forget drops the states last used before a time. The broker still knows their sequence
// numbers, so a state that is made afterwards starts with a newer epoch.
func (t *stateTable) forget(before time.Time, p *producer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for tp, st := range t.states {
		if st.usedAt.Before(before) {
			delete(t.states, tp)
			t.forgotten, _ = p.epoch()
		}
	}
}
