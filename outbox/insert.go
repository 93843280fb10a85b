package outbox

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// A row is a message that has been checked.
type row struct {
	*Message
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

// Keys and payloads travel as one bytea and are cut apart here: drivers differ on NULL in a bytea
// array, and double its size. A length of NULL gives NULL. Sequence numbers follow the ORDER BY.
const manyRowsSQL = `m.topic, m.id, NULLIF(m.type, ''), NULLIF(m.headers, '')::json,
	substring($8::bytea FROM m.start FOR m.key_len),
	substring($8::bytea FROM m.start + coalesce(m.key_len, 0) FOR m.payload_len)
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::int[], $6::int[], $7::int[])
	WITH ORDINALITY AS m (topic, id, type, headers, start, key_len, payload_len, n)`

const insertManySQL = `INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload)
SELECT ` + manyRowsSQL + ` ORDER BY m.n`

const scheduleSQL = `INSERT INTO postroom.scheduled (deliver_at, topic, message_id, type, headers, key, payload)
SELECT ($9::timestamptz[])[m.n], ` + manyRowsSQL + ` ORDER BY m.n`

// The relay moves a due row by deleting it, so exactly one of the two deletes gets the row.
const cancelSQL = `DELETE FROM postroom.scheduled WHERE message_id = $1`

type statements struct{ one, many, later, cancel string }

func newStatements(s pgschema.Name) statements {
	return statements{s.SQL(insertOneSQL), s.SQL(insertManySQL), s.SQL(scheduleSQL), s.SQL(cancelSQL)}
}

func (s *statements) insert(ctx context.Context, tx Tx, rows []row) error {
	if len(rows) == 1 {
		r := rows[0]
		_, err := tx.ExecContext(ctx, s.one, r.Topic, r.id, unlessEmpty(r.Type), unlessEmpty(r.headers), nullable(r.Key), nullable(r.Payload))
		return err
	}
	return inChunks(rows, func(chunk []row) error {
		_, err := tx.ExecContext(ctx, s.many, columns(chunk)...)
		return err
	})
}

func (s *statements) schedule(ctx context.Context, tx Tx, rows []row) error {
	return inChunks(rows, func(chunk []row) error {
		var due array
		for _, r := range chunk {
			due.text(r.DeliverAt.UTC().Format(time.RFC3339Nano))
		}
		_, err := tx.ExecContext(ctx, s.later, append(columns(chunk), due.String())...)
		return err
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
		topics.text(r.Topic)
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
	b, _ := json.Marshal(headers) // a map of strings always marshals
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
