package outbox

import (
	"encoding/json"
	"errors"
	"testing"
	"time"
)

func FuzzJSONDecode(f *testing.F) {
	for _, seed := range []string{
		`{"N":1,"At":"2026-01-01T00:00:00Z","Any":1e400,"Bytes":"AA=="}`, `{} {}`, "{}\n", " null ", "", `{"N":"x"}`, `{"At":"x"}`, `[`, "{}\u00a0",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var event struct {
			N     int
			At    time.Time
			Any   any
			Bytes []byte
		}
		switch err := (JSON{}).Decode(t.Context(), Envelope{}, payload, &event); {
		case err != nil && !errors.Is(err, ErrUndecodable):
			t.Fatalf("%q gives %v, which would be retried", payload, err)
		case err == nil && !json.Valid(payload):
			t.Fatalf("%q is not JSON, but was accepted", payload)
		}
	})
}
