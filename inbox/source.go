package inbox

import (
	"context"

	"github.com/postroom/postroom/internal/transport"
)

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
