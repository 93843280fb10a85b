package kafkaio

import (
	"context"
	"fmt"
	"slices"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A Lag is how far a group is behind on one partition.
type Lag struct {
	Topic     string
	Partition int
	// Committed is the group's next offset, or -1 if it has none.
	Committed int64
	// Start and End bound the committed records that the partition still holds.
	// A Committed from 0 to below Start means that retention removed unread records.
	Start, End int64
	// Behind counts the offsets left to read. Markers and compacted records count too.
	Behind int64
}

// Lag returns a group's lag on each partition of topics, sorted. With no topics, it takes those on
// which the group has offsets. Missing topics are left out.
func (c *Client) Lag(ctx context.Context, group string, topics ...string) ([]Lag, error) {
	var lags []Lag
	err := c.shared.RetryWhileMoving(ctx, func() (err error) {
		lags, err = groupLag(ctx, c.shared, group, slices.Clone(topics))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("kafkaio: lag of group %q: %w", group, err)
	}
	return lags, nil
}

func groupLag(ctx context.Context, p *broker.Pool, group string, topics []string) ([]Lag, error) {
	committed, err := p.Committed(ctx, group)
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		for tp := range committed {
			topics = append(topics, tp.Topic)
		}
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	md, err := p.Metadata(ctx, topics...)
	if err != nil {
		return nil, err
	}
	var partitions []broker.TopicPartition
	for _, name := range topics {
		t := md.Topics[name]
		if t.Err != nil && !t.Missing() {
			return nil, fmt.Errorf("topic %q: %w", name, t.Err)
		}
		partitions = append(partitions, broker.PartitionsOf(name, len(t.Partitions))...)
	}
	starts, err := p.OffsetsAt(ctx, md, partitions, broker.LogStart)
	if err != nil {
		return nil, err
	}
	ends, err := p.OffsetsAt(ctx, md, partitions, broker.StableEnd)
	if err != nil {
		return nil, err
	}
	lags := make([]Lag, len(partitions))
	for i, tp := range partitions {
		at, ok := committed[tp]
		if !ok {
			at = -1
		}
		lags[i] = Lag{Topic: tp.Topic, Partition: int(tp.Number), Committed: at, Start: starts[tp], End: ends[tp], Behind: max(0, ends[tp]-max(at, starts[tp]))}
	}
	return lags, nil
}
