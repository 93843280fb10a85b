// Package outboxtest helps to test code that enqueues, on real PostgreSQL and without Kafka.
//
// Messages take the outbox's own path, so Atomic holds here as it does in production: a test sees only
// what was committed. For a unit test without a database, use [outbox.Recorder].
package outboxtest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/outbox"
)

// An Outbox is a real outbox in a schema that belongs to one test.
type Outbox struct {
	*outbox.Outbox
	// Schema names the migrated schema. Give it to an inbox or to once to use them in the same test.
	Schema string

	t      testing.TB
	db     *sql.DB
	schema pgschema.Name
}

// New migrates a private schema in db, and drops it when the test ends. db must stay open until then.
func New(t testing.TB, db *sql.DB) *Outbox {
	t.Helper()
	o := &Outbox{Schema: "postroom_test_" + strings.ToLower(rand.Text()[:12]), t: t, db: db}
	var err error
	o.schema, err = pgschema.Parse(o.Schema)
	o.must(err)
	o.Outbox, err = outbox.New(outbox.Config{Schema: o.Schema})
	o.must(err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		if _, err := db.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+o.schema.Quoted()+" CASCADE"); err != nil {
			t.Errorf("outboxtest: drop schema %s (is a transaction still open, or the pool closed?): %v", o.Schema, err)
		}
	})
	o.must(migrations.Up(context.Background(), db, migrations.Config{Schema: o.Schema}))
	return o
}

const (
	columns    = `seq, topic, key, payload, message_id, coalesce(type, ''), coalesce(headers::text, '{}')`
	messageSQL = `SELECT NULL::timestamptz AS due, ` + columns + ` FROM postroom.outbox
		UNION ALL SELECT deliver_at, ` + columns + ` FROM postroom.scheduled ORDER BY due NULLS FIRST, seq`
	takeSQL = `WITH taken AS (DELETE FROM postroom.outbox RETURNING *)
		SELECT NULL::timestamptz, ` + columns + ` FROM taken ORDER BY seq`
)

// Messages returns the committed messages in the order of their publication, scheduled ones last.
func (o *Outbox) Messages() []outbox.Message {
	o.t.Helper()
	return o.read(messageSQL)
}

// Take removes and returns the committed messages that are not scheduled, as a relay would.
func (o *Outbox) Take() []outbox.Message {
	o.t.Helper()
	return o.read(takeSQL)
}

// RequireTypes fails the test unless [Outbox.Messages] have exactly these types, and returns them.
// With no types, it requires that nothing was enqueued.
func (o *Outbox) RequireTypes(types ...string) []outbox.Message {
	o.t.Helper()
	msgs := o.Messages()
	got := make([]string, len(msgs))
	for i, m := range msgs {
		got[i] = m.Type
	}
	if !slices.Equal(got, types) {
		o.t.Fatalf("outboxtest: the committed messages have types %q, want %q", got, types)
	}
	return msgs
}

func (o *Outbox) read(query string) (msgs []outbox.Message) {
	o.t.Helper()
	rows, err := o.db.QueryContext(context.Background(), o.schema.SQL(query))
	o.must(err)
	defer rows.Close()
	for rows.Next() {
		var (
			m       outbox.Message
			due     sql.NullTime
			seq     int64
			headers []byte
		)
		o.must(rows.Scan(&due, &seq, &m.Topic, &m.Key, &m.Payload, &m.ID, &m.Type, &headers))
		o.must(json.Unmarshal(headers, (*wire.Headers)(&m.Headers)))
		// Enqueue has checked these, and an absent one parses to the zero value.
		m.Version, _ = strconv.Atoi(m.Headers[wire.Version])
		m.Deadline, _ = time.Parse(time.RFC3339Nano, m.Headers[wire.Deadline])
		m.DeliverAt, m.ContentType = due.Time, m.Headers[wire.ContentType]
		for _, name := range []string{wire.Version, wire.Deadline, wire.ContentType} {
			delete(m.Headers, name)
		}
		if len(m.Headers) == 0 {
			m.Headers = nil
		}
		msgs = append(msgs, m)
	}
	o.must(rows.Err())
	return msgs
}

func (o *Outbox) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatalf("outboxtest: %v", err)
	}
}
