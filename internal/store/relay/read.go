package relaystore

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// There are three forms of read. The usual read returns a page of rows, which it can cut by bytes. A sleeping relay
// first tries a peek at one range. That runs little code, which counts when caches are cold. A backlog is read as
// pages of columns, which cost the server a third less for each row. If the rows do not suit that, the usual read runs.

// A LockAction is what a read does first with the advisory lock that makes writers notify.
type LockAction int

// The actions. TakeLock only tries, and [Page.Locked] says whether it succeeded.
const (
	LeaveLock   LockAction = 0
	TakeLock    LockAction = 1
	ReleaseLock LockAction = -1
)

// A Size is what a read expects to find. It decides only what the read costs.
type Size int

// The sizes.
const (
	Small Size = iota
	// Few is one small row, or hardly more.
	Few
	Large
	// Full is as many rows as were asked for, none of them large.
	Full
)

// A Read asks for the first rows in Spans. It may pass Bytes by one row.
type Read struct {
	Spans       []relaydata.Span
	Rows, Bytes int
	Expect      Size
	// Measure saves a try that would fail. Set it to the last page's Uneven.
	Measure bool
	Lock    LockAction
	Writers bool
	// Wait is how long the server may wait for a first row. It keeps its process meanwhile, so a pooler's
	// other clients would lack it.
	Wait time.Duration
	// Buffer, if it is large enough, is used for the page's data.
	Buffer []byte
}

// A Page is rows in order of number.
type Page struct {
	// Data is the memory of its records.
	Data []byte
	End  relaydata.End
	// Uneven means that its bytes had to be measured: a row was large, or all were too much.
	Uneven bool
	// Locked means that this read took the advisory lock, and Waited that it found no row at first.
	Locked, Waited bool
	// OpenWrites is about how many of the server's transactions had written and not ended. A read by columns leaves it 0.
	OpenWrites int
	// Writers, if asked for, are the transactions that could insert just before the read.
	Writers []string

	columns *columns // set if Data is by columns
}

// Emptied returns room for n elements, in buffer if that suits.
func Emptied[T any](buffer []T, n int) []T {
	if n <= cap(buffer) && n >= cap(buffer)/4*3 { // a small page must not pin a large buffer
		return buffer[:0]
	}
	return make([]T, 0, n+n/32) // the next may be a little larger
}

// A pageScanner copies a page from the driver's memory.
type pageScanner struct {
	data   *[]byte
	buffer []byte
}

func (s pageScanner) Scan(src any) error {
	if page, ok := src.([]byte); ok {
		*s.data = append(Emptied(s.buffer, len(page)), page...)
	} else if src != nil {
		return errMalformed
	}
	return nil
}

// inBinary keeps a query's result from travelling as hexadecimal text. That does not pay for a small one,
// and before PostgreSQL 16 each such statement takes a row of its own in pg_stat_statements.
func inBinary(query string) string {
	return "DECLARE page BINARY NO SCROLL CURSOR FOR " + query + "; FETCH page"
}

// Read reads the outbox with one snapshot.
func (t *Term) Read(ctx context.Context, db Conn, r Read) (Page, error) {
	read := t.readRows
	if r.Expect == Full && r.Lock == LeaveLock && !r.Measure {
		read = t.readFull
	} else if r.Expect == Few && r.Lock == LeaveLock && !r.Writers && r.Wait == 0 && len(r.Spans) == 1 {
		read = t.readFew
	}
	p, err := read(ctx, db, r)
	if err != nil {
		return Page{}, fmt.Errorf("read the outbox: %w", err)
	}
	return p, nil
}

// readFull reads by columns if it can.
func (t *Term) readFull(ctx context.Context, db Conn, r Read) (p Page, err error) {
	var before Page
	if r.Writers { // a round trip more costs less than rows do
		if before, err = t.readRows(ctx, db, Read{Rows: 1, Writers: true}); err != nil {
			return p, err
		}
	}
	if p, err = t.readColumns(ctx, db, r); err == nil && p.columns == nil {
		r.Writers = false
		p, err = t.readRows(ctx, db, r)
	}
	p.Writers = before.Writers
	return p, err
}

const peekSQL = `SELECT postroom.relay_peek(%s, '%d', '%d', %d, %d)`

// readFew peeks, and reads as usual if that does not get all of the span.
func (t *Term) readFew(ctx context.Context, db Conn, r Read) (Page, error) {
	most, n, whole := min(r.Rows, fewRows), 0, true
	data := make([]byte, 4)
	stmt := t.statement(peekSQL, r.Spans[0].Lo, r.Spans[0].Hi, most, r.Bytes/most-rowBytes)
	err := t.each(ctx, db, stmt, func(rows *sql.Rows) error {
		var record sql.RawBytes
		err := rows.Scan(&record)
		data, n, whole = append(data, record...), n+1, whole && record != nil
		return err
	})
	if err != nil || n == 0 {
		return Page{}, err
	} else if n == most || !whole {
		return t.readRows(ctx, db, r)
	}
	binary.BigEndian.PutUint32(data, uint32(n))
	return Page{Data: data}, nil
}

const fewRows = 16

const readSQL = `SELECT * FROM postroom.relay_read(%s, %s, %s, %d, %d, %t, %d, %t, %d)`

func (t *Term) readRows(ctx context.Context, db Conn, r Read) (p Page, err error) {
	stmt := t.statement(readSQL, lows(r.Spans), highs(r.Spans), r.Rows, r.Bytes, r.Measure, r.Lock, r.Writers, r.Wait.Milliseconds())
	if r.Expect >= Large {
		stmt = inBinary(stmt)
	}
	var writers []byte
	err = t.scan(ctx, db, stmt, pageScanner{&p.Data, r.Buffer}, &p.End, &p.Uneven, &p.Locked, &p.Waited, &p.OpenWrites, &writers)
	p.Writers = strings.Fields(string(writers))
	return p, err
}

// TuneAllocator prepares a connection's server process for pages of this size. glibc gives freed memory back to the
// kernel beyond twice the largest block that it has seen, so each page would fault its buffers in anew,
// which takes a third of a read's time. One large string raises that limit for good.
// Its length is no constant, or the planner would copy it.
func (t *Term) TuneAllocator(ctx context.Context, db Conn, pageBytes int) error {
	return t.exec(ctx, db, fmt.Sprintf(`SELECT octet_length(repeat(repeat('x', 1000), %d + 0 * pg_backend_pid()))`, 4*pageBytes/1000))
}
