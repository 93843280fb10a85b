package consume

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A coordinator remembers which broker is in charge of a group.
type coordinator struct {
	pool  *broker.Pool
	group string
	addr  atomic.Pointer[string]
}

func (c *coordinator) find(ctx context.Context) (string, error) {
	if addr := c.addr.Load(); addr != nil {
		return *addr, nil
	}
	addr, err := c.pool.Coordinator(ctx, kafka.CoordinatorKeyTypeConsumer, c.group)
	if err == nil {
		c.addr.Store(&addr)
	}
	return addr, err
}

// forget has the next request look the coordinator up again.
func (c *coordinator) forget() { c.addr.Store(nil) }

// askCoordinator is [broker.AskWithin] for the group's coordinator, which is looked up again after a failure.
func askCoordinator[R protocol.Message](ctx context.Context, c *coordinator, limit time.Duration, req protocol.Message) (res R, err error) {
	addr, err := c.find(ctx)
	if err != nil {
		return res, err
	}
	if res, err = broker.AskWithin[R](ctx, c.pool, addr, limit, req); err != nil && ctx.Err() == nil {
		c.forget()
	}
	return res, err
}

// outdated reports whether err says that the group has moved on from our generation.
func outdated(err error) bool {
	return errors.Is(err, kafka.RebalanceInProgress) || errors.Is(err, kafka.IllegalGeneration) || errors.Is(err, kafka.UnknownMemberId)
}
