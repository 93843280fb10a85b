package admin

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/internal/wire/textfile"
	"github.com/postroom/postroom/outbox"
)

// A Registry turns keys and payloads in a schema registry's wire format into JSON and back.
// The Client of package codec/registry is one, and describes the methods.
type Registry interface {
	ToJSON(ctx context.Context, topic string, isKey bool, headers map[string]string, data []byte) ([]byte, error)
	FromJSON(ctx context.Context, topic string, isKey bool, headers map[string]string, original, json []byte) ([]byte, error)
}

// Decoded has the parts of a case that are in a registry's wire format. The others are nil, as all are without [Config.Registry].
type Decoded struct {
	Key      *Decoding `json:"key"`
	Payload  *Decoding `json:"payload"`
	Original *Decoding `json:"original"`
	// First and Second are the payloads of a conflict.
	First  *Decoding `json:"first"`
	Second *Decoding `json:"second"`
}

// A Decoding is a key or a payload as the text of its JSON, or else why it could not be decoded.
type Decoding struct {
	JSON  string `json:"json"`
	Error string `json:"error"`
}

// decodeTimeout bounds what a registry may add to showing one case.
const decodeTimeout = 3 * time.Second

func (a *Admin) decode(ctx context.Context, d *Detail) {
	m := d.Message
	if a.registry == nil || m == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, decodeTimeout)
	defer cancel()
	headers := headerMap(m.Headers)
	part := func(isKey bool, headers map[string]string, data []byte) *Decoding {
		if data == nil {
			return nil
		}
		switch decoded, err := a.registry.ToJSON(ctx, d.Topic, isKey, headers, data); {
		case errors.Is(err, wire.ErrNotEncoded):
			return nil
		case err != nil:
			return &Decoding{Error: text.Storable(err.Error(), 1000)}
		default:
			return &Decoding{JSON: string(decoded)}
		}
	}
	d.Decoded = Decoded{Key: part(true, headers, m.Key), Payload: part(false, headers, m.Payload), Original: part(false, headers, m.Original)}
	if c := d.Conflict; c != nil {
		d.Decoded.First, d.Decoded.Second = part(false, c.firstHeaders, c.First), part(false, headers, c.Second)
	}
}

// headerMap keeps the last of headers with one name.
func headerMap(headers []Header) map[string]string {
	byName := make(map[string]string, len(headers))
	for _, h := range headers {
		byName[string(h.Name)] = string(h.Value)
	}
	return byName
}

// encodeCorrection puts a correction that was typed as JSON into the wire format of the message d, under its schema.
// It returns nil if the message is in no such format, or the correction is in it already.
func (a *Admin) encodeCorrection(ctx context.Context, d Detail, correction []byte) ([]byte, error) {
	m, headers := d.Message, headerMap(d.Message.Headers)
	typed, notText := textfile.Decode(correction)
	if notText != nil {
		// JSON in a legacy encoding must not pass for the wire format.
		if json.Valid(correction) && (d.Decoded.Payload != nil || d.Decoded.Original != nil) {
			return nil, invalidf("the corrected payload: %v", notText)
		}
		return nil, nil
	}
	if !json.Valid(typed) { // with the schema's id in a header, the wire format can look like text
		if _, err := a.registry.ToJSON(ctx, d.Topic, false, headers, correction); err == nil {
			return nil, nil
		}
	}
	original := m.Payload
	if d.Decoded.Payload == nil {
		original = m.Original
	}
	if original == nil {
		return nil, nil
	}
	switch encoded, err := a.registry.FromJSON(ctx, d.Topic, false, headers, original, typed); {
	case errors.Is(err, wire.ErrNotEncoded):
		return nil, nil
	case errors.Is(err, outbox.ErrUnavailable):
		return nil, markedError{ErrUnavailable, "the correction cannot be checked against its schema now; try again later: " + err.Error()}
	case err != nil:
		return nil, invalidf("the correction cannot be written under the message's schema: %v", err)
	case len(encoded) > maxCorrection:
		return nil, invalidf("the encoded payload has %d bytes; the limit is %d", len(encoded), maxCorrection)
	default:
		return append([]byte{}, encoded...), nil // no bytes are still no tombstone
	}
}
