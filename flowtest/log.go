package flowtest

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox"
	flowstore "github.com/postroom/postroom/internal/store/flow"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// A published is an entry of the log that stands in for Kafka.
type published struct {
	flowstore.Message
	// at is the flow's elapsed time when it was published.
	at time.Duration
}

// record writes the log's entry as the relay would, with its times moved back by what has been advanced since.
func (f *Flow) record(offset int) inbox.Record {
	m := f.log[offset]
	age := f.elapsed - m.at
	r := inbox.Record{Topic: m.Topic, Offset: int64(offset), Key: bytes.Clone(m.Key), Payload: bytes.Clone(m.Payload), Timestamp: m.Time.Add(-age)}
	add := func(name, value string) {
		r.Headers = append(r.Headers, inbox.Header{Name: name, Value: []byte(value)})
	}
	add(wire.MessageID, m.ID)
	add(wire.SpecVersion, wire.SpecVersionValue)
	add(wire.ID, m.ID)
	if _, own := m.Headers[wire.Source]; !own {
		add(wire.Source, wire.DefaultSource)
	}
	add(wire.Type, cmp.Or(m.Type, wire.Untyped))
	add(wire.Time, r.Timestamp.UTC().Format(time.RFC3339Nano))
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		value := m.Headers[name]
		if deadline, err := time.Parse(time.RFC3339Nano, value); name == wire.Deadline && err == nil {
			value = deadline.Add(-age).UTC().Format(time.RFC3339Nano)
		}
		add(name, value)
	}
	return r
}

// Messages returns what has been published so far, in order and without duplicates. Topics have their TopicPrefix.
func (f *Flow) Messages() []inbox.Message {
	f.t.Helper()
	msgs := make([]inbox.Message, len(f.log))
	for i := range msgs {
		msgs[i].Record = f.record(i)
		f.must(inbox.ExtractPostroom(&msgs[i]))
		msgs[i].Version = max(msgs[i].Version, 1)
	}
	return msgs
}

// RequireTypes fails the test unless [Flow.Messages] have exactly these types, and returns them.
func (f *Flow) RequireTypes(types ...string) []inbox.Message {
	f.t.Helper()
	got := make([]string, len(f.log))
	for i, m := range f.log {
		got[i] = m.Type
	}
	if !slices.Equal(got, types) {
		f.t.Fatalf("flowtest: the published messages have types %q, want %q", got, types)
	}
	return f.Messages()
}

// Send enqueues messages for a producer that is not in the test. Give their topics with any TopicPrefix.
// The next [Flow.Run] publishes them.
func (f *Flow) Send(msgs ...outbox.Message) {
	f.t.Helper()
	if len(f.databases) == 0 {
		f.t.Fatal("flowtest: the flow has no service yet; call Database first")
	}
	box, err := outbox.New(outbox.Config{})
	f.must(err)
	tx, err := f.databases[0].db.BeginTx(f.t.Context(), nil)
	f.must(err)
	defer tx.Rollback()
	f.must(box.Enqueue(f.t.Context(), tx, msgs...))
	f.must(tx.Commit())
}
