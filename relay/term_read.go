package relay

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

const (
	// awakeFor is how long the relay looks for another message after one, before it sleeps.
	// It keeps a busy application from notifying.
	awakeFor = 20 * time.Millisecond
	// writersPoll is how often pg_locks is read while there are holes.
	writersPoll = 100 * time.Millisecond
	// smallPage is the most bytes after which the next page is read as text. smallRows bounds such a page,
	// so that a backlog's first messages go soon and the rest are read the cheap way.
	smallPage, smallRows = 64 << 10, 512
)

// A reader reads the outbox on a connection of its own, which holds the doorbell's lock.
type reader struct {
	*term
	conn  *sql.Conn
	pacer pacer
	// admitting runs for one page at a time, and has the decoder meanwhile.
	admitting sync.WaitGroup
	decoder   decoder
	// asleep means that it holds the lock, so writers notify.
	asleep bool
	// rows is the next read's limit, cut down while messages are large.
	rows int
	// These are of the last read.
	found                       int
	end                         relaystore.End
	expect                      relaystore.Size
	uneven, waited              bool
	foundAt, writersAt, sweptAt time.Time
	widenedAt                   time.Time
}

// readUntil reads until stop or the term ends.
func (t *term) readUntil(stop context.Context) error {
	conn, err := t.db.Conn(t.ctx)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", t.connector, err)
	}
	defer conn.Close()
	ctx, cancel := either(t.ctx, stop)
	defer cancel()
	// A read that waits for rows is left to end, since the server logs a cancelled one as an error.
	late, cancelLate := wait.Grace(stop, 3*awakeFor)
	defer cancelLate()
	reading, cancelRead := either(t.ctx, late)
	defer cancelRead()

	r := &reader{term: t, conn: conn, rows: t.limits.pageRows, sweptAt: time.Now()}
	defer r.admitting.Wait()
	for bell := r.awaitRoom(ctx, 0); ctx.Err() == nil; bell = r.awaitRoom(ctx, r.rest(ctx)) {
		if err := r.read(reading, bell); err != nil && ctx.Err() == nil {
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

// awaitRoom returns what the next read does with the doorbell. It never waits with the lock,
// which would keep writers notifying.
func (r *reader) awaitRoom(ctx context.Context, bell relaystore.Bell) relaystore.Bell {
	for ctx.Err() == nil {
		r.mu.Lock()
		room := r.core.hasRoom()
		r.mu.Unlock()
		if room {
			break
		} else if r.asleep {
			return relaystore.Wake
		}
		r.room.await(ctx, 0)
	}
	return bell
}

// plan returns the next read, and rows to use again for its page.
func (r *reader) plan(bell relaystore.Bell, now time.Time) (relaystore.Read, []row) {
	sweep := now.Sub(r.sweptAt) > r.pace.sweep
	if sweep {
		r.sweptAt = now
	}
	r.mu.Lock()
	spare := r.core.takeSpare()
	ask := relaystore.Read{
		Spans: r.unread.plan(sweep), Rows: r.rows, Bytes: r.limits.pageBytes, Expect: r.expect, Measure: r.uneven, Bell: bell,
		Writers: r.unread.hasHoles() && now.Sub(r.writersAt) >= r.spaced(writersPoll), Buffer: spare.data,
	}
	r.mu.Unlock()
	if ask.Expect == relaystore.Small {
		if ask.Rows = min(ask.Rows, smallRows); r.asleep {
			ask.Expect = relaystore.Few
		}
	}
	// Where the doorbell works there is no pooler. After several rows, more will be there without a wait.
	if bell == 0 && !r.asleep && !sweep && r.bell.works() && r.found < 2 {
		ask.Wait = max(awakeFor-now.Sub(r.foundAt), 0)
	}
	return ask, spare.rows
}

func (r *reader) read(ctx context.Context, bell relaystore.Bell) error {
	start := time.Now()
	ask, spare := r.plan(bell, start)
	raw, err := r.store.Read(ctx, r.conn, ask)
	if err != nil {
		return err
	}
	r.learn(raw, bell, start)
	var found spans
	if err := raw.Numbers(func(seq int64) { found = found.add(span{Lo: seq, Hi: seq}) }); err != nil {
		return err
	}

	r.admitting.Wait()
	size := len(raw.Data) + r.found*rowSize
	r.mu.Lock()
	if ask.Writers {
		r.writersAt = time.Now()
		r.unread.sawWriters(raw.Writers)
	}
	stray := r.unread.read(found, raw.End == relaystore.AtEnd)
	r.core.arriving = size
	r.mu.Unlock()
	if r.expect == relaystore.Full {
		r.admitting.Go(func() { r.admit(raw, spare) }) // while the server reads the next page
	} else {
		r.admit(raw, spare)
	}
	if stray {
		r.cfg.Logger.Warn("relay: found messages with numbers that it had passed, and sends them late; " +
			"do not set the outbox's sequence back or insert numbers by hand")
	}

	// Again now and then, since a pooler changes the server process.
	if (size > defaultLimits.pageBytes/2 || r.found >= smallRows) && time.Since(r.widenedAt) > 5*time.Second {
		r.widenedAt = time.Now()
		return r.store.Widen(ctx, r.conn)
	}
	return nil
}

// learn takes from a page what shapes the next read and the pause before it.
func (r *reader) learn(raw relaystore.Page, bell relaystore.Bell, start time.Time) {
	if bell != 0 {
		r.asleep = raw.Asleep
	}
	n := raw.Count()
	r.found, r.end, r.waited, r.expect = n, raw.End, raw.Waited, sizeOf(raw)
	if raw.Waited {
		r.pacer.sawLull()
	} else if bell == 0 && !r.asleep && raw.End == relaystore.AtEnd { // a read after a sleep is slow for its cold caches
		r.pacer.saw(time.Since(start), n, raw.Crowd)
	}
	if n > 0 {
		// As many as should just fit, so that the next page need not be measured.
		r.foundAt, r.uneven = time.Now(), raw.Uneven
		r.rows = min(r.limits.pageRows, 4+n*r.limits.pageBytes/(len(raw.Data)+n*rowSize))
	}
}

// admit hands a page to the core. If it cannot, the term ends, since the page's numbers count as read.
func (r *reader) admit(raw relaystore.Page, spare []row) {
	p, err := r.decoder.page(raw, spare)
	if err != nil {
		r.fail(err)
		return
	}
	r.decide(func(now time.Time) { r.core.admit(p, now) })
}

func sizeOf(p relaystore.Page) relaystore.Size {
	switch {
	case p.End == relaystore.AtLimit && !p.Uneven:
		return relaystore.Full
	case len(p.Data) > smallPage:
		return relaystore.Large
	}
	return relaystore.Small
}

// rest waits until the next read is worth making, and returns what that does with the doorbell.
func (r *reader) rest(ctx context.Context) relaystore.Bell {
	n := r.found
	if r.asleep {
		return r.sleep(ctx)
	}
	quiet := time.Since(r.foundAt)
	pause := min(r.pacer.pause(n), 2*r.cfg.PollInterval)
	r.paused.Store(0)
	switch {
	case r.end == relaystore.AtLimit || n >= r.limits.pageRows/4:
		return 0
	case n > 0:
		r.paused.Store(int64(pause))
	case r.waited && r.bell.works():
		return relaystore.Sleep
	default:
		pause = min(max(pause, quiet/4), r.cfg.PollInterval)
	}
	r.bell.rung.await(ctx, pause)
	if quiet >= awakeFor && r.bell.works() {
		return relaystore.Sleep
	}
	return 0
}

// sleep waits for the doorbell. A message that comes alone is read without waking, which saves two reads.
func (r *reader) sleep(ctx context.Context) relaystore.Bell {
	if !r.bell.works() || r.end != relaystore.AtEnd {
		return relaystore.Wake
	}
	select {
	case <-r.bell.rung:
	case <-ctx.Done():
	case <-time.After(r.pace.slowPoll):
		return 0
	}
	if time.Since(r.foundAt) < awakeFor || r.pacer.yields() {
		return relaystore.Wake
	}
	return 0
}

// spaced stretches the interval of a chore while the reader yields to a busy database.
func (t *term) spaced(least time.Duration) time.Duration {
	return max(least, 4*time.Duration(t.paused.Load()))
}
