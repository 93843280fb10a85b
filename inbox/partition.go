package inbox

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// A partition fetches one partition's records, hands them to workers and commits their offsets.
// Its keys run in parallel, and each key in order.
type partition struct {
	all    *partitions
	source transport.Partition
	log    *slog.Logger
	job    job
	// keep is set for a replay, and picks its messages.
	keep func(*delivery) bool
	// cursor is the source, unless this is a replay.
	cursor *cursor

	// next is the queue's first offset that is not done, and end is the partition's end.
	next, end atomic.Int64
	room      wait.Signal // woken when messages are done
	moved     wait.Signal // woken when next has moved
	running   sync.WaitGroup

	mu      sync.Mutex
	queue   *schedule.Partition[*delivery]
	workers [2]int // by schedule.Work
}

const (
	// parkPause lets messages of held keys gather, so that one transaction parks many.
	parkPause = 20 * time.Millisecond
	// commitPause is the least time between two commits of a partition's offset.
	commitPause = 500 * time.Millisecond
	// fetchBytes is how much is asked of the source at a time.
	fetchBytes = 256 << 10
)

// newPartition returns a partition that will run until ctx ends.
func (ps *partitions) newPartition(ctx context.Context, source transport.Partition) *partition {
	p := &partition{
		all: ps, source: source, log: ps.log.With("topic", source.Topic(), "partition", source.Number()),
		job:  job{stop: ctx, watch: newPartitionWatch(ps.cfg)},
		room: wait.NewSignal(), moved: wait.NewSignal(), queue: schedule.NewPartition[*delivery](ps.held.has),
	}
	p.next.Store(p.queue.Next())
	return p
}

// run starts fetching, and commits the offset as it moves. It returns once the workers have drained.
func (p *partition) run() {
	ctx, cfg := p.job.stop, p.all.cfg
	work, cancel := wait.Grace(ctx, cfg.DrainTimeout)
	defer cancel()
	p.job.work = work
	p.running.Go(p.fetch)

	committed := int64(-1)
	commit := func(ctx context.Context) error {
		next := p.next.Load()
		if next <= committed {
			return nil
		}
		p.report(Progress{})
		err := p.source.Commit(ctx, next)
		if err == nil {
			committed = next
		}
		return err
	}
	for failing := false; p.moved.Wait(ctx, 0); wait.Sleep(ctx, min(commitPause, 2*cfg.PollInterval)) {
		err := commit(ctx)
		if err != nil {
			p.moved.Wake()
			if !failing && ctx.Err() == nil {
				p.log.Warn("could not commit an offset; trying again", "error", err)
			}
		}
		failing = err != nil
	}
	p.running.Wait()
	last, cancel := wait.Grace(ctx, lastStepTime)
	defer cancel()
	if err := commit(last); err != nil {
		p.log.Info("the last offset was not committed, so the next owner will skip some duplicates", "error", err)
	}
}

func (p *partition) report(progress Progress) {
	if p.keep == nil {
		progress.Topic, progress.Partition, progress.Next = p.source.Topic(), p.source.Number(), max(p.next.Load(), 0)
		progress.End = max(p.end.Load(), progress.Next)
		p.all.reporter.progress(progress)
	}
}

// fetch queues records for as long as there is room.
func (p *partition) fetch() {
	ctx := p.job.stop
	for p.awaitRoom() {
		got, err := p.source.Fetch(ctx, fetchBytes)
		if err != nil {
			if wait.Sleep(ctx, p.all.cfg.PollInterval) {
				p.log.Warn("could not fetch; trying again", "error", err)
			}
			continue
		}
		if got.Lost > 0 && p.keep == nil && p.recordGap(got) != nil {
			return
		}
		ds := p.all.reader.readAll(got.Records)
		if p.keep != nil {
			ds = slices.DeleteFunc(ds, func(d *delivery) bool { return !p.keep(d) })
			for _, d := range ds {
				d.Replay = true
			}
		}
		if p.all.applier.settleUnhandled(&p.job, ds) != nil {
			return
		}
		if p.cursor != nil {
			p.cursor.fetched(ds)
		}
		p.end.Store(got.End)
		p.mu.Lock()
		p.queue.Add(schedule.Unfinished(ds), got.Next)
		p.queueChanged()
		p.mu.Unlock()
		p.report(Progress{Lost: got.Lost})
	}
}

// awaitRoom returns false if the partition stops first.
func (p *partition) awaitRoom() bool {
	for ctx := p.job.stop; ctx.Err() == nil; p.room.Wait(ctx, 0) {
		sharers := p.all.count()
		p.mu.Lock()
		room := p.queue.HasRoom(p.all.cfg.MaxBufferedBytes, sharers)
		p.mu.Unlock()
		if room {
			return true
		}
	}
	return false
}

func (p *partition) recordGap(got transport.Fetched) error {
	offset := got.Next
	if len(got.Records) > 0 {
		offset = got.Records[0].Offset
	}
	p.log.Error("Kafka's retention removed records before they were read; they must be sent again", "lost", got.Lost, "before_offset", offset)
	return p.all.faults.keepTrying(&p.job, func() error {
		return p.all.store.RecordGap(p.job.stop, p.source.Topic(), p.source.Number(), offset, got.Lost)
	})
}

// queueChanged passes the offset on, and starts workers for the keys that wait. The caller holds mu.
func (p *partition) queueChanged() {
	if next := p.queue.Next(); p.next.Swap(next) != next {
		p.moved.Wake()
	}
	if p.job.stop.Err() == nil {
		p.startWorkers(schedule.Run, p.all.cfg.Workers)
		p.startWorkers(schedule.Park, 1)
	}
}

func (p *partition) startWorkers(w schedule.Work, most int) {
	for range min(p.queue.Waiting(w), most-p.workers[w]) {
		p.workers[w]++
		p.running.Go(func() { p.work(w) })
	}
}

// work takes batches until no key waits. A batch fails only when the partition stops,
// and what is not done then holds the offset back.
func (p *partition) work(w schedule.Work) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.queue.Waiting(w) > 0 && p.job.stop.Err() == nil {
		batch := p.queue.Take(w)
		p.mu.Unlock()
		if ds := batch.Messages; w == schedule.Run {
			_ = p.all.applier.settle(&p.job, ds)
		} else if p.all.applier.parkBehind(&p.job, ds) == nil && len(ds) < schedule.ParkBatch && len(schedule.Unfinished(ds)) == 0 {
			wait.Sleep(p.job.stop, min(parkPause, p.all.cfg.PollInterval))
		}
		p.mu.Lock()
		p.queue.Return(batch)
		p.queueChanged()
		p.room.Wake()
	}
	p.workers[w]--
}
