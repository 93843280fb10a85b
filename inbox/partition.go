package inbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// A partition fetches one partition's records, queues them with the dispatcher and commits their offsets.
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
	// passed is the source's, which stores it with each commit.
	passed *passedOffsets

	// next is the queue's first offset that is not done, and end is the partition's end.
	next, end atomic.Int64
	moved     wait.Signal // woken when next has moved
	running   sync.WaitGroup
	// queue is guarded by the dispatcher's lock, and room gets the bytes that it may fetch.
	queue *schedule.Partition[*delivery]
	room  chan int
	// waiters are its messages that have met an outage.
	waiters waiters

	// These belong to fetch. fetched is the offset after the last fetch, or -1.
	fetched int64
	ahead   lookahead
}

const (
	// parkPause lets messages of held keys gather, so that one transaction parks many.
	parkPause = 20 * time.Millisecond
	// commitPause is the least time between two commits of a partition's offset.
	commitPause = 500 * time.Millisecond
)

// newPartition returns a partition that will run until ctx ends.
func (ps *partitions) newPartition(ctx context.Context, source transport.Partition, passed *passedOffsets) *partition {
	p := &partition{
		all: ps, source: source, passed: passed, log: ps.log.With("topic", source.Topic(), "partition", source.Number()),
		job:  job{stop: ctx, parksStalls: true, watch: newPartitionWatch(ps.cfg)},
		room: make(chan int, 1), moved: wait.NewSignal(), fetched: -1,
	}
	p.next.Store(-1)
	return p
}

// run starts fetching, and commits the offset as it moves. It returns once the workers have drained.
func (p *partition) run() {
	ctx, cfg := p.job.stop, p.all.cfg
	work, cancel := wait.Grace(ctx, cfg.DrainTimeout)
	defer cancel()
	p.job.work = work
	p.all.dispatcher.open(p)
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
	p.all.dispatcher.close(p)
	last, cancel := wait.Grace(ctx, wait.Brief(ctx, lastStepTime))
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
	for ctx := p.job.stop; ctx.Err() == nil; {
		p.passed.awaitRoom(ctx, p.all.cfg.PollInterval)
		got, err := p.fetchInRoom()
		if err != nil {
			if wait.Sleep(ctx, p.all.cfg.PollInterval) {
				p.log.Warn("could not fetch; trying again", "error", err)
			}
			continue
		}
		if got.Lost > 0 && p.keep == nil && p.recordGap(got) != nil {
			return
		}
		if !p.take(got) {
			return
		}
	}
}

// take reads and queues a fetch, and reports whether to fetch on.
//
// Invariant KeyOrder: a record that cannot be read yet may be of any key, so all that follow it wait too.
func (p *partition) take(got transport.Fetched) (goOn bool) {
	return p.all.faults.keepTrying(&p.job, func() error {
		ds, unread, err := p.read(p.job.stop, got.Records)
		if goOn = p.enqueue(ds, got, unread); !goOn {
			return nil
		}
		got.Records, got.Lost = slices.Clone(unread), 0
		return err
	}) == nil && goOn
}

// enqueue gives the dispatcher the messages of got that come before unread. It reports whether to go on.
func (p *partition) enqueue(ds []*delivery, got transport.Fetched, unread []transport.Record) bool {
	if len(unread) > 0 {
		got.Next = unread[0].Offset
	}
	var waits func() bool
	if p.cursor != nil {
		p.all.moved.hold(p.cursor, ds)
		if i := p.firstWithoutRoom(ds); i >= 0 {
			waits, got.Next, ds, unread = ds[i].entry.Waits, ds[i].entry.Offset, slices.Clone(ds[:i]), nil
		}
	}
	if p.all.applier.settleUnhandled(&p.job, ds) != nil {
		return false
	}
	if p.cursor != nil {
		p.cursor.fetched(ds)
	}
	p.passed.add(ds)
	p.end.Store(got.End)
	ds = schedule.Unfinished(ds)
	for _, d := range ds {
		d.partition, d.entry.Park = p, d.parking != nil
	}
	unreadBytes := 0
	for i := range unread {
		unreadBytes += sizeOf((*Record)(&unread[i]))
	}
	p.fetched = got.Next
	p.all.dispatcher.add(p, ds, got.Next, unreadBytes)
	p.report(Progress{Lost: got.Lost})
	if waits != nil {
		p.beginAgainAfter(waits)
	}
	return waits == nil
}

// firstWithoutRoom returns the first of ds that waits for another partition, if there is no memory for such messages, or -1.
func (p *partition) firstWithoutRoom(ds []*delivery) int {
	waiting := func(d *delivery) bool { return d.entry.Waits != nil && d.entry.Waits() }
	// A new barrier is shut until it has been looked up.
	for until := time.Now().Add(2 * commitPause); ; {
		i := slices.IndexFunc(ds, waiting)
		if i < 0 || p.all.dispatcher.mayBlock(p) {
			return -1
		}
		if time.Now().After(until) || !wait.Sleep(p.job.stop, parkPause) {
			return i
		}
	}
}

// beginAgainAfter has the records that were dropped fetched again, once their wait is over and all before them are done.
func (p *partition) beginAgainAfter(waits func() bool) {
	for waits() || p.next.Load() < p.fetched {
		if !wait.Sleep(p.job.stop, p.all.moved.poll) {
			return
		}
	}
	p.cursor.giveUp()
}

// fetchInRoom has records unpacked only once there is memory for them. It asks the source for none while there is not.
func (p *partition) fetchInRoom() (got transport.Fetched, err error) {
	if _, err := p.awaitRoom(false); err != nil {
		return got, err
	}
	if err := p.source.Await(p.job.stop); err != nil {
		return got, err
	}
	limit, err := p.awaitRoom(true)
	if err != nil {
		return got, err
	}
	got, err = p.source.Fetch(p.job.stop, limit)
	got.Records = slices.Clone(got.Records)
	bytes := 0
	for i := range got.Records {
		bytes += detach((*Record)(&got.Records[i]))
	}
	p.all.dispatcher.fetched(p, bytes)
	return got, err
}

// awaitRoom returns how many bytes may be fetched. Meanwhile it looks for a backlog to move aside.
func (p *partition) awaitRoom(reserve bool) (int, error) {
	x := p.all.dispatcher
	x.want(p, reserve)
	for {
		select {
		case limit := <-p.room:
			return limit, nil
		case <-time.After(p.makeRoom()):
		case <-p.job.stop.Done():
			x.withdraw(p, reserve)
			return 0, p.job.stop.Err()
		}
	}
}

// read returns the messages of records. After an error it also returns the records that it did not get to.
func (p *partition) read(ctx context.Context, records []transport.Record) (ds []*delivery, unread []transport.Record, err error) {
	ds, err = p.all.reader.readAll(ctx, records)
	if unread = records[len(ds):]; p.keep != nil {
		ds = slices.DeleteFunc(ds, func(d *delivery) bool { return !p.keep(d) })
		for _, d := range ds {
			d.Replay = true
		}
	}
	if err := p.all.cfg.place(ctx, p.all.faults, ds...); err != nil {
		return nil, records, err
	}
	return ds, unread, err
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

// work takes one turn. It returns a fault that keeps the whole partition waiting, or nil.
func (p *partition) work(t *turn) error {
	j := p.job
	j.turn = t
	err := p.all.applier.work(&j)
	if ds := t.Messages; err == nil && t.Work == schedule.Park && len(ds) < schedule.ParkBatch && len(schedule.Unfinished(ds)) == 0 &&
		p.all.dispatcher.mayGather(p) {
		wait.Sleep(j.stop, min(parkPause, p.all.cfg.PollInterval))
	}
	if errors.Is(err, errTurnOver) {
		return nil
	}
	return err
}
