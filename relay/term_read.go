package relay

import (
	"context"
	"database/sql"
	"fmt"
	"time"
	"unsafe"

	"github.com/postroom/postroom/internal/relaystore"
	"github.com/postroom/postroom/internal/wait"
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
	conn    *sql.Conn
	decoder decoder
	pacer   pacer
	// asleep means that it holds the lock, so writers notify.
	asleep bool
	// rows is the next read's limit, cut down while messages are large.
	rows int
	// These are of the last read.
	found                       int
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
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	// A read that waits for rows is left to end, since the server logs a cancelled one as an error.
	late, cancelLate := wait.Grace(stop, 3*awakeFor)
	defer cancelLate()
	reading, cancelRead := context.WithCancel(t.ctx)
	defer cancelRead()
	defer context.AfterFunc(late, cancelRead)()

	r := &reader{term: t, conn: conn, rows: t.limits.pageRows, sweptAt: time.Now()}
	for bell := relaystore.Bell(0); r.awaitRoom(ctx, &bell); {
		p, err := r.read(reading, bell)
		if ctx.Err() != nil {
			break // what it may have read stays in the outbox
		}
		if err != nil {
			return err
		}
		// Again now and then, since a pooler changes the server process.
		if (p.bytes > defaultLimits.pageBytes/2 || len(p.rows) >= smallRows) && time.Since(r.widenedAt) > 5*time.Second {
			r.widenedAt = time.Now()
			if err := r.store.Widen(ctx, conn); err != nil && ctx.Err() == nil {
				return err
			}
		}
		bell = r.rest(ctx, p)
	}
	return nil
}

// awaitRoom returns false if ctx has ended. It never waits with the lock, which would keep writers notifying.
func (r *reader) awaitRoom(ctx context.Context, bell *relaystore.Bell) bool {
	for ctx.Err() == nil {
		r.mu.Lock()
		room := r.core.hasRoom()
		r.mu.Unlock()
		if room {
			return true
		} else if r.asleep {
			*bell = relaystore.Wake
			return true
		}
		r.room.await(ctx, 0)
	}
	return false
}

func (r *reader) read(ctx context.Context, bell relaystore.Bell) (*page, error) {
	now := time.Now()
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
	raw, err := r.store.Read(ctx, r.conn, ask)
	if err != nil {
		return nil, err
	}
	if bell != 0 {
		r.asleep = raw.Asleep
	}
	p, err := r.decoder.page(raw, spare.rows)
	if err != nil {
		return nil, err
	}
	r.found, r.waited, r.expect = len(p.rows), raw.Waited, sizeOf(raw)
	if raw.Waited {
		r.pacer.sawLull()
	} else if bell == 0 && !r.asleep && raw.End == relaystore.AtEnd { // a read after a sleep is slow for its cold caches
		r.pacer.saw(time.Since(now), len(p.rows), raw.Crowd)
	}
	var found spans
	for i := range p.rows {
		found = found.add(span{Lo: p.rows[i].seq, Hi: p.rows[i].seq})
	}
	if n := len(p.rows); n > 0 {
		// As many as should just fit, so that the next page need not be measured.
		r.foundAt, r.uneven = time.Now(), raw.Uneven
		r.rows = min(r.limits.pageRows, 4+n*r.limits.pageBytes/(len(raw.Data)+n*rowSize))
	}
	stray := false
	r.decide(func(now time.Time) {
		if ask.Writers {
			r.writersAt = now
			r.unread.sawWriters(raw.Writers)
		}
		stray = r.unread.read(found, p.end == relaystore.AtEnd)
		r.core.admit(p, now)
	})
	if stray {
		r.cfg.Logger.Warn("relay: found messages with numbers that it had passed, and sends them late; " +
			"do not set the outbox's sequence back or insert numbers by hand")
	}
	return p, nil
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
func (r *reader) rest(ctx context.Context, p *page) relaystore.Bell {
	n := len(p.rows)
	if r.asleep {
		return r.sleep(ctx, p)
	}
	quiet := time.Since(r.foundAt)
	pause := min(r.pacer.pause(n), 2*r.cfg.PollInterval)
	r.paused.Store(0)
	switch {
	case p.end == relaystore.AtLimit || n >= r.limits.pageRows/4:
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
func (r *reader) sleep(ctx context.Context, p *page) relaystore.Bell {
	if !r.bell.works() || p.end != relaystore.AtEnd {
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

// A decoder turns pages into rows, with no allocation for a row.
type decoder struct {
	topics map[string]string
}

const rowSize = int(unsafe.Sizeof(row{}))

// maxInterned bounds the topic names that a decoder keeps. At it, it starts again.
const maxInterned = 4096

func (d *decoder) page(raw relaystore.Page, spare []row) (*page, error) {
	p := &page{data: raw.Data, end: raw.End}
	if len(raw.Data) == 0 {
		return p, nil
	}
	if n := raw.Count(); n <= cap(spare) && n >= cap(spare)/4*3 {
		clear(spare[min(n, len(spare)):]) // or they would pin another page's data
		p.rows = spare[:0]
	} else {
		p.rows = make([]row, 0, n+n/32)
	}
	topic := ""
	err := raw.Records(func(rec *relaystore.Record) {
		if topic != string(rec.Topic) {
			topic = d.intern(rec.Topic)
		}
		p.rows = append(p.rows, row{seq: rec.Seq, page: p, Message: Message{
			Topic: topic, Key: rec.Key, Payload: rec.Payload, ID: rec.ID, Type: rec.Type, Headers: rec.Headers, Time: rec.Time,
		}})
	})
	if err != nil {
		return nil, err
	}
	p.bytes = cap(raw.Data) + cap(p.rows)*rowSize
	return p, nil
}

func (d *decoder) intern(name []byte) string {
	topic, ok := d.topics[string(name)]
	if !ok {
		if d.topics == nil || len(d.topics) >= maxInterned {
			d.topics = map[string]string{}
		}
		topic = string(name)
		d.topics[topic] = topic
	}
	return topic
}
