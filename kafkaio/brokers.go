package kafkaio

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A Broker is a member of the cluster.
type Broker struct {
	ID int
	// Addr is the address that the broker tells clients to use.
	Addr string
	// Err is why it did not answer there, or nil.
	Err error
}

// Brokers asks the cluster for its brokers, and then logs in to each, all on new connections.
// It fails only if none of the configured addresses answers.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	p := broker.NewPool(c.cluster)
	defer p.Close()
	md, err := p.Metadata(ctx)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: list the brokers: %w", err)
	}
	brokers := make([]Broker, len(md.Brokers))
	var asking sync.WaitGroup
	for i, id := range slices.Sorted(maps.Keys(md.Brokers)) {
		asking.Go(func() {
			brokers[i] = Broker{ID: int(id), Addr: md.Brokers[id], Err: p.Ping(ctx, md.Brokers[id])}
		})
	}
	asking.Wait()
	return brokers, nil
}
