package consume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// Bounds implements [transport.Replayer]. Each bound is the first record whose timestamp is at or after
// the time, so a span is exact only as far as the partition's timestamps rise.
func (s *Source) Bounds(ctx context.Context, topic string, from, to time.Time) ([]transport.Span, error) {
	positionOf := func(t time.Time, ifZero broker.Position) broker.Position {
		if t.IsZero() {
			return ifZero
		}
		return broker.Position(max(0, t.Add(time.Millisecond-1).UnixMilli())) // timestamps are whole milliseconds
	}
	p := s.shared
	var spans []transport.Span
	err := s.shared.RetryWhileMoving(ctx, func() error {
		md, err := p.Metadata(ctx, topic)
		if err != nil {
			return err
		}
		switch err := md.Topics[topic].Err; {
		case errors.Is(err, kafka.UnknownTopicOrPartition):
			return errors.New("it does not exist") // which is not worth waiting out
		case err != nil:
			return err
		}
		partitions := broker.PartitionsOf(topic, len(md.Topics[topic].Partitions))
		starts, err := p.OffsetsAt(ctx, md, partitions, positionOf(from, broker.LogStart))
		if err != nil {
			return err
		}
		ends, err := p.OffsetsAt(ctx, md, partitions, positionOf(to, broker.StableEnd))
		if err != nil {
			return err
		}
		for _, tp := range partitions {
			spans = append(spans, transport.Span{Topic: topic, Partition: int(tp.Number), From: starts[tp], To: max(starts[tp], ends[tp])})
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("kafkaio: find offsets in topic %q: %w", topic, broker.Advise(err))
	}
	return spans, nil
}

// Read implements [transport.Replayer]. It waits out an election, and fails during an outage.
func (s *Source) Read(ctx context.Context, span transport.Span) (transport.Fetched, error) {
	if span.From >= span.To {
		return transport.Fetched{Next: span.From, End: span.From}, nil
	}
	tp := broker.TopicPartition{Topic: span.Topic, Number: int32(span.Partition)}
	var got transport.Fetched
	err := s.shared.RetryWhileMoving(ctx, func() (err error) {
		got, err = s.read(ctx, tp, max(0, span.From), span.To)
		return err
	})
	if err != nil {
		return transport.Fetched{}, fmt.Errorf("kafkaio: read %s at offset %d: %w", tp, span.From, broker.Advise(err))
	}
	got.Records = slices.DeleteFunc(got.Records, func(r transport.Record) bool { return r.Offset >= span.To })
	got.Next = min(got.Next, span.To)
	return got, nil
}

func (s *Source) read(ctx context.Context, tp broker.TopicPartition, from, to int64) (none transport.Fetched, _ error) {
	p := s.shared
	md, err := p.Metadata(ctx, tp.Topic)
	if err != nil {
		return none, err
	}
	got, err := fetchOne(ctx, p, md, tp, from, to)
	if errors.Is(err, kafka.OffsetOutOfRange) {
		start, end, err := p.Extent(ctx, md, tp)
		switch {
		case err != nil:
			return none, err
		case from < start:
			return transport.Fetched{Next: start, End: end, Lost: min(start, to) - from}, nil
		case from > end:
			return transport.Fetched{Next: to, End: end}, nil
		}
		return none, kafka.OffsetNotAvailable
	}
	if err != nil {
		return none, err
	}
	batches := batch.NewChunk(got.batches, got.aborted, from)
	switch {
	case batches != nil:
	case from < got.lastStable: // compaction left nothing from here on
		return transport.Fetched{Next: got.lastStable, End: got.lastStable}, nil
	case from < got.highWater:
		return none, fmt.Errorf("a producer's transaction is still open there: %w", kafka.OffsetNotAvailable)
	default: // a new leader's end may trail the last one's for a moment, which it admits only when asked for offsets
		_, end, err := p.Extent(ctx, md, tp)
		if err == nil && from < end {
			err = kafka.OffsetNotAvailable
		}
		return transport.Fetched{Next: to, End: got.lastStable}, err
	}
	if !s.decoding.Take(ctx) {
		return none, ctx.Err()
	}
	defer s.decoding.Release()
	d := newDecoder(&s.cfg, tp, from)
	if err := d.Decode(batches, 4*maxShare); err != nil && d.Next == from {
		return none, fmt.Errorf("the batch cannot be read: %w", err)
	}
	bytes := d.Cost()
	return transport.Fetched{Records: d.Take(), Next: d.Next, End: got.lastStable, Bytes: bytes, Epochs: batches.Epochs}, nil
}

// fetchOne returns what a partition holds now, from an offset on. It asks for less if few offsets are wanted.
func fetchOne(ctx context.Context, p *broker.Pool, md *broker.Metadata, tp broker.TopicPartition, from, to int64) (*fetchResult, error) {
	addr, err := md.Leader(tp)
	if err != nil {
		return nil, err
	}
	const usualRecord = 1 << 10
	bytes := max(int(min(to-from, maxShare/usualRecord))*usualRecord, minShare)
	// The partition's cap is enough. At the overall one, the in-process Kafka leaves out its list of aborted transactions.
	req := fetchRequest{maxBytes: math.MaxInt32, wants: []fetchWant{{tp, md.Topics[tp.Topic].ID, md.LeaderEpoch(tp), from, bytes}}}
	for {
		var res fetchResponse
		if err := fetch(ctx, p, addr, &req, &res); err != nil {
			return nil, err
		}
		// An answer that a quota emptied says nothing about the partition. The pool waits before the next.
		if got, ok := res.results[tp]; ok && (res.throttle <= 0 || len(got.batches) > 0) {
			return &got, got.err
		}
		if res.throttle <= 0 {
			return nil, errLeftOut
		}
	}
}
