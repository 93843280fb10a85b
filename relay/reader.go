package relay

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/relay/internal/plan"
)

const (
	// writersPoll is how often pg_locks is read while there are holes.
	writersPoll = 100 * time.Millisecond
	// smallPage is the most bytes after which the next page is read as text. smallRows bounds such a page,
	// so that a backlog's first messages go soon and the rest are read the cheap way.
	smallPage, smallRows = 64 << 10, 512
)

// A reader reads pages of the outbox, and hands them to the planner.
type reader struct {
	cfg        Config
	limits     plan.Limits
	intervals  intervals
	db         termDatabase
	dispatcher *dispatcher
	doorbell   doorbell
	delay      *readDelay

	link     link
	throttle plan.Throttle
	decoder  decoder
	// asleep means that it holds the advisory lock that makes writers notify: on its own connection, or at the doorbell.
	asleep bool
	last   readResult
	// The last page that was not empty had pageRows in pageBytes.
	pageRows, pageBytes int

	foundAt, writersAt time.Time
	// fullScanAt is guarded by the dispatcher's lock.
	fullScanAt time.Time
}

// A readResult is what shapes the next read, and the delay before it.
type readResult struct {
	rows           int
	end            relaydata.End
	size           relaystore.Size
	uneven, waited bool
}

// run reads until the term or stop ends.
func (r *reader) run(term, stop context.Context) (err error) {
	if r.link, err = r.db.own(term); err != nil {
		return err
	}
	defer r.link.close()
	ctx, cancel := either(term, stop)
	defer cancel()
	// A read that waits for rows is left to end, since the server logs a cancelled one as an error.
	late, cancelLate := wait.Grace(stop, 3*awakeFor)
	defer cancelLate()
	readCtx, cancelRead := either(term, late)
	defer cancelRead()

	for lock := r.waitForRoom(ctx, relaystore.LeaveLock); ctx.Err() == nil; lock = r.waitForRoom(ctx, r.waitForRows(ctx)) {
		if err := r.read(readCtx, lock); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// either returns a child of ctx that also ends with other.
func either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// nextRead returns the next read, and rows to use again for its page.
func (r *reader) nextRead(lock relaystore.LockAction, now time.Time) (read relaystore.Read, spareRows []plan.Row) {
	read = relaystore.Read{Rows: r.limits.PageRows, Expect: r.last.size, Measure: r.last.uneven, Lock: lock}
	var fullScan bool
	r.dispatcher.locked(func(p *plan.Planner, unread *plan.Unread) {
		if fullScan = now.Sub(r.fullScanAt) > r.intervals.fullScan; fullScan {
			r.fullScanAt = now
		}
		r.dispatcher.memory.settle(p)
		read.Bytes = p.PageBytes()
		if read.Expect >= relaystore.Large {
			if spare := r.dispatcher.memory.sparePage(p); spare != nil {
				read.Buffer, spareRows = spare.Data, spare.Rows
			}
		}
		read.Spans = unread.Next(fullScan)
		read.Writers = unread.Holes() > 0 && now.Sub(r.writersAt) >= r.delay.scale(writersPoll)
	})
	if r.pageRows > 0 { // it asks for as many rows as should just fit, so that the server need not measure the page
		read.Rows = min(read.Rows, 4+r.pageRows*read.Bytes/r.pageBytes)
	}
	if read.Expect == relaystore.Small {
		read.Rows = min(read.Rows, smallRows)
		if r.asleep {
			read.Expect = relaystore.Few
		}
	}
	// After several rows, more will be there without a wait.
	unpooled := r.doorbell.working() && !r.doorbell.keepsLock()
	if lock == relaystore.LeaveLock && !r.asleep && !fullScan && unpooled && r.last.rows < 2 {
		read.Wait = max(awakeFor-now.Sub(r.foundAt), 0)
	}
	return read, spareRows
}

func (r *reader) read(ctx context.Context, lock relaystore.LockAction) error {
	keptLock := r.doorbell.keepsLock() && lock != relaystore.LeaveLock
	locked := keptLock && r.doorbell.lock(ctx, lock) // before the read, which then finds all that did not notify
	var (
		start     time.Time
		read      relaystore.Read
		raw       relaystore.Page
		spareRows []plan.Row
	)
	// The read is shaped once it has a connection, by the memory that is free then.
	err := r.link.do(ctx, func(c *connection) (err error) {
		start = time.Now()
		if read, spareRows = r.nextRead(lock, start); keptLock {
			read.Lock = relaystore.LeaveLock
		}
		r.dispatcher.memory.reserve(read.Bytes)
		defer r.dispatcher.memory.reserve(-read.Bytes)
		if r.last.end == relaydata.AtLimit && time.Since(c.tunedAt) > retuneAfter {
			c.tunedAt = time.Now()
			if err := r.db.store.TuneAllocator(ctx, c, r.limits.PageBytes); err != nil {
				return err
			}
		}
		raw, err = r.db.store.Read(ctx, c, read)
		return err
	})
	if err != nil {
		return err
	}
	raw.Locked = raw.Locked || locked
	r.remember(raw, lock, start)
	var found plan.Spans
	if err := raw.Numbers(func(seq int64) { found = found.Append(seq) }); err != nil {
		return err
	}

	var unexpected bool
	r.dispatcher.locked(func(_ *plan.Planner, unread *plan.Unread) {
		if read.Writers {
			r.writersAt = time.Now()
			unread.SetWriters(raw.Writers)
		}
		unexpected = unread.Found(found, raw.End == relaydata.AtEnd)
	})
	r.admit(raw, spareRows)
	if unexpected {
		r.cfg.Logger.Warn("relay: found messages with numbers that it had passed, and sends them late; " +
			"do not set the outbox's sequence back or insert numbers by hand")
	}
	return nil
}

// remember notes the result of a read that began at start.
func (r *reader) remember(raw relaystore.Page, lock relaystore.LockAction, start time.Time) {
	if lock != relaystore.LeaveLock {
		r.asleep = raw.Locked
	}
	n := raw.Count()
	r.last.rows, r.last.end, r.last.waited, r.last.size = n, raw.End, raw.Waited, sizeOf(raw)
	if raw.Waited {
		r.throttle.Relax()
	} else if lock == relaystore.LeaveLock && !r.asleep && raw.End == relaydata.AtEnd { // cold caches slow a read after a sleep
		r.throttle.Observe(time.Since(start), n, raw.OpenWrites)
	}
	if n > 0 {
		r.foundAt, r.last.uneven = time.Now(), raw.Uneven
		r.pageRows, r.pageBytes = n, len(raw.Data)+n*rowSize
	}
}

func sizeOf(p relaystore.Page) relaystore.Size {
	switch {
	case p.End == relaydata.AtLimit && !p.Uneven:
		return relaystore.Full
	case len(p.Data) > smallPage:
		return relaystore.Large
	}
	return relaystore.Small
}

// admit hands a page to the planner. If it cannot, the term ends, since the page's numbers count as read.
func (r *reader) admit(raw relaystore.Page, spareRows []plan.Row) {
	page, err := r.decoder.page(raw, spareRows)
	if err != nil {
		r.dispatcher.fail(err)
		return
	}
	r.dispatcher.update(func(p *plan.Planner, now time.Time) { p.Admit(page, now) })
}
