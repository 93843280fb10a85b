package consume

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A partition is an assigned partition, for one call of the inbox's work.
type partition struct {
	fetcher   *fetcher
	tp        broker.TopicPartition
	ready     wait.Signal // wakes Fetch
	committed atomic.Int64
	endWork   context.CancelFunc

	// These belong to Fetch.
	decoder      batch.Decoder
	unreadable   wait.Backoff
	decodeFailed bool
	restartAt    *int64 // set when the offset turns out to be past the log's end

	// These are guarded by the fetcher's mu.
	leader     string
	fetchAt    int64 // the offset after the queue
	end        int64
	queue      []*batch.Chunk
	queued     int
	waiting    bool // Fetch has nothing to return
	halted     bool // nothing more is fetched until Fetch has dealt with the end of the queue
	outOfRange bool
	faulty     bool
	failing    *wait.Backoff
	notBefore  time.Time
	fullSince  time.Time
	served     uint64 // the number of the answer that last brought it batches
	answerable uint64 // the number of the answer that fits fetchAt
}

func newPartition(f *fetcher, tp broker.TopicPartition, from int64) *partition {
	p := &partition{
		fetcher: f, tp: tp, fetchAt: from,
		ready:      wait.NewSignal(),
		decoder:    newDecoder(f.cfg, tp, from),
		unreadable: wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second},
		failing:    broker.NewBackoff(),
	}
	p.committed.Store(from)
	return p
}

func newDecoder(cfg *Config, tp broker.TopicPartition, from int64) batch.Decoder {
	return batch.Decoder{Topic: tp.Topic, Partition: int(tp.Number), MaxBytes: cfg.MaxBatchBytes, Next: from}
}

func (p *partition) Topic() string { return p.tp.Topic }
func (p *partition) Number() int   { return int(p.tp.Number) }

func (p *partition) faultPart(rank int) health.Part { return part(rank, p.tp.String()) }

func (p *partition) Commit(ctx context.Context, next int64) error {
	if err := p.fetcher.committer.commit(ctx, broker.Offsets{p.tp: next}); err != nil {
		return fmt.Errorf("kafkaio: commit offset %d of %s: %w", next, p.tp, err)
	}
	p.committed.Store(next)
	return nil
}

func (p *partition) Await(ctx context.Context) error {
	for f := p.fetcher; ctx.Err() == nil; p.ready.Wait(ctx, 0) {
		f.mu.Lock()
		p.waiting = len(p.queue) == 0 && !p.outOfRange
		waiting := p.waiting
		f.brokers[p.leader].Wake()
		f.mu.Unlock()
		if !waiting {
			break
		}
	}
	return ctx.Err()
}

func (p *partition) Fetch(ctx context.Context, _ int) (transport.Fetched, error) {
	f := p.fetcher
	for ctx.Err() == nil {
		f.mu.Lock()
		queue, end, outOfRange := slices.Clone(p.queue), p.end, p.outOfRange
		hadRoom := p.hasRoom()
		p.waiting = len(queue) == 0
		if !hadRoom && p.hasRoom() {
			f.brokers[p.leader].Wake()
		}
		f.mu.Unlock()

		from, lost := p.decoder.Next, int64(0)
		switch {
		case len(queue) > 0:
			p.decode(ctx, queue)
		case outOfRange:
			lost = p.seek(ctx)
		default:
			p.ready.Wait(ctx, 0)
		}
		if next := p.decoder.Next; next > from {
			return transport.Fetched{Records: p.decoder.Take(), Next: next, End: max(end, next), Lost: lost}, nil
		}
	}
	return transport.Fetched{}, ctx.Err()
}

// decode turns the head of the queue into records, up to the partition's share of memory.
func (p *partition) decode(ctx context.Context, queue []*batch.Chunk) {
	f := p.fetcher
	if !f.decoding.acquire(ctx) {
		return
	}
	var err error
	used := 0
	for _, chunk := range queue {
		if err = p.decoder.Decode(chunk, f.share); err != nil || !chunk.Empty() {
			break
		}
		used++
	}
	f.decoding.release()

	if err != nil {
		f.faults.set(p.faultPart(rankDecode), fmt.Errorf("%s waits at offset %d for a batch that cannot be read: %w", p.tp, p.decoder.Next, err))
	} else if p.decodeFailed {
		f.faults.set(p.faultPart(rankDecode), nil)
		p.unreadable.Reset()
	}
	p.decodeFailed = err != nil

	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		// It is fetched again and never skipped. Another replica's copy, or retention, may end the wait.
		p.resume(p.unreadable.Next())
		return
	}
	hadRoom := p.hasRoom()
	for _, chunk := range queue[:used] {
		p.queued -= chunk.Cost
		f.queued -= chunk.Cost
	}
	p.queue = slices.Delete(p.queue, 0, used)
	if !hadRoom && p.hasRoom() {
		f.brokers[p.leader].Wake()
	}
}

// seek deals with an offset that the partition does not hold. It returns how many offsets were lost.
func (p *partition) seek(ctx context.Context) (lost int64) {
	f, at := p.fetcher, p.decoder.Next
	if !f.seeking.acquire(ctx) {
		return 0
	}
	f.mu.Lock()
	md := f.metadata
	f.mu.Unlock()
	start, end, err := f.pool.Extent(ctx, md, p.tp)
	f.seeking.release()

	switch {
	case ctx.Err() != nil:
		return 0
	case err == nil && at < start:
		lost, p.decoder.Next = start-at, start
		f.log.Error("records were removed from Kafka before they were consumed; raise the topic's retention",
			"topic", p.tp.Topic, "partition", p.tp.Number, "from", at, "to", start)
	case err == nil && at > end:
		// No one can tell which records are new, so read them all and let the inbox drop the others.
		f.log.Warn("the group's offset is past the partition's end, so the topic was made anew or lost records; reading it from its start",
			"topic", p.tp.Topic, "partition", p.tp.Number, "offset", at, "start", start, "end", end)
		p.restartAt = &start
		p.endWork() // the inbox counts on offsets that only rise within one call
		<-ctx.Done()
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		p.fail(err)
	}
	p.resume(p.failing.Next())
	return lost
}

// The methods below need the fetcher's mu.

func (p *partition) hasRoom() bool {
	if p.halted {
		return false
	}
	return p.waiting || p.queued < p.fetcher.share && p.fetcher.queued < p.fetcher.cfg.MaxBufferedBytes
}

// accept queues what a fetch gave, and reports whether that was anything.
func (p *partition) accept(got *fetchResult) bool {
	if p.faulty {
		p.faulty = false
		p.fetcher.faults.set(p.faultPart(rankFetch), nil)
	}
	p.failing.Reset()
	p.end = got.lastStable
	chunk := batch.NewChunk(got.batches, got.aborted, p.fetchAt)
	if chunk == nil {
		return false
	}
	p.queue = append(p.queue, chunk)
	p.queued += chunk.Cost
	p.fetcher.queued += chunk.Cost
	p.fetchAt, p.halted, p.waiting, p.served = chunk.Next, chunk.Unreadable, false, p.fetcher.answers
	p.ready.Wake()
	return true
}

func (p *partition) fail(err error) {
	p.faulty = true
	p.fetcher.faults.set(p.faultPart(rankFetch), fmt.Errorf("fetch %s: %w", p.tp, advise(err)))
	p.fetcher.refresh.Wake()
}

// resume fetches again from where the decoder stands, after a pause.
func (p *partition) resume(after time.Duration) {
	p.dropQueue()
	p.fetchAt, p.halted, p.outOfRange, p.notBefore = p.decoder.Next, false, false, time.Now().Add(after)
	p.fetcher.brokers[p.leader].Wake()
}

func (p *partition) dropQueue() {
	p.fetcher.queued -= p.queued
	p.queue, p.queued = nil, 0
}

func (p *partition) Describe(ctx context.Context) (log transport.Log, err error) {
	f := p.fetcher
	log = transport.Log{Group: f.committer.coordinator.group, Commit: &transport.Commit{Position: p.PositionAt(p.committed.Load())}}
	err = p.ask(ctx, func(md *broker.Metadata) (err error) {
		log.Partitions = len(md.Topics[p.tp.Topic].Partitions)
		log.Start, log.End, err = f.pool.Extent(ctx, md, p.tp)
		return err
	})
	return log, err
}

func (p *partition) FirstOffset(context.Context) (transport.Start, error) {
	return transport.Start{Offset: p.committed.Load()}, nil
}

func (p *partition) OffsetAt(ctx context.Context, t time.Time) (offset int64, err error) {
	err = p.ask(ctx, func(md *broker.Metadata) error {
		found, err := p.fetcher.pool.OffsetsAt(ctx, md, []broker.TopicPartition{p.tp}, broker.Position(max(0, t.UnixMilli())))
		offset = found[p.tp]
		return err
	})
	return offset, err
}

func (p *partition) Validate(ctx context.Context, at transport.Position) (int64, error) {
	log, err := p.Describe(ctx)
	if at.Next > log.End {
		return log.Start, err
	}
	return at.Next, err
}

func (p *partition) Begin(at transport.Position) {
	p.fetcher.mu.Lock()
	defer p.fetcher.mu.Unlock()
	p.decoder.Next = at.Next
	p.resume(0)
}

func (p *partition) PositionAt(next int64) transport.Position {
	return transport.Position{Next: next, Epoch: transport.NoEpoch}
}

func (p *partition) ask(ctx context.Context, do func(*broker.Metadata) error) error {
	for backoff := broker.NewBackoff(); ; {
		md, err := p.fetcher.pool.Metadata(ctx, p.tp.Topic)
		if err == nil && do(md) == nil {
			return nil
		}
		if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

func (p *partition) CommitMarked(ctx context.Context, next int64, _ string) error {
	return p.Commit(ctx, next)
}
