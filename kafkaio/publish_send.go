package kafkaio

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
)

const (
	// maxBatchBytes is what a default topic accepts. A larger message travels alone.
	maxBatchBytes = 1_000_000
	// maxRequestBytes bounds a request, but for its last batch. The batches beyond it wait for the next.
	maxRequestBytes = 2 << 20
	// doubtFor is how long a batch of unknown fate is worth repeating as it was, timestamp and all.
	doubtFor = time.Minute
	// streamsFor is how long an unused partition's state is kept.
	streamsFor = time.Hour
)

type streamID struct {
	topic     string
	partition int32
}

// A stream is the producer's state on one partition. One Send uses it at a time.
//
// Invariant: a sequence number that the broker may have stored is only ever sent again with the same
// bytes. The broker acknowledges a repeated number without storing the batch.
type stream struct {
	identity identity
	sequence int32
	// spent means that sequence cannot be trusted, so the next batch needs a newer identity.
	spent bool
	// doubt is the last batch, if it may have been stored.
	doubt *doubtfulBatch
	// limit is the bytes for the next batch. It halves on a refusal, and grows back.
	limit  int
	sentAt time.Time
	// takenAt is guarded by the session's mu.
	takenAt time.Time
}

type doubtfulBatch struct {
	count int
	stamp time.Time
	sum   [sha256.Size]byte
}

// An attempt is one batch of a request.
type attempt struct {
	*transport.Batch
	stream *stream
	encodedBatch
	stamp time.Time
}

func (s *publishSession) stream(id streamID) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.streams[id]
	if st == nil {
		st = &stream{identity: s.forgotten, spent: true, limit: maxBatchBytes}
		s.streams[id] = st
	}
	st.takenAt = time.Now()
	return st
}

// forgetStreams drops the streams last used before a time. The broker still knows their sequence
// numbers, so a stream that is made afterwards starts with a newer identity.
func (s *publishSession) forgetStreams(before time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, st := range s.streams {
		if st.takenAt.Before(before) {
			delete(s.streams, id)
			s.forgotten, _ = s.producer.identity()
		}
	}
}

var errLeftOut = errors.New("the broker left the partition out of its answer")

func (s *publishSession) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	if s.streams == nil {
		return errors.New("kafkaio: Send needs a Claim first")
	}
	enc := s.takeEncoder()
	defer s.keepEncoder(enc)
	attempts, err := s.prepare(ctx, enc, batches)
	if err != nil || len(attempts) == 0 {
		return err
	}
	answers := make(map[streamID]*produce.ResponsePartition, len(attempts))
	err = s.pool.produce(ctx, leader, attempts, enc, func(topic string, answer *produce.ResponsePartition) {
		answers[streamID{topic, answer.Partition}] = answer
	})
	var lost error
	for _, a := range attempts {
		if answer := answers[streamID{a.Topic, int32(a.Partition)}]; answer != nil {
			lost = cmp.Or(lost, s.settle(a, answer, enc))
		} else {
			a.inDoubt(cmp.Or(err, errLeftOut), enc)
		}
	}
	return lost
}

// prepare encodes the batches, topic by topic, those that have waited longest first if not all fit.
func (s *publishSession) prepare(ctx context.Context, enc *batchEncoder, batches []transport.Batch) ([]attempt, error) {
	if current, old := s.producer.identity(); old {
		if _, err := s.identityAfter(ctx, current); err != nil {
			return nil, err
		}
	}
	all := make([]attempt, 0, len(batches))
	for i := range batches {
		b := &batches[i]
		if b.Sent, b.Offset, b.Err = 0, -1, nil; len(b.Messages) > 0 {
			all = append(all, attempt{Batch: b, stream: s.stream(streamID{b.Topic, int32(b.Partition)})})
		}
	}
	oldest := map[string]time.Time{}
	for _, a := range all {
		if at, ok := oldest[a.Topic]; !ok || a.stream.sentAt.Before(at) {
			oldest[a.Topic] = a.stream.sentAt
		}
	}
	for i := range all {
		all[i].stamp = oldest[all[i].Topic] // only for the order
	}
	slices.SortFunc(all, func(a, b attempt) int {
		if a.Topic == b.Topic {
			return a.stream.sentAt.Compare(b.stream.sentAt)
		}
		return cmp.Or(a.stamp.Compare(b.stamp), strings.Compare(a.Topic, b.Topic))
	})
	var renewal error
	attempts, now := all[:0], time.Now()
	for _, a := range all {
		st := a.stream
		if enc.size() >= maxRequestBytes {
			break
		}
		st.sentAt = now
		if a.repeat(enc, now) {
			attempts = append(attempts, a)
			continue
		}
		if current, _ := s.producer.identity(); st.spent || st.identity != current {
			if renewal == nil {
				current, renewal = s.identityAfter(ctx, st.identity)
			}
			if errors.Is(renewal, errSuperseded) {
				return nil, renewal
			}
			if a.Err = renewal; a.Err != nil {
				continue
			}
			st.identity, st.sequence, st.spent = current, 0, false
		}
		a.stamp = now
		if a.encodedBatch, a.Err = enc.encode(a.Messages, st.limit, st.identity, st.sequence, now); a.Err == nil {
			attempts = append(attempts, a)
		}
	}
	return attempts, nil
}

// repeat encodes the batch in doubt again, if the messages still give the same bytes.
// If they do not, that batch is given up, and its identity with it.
func (a *attempt) repeat(enc *batchEncoder, now time.Time) bool {
	st, d := a.stream, a.stream.doubt
	if d == nil {
		return false
	}
	if len(a.Messages) >= d.count && now.Sub(d.stamp) < doubtFor {
		b, err := enc.encode(a.Messages[:d.count], math.MaxInt, st.identity, st.sequence, d.stamp)
		if err == nil && sha256.Sum256(enc.bytes(b)) == d.sum {
			a.encodedBatch, a.stamp = b, d.stamp
			return true
		}
	}
	st.doubt, st.spent = nil, true
	return false
}

func (a *attempt) inDoubt(err error, enc *batchEncoder) {
	a.Err = err
	if a.stream.doubt == nil {
		a.stream.doubt = &doubtfulBatch{a.count, a.stamp, sha256.Sum256(enc.bytes(a.encodedBatch))}
	}
}

// settle takes a broker's answer for one batch. It returns an error if the claim is lost.
func (s *publishSession) settle(a attempt, answer *produce.ResponsePartition, enc *batchEncoder) error {
	st, code := a.stream, kafka.Error(answer.ErrorCode)
	switch code { //nolint:exhaustive // every other code leaves the batch in doubt
	case 0:
		a.Sent, a.Offset = a.count, answer.BaseOffset
		st.doubt, st.sequence = nil, int32((int64(st.sequence)+int64(a.count))&math.MaxInt32)
		if a.count < len(a.Messages) {
			st.limit = min(st.limit+st.limit/8+64, maxBatchBytes)
		}
	case kafka.MessageSizeTooLarge, kafka.RecordListTooLarge:
		a.refused(state.HeldTooLarge, fmt.Errorf("the broker refuses a message of %d bytes; raise the topic's max.message.bytes and redrive it: %s",
			a.plain, describe(answer)))
	case kafka.InvalidRecord, kafka.InvalidMessage:
		// Before Kafka 2.4 an invalid record was reported as corrupt, and some brokers still do so.
		a.refused(state.HeldInvalid, fmt.Errorf("the broker refuses the message: %s", describe(answer)))
	case kafka.OutOfOrderSequenceNumber, kafka.DuplicateSequenceNumber, kafka.UnknownProducerId:
		// The partition has lost track of this producer, as after a truncation or a long silence.
		st.doubt, st.spent, a.Err = nil, true, errors.New(describe(answer))
	case kafka.InvalidProducerEpoch, kafka.ProducerFenced:
		a.inDoubt(errSuperseded, enc)
		return errSuperseded
	case kafka.InvalidTransactionState, kafka.InvalidProducerIDMapping, kafka.TransactionalIDAuthorizationFailed:
		if a.inDoubt(errors.New(describe(answer)), enc); s.producer.giveUpFencing() {
			return fmt.Errorf("the broker takes no plain batch from a transactional id, so fencing is given up: %w", a.Err)
		}
	case kafka.TopicAuthorizationFailed, kafka.InvalidTopic:
		a.inDoubt(s.topicError(a.Topic, code), enc)
	default:
		a.inDoubt(errors.New(describe(answer)), enc)
	}
	return nil
}

// refused takes the refusal of a whole batch, and halves the next until the culprit is alone.
// This attempt stored nothing, so its sequence number is free unless an earlier one is in doubt.
func (a *attempt) refused(reason state.Reason, err error) {
	st := a.stream
	if st.doubt != nil {
		st.doubt, st.spent = nil, true
	}
	if a.count > 1 {
		st.limit = a.plain / 2
		return
	}
	a.Err = &transport.HoldError{Reason: reason, Err: err}
}

func describe(answer *produce.ResponsePartition) string {
	text := fmt.Sprintf("%s (error %d)", kafka.Error(answer.ErrorCode).Title(), answer.ErrorCode)
	if len(answer.RecordErrors) > 0 && answer.RecordErrors[0].BatchIndexErrorMessage != "" {
		return text + ": " + answer.RecordErrors[0].BatchIndexErrorMessage
	}
	if answer.ErrorMessage != "" {
		return text + ": " + answer.ErrorMessage
	}
	return text
}
