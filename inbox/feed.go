package inbox

import (
	"container/heap"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// A feed works one partition: its keys in parallel, and each key in order.
type feed struct {
	in   *Inbox
	part transport.Partition
	job  *job
	// keep, if set, picks the messages of a replay.
	keep func(*delivery) bool

	// Invariant EffectOnce: every record before next is applied, a duplicate, ignored or parked. It is -1 at first.
	next, end atomic.Int64
	room      chan struct{} // signalled when messages have finished
	moved     chan struct{} // signalled when next has moved
	workers   sync.WaitGroup

	mu        sync.Mutex
	lanes     map[uuid.UUID]*lane
	stretches []*stretch
	tracked   int // records in stretches
	bytes     int // of unfinished messages
	// A lane with messages is in one of these queues, or a worker has it.
	ready, held queue
}

// A lane is one key's unfinished messages, in order.
type lane struct {
	id   uuid.UUID
	msgs []*delivery
}

// A stretch tracks which records of one fetch have finished.
type stretch struct {
	offsets  []int64
	finished []bool
	first    int // the first that has not
	next     int64
}

// A queue is a heap of lanes, oldest message first, so that the finished prefix keeps moving.
type queue struct {
	lanes   []*lane
	workers int
}

func (q *queue) Len() int           { return len(q.lanes) }
func (q *queue) Less(i, j int) bool { return q.lanes[i].msgs[0].Offset < q.lanes[j].msgs[0].Offset }
func (q *queue) Swap(i, j int)      { q.lanes[i], q.lanes[j] = q.lanes[j], q.lanes[i] }
func (q *queue) Push(l any)         { q.lanes = append(q.lanes, l.(*lane)) }
func (q *queue) Pop() any {
	last := len(q.lanes) - 1
	l := q.lanes[last]
	q.lanes[last], q.lanes = nil, q.lanes[:last]
	return l
}

const (
	// maxTracked stops fetching when so many records have followed one that has not finished.
	maxTracked = 200_000
	// parkPause lets messages of held keys gather, so that one transaction parks many.
	parkPause = 20 * time.Millisecond
	parkBatch = 200
	// commitPause is the least time between two commits of a partition's offset.
	commitPause = 500 * time.Millisecond
)

func (in *Inbox) newFeed(part transport.Partition, j *job) *feed {
	f := &feed{in: in, part: part, job: j, lanes: map[uuid.UUID]*lane{}, room: make(chan struct{}, 1), moved: make(chan struct{}, 1)}
	f.next.Store(-1)
	return f
}

// consume works an assigned partition until ctx ends.
func (in *Inbox) consume(ctx context.Context, part transport.Partition) {
	work, cancel := wait.Grace(ctx, in.cfg.DrainTimeout)
	defer cancel()
	f := in.newFeed(part, &job{stop: ctx, work: work, watch: in.partitionWatch()})
	defer in.health.track(f)()
	f.run()
	f.report(Progress{Released: true})
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// linger returns a context for a last step, which outlasts ctx by less than an idle consumer may take to stop.
func linger(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Grace(ctx, 750*time.Millisecond)
}

func (f *feed) run() {
	ctx := f.job.stop
	var fetcher sync.WaitGroup
	fetcher.Go(f.fetch)
	committed := int64(-1)
	commit := func(ctx context.Context) error {
		next := f.next.Load()
		if next <= committed {
			return nil
		}
		f.report(Progress{})
		err := f.part.Commit(ctx, next)
		if err == nil {
			committed = next
		}
		return err
	}
	for failing := false; ctx.Err() == nil; wait.Sleep(ctx, min(commitPause, 2*f.in.cfg.PollInterval)) {
		select {
		case <-f.moved:
		case <-ctx.Done():
			continue
		}
		err := commit(ctx)
		if err != nil {
			signal(f.moved)
			if !failing && ctx.Err() == nil {
				f.in.log.Warn("could not commit an offset; trying again", "topic", f.part.Topic(), "partition", f.part.Number(), "error", err)
			}
		}
		failing = err != nil
	}
	fetcher.Wait()
	f.workers.Wait()
	last, cancel := linger(ctx)
	defer cancel()
	if err := commit(last); err != nil {
		f.in.log.Info("the last offset was not committed, so the next owner will skip some duplicates",
			"topic", f.part.Topic(), "partition", f.part.Number(), "error", err)
	}
}

func (f *feed) report(p Progress) {
	if o := f.in.cfg.Observer; o != nil && f.keep == nil {
		p.Consumer, p.Topic, p.Partition = f.in.name, f.part.Topic(), f.part.Number()
		p.Next = max(f.next.Load(), 0)
		p.End = max(f.end.Load(), p.Next)
		f.in.observe.Call(func() { o.Progress(p) })
	}
}

func (f *feed) fetch() {
	ctx := f.job.stop
	for f.awaitRoom() {
		got, err := f.part.Fetch(ctx)
		if err != nil {
			if wait.Sleep(ctx, f.in.cfg.PollInterval) {
				f.in.log.Warn("could not fetch; trying again", "topic", f.part.Topic(), "partition", f.part.Number(), "error", err)
			}
			continue
		}
		if got.Lost > 0 && f.keep == nil && f.recordGap(got) != nil {
			return
		}
		ds := make([]*delivery, 0, len(got.Records))
		for _, d := range f.in.readAll(got.Records) {
			if f.keep == nil || f.keep(d) {
				d.Replay = f.keep != nil
				ds = append(ds, d)
			}
		}
		if f.in.sortOut(f.job, ds) != nil {
			return
		}
		f.end.Store(got.End)
		f.add(unfinished(ds), got.Next)
		f.report(Progress{Lost: got.Lost})
	}
}

func (f *feed) recordGap(got transport.Fetched) error {
	in, offset := f.in, got.Next
	if len(got.Records) > 0 {
		offset = got.Records[0].Offset
	}
	in.log.Error("Kafka's retention removed records before they were read; they must be sent again",
		"topic", f.part.Topic(), "partition", f.part.Number(), "lost", got.Lost, "before_offset", offset)
	return in.persist(f.job, func() error {
		return in.inTx(f.job.stop, func(ctx context.Context, tx *sqlx.Tx) error {
			return in.store.RecordGap(ctx, tx, in.name, in.cfg.Owner, f.part.Topic(), f.part.Number(), offset, got.Lost)
		})
	})
}

// awaitRoom returns false if the feed stops first.
func (f *feed) awaitRoom() bool {
	for f.job.stop.Err() == nil {
		share := max(f.in.cfg.MaxBufferedBytes/max(f.in.health.feedCount(), 1), 1)
		f.mu.Lock()
		room := f.bytes < share && f.tracked < maxTracked
		f.mu.Unlock()
		if room {
			return true
		}
		select {
		case <-f.room:
		case <-f.job.stop.Done():
		}
	}
	return false
}

func (f *feed) add(ds []*delivery, next int64) {
	s := &stretch{offsets: make([]int64, len(ds)), finished: make([]bool, len(ds)), next: next}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.stretches); len(ds) == 0 && n > 0 {
		f.stretches[n-1].next = next
		return
	}
	f.stretches = append(f.stretches, s)
	f.tracked += len(ds)
	for i, d := range ds {
		d.stretch, d.index, s.offsets[i] = s, i, d.Offset
		f.bytes += d.size
		if l := f.lanes[d.claim.Lane]; l != nil {
			l.msgs = append(l.msgs, d)
			continue
		}
		l := &lane{id: d.claim.Lane, msgs: []*delivery{d}}
		f.lanes[l.id] = l
		f.enqueue(l)
	}
	f.advance()
	f.staff()
}

func (f *feed) enqueue(l *lane) {
	if f.in.held.has(l.id) {
		heap.Push(&f.held, l)
	} else {
		heap.Push(&f.ready, l)
	}
}

// staff starts workers for the lanes that are queued. A worker ends when it finds none.
func (f *feed) staff() {
	if f.job.stop.Err() != nil {
		return
	}
	for n := min(f.ready.Len(), f.in.cfg.Workers-f.ready.workers); n > 0; n-- {
		f.ready.workers++
		f.workers.Go(func() { f.serve(&f.ready, f.in.settle) })
	}
	if f.held.Len() > 0 && f.held.workers == 0 {
		f.held.workers++
		f.workers.Go(func() { f.serve(&f.held, f.parkHeld) })
	}
}

// parkHeld parks messages behind their keys. Those whose keys prove to be free go back to the other workers.
func (f *feed) parkHeld(j *job, ds []*delivery) error {
	err := f.in.persist(j, func() error { return f.in.park(j, unfinished(ds)) })
	if err == nil && len(ds) < parkBatch && len(unfinished(ds)) == 0 {
		wait.Sleep(j.stop, min(parkPause, f.in.cfg.PollInterval))
	}
	return err
}

// A share is the first n messages of a lane, which a worker has.
type share struct {
	*lane
	n int
}

func (f *feed) serve(q *queue, settle func(*job, []*delivery) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for q.Len() > 0 && f.job.stop.Err() == nil {
		ds, shares := f.pick(q)
		f.mu.Unlock()
		_ = settle(f.job, ds) // it fails only when the feed stops, and what is not done holds the offset back
		f.mu.Lock()
		f.giveBack(shares)
		f.advance()
		f.staff()
		signal(f.room)
	}
	q.workers--
}

// pick takes the oldest message that is ready, and as many more as may share its transaction.
func (f *feed) pick(q *queue) (ds []*delivery, shares []share) {
	first := q.lanes[0].msgs[0].route
	size, parking := 1, q == &f.held
	if parking {
		size = parkBatch
	} else if f.in.shares(first, first) {
		size = first.BatchSize
	}
	var (
		passed []*lane
		bytes  int
	)
	for q.Len() > 0 && len(ds) < size && len(passed) < size && bytes < maxBatchBytes {
		s := share{lane: heap.Pop(q).(*lane)}
		for _, d := range s.msgs {
			if len(ds) > 0 && (len(ds) == size || bytes >= maxBatchBytes || !parking && !f.in.shares(first, d.route)) {
				break
			}
			ds, bytes = append(ds, d), bytes+d.size
			s.n++
		}
		if s.n > 0 {
			shares = append(shares, s)
		} else {
			passed = append(passed, s.lane)
		}
	}
	for _, l := range passed {
		heap.Push(q, l)
	}
	return ds, shares
}

func (f *feed) giveBack(shares []share) {
	for _, s := range shares {
		// Move what is not done up against the rest of the lane, keeping its order.
		start := s.n
		for i := s.n - 1; i >= 0; i-- {
			if d := s.msgs[i]; d.done {
				d.stretch.finished[d.index] = true
				f.bytes -= d.size
			} else {
				start--
				s.msgs[start] = d
			}
		}
		clear(s.msgs[:start])
		if s.msgs = s.msgs[start:]; len(s.msgs) == 0 {
			delete(f.lanes, s.id)
		} else {
			f.enqueue(s.lane)
		}
	}
}

// advance moves next to the end of the finished prefix.
func (f *feed) advance() {
	next := f.next.Load()
	for len(f.stretches) > 0 {
		s := f.stretches[0]
		for s.first < len(s.offsets) && s.finished[s.first] {
			s.first++
		}
		if s.first < len(s.offsets) {
			next = s.offsets[s.first]
			break
		}
		next, f.tracked = s.next, f.tracked-len(s.offsets)
		f.stretches[0], f.stretches = nil, f.stretches[1:]
	}
	if next > f.next.Load() {
		f.next.Store(next)
		signal(f.moved)
	}
}
