package admin

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"github.com/jmoiron/sqlx/reflectx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/kafkaio"
)

var (
	// ErrInvalid matches the error for a request that can never work, such as an empty filter or no reason.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound matches the error for a case, consumer or replay of which there is no record.
	ErrNotFound = errors.New("not found")
	// ErrUnknownOutcome matches the error for a commit that got no answer. [Outcome.Unknown] counts its cases.
	ErrUnknownOutcome = errors.New("it is unknown whether the last step was committed")
)

// A markedError matches a sentinel without repeating its text.
type markedError struct {
	mark error
	text string
}

func (e markedError) Error() string { return e.text }
func (e markedError) Unwrap() error { return e.mark }

func invalidf(format string, args ...any) error {
	return markedError{ErrInvalid, fmt.Sprintf(format, args...)}
}

func notFoundf(format string, args ...any) error {
	return markedError{ErrNotFound, fmt.Sprintf(format, args...)}
}

// Config tunes an Admin. The zero value is ready to use.
type Config struct {
	// Name tells this database from others in output. Empty means "default".
	Name string
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Kafka, if set, gives Status the lag of consumers that are not running, and Doctor its checks of
	// brokers and topics.
	Kafka *kafkaio.Client
}

// An Admin serves one schema of one database. It is safe for concurrent use.
type Admin struct {
	db     *sqlx.DB
	name   string
	schema pgschema.Name
	kafka  *kafkaio.Client

	usable    atomic.Bool // the schema's version has been checked
	kafkaDown atomic.Pointer[kafkaFault]
}

// New checks cfg and returns an Admin. It does not touch the database.
func New(db *sqlx.DB, cfg Config) (*Admin, error) {
	if db == nil {
		return nil, errors.New("admin: the database is nil")
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	return &Admin{db: db, name: cmp.Or(cfg.Name, "default"), schema: schema, kafka: cfg.Kafka}, nil
}

// Name returns [Config.Name].
func (a *Admin) Name() string { return a.name }

// A session is one transaction.
type session struct {
	ctx    context.Context
	tx     *sqlx.Tx
	named  sqlx.Tx // the same, filling structs by their JSON names
	schema pgschema.Name
	now    time.Time // the database's clock at the start
	seen   time.Time // in a batch of a change, the time as of which it judges cases
}

var byJSONName = reflectx.NewMapperFunc("json", strings.ToLower)

// These tables swing between empty and huge, so statistics mislead: every query is written for an index.
// A frozen operator's process must not keep a key locked, nor hold back vacuum. A decision commits durably.
var sessionSettings = pgtx.Settings{Idle: 30 * time.Second, LockWait: 5 * time.Second, Durable: true, Also: `
SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL TimeZone = 'UTC'; SET LOCAL work_mem = '32MB'`}

func (a *Admin) transact(ctx context.Context, opts sql.TxOptions, fn func(*session) error) error {
	return pgtx.RunWith(ctx, a.db, opts, func(tx *sqlx.Tx) error {
		s := &session{ctx: ctx, tx: tx, named: *tx, schema: a.schema}
		s.named.Mapper = byJSONName
		if err := sessionSettings.Apply(ctx, tx); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &s.now, `SELECT now()`); err != nil {
			return err
		}
		s.now = s.now.UTC()
		return fn(s)
	})
}

var (
	snapshot = sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
	changing = sql.TxOptions{Isolation: sql.LevelReadCommitted}
)

// checked is transact in a schema whose version fits.
func (a *Admin) checked(ctx context.Context, opts sql.TxOptions, fn func(*session) error) error {
	err := a.transact(ctx, opts, func(s *session) error {
		if !a.usable.Load() {
			if err := a.schema.Check(ctx, s.tx); err != nil {
				return err
			}
			a.usable.Store(true)
		}
		return fn(s)
	})
	switch {
	case sqlstate.Of(err) == "42501":
		return fmt.Errorf("%w (`postroom doctor --for operator` prints the GRANTs)", err)
	case sqlstate.Unmigrated(err):
		a.usable.Store(false)
		return fmt.Errorf("%w (the schema has changed; see `postroom migrate status`)", err)
	}
	return err
}

// read calls fn with one snapshot.
func (a *Admin) read(ctx context.Context, what string, fn func(*session) error) error {
	return described(what, a.checked(ctx, snapshot, fn))
}

func described(what string, err error) error {
	if err == nil || errors.As(err, new(markedError)) {
		return err
	}
	return fmt.Errorf("%s: %w", what, err)
}

// all returns the rows of query, and never a nil slice.
func all[T any](s *session, query string, args ...any) ([]T, error) {
	rows := []T{}
	err := s.named.SelectContext(s.ctx, &rows, s.schema.SQL(query), args...)
	return rows, err
}

func (s *session) get(dest any, query string, args ...any) error {
	return s.named.GetContext(s.ctx, dest, s.schema.SQL(query), args...)
}

func (s *session) exec(stmt string, args ...any) error {
	_, err := s.tx.ExecContext(s.ctx, s.schema.SQL(stmt), args...)
	return err
}

func (s *session) inbox() *inboxstore.Store { return inboxstore.New(s.schema) }

// each runs steps until one fails.
func each(s *session, steps ...func(*session) error) error {
	for _, step := range steps {
		if err := step(s); err != nil {
			return err
		}
	}
	return nil
}

// isText reports whether PostgreSQL takes s as text.
func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

func requireText(values ...string) error {
	for _, v := range values {
		if !isText(v) {
			return invalidf("%q is not UTF-8 text without NUL", v)
		}
	}
	return nil
}

// optional passes the zero time as NULL.
func optional(t time.Time) sql.NullTime { return sql.NullTime{Time: t.UTC(), Valid: !t.IsZero()} }

// inRange is SQL for a time that someone else chose, or NULL if RFC 3339 cannot express it.
func inRange(column string) string {
	return "CASE WHEN " + column + " BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN " + column + " END"
}

// A Page asks for part of a list.
type Page struct {
	// Limit is the most items to return. Zero means 50, and over 1,000 means 1,000.
	Limit int
	// After is the Next of the page before, or empty for the first.
	After string
}

func (p Page) limit() int {
	if p.Limit <= 0 {
		return 50
	}
	return min(p.Limit, 1000)
}
