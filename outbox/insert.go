package outbox

import (
	"context"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire"
)

// A row is a message that has been checked.
type row struct {
	*Message
	topic   string // with its prefix
	id      string
	headers string // a JSON object, or empty
	size    int
}

// More rows or bytes than this are split over several statements, to bound memory on both sides.
const (
	maxStatementRows  = 10_000
	maxStatementBytes = 8 << 20
)

// Every argument is a string, bytes or nil, which all drivers send unchanged.
const insertOneSQL = `CALL postroom.enqueue_checked($1, $2, $3, $4, $5, $6)`

// A follow-up's statements have one more argument: its cause as the headers hold it. They encrypt that before it is stored,
// and derive an id from each seed.
const insertOneFollowUpSQL = `CALL postroom.enqueue_checked($1, (postroom.derived_ids(ARRAY[$2::text]))[1], $3,
	replace($4, $7, postroom.crypt_cause($7))::json, $5, $6)`

// seedMark starts a seed that stands in place of an id. No id has a control character.
const seedMark = "\t"

// Keys and payloads travel as one bytea and are cut apart here: drivers differ on NULL in a bytea
// array, and double its size. A length of NULL gives NULL. Sequence numbers follow the ORDER BY.
const (
	manyRowsSQL      = manyColumnsSQL + `$2::text[]` + manyArraysSQL
	manyFollowUpsSQL = manyColumnsSQL + `postroom.derived_ids($2::text[])` + manyArraysSQL

	manyColumnsSQL = `m.topic, m.id, NULLIF(m.type, ''),
	substring($8::bytea FROM m.start FOR m.key_len),
	substring($8::bytea FROM m.start + coalesce(m.key_len, 0) FOR m.payload_len)
FROM unnest($1::text[], `
	manyArraysSQL = `, $3::text[], $4::text[], $5::int[], $6::int[], $7::int[])
	WITH ORDINALITY AS m (topic, id, type, headers, start, key_len, payload_len, n)`
)

const insertManySQL = `INSERT INTO postroom.outbox (headers, topic, message_id, type, key, payload)
SELECT NULLIF(m.headers, '')::json, ` + manyRowsSQL + ` ORDER BY m.n`

const insertManyFollowUpsSQL = `INSERT INTO postroom.outbox (headers, topic, message_id, type, key, payload)
SELECT replace(NULLIF(m.headers, ''), $9, (SELECT postroom.crypt_cause($9)))::json, ` + manyFollowUpsSQL + ` ORDER BY m.n`

const scheduleSQL = `INSERT INTO postroom.scheduled (deliver_at, headers, topic, message_id, type, key, payload)
SELECT ($9::timestamptz[])[m.n], NULLIF(m.headers, '')::json, ` + manyRowsSQL + ` ORDER BY m.n`

const scheduleFollowUpsSQL = `INSERT INTO postroom.scheduled (deliver_at, headers, topic, message_id, type, key, payload)
SELECT ($9::timestamptz[])[m.n], replace(NULLIF(m.headers, ''), $10, (SELECT postroom.crypt_cause($10)))::json, ` + manyFollowUpsSQL + ` ORDER BY m.n`

// The relay moves a due row by deleting it, so exactly one of the two deletes gets the row.
const cancelSQL = `DELETE FROM postroom.scheduled WHERE message_id = $1`

// An insertSQL is a statement in its two forms.
type insertSQL struct{ plain, followUp string }

func (s insertSQL) exec(ctx context.Context, tx Tx, cause string, args ...any) error {
	query := s.plain
	if cause != "" {
		query, args = s.followUp, append(args, cause)
	}
	_, err := tx.ExecContext(ctx, query, args...)
	return err
}

type statements struct {
	one, many, later insertSQL
	cancel           string
}

func newStatements(s pgschema.Name) statements {
	return statements{
		one:    insertSQL{s.SQL(insertOneSQL), s.SQL(insertOneFollowUpSQL)},
		many:   insertSQL{s.SQL(insertManySQL), s.SQL(insertManyFollowUpsSQL)},
		later:  insertSQL{s.SQL(scheduleSQL), s.SQL(scheduleFollowUpsSQL)},
		cancel: s.SQL(cancelSQL),
	}
}

func (s *statements) insert(ctx context.Context, tx Tx, rows []row, cause string) error {
	if len(rows) == 1 {
		r := rows[0]
		return s.one.exec(ctx, tx, cause, r.topic, r.id, unlessEmpty(r.Type), unlessEmpty(r.headers), nullable(r.Key), nullable(r.Payload))
	}
	return inChunks(rows, func(chunk []row) error { return s.many.exec(ctx, tx, cause, columns(chunk)...) })
}

func (s *statements) schedule(ctx context.Context, tx Tx, rows []row, cause string) error {
	return inChunks(rows, func(chunk []row) error {
		var due array
		for _, r := range chunk {
			due.text(r.DeliverAt.UTC().Format(time.RFC3339Nano))
		}
		return s.later.exec(ctx, tx, cause, append(columns(chunk), due.String())...)
	})
}

// nullable is for drivers that take a nil slice for an empty one.
func nullable(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}

func unlessEmpty(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func inChunks(rows []row, do func([]row) error) error {
	for len(rows) > 0 {
		n, size := 1, rows[0].size
		for n < len(rows) && n < maxStatementRows && size+rows[n].size <= maxStatementBytes {
			size += rows[n].size
			n++
		}
		if err := do(rows[:n]); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

// columns returns the arguments of manyRowsSQL.
func columns(rows []row) []any {
	size := 0
	for _, r := range rows {
		size += len(r.Key) + len(r.Payload)
	}
	blob := make([]byte, 0, size)
	var topics, ids, types, headers, starts, keyLens, payloadLens array
	for _, r := range rows {
		topics.text(r.topic)
		ids.text(r.id)
		types.text(r.Type)
		headers.text(r.headers)
		starts.number(len(blob) + 1)
		keyLens.length(r.Key)
		payloadLens.length(r.Payload)
		blob = append(append(blob, r.Key...), r.Payload...)
	}
	return []any{
		topics.String(), ids.String(), types.String(), headers.String(),
		starts.String(), keyLens.String(), payloadLens.String(), blob,
	}
}

func headersJSON(headers map[string]string) string {
	if len(headers) == 0 {
		return ""
	}
	b, _ := wire.Headers(headers).MarshalJSON() // strings always marshal
	return string(b)
}

// An array builds a PostgreSQL array literal. lib/pq has one too, but importing it here would
// link a second driver into applications that use pgx.
type array struct{ b []byte }

func (a *array) next() {
	if len(a.b) > 0 {
		a.b = append(a.b, ',')
	}
}

func (a *array) text(s string) {
	a.next()
	a.b = append(a.b, '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			a.b = append(a.b, '\\')
		}
		a.b = append(a.b, s[i])
	}
	a.b = append(a.b, '"')
}

func (a *array) number(n int) {
	a.next()
	a.b = strconv.AppendInt(a.b, int64(n), 10)
}

func (a *array) length(b []byte) {
	if b != nil {
		a.number(len(b))
		return
	}
	a.next()
	a.b = append(a.b, "NULL"...)
}

func (a *array) String() string { return "{" + string(a.b) + "}" }
