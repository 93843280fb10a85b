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

// A partition is a [transport.Assigned], for one call of the inbox's work.
type partition struct {
	m       *member
	tp      broker.TopicPartition
	of      identity
	ready   wait.Signal // wakes Await
	endWork context.CancelCauseFunc
	changed atomic.Bool // the log is not the one that this call began on

	// These belong to Await and Fetch. They move decoder.Next only with the fetcher's mu, or while decoding is set.
	decoder      batch.Decoder
	unreadable   wait.Backoff
	decodeFailed bool
	announced    bool  // Await has returned, and Fetch is yet to be called
	lost         int64 // offsets that the next Fetch reports

	// The rest is guarded by the fetcher's mu.
	begun        bool
	leader       string
	leaderEpoch  int32
	checkedEpoch int32         // of the last leader that is known to have all that was fetched
	epochs       []batch.Epoch // of what was fetched
	fetchAt      int64         // the offset after the queue
	end          int64

	queue     []*batch.Chunk
	queued    int
	filledAt  time.Time
	batchSize int  // how large its next batch is thought to be
	waiting   bool // Await has nothing to return
	promised  bool // Await has been given the queue, and Fetch is yet to take from it
	decoding  bool
	evicted   bool // it lost its queue to others, and gets no more until it is awaited

	halted     bool // nothing more is fetched until Fetch has dealt with the end of the queue
	outOfRange bool
	faulty     bool
	failing    *wait.Backoff
	notBefore  time.Time
	fullSince  time.Time
	starved    uint64 // the number of the first of the answers that had no room for its records, or zero
}

func newPartition(m *member, tp broker.TopicPartition, of identity, endWork context.CancelCauseFunc) *partition {
	return &partition{
		m: m, tp: tp, of: of, endWork: endWork, ready: wait.NewSignal(),
		decoder:     newDecoder(m.cfg, tp, 0),
		unreadable:  wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second},
		failing:     broker.NewBackoff(),
		leaderEpoch: transport.NoEpoch, checkedEpoch: transport.NoEpoch,
	}
}

func newDecoder(cfg *Config, tp broker.TopicPartition, from int64) batch.Decoder {
	return batch.Decoder{Topic: tp.Topic, Partition: int(tp.Number), MaxBytes: cfg.MaxBatchBytes, Next: from}
}

func (p *partition) Topic() string { return p.tp.Topic }
func (p *partition) Number() int   { return int(p.tp.Number) }

func (p *partition) faultPart(rank int) health.Part { return part(rank, p.tp.String()) }

func (p *partition) Await(ctx context.Context) error {
	if !p.begun {
		if err := p.beginAtCommit(ctx); err != nil {
			return err
		}
	}
	f := p.m.fetcher
	for {
		f.mu.Lock()
		ready, live := len(p.queue) > 0 || p.lost > 0, !p.changed.Load()
		outOfRange, unchecked := p.outOfRange, p.unchecked()
		p.waiting, p.promised, p.evicted = !ready && ctx.Err() == nil, ready, false
		if p.waiting {
			f.brokers[p.leader].Wake()
		}
		f.mu.Unlock()

		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case live && ready:
			p.announced = true
			return nil
		case live && unchecked:
			p.checkLeader(ctx)
		case live && outOfRange:
			p.seek(ctx)
		default:
			p.ready.Wait(ctx, 0)
		}
	}
}

func (p *partition) Fetch(ctx context.Context, limit int) (transport.Fetched, error) {
	for mayWait := !p.announced; ; {
		if mayWait {
			if err := p.Await(ctx); err != nil {
				return transport.Fetched{}, err
			}
		}
		from, lost := p.decoder.Next, p.lost
		if lost == 0 && !p.m.fetcher.decoding.Take(ctx) {
			return transport.Fetched{}, ctx.Err()
		}
		if p.announced, p.lost = false, 0; lost == 0 {
			p.decode(limit)
			p.m.fetcher.decoding.Release()
		}
		if next := p.decoder.Next; next > from || lost > 0 || !mayWait {
			p.m.fetcher.mu.Lock()
			got := transport.Fetched{Next: next, End: max(p.end, next), Lost: lost, Bytes: p.decoder.Cost()}
			p.m.fetcher.mu.Unlock()
			got.Records = p.decoder.Take()
			return got, nil
		}
	}
}

// decode turns the head of the queue into records: at least one batch, and none after they take limit bytes.
func (p *partition) decode(limit int) {
	f := p.m.fetcher
	f.mu.Lock()
	queue := slices.Clone(p.queue)
	p.decoding, p.promised, f.takenAt = true, false, time.Now()
	f.mu.Unlock()

	var err error
	used := 0
	for _, chunk := range queue {
		if err = p.decoder.Decode(chunk, max(limit, 1)); err != nil || !chunk.Empty() {
			break
		}
		used++
	}
	if err != nil {
		p.m.faults.set(p.faultPart(rankDecode), fmt.Errorf("%s waits at offset %d for a batch that cannot be read: %w", p.tp, p.decoder.Next, err))
		p.decodeFailed = true
	} else if p.decodeFailed && len(queue) > 0 {
		p.m.faults.set(p.faultPart(rankDecode), nil)
		p.unreadable.Reset()
		p.decodeFailed = false
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if p.decoding = false; err != nil {
		// It is fetched again and never skipped. Another replica's copy, or retention, may end the wait.
		p.resume(p.unreadable.Next())
		return
	}
	p.dequeue(used)
}

// The methods below need the fetcher's mu.

// unchecked reports whether the leader may lack some of what was fetched.
func (p *partition) unchecked() bool {
	last := p.epochBefore(p.fetchAt)
	return p.leaderEpoch != p.checkedEpoch && p.leaderEpoch >= 0 && last >= 0 && last != p.leaderEpoch
}

func (p *partition) fetchable() bool {
	return p.begun && !p.halted && !p.changed.Load() && !p.unchecked()
}

// accept queues what a fetch gave, and reports whether that was anything.
func (p *partition) accept(got *fetchResult, leaderEpoch int32) bool {
	if p.faulty {
		p.faulty = false
		p.m.faults.set(p.faultPart(rankFetch), nil)
	}
	p.failing.Reset()
	p.end, p.checkedEpoch = got.lastStable, leaderEpoch
	chunk := batch.NewChunk(got.batches, got.aborted, p.fetchAt)
	if chunk == nil {
		return false
	}
	for _, e := range chunk.Epochs {
		p.noteEpoch(e)
	}
	p.queue, p.filledAt, p.batchSize = append(p.queue, chunk), time.Now(), chunk.Largest
	p.queued += chunk.Cost
	p.m.fetcher.queued += chunk.Cost
	p.fetchAt, p.halted, p.promised, p.waiting = chunk.Next, chunk.Unreadable, p.promised || p.waiting, false
	p.ready.Wake()
	return true
}

func (p *partition) fail(err error) {
	p.faulty = true
	p.m.faults.set(p.faultPart(rankFetch), fmt.Errorf("fetch %s: %w", p.tp, broker.Advise(err)))
	p.m.topics.refresh.Wake()
}

// resume fetches again from where the decoder stands, after a pause.
func (p *partition) resume(after time.Duration) {
	p.dequeue(len(p.queue))
	p.fetchAt, p.halted, p.outOfRange, p.notBefore = p.decoder.Next, false, false, time.Now().Add(after)
	p.epochs = slices.DeleteFunc(p.epochs, func(e batch.Epoch) bool { return e.From >= p.fetchAt })
}

// dequeue drops the first n chunks.
func (p *partition) dequeue(n int) {
	f := p.m.fetcher
	wasFull := f.full()
	for _, chunk := range p.queue[:n] {
		p.queued -= chunk.Cost
		f.queued -= chunk.Cost
	}
	p.queue = slices.Delete(p.queue, 0, n)
	f.brokers[p.leader].Wake()
	if wasFull && !f.full() {
		for _, wake := range f.brokers {
			wake.Wake()
		}
	}
}
