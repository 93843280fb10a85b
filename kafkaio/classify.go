package kafkaio

import (
	"errors"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/kafkaio/internal/broker"
	"github.com/postroom/postroom/retry"
)

// Classify is a [retry.Classifier] for the errors of kafka-go and of this package, for code that
// calls Kafka itself. Its codes are "kafka:" and the protocol's error number.
//
// A record that the broker can never accept is permanent. An answer that leaves open whether a
// write was stored is unknown, as is a code that this package does not know. An election, a quota
// or a missing topic is retryable. A refused login or permission needs a person.
func Classify(err error) retry.Verdict {
	if each, ok := errors.AsType[kafka.WriteErrors](err); ok {
		// Some messages of the call may have been stored, so it is safe to repeat only if all say so.
		var first retry.Verdict
		for i, err := range each {
			v := retry.Classify(err, Classify)
			if err == nil || i > 0 && v.Class != first.Class {
				return retry.Verdict{Class: retry.ClassUnknown, Code: "kafka:partial"}
			}
			if i == 0 {
				first = v
			}
		}
		return first
	}
	code, ok := errors.AsType[kafka.Error](err)
	switch {
	case ok:
	case errors.As(err, new(kafka.MessageTooLargeError)):
		code = kafka.MessageSizeTooLarge
	case errors.Is(err, protocol.ErrNoLeader):
		code = kafka.LeaderNotAvailable
	case errors.Is(err, protocol.ErrNoTopic), errors.Is(err, protocol.ErrNoPartition):
		code = kafka.UnknownTopicOrPartition
	default:
		return retry.Verdict{}
	}
	return retry.Verdict{Class: classOf(code), Code: "kafka:" + strconv.Itoa(int(code))}
}

func classOf(code kafka.Error) retry.Class {
	if known, ok := broker.Codes[code]; ok {
		return known.Class
	}
	return retry.ClassUnknown
}
