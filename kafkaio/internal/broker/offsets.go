package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
)

// A TopicPartition names a partition.
type TopicPartition struct {
	Topic  string
	Number int32
}

func (tp TopicPartition) String() string { return tp.Topic + "/" + strconv.Itoa(int(tp.Number)) }

// Compare orders partitions by topic and number.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(strings.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Number, other.Number))
}

// Offsets has an offset for each of some partitions.
type Offsets map[TopicPartition]int64

// Sorted returns the partitions in order.
func (o Offsets) Sorted() []TopicPartition {
	return slices.SortedFunc(maps.Keys(o), TopicPartition.Compare)
}

// PartitionsOf lists the partitions of a topic that has count of them.
func PartitionsOf(topic string, count int) []TopicPartition {
	all := make([]TopicPartition, count)
	for i := range all {
		all[i] = TopicPartition{topic, int32(i)}
	}
	return all
}

// A Position is a time in Unix milliseconds, or one of these places in a partition.
type Position int64

const (
	// LogStart is the first offset that the partition still holds.
	LogStart Position = -2
	// StableEnd is where committed records end: before the oldest open transaction.
	StableEnd Position = -1
	// LogEnd counts open transactions too. It is ours, not a number of the protocol.
	LogEnd Position = -100
)

// OffsetsAt returns the first offset at or after a position. A time after the last record gives StableEnd.
func (p *Pool) OffsetsAt(ctx context.Context, md *Metadata, partitions []TopicPartition, at Position) (Offsets, error) {
	found := Offsets{}
	positions := []Position{at}
	if at >= 0 {
		// The end is asked first, or a record that came between the two questions would be passed over.
		positions = []Position{StableEnd, at}
	}
	for _, at := range positions {
		if err := p.listOffsets(ctx, md, partitions, at, found); err != nil {
			return nil, err
		}
	}
	for _, tp := range partitions {
		if _, ok := found[tp]; !ok {
			return nil, fmt.Errorf("list the offsets of %s: %w", tp, kafka.OffsetNotAvailable)
		}
	}
	return found, nil
}

func (p *Pool) listOffsets(ctx context.Context, md *Metadata, partitions []TopicPartition, at Position, into Offsets) error {
	isolation := kafka.ReadCommitted
	if at == LogEnd {
		at, isolation = StableEnd, kafka.ReadUncommitted
	}
	requests := map[string]*listoffsets.Request{}
	for _, tp := range slices.SortedFunc(slices.Values(partitions), TopicPartition.Compare) {
		addr, err := md.Leader(tp)
		if err != nil {
			return fmt.Errorf("list the offsets of %s: %w", tp, err)
		}
		if requests[addr] == nil {
			requests[addr] = &listoffsets.Request{ReplicaID: -1, IsolationLevel: int8(isolation)}
		}
		req := requests[addr]
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, listoffsets.RequestTopic{Topic: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, listoffsets.RequestPartition{Partition: tp.Number, CurrentLeaderEpoch: md.LeaderEpoch(tp), Timestamp: int64(at)})
	}
	for addr, req := range requests {
		res, err := Ask[*listoffsets.Response](ctx, p, addr, req)
		if err != nil {
			return err
		}
		for _, t := range res.Topics {
			for _, part := range t.Partitions {
				tp := TopicPartition{t.Topic, part.Partition}
				if err := CodeError(part.ErrorCode); err != nil {
					return fmt.Errorf("list the offsets of %s: %w", tp, err)
				}
				if part.Offset >= 0 {
					into[tp] = part.Offset
				}
			}
		}
	}
	return nil
}

// Committed returns all of a group's offsets. A group that does not exist has none.
func (p *Pool) Committed(ctx context.Context, group string) (Offsets, error) {
	addr, err := p.Coordinator(ctx, kafka.CoordinatorKeyTypeConsumer, group)
	if err != nil {
		return nil, err
	}
	res, err := Ask[*offsetfetch.Response](ctx, p, addr, &offsetfetch.Request{GroupID: group})
	if err != nil {
		return nil, err
	}
	if code := kafka.Error(res.ErrorCode); code != 0 && code != kafka.GroupIdNotFound {
		return nil, fmt.Errorf("read the offsets of group %q: %w", group, code)
	}
	found := Offsets{}
	for _, t := range res.Topics {
		for _, part := range t.Partitions {
			if err := CodeError(part.ErrorCode); err != nil {
				return nil, fmt.Errorf("read the offsets of group %q: %w", group, err)
			}
			if part.CommittedOffset >= 0 {
				found[TopicPartition{t.Name, part.PartitionIndex}] = part.CommittedOffset
			}
		}
	}
	return found, nil
}

// Extent returns the first offset that a partition holds, and the next that it will give out.
func (p *Pool) Extent(ctx context.Context, md *Metadata, tp TopicPartition) (start, end int64, err error) {
	starts, err := p.OffsetsAt(ctx, md, []TopicPartition{tp}, LogStart)
	if err != nil {
		return 0, 0, err
	}
	ends, err := p.OffsetsAt(ctx, md, []TopicPartition{tp}, LogEnd)
	return starts[tp], ends[tp], err
}
