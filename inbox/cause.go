package inbox

import (
	"bytes"
	"regexp"
	"slices"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// Shorter words say little, and occur in any payload by chance.
var word = regexp.MustCompile(`\pL{3,}`)

// publicCause is an error's cause for the log and the heartbeat, which cannot be erased. A handler may
// repeat a message's content without quotes, so the words that occur in the keys and payloads of ds go too.
func publicCause(code, err string, ds ...*delivery) string {
	cause := word.ReplaceAllStringFunc(inboxstore.Cause("", err), func(w string) string {
		if b := []byte(w); slices.ContainsFunc(ds, func(d *delivery) bool { return bytes.Contains(d.Key, b) || bytes.Contains(d.Payload, b) }) {
			return "…"
		}
		return w
	})
	return inboxstore.Cause(code, cause)
}
