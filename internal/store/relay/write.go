package relaystore

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
)

// Changes are made in one transaction. A message is in at most one of Sent, SentHeld and Moves.
type Changes struct {
	// Sent and SentHeld are acknowledged messages, to delete from the outbox and from held.
	Sent     []relaydata.Span
	SentHeld []int64
	// Acks, by topic, cover at least those.
	Acks map[string]*relaydata.Acks
	// Log and LogHeld, if the sent log is on, say where those went.
	Log, LogHeld []relaydata.Receipt
	Moves        []relaydata.Move
	Owner        string
	// Returned are queues that were read, and have no message in memory any more.
	Returned []relaydata.Queue
}

const (
	logSQL    = `SELECT postroom.relay_log(%s, %t, %s, %s, %s); `
	deleteSQL = `SELECT postroom.relay_delete_v2(%s, %s, %s, %s, ARRAY[%s]::text[], ARRAY[%s]::bytea[]); `
	holdSQL   = `SELECT postroom.relay_hold(%s, %s, %s, '%s', '%d', %s, %s, %s); `
	returnSQL = `DELETE FROM postroom.held_taken WHERE topic = %s AND gate = '%s' AND slot = '%d'; `
)

// Write makes the changes.
func (t *Term) Write(ctx context.Context, db Conn, c Changes) error {
	var b strings.Builder
	b.WriteString(noFsync)
	for i, log := range [][]relaydata.Receipt{c.Log, c.LogHeld} {
		if len(log) > 0 {
			b.WriteString(t.statement(logSQL, i == 1,
				array(log, func(r relaydata.Receipt) int64 { return r.Seq }),
				array(log, func(r relaydata.Receipt) int64 { return int64(r.Partition) }),
				array(log, func(r relaydata.Receipt) int64 { return r.Offset })))
		}
	}
	topics, batches := ackLists(c.Acks)
	b.WriteString(t.statement(deleteSQL, lows(c.Sent), highs(c.Sent), numbers(c.SentHeld), topics, batches))
	for _, m := range c.Moves {
		b.WriteString(t.statement(holdSQL,
			numbers(m.Outbox), numbers(m.Held), m.Level, m.Slot, pq.QuoteLiteral(string(m.Reason)), orNull(m.Error), orNull(c.Owner)))
	}
	for _, q := range c.Returned {
		fmt.Fprintf(&b, t.schema.SQL(returnSQL), pq.QuoteLiteral(q.Topic), q.Level, q.Slot)
	}
	if err := t.exec(ctx, db, b.String()); err != nil {
		return fmt.Errorf("delete or hold messages: %w", err)
	}
	return nil
}

// ackLists returns the items of two parallel arrays.
func ackLists(acks map[string]*relaydata.Acks) (topics, batches []byte) {
	for topic, a := range acks {
		if topics != nil {
			topics, batches = append(topics, ','), append(batches, ',')
		}
		topics = append(topics, pq.QuoteLiteral(topic)...)
		batches = append(base64.StdEncoding.AppendEncode(append(batches, "decode('"...), a.Data), "','base64')"...)
	}
	return topics, batches
}

func orNull(s string) string {
	if s == "" {
		return "NULL"
	}
	return pgtx.Literal(s)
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

func lows(spans []relaydata.Span) string {
	return array(spans, func(s relaydata.Span) int64 { return s.Lo })
}
func highs(spans []relaydata.Span) string {
	return array(spans, func(s relaydata.Span) int64 { return s.Hi })
}
