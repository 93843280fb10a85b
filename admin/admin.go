package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

var (
	// ErrInvalid matches the error for a request that can never work, such as an empty filter or no reason.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound matches the error for a case, consumer or replay of which there is no record.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable matches the error for a correction that needs [Config.Registry] while that is out of reach.
	ErrUnavailable = outbox.ErrUnavailable
	// ErrUnknownOutcome matches the error for a commit that got no answer. [Outcome.Unknown] counts its cases.
	ErrUnknownOutcome = session.ErrUnknownOutcome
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
	// Kafka, if set, gives Status the lag of consumers that are not running, Doctor its checks of
	// brokers and topics, and a trace and a conflict the records that only Kafka has.
	Kafka *kafkaio.Client
	// Registry, if set, gives Case the decoded keys and payloads, and lets Correct take JSON for an encoded one.
	Registry Registry
}

const defaultName = "default"

// An Admin serves one schema of one database. It is safe for concurrent use.
type Admin struct {
	db       *session.DB
	name     string
	entry    string
	schema   string
	kafka    *kafkaio.Client
	registry Registry

	// kafkaDown is shared by a fleet's outboxes, and so is brokersDown, which is nil outside one.
	kafkaDown, brokersDown *kafkaMemory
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
	name := cmp.Or(cfg.Name, defaultName)
	return &Admin{db: session.New(db, schema), name: name, entry: name, schema: schema.String(), kafka: cfg.Kafka, registry: cfg.Registry, kafkaDown: new(kafkaMemory)}, nil
}

// Name returns [Config.Name].
func (a *Admin) Name() string { return a.name }

// Entry returns the name of the [FleetEntry] whose pattern found a's schema, or else [Admin.Name].
func (a *Admin) Entry() string { return a.entry }

// Schema returns the name of a's schema.
func (a *Admin) Schema() string { return a.schema }

// DB returns a's pool. Admins that have the same pool are in the same database.
func (a *Admin) DB() *sqlx.DB { return a.db.Pool }

// read calls fn with one snapshot.
func (a *Admin) read(ctx context.Context, what string, fn func(*session.Tx) error) error {
	return described(what, a.db.Read(ctx, fn))
}

func described(what string, err error) error {
	if err == nil || errors.As(err, new(markedError)) {
		return err
	}
	return fmt.Errorf("%s: %w", what, err)
}

// convert maps a store's rows to the API's. It never returns nil, which JSON would show as null.
func convert[From, To any](rows []From, to func(From) To) []To {
	list := make([]To, len(rows))
	for i, r := range rows {
		list[i] = to(r)
	}
	return list
}

// each runs steps until one fails.
func each(tx *session.Tx, steps ...func(*session.Tx) error) error {
	for _, step := range steps {
		if err := step(tx); err != nil {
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

// plural returns "1 key" or "2 keys".
func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
