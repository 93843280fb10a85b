package relaystore

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// A backlog is read by columns, one string for each, which costs the server a third less than rows do.
// It is no function, because the server would copy a function's result four more times.
//
// It gives every row or nothing. Large rows are left out to bound its memory, so a short page is checked against a count.
// relay_check may come last, since the statement's lock on the outbox keeps TRUNCATE out from its start.
const (
	indexOnly = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; `

	spanSQL = `SELECT seq, enqueued_at, topic, message_id, type, headers::text, key, payload
		FROM postroom.outbox WHERE seq BETWEEN %s AND %s ORDER BY seq LIMIT %d`
	spansSQL   = `SELECT o.* FROM unnest(%s::bigint[], %s::bigint[]) r (lo, hi), LATERAL (%s) o LIMIT %d`
	columnsSQL = `SELECT postroom.relay_check(%[1]s, false),
			string_agg(int8send(seq), NULL), string_agg(timestamptz_send(enqueued_at), NULL),
			string_agg(int8send(coalesce(octet_length(key), -1)::bigint * 4294967296 + coalesce(octet_length(payload), 4294967295)), NULL),
			textsend(string_agg(topic, E'\1')), textsend(string_agg(message_id, E'\1')),
			textsend(string_agg(coalesce(type, ''), E'\1')), textsend(string_agg(coalesce(headers, ''), E'\1')),
			string_agg(key, NULL), string_agg(payload, NULL)
		FROM (%[2]s) o
		WHERE coalesce(octet_length(payload), 0)::bigint + coalesce(octet_length(key), 0) + coalesce(octet_length(headers), 0) <= %[3]d
		HAVING (count(*) = %[4]d OR count(*) = (SELECT count(*) FROM (%[2]s) o))
			AND coalesce(octet_length(string_agg(payload, NULL)), 0) + coalesce(octet_length(string_agg(key, NULL)), 0)
			+ octet_length(string_agg(coalesce(headers, ''), E'\1')) <= %[5]d`

	// separator comes between texts. Enqueue refuses it in a name, and JSON has no place for it.
	separator = 1
	// rowBytes is what a row counts for, beside its key, payload and headers, as in relay_read.
	rowBytes = 160
)

// columns are a page's rows. The first three have 8 bytes for each; a length is of the key and then of
// the payload, with -1 for NULL.
type columns struct {
	seqs, times, lengths        []byte
	topics, ids, types, headers []byte
	keys, payloads              []byte
}

const columnCount = 9

func (c *columns) all() [columnCount]*[]byte {
	return [...]*[]byte{&c.seqs, &c.times, &c.lengths, &c.topics, &c.ids, &c.types, &c.headers, &c.keys, &c.payloads}
}

// readColumns returns a page without columns if it cannot read all the rows, or there are none.
func (t *Term) readColumns(ctx context.Context, db Conn, r Read) (Page, error) {
	var p Page
	err := t.each(ctx, db, indexOnly+inBinary(t.columnsQuery(r)), func(rows *sql.Rows) (err error) {
		p, err = scanColumns(rows, r.Buffer)
		return err
	})
	if err != nil || p.columns == nil || !p.columns.separated() {
		return Page{}, err
	}
	if p.End = relaydata.AtEnd; p.Count() == r.Rows {
		p.End = relaydata.AtLimit
	}
	return p, nil
}

func (t *Term) columnsQuery(r Read) string {
	span := t.schema.SQL(spanSQL)
	var from string
	if len(r.Spans) == 1 {
		from = fmt.Sprintf(span, fmt.Sprint(r.Spans[0].Lo), fmt.Sprint(r.Spans[0].Hi), r.Rows)
	} else {
		from = fmt.Sprintf(spansSQL, lows(r.Spans), highs(r.Spans), fmt.Sprintf(span, "r.lo", "r.hi", r.Rows), r.Rows)
	}
	return t.statement(columnsSQL, from, 8*r.Bytes/r.Rows, r.Rows, r.Bytes-r.Rows*rowBytes)
}

// scanColumns copies the columns from the driver's memory.
func scanColumns(rows *sql.Rows, buffer []byte) (Page, error) {
	var raw [columnCount]sql.RawBytes
	dest := []any{new(int64)}
	for i := range raw {
		dest = append(dest, &raw[i])
	}
	if err := rows.Scan(dest...); err != nil {
		return Page{}, err
	}
	size := 0
	for _, column := range raw {
		size += len(column)
	}
	p := Page{Data: Emptied(buffer, size), columns: new(columns)}
	for i, column := range p.columns.all() {
		start := len(p.Data)
		p.Data = append(p.Data, raw[i]...)
		*column = p.Data[start:]
	}
	return p, nil
}

func (c *columns) count() int { return len(c.seqs) / 8 }

// separated is false if a name holds the separator, as one that was inserted by hand may.
func (c *columns) separated() bool {
	for _, texts := range [...][]byte{c.topics, c.ids, c.types, c.headers} {
		if bytes.Count(texts, []byte{separator}) != c.count()-1 {
			return false
		}
	}
	return true
}

func (c *columns) records(each func(*Record)) error {
	n := c.count()
	if len(c.seqs) != 8*n || len(c.times) != 8*n || len(c.lengths) != 8*n {
		return errMalformed
	}
	var r Record
	rest := *c
	for i := range n {
		r.Topic, r.ID, r.Type, r.Headers = nextText(&rest.topics), nextText(&rest.ids), nextText(&rest.types), nextText(&rest.headers)
		if !r.advance(i, c.seqs[8*i:], c.times[8*i:]) ||
			!nextBytes(&r.Key, &rest.keys, c.lengths[8*i:]) || !nextBytes(&r.Payload, &rest.payloads, c.lengths[8*i+4:]) {
			return errMalformed
		}
		each(&r)
	}
	if len(rest.keys)+len(rest.payloads) > 0 {
		return errMalformed
	}
	return nil
}

// nextText takes a column's first text, which is nil if it is empty.
func nextText(column *[]byte) []byte {
	text := *column
	if end := bytes.IndexByte(text, separator); end >= 0 {
		text, *column = text[:end], text[end+1:]
	} else {
		*column = nil
	}
	if len(text) == 0 {
		return nil
	}
	return text[:len(text):len(text)]
}

// nextBytes takes a column's first value, and reports whether it is all there.
func nextBytes(value, column *[]byte, length []byte) bool {
	switch n := int(int32(binary.BigEndian.Uint32(length))); {
	case n < 0:
		*value = nil
	case n > len(*column):
		return false
	default:
		*value, *column = (*column)[:n:n], (*column)[n:]
	}
	return true
}
