// Package protobuf has events that are Protobuf messages, and a codec for them.
package protobuf

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/postroom/postroom/outbox"
)

//go:generate go tool outboxgen

// Waited is a message from another package. Its zero value is encoded as no bytes.
//
//outbox:event waited topic=timings content-type=application/protobuf
type Waited = durationpb.Duration

// snippet: codec

// Codec writes Protobuf messages as Protobuf, and other events as JSON.
type Codec struct{}

// Encode implements outbox.Codec.
func (Codec) Encode(ctx context.Context, env outbox.Envelope, event any) ([]byte, error) {
	m, ok := event.(proto.Message)
	if !ok {
		return outbox.JSON{}.Encode(ctx, env, event)
	}
	env.Headers["proto-name"] = string(proto.MessageName(m))
	return proto.Marshal(m)
}

// Decode implements outbox.Codec.
func (Codec) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	m, ok := event.(proto.Message)
	if !ok {
		return outbox.JSON{}.Decode(ctx, env, payload, event)
	}
	if err := proto.Unmarshal(payload, m); err != nil {
		return fmt.Errorf("%w: %w", outbox.ErrUndecodable, err)
	}
	return nil
}

// snippet: end
