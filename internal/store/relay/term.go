package relaystore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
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
	return errors.As(err, &e) && (e.Code == "PR001" || e.Code == "PR002")
}

// A Term runs the statements of one term of a relay. Every read and write checks its token, and so that
// the outbox is still the one that the term began with. After any error, drop the Term and all that it read, and begin another.
type Term struct {
	schema  pgschema.Name
	token   string // quoted
	timeout time.Duration
	prefix  string

	// NewestHeld is the number of the newest message that was held at the start.
	NewestHeld int64
	// Table is the outbox.
	Table Table
	// Channel is where transactions that enqueue notify.
	Channel string
	// KafkaCluster is where the outbox was last noted to publish.
	KafkaCluster string
}

const beginSQL = `SELECT postroom.relay_begin('%[2]s', %[1]s), 'postroom.outbox'::regclass::oid::bigint, kafka_cluster FROM postroom.history WHERE one AND %[3]s`

// A Permit is why a relay may publish. The zero value leaves that to the database's own gate.
type Permit struct {
	// Incarnation is the one in which the relay found the database adopted.
	Incarnation string
	// OtherKafka means that the database is not adopted, and that its original publishes to another cluster.
	OtherKafka bool
}

func (p Permit) condition(schema pgschema.Name) string {
	switch {
	case p.Incarnation != "":
		return schema.SQL("postroom.history_check(") + pq.QuoteLiteral(p.Incarnation) + ")"
	case p.OtherKafka:
		return "set_config('postroom_history.other_kafka', 'on', true) = 'on'"
	}
	return "true"
}

// A new term has no held message in memory.
const forgetTakenSQL = `SELECT postroom.relay_check(%s, true); DELETE FROM postroom.held_taken`

// Begin starts a term for the lease's holder, and ends any other. timeout bounds each of its calls.
func Begin(ctx context.Context, db Conn, schema pgschema.Name, holder uuid.UUID, permit Permit, timeout time.Duration) (*Term, error) {
	return BeginImpatient(ctx, db, schema, holder, permit, timeout, 0)
}

// BeginImpatient is [Begin] for a term whose calls wait at most lockWait for a lock, unless that is zero.
// A call that was [Locked] may be repeated.
func BeginImpatient(ctx context.Context, db Conn, schema pgschema.Name, holder uuid.UUID, permit Permit, timeout, lockWait time.Duration) (*Term, error) {
	t := &Term{
		schema: schema, token: "'" + uuid.NewString() + "'", timeout: timeout,
		prefix: fmt.Sprintf("%sSET LOCAL statement_timeout = %d; ", readCommitted, timeout.Milliseconds()),
	}
	if lockWait > 0 {
		t.prefix += fmt.Sprintf("SET LOCAL lock_timeout = %d; ", lockWait.Milliseconds())
	}
	stmt := t.statement(beginSQL, holder, permit.condition(schema))
	if err := t.scan(ctx, db, stmt, &t.NewestHeld, &t.Table, &t.KafkaCluster); err != nil {
		return nil, fmt.Errorf("begin a term: %w", err)
	}
	t.Channel = t.Table.Channel()
	// A missing privilege shows now, before anything is published that could not be deleted.
	if err := t.Write(ctx, db, Changes{Moves: []relaydata.Move{{Level: relaydata.TopicLevel}}}); err != nil {
		return t, err
	}
	if err := t.exec(ctx, db, t.statement(forgetTakenSQL)); err != nil {
		return t, fmt.Errorf("begin a term: %w", err)
	}
	return t, nil
}

// statement fills in a statement whose first verb is the token. The values must be numbers or quoted literals.
func (t *Term) statement(format string, values ...any) string {
	return fmt.Sprintf(t.schema.SQL(format), append([]any{t.token}, values...)...)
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

// ErrTooSlow means that a call ran out of time on a working connection, so that it may succeed with more time.
var ErrTooSlow = errors.New("the database is too slow")

// timedOut makes every form of a timeout match context.DeadlineExceeded, and tells slowness from silence.
func timedOut(ctx context.Context, err error) error {
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, driver.ErrBadConn) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrTooSlow, err)
}
