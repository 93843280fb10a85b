package produce

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// An attempt is one batch of a request.
type attempt struct {
	*transport.Batch
	state     *partitionState
	encoded   batch.Encoded
	timestamp time.Time
}

func partitionOf(b *transport.Batch) broker.TopicPartition {
	return broker.TopicPartition{Topic: b.Topic, Number: int32(b.Partition)}
}

var errLeftOut = errors.New("the broker left the partition out of its answer")

func (s *session) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	if s.states.states == nil {
		return errors.New("kafkaio: Send needs BeginEpoch first")
	}
	enc := s.takeEncoder()
	defer s.keepEncoder(enc)
	attempts, err := s.prepare(ctx, enc, batches)
	if err != nil || len(attempts) == 0 {
		return err
	}
	leased := transport.LeaseOf(ctx)
	valid := func() bool { return s.producer.inItsCluster() && (leased == nil || leased()) }
	answers, err := sendRequest(ctx, s.pool, leader, attempts, enc, valid)
	var lost error
	if !s.producer.inItsCluster() {
		err, lost = errClusterChanged, errClusterChanged
	}
	for _, a := range attempts {
		if answer := answers[partitionOf(a.Batch)]; answer != nil {
			lost = cmp.Or(lost, s.handleAnswer(a, answer, enc))
		} else {
			a.unknown(cmp.Or(err, errLeftOut), enc)
		}
	}
	return lost
}

// attemptsInOrder keeps each topic's batches together. Those that have waited longest come first, in case not all fit.
func (s *session) attemptsInOrder(batches []transport.Batch) []attempt {
	all := make([]attempt, 0, len(batches))
	for i := range batches {
		b := &batches[i]
		if b.Sent, b.Offset, b.Err = 0, -1, nil; len(b.Messages) > 0 {
			all = append(all, attempt{Batch: b, state: s.states.get(partitionOf(b))})
		}
	}
	oldest := map[string]time.Time{}
	for _, a := range all {
		if at, ok := oldest[a.Topic]; !ok || a.state.sentAt.Before(at) {
			oldest[a.Topic] = a.state.sentAt
		}
	}
	for i := range all {
		all[i].timestamp = oldest[all[i].Topic] // only for the order
	}
	slices.SortFunc(all, func(a, b attempt) int {
		if a.Topic == b.Topic {
			return a.state.sentAt.Compare(b.state.sentAt)
		}
		return cmp.Or(a.timestamp.Compare(b.timestamp), strings.Compare(a.Topic, b.Topic))
	})
	return all
}

// prepare encodes as many batches as fit in a request. It fails only if the session can send nothing.
func (s *session) prepare(ctx context.Context, enc *batch.Encoder, batches []transport.Batch) ([]attempt, error) {
	if current, old := s.producer.epoch(); old {
		if _, err := s.producer.epochAfter(ctx, current); err != nil {
			return nil, err
		}
	}
	all := s.attemptsInOrder(batches)
	var renewal error
	attempts, now := all[:0], time.Now()
	for _, a := range all {
		st := a.state
		if enc.Size() >= batch.MaxRequestBytes {
			break
		}
		st.sentAt = now
		if a.repeat(enc, now) {
			attempts = append(attempts, a)
			continue
		}
		if current, _ := s.producer.epoch(); st.needsEpoch || st.epoch != current {
			if renewal == nil {
				current, renewal = s.producer.epochAfter(ctx, st.epoch)
			}
			if errors.Is(renewal, errSuperseded) {
				return nil, renewal
			}
			if a.Err = renewal; a.Err != nil {
				continue
			}
			st.epoch, st.sequence, st.needsEpoch = current, 0, false
		}
		a.timestamp = now
		if a.encoded, a.Err = enc.Encode(a.Messages, st.limit, st.epoch.Producer, st.sequence, now); a.Err == nil {
			attempts = append(attempts, a)
		}
	}
	return attempts, nil
}

// repeat encodes the unacknowledged batch again, if the messages still give the same bytes.
// If they do not, that batch is given up, and its epoch with it.
func (a *attempt) repeat(enc *batch.Encoder, now time.Time) bool {
	st, d := a.state, a.state.unacked
	if d == nil {
		return false
	}
	if len(a.Messages) >= d.count && now.Sub(d.timestamp) < repeatFor {
		b, err := enc.Encode(a.Messages[:d.count], math.MaxInt, st.epoch.Producer, st.sequence, d.timestamp)
		if err == nil && sha256.Sum256(enc.Bytes(b)) == d.sum {
			a.encoded, a.timestamp = b, d.timestamp
			return true
		}
	}
	st.abandonSequence()
	return false
}
