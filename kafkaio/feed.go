package kafkaio

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// A feed is an assigned partition, for one call of the inbox's work.
type feed struct {
	x         *fetcher
	tp        topicPartition
	ready     chan struct{} // wakes Fetch
	committed atomic.Int64
	endWork   context.CancelFunc

	// These belong to Fetch.
	decoder    decoder
	unreadable wait.Backoff
	unpackErr  bool
	restartAt  *int64 // set when the offset turns out to be past the log's end

	// These are guarded by x.mu.
	leader     string
	fetchAt    int64 // the offset after the queue
	end        int64
	queue      []*stretch
	queued     int
	waiting    bool // Fetch has nothing to return
	halted     bool // nothing more is fetched until Fetch has dealt with the end of the queue
	outOfRange bool
	faulty     bool
	failing    *wait.Backoff
	notBefore  time.Time
	fullSince  time.Time
	served     uint64 // the fetcher's turn at which it last got batches
	answerable uint64 // the turn whose answer fits fetchAt
}

func newFeed(x *fetcher, tp topicPartition, from int64) *feed {
	f := &feed{
		x: x, tp: tp, fetchAt: from,
		ready:      make(chan struct{}, 1),
		decoder:    decoder{tp: tp, maxBatch: x.g.source.cfg.MaxBatchBytes, next: from},
		unreadable: wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second},
		failing:    newBackoff(),
	}
	f.committed.Store(from)
	return f
}

func (f *feed) Topic() string { return f.tp.topic }
func (f *feed) Number() int   { return int(f.tp.number) }

func (f *feed) concern(rank int) concern { return concern{rank, f.tp.String()} }

func (f *feed) Commit(ctx context.Context, next int64) error {
	if err := f.x.g.committer.commit(ctx, offsets{f.tp: next}); err != nil {
		return fmt.Errorf("kafkaio: commit offset %d of %s: %w", next, f.tp, err)
	}
	f.committed.Store(next)
	return nil
}

func (f *feed) Fetch(ctx context.Context) (transport.Fetched, error) {
	x := f.x
	for ctx.Err() == nil {
		x.mu.Lock()
		queue, end, outOfRange := slices.Clone(f.queue), f.end, f.outOfRange
		hadRoom := f.hasRoom()
		f.waiting = len(queue) == 0
		if !hadRoom && f.hasRoom() {
			nudge(x.lanes[f.leader])
		}
		x.mu.Unlock()

		from, lost := f.decoder.next, int64(0)
		switch {
		case len(queue) > 0:
			f.unpack(ctx, queue)
		case outOfRange:
			lost = f.seek(ctx)
		default:
			select {
			case <-ctx.Done():
			case <-f.ready:
			}
		}
		if next := f.decoder.next; next > from {
			return transport.Fetched{Records: f.decoder.take(), Next: next, End: max(end, next), Lost: lost}, nil
		}
	}
	return transport.Fetched{}, ctx.Err()
}

// unpack decodes the head of the queue, up to the feed's share of memory.
func (f *feed) unpack(ctx context.Context, queue []*stretch) {
	x := f.x
	select {
	case x.g.source.unpacking <- struct{}{}:
	case <-ctx.Done():
		return
	}
	var err error
	used := 0
	for _, s := range queue {
		if err = f.decoder.decode(s, x.share); err != nil || len(s.data) > 0 {
			break
		}
		used++
	}
	<-x.g.source.unpacking

	if err != nil {
		x.g.health.set(f.concern(rankUnpack), fmt.Errorf("%s waits at offset %d for a batch that cannot be read: %w", f.tp, f.decoder.next, err))
	} else if f.unpackErr {
		x.g.health.set(f.concern(rankUnpack), nil)
		f.unreadable.Reset()
	}
	f.unpackErr = err != nil

	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		// It is fetched again and never skipped. Another replica's copy, or retention, may end the wait.
		f.resume(f.unreadable.Next())
		return
	}
	hadRoom := f.hasRoom()
	for _, s := range queue[:used] {
		f.queued -= s.cost
		x.queued -= s.cost
	}
	f.queue = slices.Delete(f.queue, 0, used)
	if !hadRoom && f.hasRoom() {
		nudge(x.lanes[f.leader])
	}
}

// seek deals with an offset that the partition does not hold. It returns how many offsets were lost.
func (f *feed) seek(ctx context.Context) (lost int64) {
	x, g, at := f.x, f.x.g, f.decoder.next
	select {
	case x.seeking <- struct{}{}:
	case <-ctx.Done():
		return 0
	}
	x.mu.Lock()
	l := x.layout
	x.mu.Unlock()
	start, end, err := g.pool.extent(ctx, l, f.tp)
	<-x.seeking

	switch {
	case ctx.Err() != nil:
		return 0
	case err == nil && at < start:
		lost, f.decoder.next = start-at, start
		g.log.Error("records were removed from Kafka before they were consumed; raise the topic's retention",
			"topic", f.tp.topic, "partition", f.tp.number, "from", at, "to", start)
	case err == nil && at > end:
		// No one can tell which records are new, so read them all and let the inbox drop the others.
		g.log.Warn("the group's offset is past the partition's end, so the topic was made anew or lost records; reading it from its start",
			"topic", f.tp.topic, "partition", f.tp.number, "offset", at, "start", start, "end", end)
		f.restartAt = &start
		f.endWork() // the inbox counts on offsets that only rise within one call
		<-ctx.Done()
		return 0
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		f.fail(err)
	}
	f.resume(f.failing.Next())
	return lost
}

// extent returns the first offset that a partition holds, and the next that it will give out.
func (p *pool) extent(ctx context.Context, l *layout, tp topicPartition) (start, end int64, err error) {
	starts, err := p.offsetsAt(ctx, l, []topicPartition{tp}, logStart)
	if err != nil {
		return 0, 0, err
	}
	ends, err := p.offsetsAt(ctx, l, []topicPartition{tp}, logEnd)
	return starts[tp], ends[tp], err
}

// The methods below need x.mu.

func (f *feed) hasRoom() bool {
	if f.halted {
		return false
	}
	return f.waiting || f.queued < f.x.share && f.x.queued < f.x.g.source.cfg.MaxBufferedBytes
}

// accept queues what a fetch gave, and reports whether that was anything.
func (f *feed) accept(part *fetchPart) bool {
	if f.faulty {
		f.faulty = false
		f.x.g.health.set(f.concern(rankFetch), nil)
	}
	f.failing.Reset()
	f.end = part.lastStable
	s, next, unreadable := newStretch(part, f.fetchAt)
	if s == nil {
		return false
	}
	f.queue = append(f.queue, s)
	f.queued += s.cost
	f.x.queued += s.cost
	f.fetchAt, f.halted, f.waiting, f.served = next, unreadable, false, f.x.turn
	nudge(f.ready)
	return true
}

func (f *feed) fail(err error) {
	f.faulty = true
	f.x.g.health.set(f.concern(rankFetch), fmt.Errorf("fetch %s: %w", f.tp, advise(err)))
	nudge(f.x.doubt)
}

// resume fetches again from where the decoder stands, after a pause.
func (f *feed) resume(after time.Duration) {
	f.dropQueue()
	f.fetchAt, f.halted, f.outOfRange, f.notBefore = f.decoder.next, false, false, time.Now().Add(after)
	nudge(f.x.lanes[f.leader])
}

func (f *feed) dropQueue() {
	f.x.queued -= f.queued
	f.queue, f.queued = nil, 0
}
