package produce

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
)

// handleAnswer takes a broker's answer for one batch. It returns an error if the epoch has ended.
func (s *session) handleAnswer(a attempt, answer *produce.ResponsePartition, enc *batch.Encoder) error {
	st, code := a.state, kafka.Error(answer.ErrorCode)
	switch code { //nolint:exhaustive // every other code leaves open whether the batch is stored
	case 0:
		a.Sent, a.Offset = a.encoded.Count, answer.BaseOffset
		st.unacked, st.sequence = nil, int32((int64(st.sequence)+int64(a.encoded.Count))&math.MaxInt32)
		if a.encoded.Count < len(a.Messages) {
			st.limit = min(st.limit+st.limit/8+64, batch.MaxBytes)
		}
	case kafka.MessageSizeTooLarge, kafka.RecordListTooLarge:
		a.refused(state.HeldTooLarge, fmt.Errorf("the broker refuses a message of %d bytes; raise the topic's max.message.bytes and redrive it: %s",
			a.encoded.PlainSize, describe(answer)))
	case kafka.InvalidRecord, kafka.InvalidMessage:
		// Before Kafka 2.4 an invalid record was reported as corrupt, and some brokers still do so.
		a.refused(state.HeldInvalid, fmt.Errorf("the broker refuses the message: %s", describe(answer)))
	case kafka.OutOfOrderSequenceNumber, kafka.DuplicateSequenceNumber, kafka.UnknownProducerId:
		// The partition has lost track of this producer, as after a truncation or a long silence.
		st.abandonSequence()
		a.Err = errors.New(describe(answer))
	case kafka.InvalidProducerEpoch, kafka.ProducerFenced:
		a.unknown(errSuperseded, enc)
		return errSuperseded
	case kafka.InvalidTransactionState, kafka.InvalidProducerIDMapping, kafka.TransactionalIDAuthorizationFailed:
		if a.unknown(errors.New(describe(answer)), enc); s.producer.giveUpFencing() {
			return fmt.Errorf("the broker takes no plain batch from a transactional id, so fencing is given up: %w", a.Err)
		}
	case kafka.TopicAuthorizationFailed, kafka.InvalidTopic:
		a.unknown(s.router.topicError(a.Topic, code), enc)
	default:
		a.unknown(errors.New(describe(answer)), enc)
	}
	return nil
}

// refused takes the refusal of a whole batch, and halves the next until the refused message is alone.
// This attempt stored nothing, so its sequence number is free unless an earlier one is unacknowledged.
func (a *attempt) refused(reason state.Reason, err error) {
	st := a.state
	if st.unacked != nil {
		st.abandonSequence()
	}
	if a.encoded.Count > 1 {
		st.limit = a.encoded.PlainSize / 2
		return
	}
	a.Err = &transport.HoldError{Reason: reason, Err: err}
}

// unknown records an error after which the batch may or may not be stored.
func (a *attempt) unknown(err error, enc *batch.Encoder) {
	a.Err = err
	if a.state.unacked == nil {
		a.state.unacked = &unacknowledged{a.encoded.Count, a.timestamp, sha256.Sum256(enc.Bytes(a.encoded))}
	}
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
