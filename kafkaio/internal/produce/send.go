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
	err := s.send(ctx, leader, batches)
	if slices.ContainsFunc(batches, func(b transport.Batch) bool { return b.Err != nil }) {
		s.doubtRoutes()
	}
	return err
}

func (s *session) send(ctx context.Context, leader string, batches []transport.Batch) error {
	attempts, at := s.attemptsInOrder(batches), place{pool: s.pool, leader: leader, class: s.classOf(batches)}
	defer at.leave()
	if !at.take(ctx, attempts) {
		return nil
	}
	if s.pool.Shared() {
		var done func()
		attempts, done = s.stalls.admit(leader, attempts)
		defer done()
	}
	enc := s.takeEncoder(at.class)
	defer s.keepEncoder(at.class, enc)
	attempts, err := s.prepare(ctx, enc, attempts, &at)
	if err != nil || len(attempts) == 0 || !at.take(ctx, attempts) {
		return err
	}
	leased := transport.LeaseOf(ctx)
	valid := func() bool { return s.producer.inItsCluster() && (leased == nil || leased()) }
	answers, err := sendRequest(ctx, s.pool, leader, attempts, enc, valid)
	if s.pool.Shared() {
		s.stalls.note(leader, answers)
	}
	at.leave()
	var lost error
	if !s.producer.inItsCluster() {
		err, lost = errClusterChanged, errClusterChanged
	}
	for _, a := range attempts {
		if got, ok := answers[partitionOf(a.Batch)]; ok {
			lost = cmp.Or(lost, s.handleAnswer(a, got, enc))
		} else {
			a.unknown(cmp.Or(err, errLeftOut), enc)
		}
	}
	if err == nil {
		s.sizes.answered(s.sizes.of(attempts...))
	} else if errors.Is(err, broker.ErrHungUp) {
		s.suspectSize(ctx, leader, attempts)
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
func (s *session) prepare(ctx context.Context, enc *batch.Encoder, all []attempt, at *place) ([]attempt, error) {
	epochAfter := func(used epoch) (epoch, error) {
		if current, _ := s.producer.epoch(); current.serial <= used.serial {
			at.leave() // the coordinator may be slow, and other sessions have no need of it
		}
		return s.producer.epochAfter(ctx, used)
	}
	if current, old := s.producer.epoch(); old {
		if _, err := epochAfter(current); err != nil {
			return nil, err
		}
	}
	var renewal error
	attempts, now := all[:0], time.Now()
	left := s.sizes.limit(now) - s.sizes.header
	for _, a := range all {
		st, room, first := a.state, left-batchHeader(a.Topic), len(attempts) == 0
		if d := st.unacked; enc.Size() >= batch.MaxRequestBytes || !first && (room <= 0 || d != nil && d.size > room) {
			break
		}
		if !a.repeat(enc, room, now) {
			if current, _ := s.producer.epoch(); st.needsEpoch || st.epoch != current {
				if renewal == nil {
					current, renewal = epochAfter(st.epoch)
				}
				if errors.Is(renewal, errSuperseded) || errors.Is(renewal, errIDLost) {
					return nil, renewal
				}
				if a.Err = renewal; a.Err != nil {
					continue
				}
				st.epoch, st.sequence, st.needsEpoch = current, 0, false
			}
			a.timestamp = now
			if a.encoded, a.Err = enc.Encode(a.Messages, min(st.limit, room), st.epoch.Producer, st.sequence, now); a.Err != nil {
				continue
			}
		}
		// Only a batch of one message can be over its room. It waits until it comes first, and then goes alone.
		if a.Err = s.sizes.refuse(a); a.Err != nil || !first && a.encoded.Size() > room {
			if enc.Discard(a.encoded); a.Err == nil {
				break
			}
			continue
		}
		st.sentAt, left, attempts = now, room-a.encoded.Size(), append(attempts, a)
	}
	return attempts, nil
}

// repeat encodes the unacknowledged batch again, if it fits and the messages still give the same bytes.
// Otherwise that batch is given up, and its epoch with it.
func (a *attempt) repeat(enc *batch.Encoder, room int, now time.Time) bool {
	st, d := a.state, a.state.unacked
	if d == nil {
		return false
	}
	if len(a.Messages) >= d.count && (d.size <= room || d.count == 1) && now.Sub(d.timestamp) < repeatFor {
		b, err := enc.Encode(a.Messages[:d.count], math.MaxInt, st.epoch.Producer, st.sequence, d.timestamp)
		if err == nil && sha256.Sum256(enc.Bytes(b)) == d.sum {
			a.encoded, a.timestamp = b, d.timestamp
			return true
		}
		enc.Discard(b)
	}
	st.abandonSequence()
	return false
}
