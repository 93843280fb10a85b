package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// Bounds implements [transport.Replayer]. Each bound is the first record whose timestamp is at or after
// the time, so a span is exact only as far as the partition's timestamps rise.
func (s *Source) Bounds(ctx context.Context, topic string, from, to time.Time) ([]transport.Span, error) {
	momentOf := func(t time.Time, ifZero moment) moment {
		if t.IsZero() {
			return ifZero
		}
		return moment(max(0, t.Add(time.Millisecond-1).UnixMilli())) // timestamps are whole milliseconds
	}
	p := s.client.shared
	var spans []transport.Span
	err := s.client.patiently(ctx, func() error {
		l, err := p.layout(ctx, topic)
		if err != nil {
			return err
		}
		switch err := l.topics[topic].err; {
		case errors.Is(err, kafka.UnknownTopicOrPartition):
			return errors.New("it does not exist") // which is not worth waiting out
		case err != nil:
			return err
		}
		partitions := partitionsOf(topic, len(l.topics[topic].partitions))
		starts, err := p.offsetsAt(ctx, l, partitions, momentOf(from, logStart))
		if err != nil {
			return err
		}
		ends, err := p.offsetsAt(ctx, l, partitions, momentOf(to, stableEnd))
		if err != nil {
			return err
		}
		for _, tp := range partitions {
			spans = append(spans, transport.Span{Topic: topic, Partition: int(tp.number), From: starts[tp], To: max(starts[tp], ends[tp])})
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("kafkaio: find offsets in topic %q: %w", topic, advise(err))
	}
	return spans, nil
}

// Read implements [transport.Replayer]. It waits out an election, and fails during an outage.
func (s *Source) Read(ctx context.Context, span transport.Span) (transport.Fetched, error) {
	if span.From >= span.To {
		return transport.Fetched{Next: span.From, End: span.From}, nil
	}
	tp := topicPartition{span.Topic, int32(span.Partition)}
	var got transport.Fetched
	err := s.client.patiently(ctx, func() (err error) {
		got, err = s.read(ctx, tp, max(0, span.From), span.To)
		return err
	})
	if err != nil {
		return transport.Fetched{}, fmt.Errorf("kafkaio: read %s at offset %d: %w", tp, span.From, advise(err))
	}
	got.Records = slices.DeleteFunc(got.Records, func(r transport.Record) bool { return r.Offset >= span.To })
	got.Next = min(got.Next, span.To)
	return got, nil
}

func (s *Source) read(ctx context.Context, tp topicPartition, from, to int64) (none transport.Fetched, _ error) {
	p := s.client.shared
	l, err := p.layout(ctx, tp.topic)
	if err != nil {
		return none, err
	}
	part, err := p.fetchOne(ctx, l, tp, from)
	if errors.Is(err, kafka.OffsetOutOfRange) {
		start, end, err := p.extent(ctx, l, tp)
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
	batches, _, _ := newStretch(part, from)
	switch {
	case batches != nil:
	case from < part.lastStable: // compaction left nothing from here on
		return transport.Fetched{Next: part.lastStable, End: part.lastStable}, nil
	case from < part.highWater:
		return none, fmt.Errorf("a producer's transaction is still open there: %w", kafka.OffsetNotAvailable)
	default:
		return transport.Fetched{Next: to, End: part.lastStable}, nil
	}
	select {
	case s.unpacking <- struct{}{}:
		defer func() { <-s.unpacking }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	d := decoder{tp: tp, maxBatch: s.cfg.MaxBatchBytes, next: from}
	if err := d.decode(batches, 4*maxShare); err != nil && d.next == from {
		return none, fmt.Errorf("the batch cannot be read: %w", err)
	}
	return transport.Fetched{Records: d.take(), Next: d.next, End: part.lastStable}, nil
}

// fetchOne returns what a partition holds now, from an offset on.
func (p *pool) fetchOne(ctx context.Context, l *layout, tp topicPartition, from int64) (*fetchPart, error) {
	addr, err := l.leader(tp.topic, tp.number)
	if err != nil {
		return nil, err
	}
	req := fetchRequest{maxBytes: maxShare, wants: []fetchWant{{tp, from, maxShare}}}
	for {
		var res fetchResponse
		if err := p.fetch(ctx, addr, &req, &res); err != nil {
			return nil, err
		}
		if len(res.parts) == 1 && (res.throttle <= 0 || len(res.parts[0].batches) > 0) {
			return &res.parts[0], res.parts[0].err
		}
		if res.throttle <= 0 {
			return nil, errors.New("the broker's answer leaves the partition out")
		}
		// An answer that a quota emptied says nothing about the partition.
		if !wait.Sleep(ctx, res.throttle) {
			return nil, ctx.Err()
		}
	}
}
