package inbox

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// A Record is a message as the broker delivered it.
type Record struct {
	Topic     string
	Partition int
	Offset    int64
	// Key is nil for a record that has none.
	Key []byte
	// Payload is nil for a tombstone.
	Payload []byte
	Headers []Header
	// Timestamp is the broker's time for the record, or zero.
	Timestamp time.Time
}

// A Header is a record header. Names may repeat, and neither part need be text.
type Header = struct {
	Name  string
	Value []byte
}

// A Source gives a consumer its share of some topics. Get one from package kafkaio; it is not meant to be implemented elsewhere.
type Source interface {
	// Consume blocks until ctx ends and every call of work has returned, and then returns nil.
	// It outlasts outages, and returns an error only for settings that can never work.
	//
	// It calls work in a new goroutine for each partition that it is assigned. That call's
	// context ends when the partition is to be given up. The partition is not handed over until
	// work returns, which it must do within 20 seconds, and until then Commit still works.
	Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error
}
