package relaystore

import (
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// This file has the statements that a fleet gives to [TryEach], and reads their results.

// Statements writes those of one instance in one schema.
type Statements struct {
	schema pgschema.Name
	id     uuid.UUID
	// view was decoded from viewText. It seldom changes.
	view     View
	viewText string
}

// NewStatements returns the statements of the instance id.
func NewStatements(schema pgschema.Name, id uuid.UUID) *Statements {
	return &Statements{schema: schema, id: id}
}

const versionSQL = `SELECT json_build_object('Current', max(version), 'OldestClient', max(oldest_client), 'MadeAs', ` +
	pgschema.MadeAsSQL + `) FROM postroom.migration`

// Version reads the schema's version, for [Statements.Usable].
func (s *Statements) Version() string { return s.schema.SQL(versionSQL) }

// Usable returns nil if this build can use the schema.
func (s *Statements) Usable(r Result) error {
	v, err := decode[pgschema.Version](r)
	if err != nil && !sqlstate.Unmigrated(err) {
		return fmt.Errorf("read the version of schema %s: %w", s.schema, err)
	}
	return s.schema.Usable(v)
}

const viewSQL = `SELECT postroom.relay_view('%s')`

// View reads the lease, for [Statements.ViewOf].
func (s *Statements) View() string { return fmt.Sprintf(s.schema.SQL(viewSQL), s.id) }

// Beat does what [Beat] does, for [Statements.ViewOf].
func (s *Statements) Beat(in Instance, lease time.Duration) (string, error) {
	return in.beat(s.schema, lease)
}

// ViewOf reads the result of [Statements.View] or [Statements.Beat].
func (s *Statements) ViewOf(r Result) (View, error) {
	if r.Text == "" || r.Text != s.viewText {
		v, err := decode[View](r)
		if err != nil {
			return v, err
		}
		s.view, s.viewText = v, r.Text
	}
	return s.view, nil
}

const noResult = `; SELECT ''`

// Release gives up the lease, if the instance holds it.
func (s *Statements) Release() string { return fmt.Sprintf(s.schema.SQL(releaseSQL), s.id) + noResult }

// Resign does what [Resign] does.
func (s *Statements) Resign() string { return fmt.Sprintf(s.schema.SQL(resignSQL), s.id) + noResult }

// maxLookBlocked bounds the blocked queues that a look lists.
const maxLookBlocked = 100

const (
	glanceSQL = `SELECT json_build_object('Unread', postroom.relay_unread(%s, %s, %s))`
	lookSQL   = `SELECT postroom.relay_look(%s, %s, %s, %d)`
)

// A Look is what a term has to do.
type Look struct {
	// Unread means that there is a row in the spans.
	Unread bool
	// DueIn is the seconds until a scheduled message is due, or nil if there is none.
	DueIn *float64
	// Blocked is what [Term.Blocked] would return, unless [Look.Partial].
	Blocked []relaydata.Queue
}

// Partial reports whether Blocked leaves some out.
func (l Look) Partial() bool { return len(l.Blocked) > maxLookBlocked }

// Look asks what the term has to do, for [LookOf].
func (t *Term) Look(spans []relaydata.Span) string {
	return t.statement(lookSQL, lows(spans), highs(spans), maxLookBlocked+1)
}

// Glance is [Term.Look] for [Look.Unread] alone.
func (t *Term) Glance(spans []relaydata.Span) string {
	return t.statement(glanceSQL, lows(spans), highs(spans))
}

// LookOf reads the result of [Term.Look].
func LookOf(r Result) (Look, error) {
	if r.Text == "" {
		return Look{}, r.Err
	}
	return decode[Look](r)
}

// Expire does what [Term.RemoveExpired] does.
func (t *Term) Expire(keepSent, keepAcks time.Duration) string {
	return t.statement(removeExpiredSQL, keepSent.Milliseconds(), keepAcks.Milliseconds()) + noResult
}
