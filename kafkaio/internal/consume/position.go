package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// This file is the half of a partition that deals with places in its log. [transport.Assigned] describes the methods.

const (
	// staleFor is how long metadata may be older than a position before the position is taken for another log's.
	staleFor = 30 * time.Second
	// maxEpochs bounds a partition's memory of leader epochs. Older offsets are committed without one.
	maxEpochs = 256
)

// persist repeats try until it succeeds or ctx ends, and reports the faults on the way.
// try gets metadata in which the topic is still the partition's own.
func (p *partition) persist(ctx context.Context, what string, try func(*broker.Metadata) error) error {
	m, failed := p.m, false
	defer func() {
		if failed {
			m.faults.set(p.faultPart(rankStart), nil)
		}
	}()
	for backoff := broker.NewBackoff(); ; {
		err := errNotYet
		if md := m.fetcher.lastMetadata(); !p.changed.Load() && !p.of.differs(identify(md, p.tp.Topic)) {
			err = try(md)
		}
		if err == nil { // offsets are asked for by the topic's name, which may have passed to another meanwhile
			var md *broker.Metadata
			if md, err = m.topics.lookUp(ctx); err == nil {
				err = md.Topics[p.tp.Topic].Err
			}
		}
		switch {
		case err == nil && !p.changed.Load():
			return nil
		case err != nil && ctx.Err() == nil && !errors.Is(err, errNotYet):
			failed = true
			m.faults.set(p.faultPart(rankStart), fmt.Errorf("%s of %s: %w", what, p.tp, broker.Advise(err)))
			m.topics.refresh.Wake()
		}
		if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

func (p *partition) Describe(ctx context.Context) (log transport.Log, err error) {
	err = p.persist(ctx, "look up the offsets", func(md *broker.Metadata) (err error) {
		log, err = p.describe(ctx, md, p.tp)
		return err
	})
	return log, err
}

func (p *partition) DescribeOther(ctx context.Context, partition int) (transport.Log, error) {
	md, err := p.m.topics.lookUp(ctx)
	if err != nil {
		return transport.Log{}, err
	}
	if err := md.Topics[p.tp.Topic].Err; err != nil {
		return transport.Log{}, err
	}
	if p.of.differs(identify(md, p.tp.Topic)) {
		return transport.Log{}, transport.ErrLogChanged
	}
	return p.describe(ctx, md, broker.TopicPartition{Topic: p.tp.Topic, Number: int32(partition)})
}

func (p *partition) describe(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition) (transport.Log, error) {
	log := transport.Log{Group: p.m.coordinator.group, ClusterID: p.of.cluster, TopicID: p.of.topic.String(), Partitions: len(md.Topics[tp.Topic].Partitions)}
	if tp != p.tp && int(tp.Number) >= log.Partitions {
		return log, nil
	}
	commits, err := p.m.offsets.committed(ctx)
	if err != nil {
		return log, err
	}
	c, chosen := commitOn(commits, tp, p.of)
	log.Commit, log.Chosen = c, chosen != nil
	log.Start, log.End, err = p.m.offsets.extent(ctx, md, tp)
	return log, err
}

func (p *partition) FirstOffset(ctx context.Context) (start transport.Start, err error) {
	began := time.Now()
	err = p.persist(ctx, "find the start", func(md *broker.Metadata) (err error) {
		start, err = p.m.starter.first(ctx, md, p.tp, time.Since(began))
		return err
	})
	return start, err
}

func (p *partition) OffsetAt(ctx context.Context, t time.Time) (offset int64, err error) {
	err = p.persist(ctx, "look up the offsets", func(md *broker.Metadata) (err error) {
		offset, err = p.m.offsets.at(ctx, md, p.tp, timePosition(t))
		return err
	})
	return offset, err
}

func (p *partition) Validate(ctx context.Context, at transport.Position) (from int64, err error) {
	began := time.Now()
	err = p.persist(ctx, "check the position", func(md *broker.Metadata) (err error) {
		leaderEpoch, epochEnd := md.LeaderEpoch(p.tp), int64(-1)
		foreign := leaderEpoch >= 0 && at.Epoch > leaderEpoch
		if foreign && time.Since(began) < staleFor && p.of.topic != (broker.TopicID{}) {
			return kafka.UnknownLeaderEpoch
		}
		if at.Epoch >= 0 && at.Epoch <= leaderEpoch {
			if epochEnd, err = p.m.offsets.epochEnd(ctx, md, p.tp, at.Epoch); err != nil {
				return err
			}
		}
		// The present epoch has no end yet. If it falls short of the position, that does not say since where.
		if epochEnd >= at.Next || epochEnd >= 0 && at.Epoch < leaderEpoch {
			from = min(epochEnd, at.Next)
			return nil
		}
		start, end, err := p.m.offsets.extent(ctx, md, p.tp)
		if from = at.Next; foreign || epochEnd >= 0 || at.Next > end {
			from = start // no one can tell which records are new, so read them all and let the inbox drop the others
		}
		return err
	})
	if err == nil && from < at.Next {
		p.m.log.Warn("the offset is past the partition's end, or past where it lost records; going back",
			"topic", p.tp.Topic, "partition", p.tp.Number, "offset", at.Next, "to", from)
	}
	return from, err
}

func (p *partition) Begin(at transport.Position) {
	f := p.m.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	p.begun, p.decoder.Next = true, at.Next
	p.epochs = []batch.Epoch{{Number: at.Epoch, From: at.Next - 1}}
	p.resume(0)
}

// beginAtCommit stands in for a caller that does not choose.
func (p *partition) beginAtCommit(ctx context.Context) error {
	log, err := p.Describe(ctx)
	at := transport.Position{Epoch: transport.NoEpoch}
	if err == nil && log.Commit == nil {
		var start transport.Start
		start, err = p.FirstOffset(ctx)
		at.Next = start.Offset
	} else if err == nil {
		if at.Next, err = p.Validate(ctx, log.Commit.Position); at.Next == log.Commit.Next {
			at.Epoch = log.Commit.Epoch
		} else if err == nil { // left in place, the old offset would pass over records once the log had grown to it
			err = p.persist(ctx, "commit the offset", func(*broker.Metadata) error { return p.Commit(ctx, at.Next) })
		}
	}
	if err == nil {
		p.Begin(at)
	}
	return err
}

func (p *partition) PositionAt(next int64) transport.Position {
	p.m.fetcher.mu.Lock()
	defer p.m.fetcher.mu.Unlock()
	return transport.Position{Next: next, Epoch: p.epochBefore(next)}
}

// epochBefore needs the fetcher's mu.
func (p *partition) epochBefore(next int64) int32 {
	for _, e := range slices.Backward(p.epochs) {
		if e.From < next {
			return e.Number
		}
	}
	return transport.NoEpoch
}

// noteEpoch needs the fetcher's mu.
func (p *partition) noteEpoch(e batch.Epoch) {
	if e.Number != p.epochBefore(e.From+1) {
		p.epochs = append(p.epochs[max(0, len(p.epochs)+1-maxEpochs):], e)
	}
}

func (p *partition) Commit(ctx context.Context, next int64) error {
	return p.CommitMarked(ctx, next, "")
}

func (p *partition) CommitMarked(ctx context.Context, next int64, mark string) error {
	err := transport.ErrLogChanged
	if !p.changed.Load() {
		err = p.m.committer.commit(ctx, commit{commitKey{p.tp, p.of}, transport.Commit{Position: p.PositionAt(next), Mark: mark}})
	}
	if err != nil {
		return fmt.Errorf("kafkaio: commit offset %d of %s: %w", next, p.tp, err)
	}
	return nil
}

// checkLeader asks a new leader whether it has all that was fetched from the last one.
func (p *partition) checkLeader(ctx context.Context) {
	at := p.PositionAt(p.decoder.Next)
	var end int64
	var leaderEpoch int32
	if p.persist(ctx, "check the new leader", func(md *broker.Metadata) (err error) {
		leaderEpoch = md.LeaderEpoch(p.tp)
		end, err = p.m.offsets.epochEnd(ctx, md, p.tp, at.Epoch)
		return err
	}) != nil {
		return
	}
	f := p.m.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	if end >= 0 && end < at.Next {
		p.logChanged("the partition's new leader lacks records that were read from the last one", "offset", at.Next, "shared_until", end)
		return
	}
	p.checkedEpoch = leaderEpoch
	f.brokers[p.leader].Wake()
}

// seek deals with an offset that the partition does not hold.
func (p *partition) seek(ctx context.Context) {
	at := p.decoder.Next
	var start, end int64
	if p.persist(ctx, "look up the offsets", func(md *broker.Metadata) (err error) {
		start, end, err = p.m.offsets.extent(ctx, md, p.tp)
		return err
	}) != nil {
		return
	}
	p.m.fetcher.mu.Lock()
	defer p.m.fetcher.mu.Unlock()
	switch {
	case at < start:
		p.lost, p.decoder.Next = start-at, start
		p.noteEpoch(batch.Epoch{Number: transport.NoEpoch, From: at})
		p.m.log.Error("records were removed from Kafka before they were consumed; raise the topic's retention",
			"topic", p.tp.Topic, "partition", p.tp.Number, "from", at, "to", start)
	case at > end:
		p.logChanged("the offset is past the partition's end, so the topic was made anew or lost records", "offset", at, "end", end)
	}
	p.resume(p.failing.Next())
}

// logChanged ends the call of work, since the inbox counts on offsets that only rise within one.
func (p *partition) logChanged(why string, details ...any) {
	if !p.changed.Swap(true) {
		p.m.log.Warn(why, append([]any{"topic", p.tp.Topic, "partition", p.tp.Number}, details...)...)
		p.endWork(transport.ErrLogChanged)
	}
}
