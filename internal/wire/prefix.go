package wire

import (
	"fmt"
	"strings"
)

// A Prefix starts the names of one environment's topics in Kafka. A name without it is bare.
type Prefix string

// MaxPrefix leaves most of a topic's name to the application.
const MaxPrefix = 100

// Check returns an error whose text is to follow the name of the field.
func (p Prefix) Check() error {
	if len(p) > MaxPrefix || CheckTopic(string(p)+"x") != nil {
		return fmt.Errorf("is %q; use up to %d letters, digits, '.', '_' and '-'", string(p), MaxPrefix)
	}
	return nil
}

// Add returns Kafka's name for a bare one. An empty name stays empty.
func (p Prefix) Add(bare string) string {
	if bare == "" {
		return ""
	}
	return string(p) + bare
}

// Cut returns the bare name of a topic, and whether it had the prefix.
func (p Prefix) Cut(topic string) (bare string, found bool) {
	return strings.CutPrefix(topic, string(p))
}
