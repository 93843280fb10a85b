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
	// These are sent every second or two, and naming the schema takes a regular expression.
	beat, view string
}

// NewStatements returns the statements of the instance id.
func NewStatements(schema pgschema.Name, id uuid.UUID) Statements {
	return Statements{schema: schema, id: id, beat: schema.SQL(heartbeatSQL + takeSQL + ";"), view: fmt.Sprintf(schema.SQL(viewSQL), id)}
}

const versionSQL = `SELECT json_build_object('Current', max(version), 'OldestClient', max(oldest_client)) FROM postroom.migration`

// Version reads the schema's version, for [Statements.Usable].
func (s Statements) Version() string { return s.schema.SQL(versionSQL) }

// Usable returns nil if this build can use the schema.
func (s Statements) Usable(r Result) error {
	v, err := decode[pgschema.Version](r)
	if err != nil && !sqlstate.Unmigrated(err) {
		return fmt.Errorf("read the version of schema %s: %w", s.schema, err)
	}
	return s.schema.Usable(v)
}

const viewSQL = `SELECT json_build_object('Outbox', outbox_id, 'Holder', holder, 'Vacant', expires_at <= clock_timestamp(), 'Peers', ARRAY(
	SELECT id FROM postroom.relay_instance WHERE id <> '%s' AND fault IS NULL AND seen_at > now() - interval '5 seconds' LIMIT 1000))
FROM postroom.relay_lease`

// A View is how an outbox's lease stands.
type View struct {
	Outbox string
	// Holder is the last to hold it, or zero if that gave it up. Vacant means that it has run out.
	Holder uuid.UUID
	Vacant bool
	// Peers are the other instances that are running without a fault.
	Peers []uuid.UUID
}

// View reads the lease, for [ViewOf].
func (s Statements) View() string { return s.view }

// Beat does what [Beat] does, and then what [Statements.View] does.
func (s Statements) Beat(in Instance, lease time.Duration) (string, error) {
	stmt, err := in.fill(s.beat, lease)
	return stmt + s.view, err
}

// ViewOf reads the result of [Statements.View].
func ViewOf(r Result) (View, error) { return decode[View](r) }

const noResult = `; SELECT ''`

// Release gives up the lease, if the instance holds it.
func (s Statements) Release() string { return fmt.Sprintf(s.schema.SQL(releaseSQL), s.id) + noResult }

// Resign does what [Resign] does.
func (s Statements) Resign() string { return fmt.Sprintf(s.schema.SQL(resignSQL), s.id) + noResult }

// maxLookBlocked bounds the blocked queues that a look lists.
const maxLookBlocked = 100

// relay_peek keeps its plan, checks the term, and is what a lone message will be read with. No row fits in -1 bytes.
const (
	unreadSQL = `EXISTS (SELECT FROM unnest(%[2]s::bigint[], %[3]s::bigint[]) r (lo, hi), postroom.relay_peek(%[1]s, lo, hi, 1, -1))`
	glanceSQL = `SELECT json_build_object('Unread', ` + unreadSQL + `)`
	lookSQL   = `SELECT json_build_object('Unread', ` + unreadSQL + `,
	'DueIn', (SELECT date_part('epoch', least(deliver_at, now() + interval '1 day') - clock_timestamp()) FROM postroom.scheduled ORDER BY deliver_at LIMIT 1),
	'Blocked', (SELECT json_agg(b) FROM (` + blockedRowsSQL + ` LIMIT %[4]d) b (topic, level, slot)))`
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
func LookOf(r Result) (Look, error) { return decode[Look](r) }

// Expire does what [Term.RemoveExpired] does.
func (t *Term) Expire(keepSent, keepAcks time.Duration) string {
	return t.statement(removeExpiredSQL, keepSent.Milliseconds(), keepAcks.Milliseconds()) + noResult
}
