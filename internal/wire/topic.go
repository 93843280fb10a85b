package wire

import (
	"errors"
	"fmt"
)

// CheckTopic applies Kafka's rule for a topic's name, as postroom.enqueue does.
// The error's text is to follow the name of the field.
func CheckTopic(topic string) error {
	switch {
	case topic == "":
		return errors.New("is empty")
	case len(topic) > MaxTopic:
		return fmt.Errorf("has %d bytes; Kafka allows %d", len(topic), MaxTopic)
	case topic == "." || topic == "..":
		return fmt.Errorf("is %q, which Kafka forbids", topic)
	}
	for _, c := range topic {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-' {
			return fmt.Errorf("%q contains %q; Kafka allows letters, digits, '.', '_' and '-'", topic, c)
		}
	}
	return nil
}
