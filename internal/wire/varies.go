package wire

import (
	"encoding/json"
	"strings"
)

// Varies is a webhook's header that lists, with commas, the top-level members of its JSON payload
// that describe the delivery and not the event.
const Varies = "postroom_varies"

// WithoutMembers returns a JSON object without the members that a [Varies] header names. It returns anything else as it is.
func WithoutMembers(payload []byte, names string) []byte {
	var members map[string]json.RawMessage
	if names == "" || json.Unmarshal(payload, &members) != nil {
		return payload
	}
	for name := range strings.SplitSeq(names, ",") {
		delete(members, name)
	}
	rest, err := json.Marshal(members)
	if err != nil {
		return payload
	}
	return rest
}
