package relaystore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// A Conn is a pool or one connection.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// The relay's statements have no bound values. Without them lib/pq sends several statements as one
// message and one transaction: a single round trip, safe behind a pooler, in which a frozen relay
// can hold no lock.
const (
	// The database's default may be stricter, and the functions need a new snapshot for each statement.
	readCommitted = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; `
	// A lost delete or move is only a duplicate.
	noFsync = `SET LOCAL synchronous_commit = off; `
)

// TermEnded reports whether err says that the relay's knowledge of the outbox, or its lease, is void.
func TermEnded(err error) bool {
	var e *pq.Error
	return errors.As(err, &e) && e.Code == "PR001"
}

// A Term is a relay's unbroken time with one incarnation of the outbox. Every read and write checks its
// token. After any error, drop the Term and all that it read, and begin another.
type Term struct {
	schema  pgschema.Name
	token   string // quoted
	timeout time.Duration
	prefix  string

	// NewestHeld is the number of the newest message that was held at the start.
	NewestHeld int64
	// Channel is where the doorbell rings.
	Channel string
}

// A new term has no held message in memory.
const forgetTakenSQL = `SELECT postroom.relay_check(%s, true); DELETE FROM postroom.held_taken`

// Begin starts a term for the lease's holder, and ends any other. timeout bounds each of its calls.
func Begin(ctx context.Context, db Conn, schema pgschema.Name, holder uuid.UUID, timeout time.Duration) (*Term, error) {
	t := &Term{
		schema: schema, token: "'" + uuid.NewString() + "'", timeout: timeout,
		prefix: fmt.Sprintf("%sSET LOCAL statement_timeout = %d; ", readCommitted, timeout.Milliseconds()),
	}
	stmt := fmt.Sprintf(schema.SQL(`SELECT postroom.relay_begin('%s', %s), 'postroom_' || 'postroom.outbox'::regclass::oid`), holder, t.token)
	if err := t.scan(ctx, db, stmt, &t.NewestHeld, &t.Channel); err != nil {
		return nil, fmt.Errorf("begin a term: %w", err)
	}
	// A missing privilege shows now, before anything is published that could not be deleted.
	if err := t.Write(ctx, db, Changes{Moves: []Move{{Gate: TopicGate}}}); err != nil {
		return t, err
	}
	if err := t.exec(ctx, db, fmt.Sprintf(schema.SQL(forgetTakenSQL), t.token)); err != nil {
		return t, fmt.Errorf("begin a term: %w", err)
	}
	return t, nil
}

func (t *Term) scan(ctx context.Context, db Conn, stmt string, dest ...any) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	return timedOut(ctx, db.QueryRowContext(ctx, t.prefix+stmt).Scan(dest...))
}

func (t *Term) each(ctx context.Context, db Conn, stmt string, row func(*sql.Rows) error) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	rows, err := db.QueryContext(ctx, t.prefix+stmt)
	if err != nil {
		return timedOut(ctx, err)
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		err = row(rows)
	}
	return timedOut(ctx, errors.Join(err, rows.Err()))
}

func (t *Term) exec(ctx context.Context, db Conn, stmt string) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	_, err := db.ExecContext(ctx, t.prefix+stmt)
	return timedOut(ctx, err)
}

// timedOut makes every form of a timeout match context.DeadlineExceeded.
func timedOut(ctx context.Context, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// call writes the start of a call of one of the relay's functions, whose first argument is the token.
func (t *Term) call(name string) string { return t.schema.Quoted() + "." + name + "(" + t.token }

// A Span is the numbers from Lo to Hi, both included.
type Span struct{ Lo, Hi int64 }

// A Gate is what a held message waits at.
type Gate string

// The gates, in the order in which a message passes them.
const (
	TopicGate     Gate = "topic"
	PartitionGate Gate = "partition"
	KeyGate       Gate = "key"
)

// A Queue names the held messages that wait at one gate.
type Queue struct {
	Topic string
	Gate  Gate
	Slot  int64
}

// ReadHeld reads a queue from a number on, as far as the first refused message. Nobody can discard
// what it returns until the queue is among [Changes.Returned].
func (t *Term) ReadHeld(ctx context.Context, db Conn, q Queue, from int64, rows, bytes int) (Page, error) {
	var p Page
	query := fmt.Sprintf("SELECT * FROM %s, %s, '%s', '%d', '%d', %d, %d)",
		t.call("relay_read_held"), pq.QuoteLiteral(q.Topic), q.Gate, q.Slot, from, rows, bytes)
	if err := t.scan(ctx, db, inBinary(query), &p.Data, &p.End); err != nil {
		return Page{}, fmt.Errorf("read held messages: %w", err)
	}
	return p, nil
}

// Changes are made in one transaction. A message is in at most one of Sent, SentHeld and Moves.
type Changes struct {
	// Sent and SentHeld are acknowledged messages, to delete from the outbox and from held.
	Sent     []Span
	SentHeld []int64
	// Log and LogHeld, if the sent log is on, say where those went.
	Log, LogHeld []Receipt
	Moves        []Move
	Owner        string
	// Returned are queues that were read, and have no message in memory any more.
	Returned []Queue
}

const returnSQL = `DELETE FROM postroom.held_taken WHERE topic = %s AND gate = '%s' AND slot = '%d'; `

// A Receipt is where a message was published.
type Receipt struct {
	Seq, Offset int64
	Partition   int
}

// A Move puts messages from the outbox, and from other queues, into a queue. With an Error they are refused.
type Move struct {
	Topic         string
	Gate          Gate
	Slot          int64
	Reason, Error string
	Outbox, Held  []int64
}

// Write makes the changes.
func (t *Term) Write(ctx context.Context, db Conn, c Changes) error {
	var b strings.Builder
	b.WriteString(noFsync)
	for i, log := range [][]Receipt{c.Log, c.LogHeld} {
		if len(log) > 0 {
			fmt.Fprintf(&b, "SELECT %s, %t, %s, %s, %s); ", t.call("relay_log"), i == 1,
				array(log, func(r Receipt) int64 { return r.Seq }),
				array(log, func(r Receipt) int64 { return int64(r.Partition) }),
				array(log, func(r Receipt) int64 { return r.Offset }))
		}
	}
	fmt.Fprintf(&b, "SELECT %s, %s, %s); ", t.call("relay_delete"), spanArrays(c.Sent), numbers(c.SentHeld))
	for _, m := range c.Moves {
		fmt.Fprintf(&b, "SELECT %s, %s, %s, '%s', '%d', %s, %s, %s); ", t.call("relay_hold"),
			numbers(m.Outbox), numbers(m.Held), m.Gate, m.Slot, pq.QuoteLiteral(m.Reason), orNull(m.Error), orNull(c.Owner))
	}
	for _, q := range c.Returned {
		fmt.Fprintf(&b, t.schema.SQL(returnSQL), pq.QuoteLiteral(q.Topic), q.Gate, q.Slot)
	}
	if err := t.exec(ctx, db, b.String()); err != nil {
		return fmt.Errorf("delete or hold messages: %w", err)
	}
	return nil
}

func orNull(s string) string {
	if s == "" {
		return "NULL"
	}
	return pq.QuoteLiteral(s)
}

func array[T any](items []T, number func(T) int64) string {
	b := append(make([]byte, 0, 4+10*len(items)), "'{"...)
	for i, item := range items {
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(b, number(item), 10)
	}
	return string(append(b, "}'"...))
}

func numbers(ns []int64) string { return array(ns, func(n int64) int64 { return n }) }

func lows(spans []Span) string  { return array(spans, func(s Span) int64 { return s.Lo }) }
func highs(spans []Span) string { return array(spans, func(s Span) int64 { return s.Hi }) }

func spanArrays(spans []Span) string { return lows(spans) + ", " + highs(spans) }
