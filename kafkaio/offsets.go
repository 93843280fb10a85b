package kafkaio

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

type topicPartition struct {
	topic  string
	number int32
}

func (tp topicPartition) String() string { return tp.topic + "/" + strconv.Itoa(int(tp.number)) }

func (tp topicPartition) compare(other topicPartition) int {
	return cmp.Or(strings.Compare(tp.topic, other.topic), cmp.Compare(tp.number, other.number))
}

type offsets map[topicPartition]int64

func (o offsets) sorted() []topicPartition {
	return slices.SortedFunc(maps.Keys(o), topicPartition.compare)
}

func partitionsOf(topic string, count int) []topicPartition {
	all := make([]topicPartition, count)
	for i := range all {
		all[i] = topicPartition{topic, int32(i)}
	}
	return all
}

// A moment is a time in Unix milliseconds, or one of these places in a partition.
type moment int64

const (
	logStart moment = -2
	// stableEnd is where committed records end: before the oldest open transaction.
	stableEnd moment = -1
	// logEnd counts open transactions too. It is ours, not a number of the protocol.
	logEnd moment = -100
)

// offsetsAt returns the first offset at or after a moment. A time after the last record gives stableEnd.
func (p *pool) offsetsAt(ctx context.Context, l *layout, partitions []topicPartition, at moment) (offsets, error) {
	found := offsets{}
	moments := []moment{at}
	if at >= 0 {
		// The end is asked first, or a record that came between the two questions would be passed over.
		moments = []moment{stableEnd, at}
	}
	for _, at := range moments {
		if err := p.listOffsets(ctx, l, partitions, at, found); err != nil {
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

func (p *pool) listOffsets(ctx context.Context, l *layout, partitions []topicPartition, at moment, into offsets) error {
	isolation := kafka.ReadCommitted
	if at == logEnd {
		at, isolation = stableEnd, kafka.ReadUncommitted
	}
	requests := map[string]*listoffsets.Request{}
	for _, tp := range slices.SortedFunc(slices.Values(partitions), topicPartition.compare) {
		addr, err := l.leader(tp.topic, tp.number)
		if err != nil {
			return fmt.Errorf("list the offsets of %s: %w", tp, err)
		}
		if requests[addr] == nil {
			requests[addr] = &listoffsets.Request{ReplicaID: -1, IsolationLevel: int8(isolation)}
		}
		req := requests[addr]
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.topic {
			req.Topics = append(req.Topics, listoffsets.RequestTopic{Topic: tp.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, listoffsets.RequestPartition{Partition: tp.number, CurrentLeaderEpoch: -1, Timestamp: int64(at)})
	}
	for addr, req := range requests {
		res, err := ask[*listoffsets.Response](ctx, p, addr, req)
		if err != nil {
			return err
		}
		for _, t := range res.Topics {
			for _, part := range t.Partitions {
				tp := topicPartition{t.Topic, part.Partition}
				if err := codeError(part.ErrorCode); err != nil {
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

// committed returns all of a group's offsets. A group that does not exist has none.
func (p *pool) committed(ctx context.Context, group string) (offsets, error) {
	addr, err := p.coordinator(ctx, kafka.CoordinatorKeyTypeConsumer, group)
	if err != nil {
		return nil, err
	}
	res, err := ask[*offsetfetch.Response](ctx, p, addr, &offsetfetch.Request{GroupID: group})
	if err != nil {
		return nil, err
	}
	if code := kafka.Error(res.ErrorCode); code != 0 && code != kafka.GroupIdNotFound {
		return nil, fmt.Errorf("read the offsets of group %q: %w", group, code)
	}
	found := offsets{}
	for _, t := range res.Topics {
		for _, part := range t.Partitions {
			if err := codeError(part.ErrorCode); err != nil {
				return nil, fmt.Errorf("read the offsets of group %q: %w", group, err)
			}
			if part.CommittedOffset >= 0 {
				found[topicPartition{t.Name, part.PartitionIndex}] = part.CommittedOffset
			}
		}
	}
	return found, nil
}
