package produce

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// corruptTries is how often a broker that has no code for an invalid record may call a batch corrupt.
const corruptTries = 3

// handleAnswer takes a broker's answer for one batch. It returns an error if the epoch has ended.
func (s *session) handleAnswer(a attempt, got answer, enc *batch.Encoder) error {
	st, code := a.state, kafka.Error(got.ErrorCode)
	st.hangUps = hangUps{}
	if code == 0 {
		a.Sent, a.Offset, a.Time = a.encoded.Count, got.BaseOffset, a.timestamp
		st.unacked, st.corrupt, st.sequence = nil, 0, int32((int64(st.sequence)+int64(a.encoded.Count))&math.MaxInt32)
		if a.encoded.Count < len(a.Messages) {
			st.limit = min(st.limit+st.limit/8+64, batch.MaxBytes)
		}
		return nil
	}
	remedy, err := broker.RemedyFor(code), got.describe()
	if code == kafka.InvalidMessage {
		// Damage passes. But before Kafka 2.4 an invalid record had this code too, and some brokers name such a record.
		if st.corrupt++; len(got.RecordErrors) > 0 || got.version < 8 && st.corrupt >= corruptTries {
			remedy = broker.DropRecord
		}
	}
	switch {
	case remedy == broker.Shrink:
		a.refused(state.HeldTooLarge, fmt.Errorf("the broker refuses a message of %d bytes: %w", a.encoded.PlainSize, err))
	case remedy == broker.DropRecord:
		a.refused(state.HeldInvalid, fmt.Errorf("the broker refuses the message: %w", err))
	case remedy == broker.NewEpoch: // as after a truncation or a long silence
		st.abandonSequence()
		a.Err = err
	case remedy == broker.Yield:
		a.unknown(errSuperseded, enc)
		return errSuperseded
	case remedy == broker.NoTransactionalID:
		if a.unknown(err, enc); s.producer.giveUpFencing(err) {
			return fmt.Errorf("the broker takes no plain batch from a transactional id, so fencing is given up for now: %w", err)
		}
	case code == kafka.TopicAuthorizationFailed, code == kafka.InvalidTopic:
		a.unknown(s.router.topicError(a.Topic, code), enc)
	case code == kafka.ClusterAuthorizationFailed:
		a.unknown(&transport.HoldError{Reason: state.HeldForbidden, Err: err}, enc)
	default:
		a.unknown(err, enc)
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
		a.state.unacked = &unacknowledged{a.encoded.Count, a.encoded.Size(), a.timestamp, sha256.Sum256(enc.Bytes(a.encoded))}
	}
}

// describe leaves out kafka-go's long description of the code.
func (a answer) describe() error {
	code := kafka.Error(a.ErrorCode)
	text := fmt.Sprintf("%s (error %d)", code.Title(), a.ErrorCode)
	if len(a.RecordErrors) > 0 && a.RecordErrors[0].BatchIndexErrorMessage != "" {
		text += ": " + a.RecordErrors[0].BatchIndexErrorMessage
	} else if a.ErrorMessage != "" {
		text += ": " + a.ErrorMessage
	}
	if advice := broker.Codes[code].Advice; advice != "" {
		text += "; " + advice
	}
	return errors.New(text)
}
