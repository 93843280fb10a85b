package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/extract"
	"github.com/postroom/postroom/internal/wire"
)

// ExtractDebezium is an inbox.ContextExtractor. It is inbox.ExtractDebezium, and also undoes a converter that writes the wire
// format, such as AvroConverter. A string or bytes become themselves, and anything else, such as an expanded payload, its JSON.
// So the handler needs a codec only for what the outbox table itself held.
func (c *Client) ExtractDebezium(ctx context.Context, m *event.Message) error {
	sent := m.Record
	if err := extract.Debezium(m); err != nil || m.Header("id") == "" || m.Header(wire.MessageID) != "" {
		return err // the relay sends payloads as they were enqueued
	}
	headers := headersOf(sent)
	if key, encoded, err := c.unconvert(ctx, true, headers, sent.Key); err != nil {
		return fmt.Errorf("the key: %w", err)
	} else if encoded {
		m.Key = key
	}
	payload, encoded, err := c.unconvert(ctx, false, headers, sent.Payload)
	if encoded {
		m.Payload = sent.Payload
		extract.Unwrap(m, payload)
	}
	return err
}

// unconvert returns the value that Kafka Connect gave its converter, which is nil for null, if data is in the wire format.
func (c *Client) unconvert(ctx context.Context, isKey bool, headers map[string]string, data []byte) (value []byte, encoded bool, _ error) {
	r, err := c.read(ctx, isKey, headers, data)
	switch {
	case errors.Is(err, ErrNotEncoded):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case string(r.json) == "null":
		return nil, true, nil
	case r.scalar == "bytes":
		err = json.Unmarshal(r.json, &value)
		return append([]byte{}, value...), true, err
	}
	var text string
	if json.Unmarshal(r.json, &text) == nil {
		return append([]byte{}, text...), true, nil
	}
	return r.json, true, nil
}
