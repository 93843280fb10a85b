package outbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
	"github.com/postroom/postroom/pgio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type fixture struct {
	*outboxtest.Outbox
	t  *testing.T
	db *sqlx.DB
}

func newFixture(t *testing.T, urlSuffix string) fixture {
	t.Parallel()
	url := testenv.URL(t)
	if !strings.Contains(url, "?") {
		url += "?"
	}
	db, err := pgio.Open(url+urlSuffix, pgio.Config{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return fixture{outboxtest.New(t, db.DB), t, db}
}

func (f fixture) commit(msgs ...outbox.Message) {
	f.t.Helper()
	testenv.Must(f.t, pgtx.Run(f.t.Context(), f.db, func(tx *sqlx.Tx) error { return f.Enqueue(f.t.Context(), tx, msgs...) }))
}

// begin returns a transaction that has a server connection to itself until the test ends, also behind a pooler.
func (f fixture) begin() *sqlx.Tx {
	tx := f.db.MustBegin()
	f.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// fromSQL enqueues m as a trigger or another language would.
func (f fixture) fromSQL(m outbox.Message) (id string, err error) {
	var headers sql.NullString
	if m.Headers != nil {
		b, _ := json.Marshal(wire.Headers(m.Headers))
		headers = sql.NullString{String: string(b), Valid: true}
	}
	err = pgtx.Run(f.t.Context(), f.db, func(tx *sqlx.Tx) error {
		return tx.Get(&id, `SELECT `+f.Schema+`.enqueue(topic => $1, payload => $2, key => $3, type => $4, message_id => $5, headers => $6, deliver_at => $7)`,
			m.Topic, m.Payload, m.Key, m.Type, m.ID, headers, sql.NullTime{Time: m.DeliverAt, Valid: !m.DeliverAt.IsZero()})
	})
	return id, err
}

func awkwardMessages() []outbox.Message {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	var msgs []outbox.Message
	for _, key := range [][]byte{nil, {}, every} {
		for _, payload := range [][]byte{nil, {}, []byte("null"), []byte(`{"b": 9223372036854775807,  "a":[1.10,null]}`), every} {
			msgs = append(msgs, outbox.Message{Topic: "t", Key: key, Payload: payload, ID: strconv.Itoa(len(msgs))})
		}
	}
	return append(msgs,
		outbox.Message{Topic: "NULL", ID: "NULL", Type: "NULL"},
		outbox.Message{Topic: "a.B_-9", ID: `'"\{,} é😀`, Type: `postroom.x\`, Headers: map[string]string{`"\`: "<\n\t😀\u2028>", "empty": ""}})
}

func TestBytesArriveAsGiven(t *testing.T) {
	want := awkwardMessages()
	ways := map[string]func(fixture){
		"together": func(f fixture) { f.commit(want...) },
		"singly": func(f fixture) {
			for _, m := range want {
				f.commit(m)
			}
		},
		"from SQL": func(f fixture) {
			for _, m := range want {
				_, err := f.fromSQL(m)
				testenv.Must(f.t, err)
			}
		},
	}
	for name, enqueue := range ways {
		for _, suffix := range []string{"", "&binary_parameters=yes"} {
			t.Run(name+suffix, func(t *testing.T) {
				f := newFixture(t, suffix)
				enqueue(f)
				if got := f.Take(); !reflect.DeepEqual(got, want) {
					t.Errorf("stored\n%#v\nwant\n%#v", got, want)
				}
				f.RequireTypes()
			})
		}
	}
}

func TestAtomic_RollbackLeavesNothing(t *testing.T) {
	f := newFixture(t, "")
	tx, err := f.db.Begin()
	testenv.Must(t, err)
	defer tx.Rollback()
	testenv.Must(t, f.Enqueue(t.Context(), tx, outbox.Message{Topic: "t"}, outbox.Message{Topic: "t", DeliverAt: time.Now()}))
	f.RequireTypes()
	testenv.Must(t, tx.Rollback())
	f.commit(outbox.Message{Topic: "t", Type: "kept"})
	f.RequireTypes("kept")
}

type countingTx struct {
	outbox.Tx
	statements int
}

func (c *countingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	c.statements++
	return c.Tx.ExecContext(ctx, query, args...)
}

func TestKeyOrder_HundredThousandInOneCall(t *testing.T) {
	f := newFixture(t, "")
	msgs := make([]outbox.Message, 100_000)
	for i := range msgs {
		msgs[i] = outbox.Message{Topic: "t", Key: []byte("k"), Payload: strconv.AppendInt(nil, int64(i), 10)}
	}
	testenv.Must(t, pgtx.Run(t.Context(), f.db, func(tx *sqlx.Tx) error {
		counter := &countingTx{Tx: tx}
		testenv.Must(t, f.Enqueue(t.Context(), counter, msgs[:100]...))
		if counter.statements != 1 {
			t.Errorf("100 messages took %d statements, want 1", counter.statements)
		}
		return f.Enqueue(t.Context(), tx, msgs[100:]...)
	}))
	got, ids := f.Messages(), map[string]bool{}
	for i, m := range got {
		if ids[m.ID] = true; !bytes.Equal(m.Payload, msgs[i].Payload) {
			t.Fatalf("message %s is in place %d", m.Payload, i)
		}
	}
	if len(ids) != len(msgs) {
		t.Errorf("%d distinct ids, want %d", len(ids), len(msgs))
	}
}

func TestBadMessagesAreRefusedBeforeAnySQL(t *testing.T) {
	f := newFixture(t, "")
	tooMany := map[string]string{}
	for i := range wire.MaxHeaders + 1 {
		tooMany[strconv.Itoa(i)] = ""
	}
	header := func(name, value string) outbox.Message {
		return outbox.Message{Topic: "t", Headers: map[string]string{name: value}}
	}
	cases := []struct {
		m            outbox.Message
		field, inSQL string
	}{
		{outbox.Message{}, "Topic", "topic"},
		{outbox.Message{Topic: ".."}, "Topic", "topic"},
		{outbox.Message{Topic: "or ders"}, "Topic", "topic"},
		{outbox.Message{Topic: "orders\n"}, "Topic", "topic"},
		{outbox.Message{Topic: "é"}, "Topic", "topic"},
		{outbox.Message{Topic: strings.Repeat("t", 250)}, "Topic", "topic"},
		{outbox.Message{Topic: "t", ID: strings.Repeat("é", 128)}, "ID", "message_id"},
		{outbox.Message{Topic: "t", ID: "a\x1b[2J"}, "ID", "message_id"},
		{outbox.Message{Topic: "t", ID: "a\u0085"}, "ID", "message_id"},
		{outbox.Message{Topic: "t", ID: "a\x00"}, "ID", ""},
		{outbox.Message{Topic: "t", ID: "\xff"}, "ID", ""},
		{outbox.Message{Topic: "t", Type: "a\n"}, "Type", "type"},
		{outbox.Message{Topic: "t", Type: "a\x7f"}, "Type", "type"},
		{outbox.Message{Topic: "t", Type: strings.Repeat("t", 256)}, "Type", "type"},
		{outbox.Message{Topic: "t", Version: -1}, "Version", ""},
		{outbox.Message{Topic: "t", ContentType: "a\r\nb"}, "ContentType", ""},
		{outbox.Message{Topic: "t", DeliverAt: time.Unix(1<<40, 0)}, "DeliverAt", "deliver_at"},
		{outbox.Message{Topic: "t", Deadline: time.Unix(1<<40, 0)}, "Deadline", ""},
		{header("", "v"), "Headers", "headers"},
		{header("message_id", "v"), "Headers", "headers"},
		{header("ce_eventversion", "01"), "Headers", "headers"},
		{header("ce_deadline", "tomorrow"), "Headers", "headers"},
		{header("ce_deadline", "secret\xff"), "Headers", "headers"},
		{header("h", strings.Repeat("v", 1<<20)), "Headers", "payload"},
		{outbox.Message{Topic: "t", Headers: tooMany}, "Headers", "headers"},
		{outbox.Message{Topic: "t", Key: make([]byte, 1<<20)}, "Key", "payload"},
		{outbox.Message{Topic: "t", ID: "1", Payload: make([]byte, wire.DefaultMaxMessage-1)}, "Payload", "payload"},
	}
	largest := outbox.Message{Topic: "t", ID: "1", Payload: make([]byte, wire.DefaultMaxMessage-2)}
	testenv.Must(t, pgtx.Run(t.Context(), f.db, func(tx *sqlx.Tx) error {
		for i, c := range cases {
			counter := &countingTx{Tx: tx}
			err := f.Enqueue(t.Context(), counter, outbox.Message{Topic: "good"}, c.m)
			invalid, ok := errors.AsType[*outbox.InvalidError](err)
			if !ok || invalid.Field != c.field || invalid.Index != 1 || counter.statements != 0 || strings.Contains(err.Error(), "secret") {
				t.Errorf("case %d: got %v after %d statements, want a refusal of %s", i, err, counter.statements, c.field)
			}
			if c.inSQL != "" {
				if c.m.Payload == nil {
					c.m.Payload = []byte("p") // which the function's quick test takes
				}
				if _, err := f.fromSQL(c.m); sqlstate.Of(err) != "22023" || !strings.Contains(err.Error(), "enqueue: "+c.inSQL) {
					t.Errorf("case %d from SQL: got %v, want a refusal of %s", i, err, c.inSQL)
				}
			}
		}
		return f.Enqueue(t.Context(), tx, largest)
	}))
	_, err := f.fromSQL(largest)
	testenv.Must(t, err)
	f.RequireTypes("", "")
}

// An empty object of headers takes a message past the function's quick test.
func TestSQLJudgesAPlainMessageLikeAnyOther(t *testing.T) {
	f := newFixture(t, "")
	names := []string{"", ".", "..", "...", `\141bc`, strings.Repeat("a", 249), strings.Repeat("a", 250), strings.Repeat("a", 256)}
	for r := rune(1); r <= 0xa0; r++ {
		names = append(names, "a"+string(r)+"b")
	}
	f.db.MustExec(`CREATE FUNCTION ` + f.Schema + `.verdict(t text, y text, id text, h jsonb) RETURNS text LANGUAGE plpgsql AS $$
		BEGIN
			id := ` + f.Schema + `.enqueue(t, 'p', NULL, y, id, h);
			RETURN (SELECT (topic, type, length(message_id))::text FROM ` + f.Schema + `.outbox ORDER BY seq DESC LIMIT 1);
		EXCEPTION WHEN invalid_parameter_value THEN
			RETURN SQLERRM;
		END $$`)
	var verdicts []struct{ Quick, Thorough string }
	testenv.Must(t, f.begin().Select(&verdicts, `SELECT `+f.Schema+`.verdict(t, y, id, NULL) AS quick, `+f.Schema+`.verdict(t, y, id, '{}') AS thorough
		FROM unnest($1::text[]) n, LATERAL (VALUES (n, 'type', 'one'), ('topic', n, 'one'), ('topic', 'type', n)) v (t, y, id)`, pq.StringArray(names)))
	refused := 0
	for i, v := range verdicts {
		if v.Quick != v.Thorough {
			t.Errorf("%q gives %s, and with headers %s", names[i/3], v.Quick, v.Thorough)
		}
		if strings.HasPrefix(v.Quick, "enqueue: ") {
			refused++
		}
	}
	if refused == 0 || refused == len(verdicts) {
		t.Errorf("%d of %d were refused; want both kinds", refused, len(verdicts))
	}
}

func TestSQLTakesItsSizeLimitFromASetting(t *testing.T) {
	f := newFixture(t, "")
	err := pgtx.Run(t.Context(), f.db, func(tx *sqlx.Tx) error {
		_, err := tx.Exec(`SET LOCAL postroom_outbox.max_message_bytes = 100; SELECT ` + f.Schema + `.enqueue('t', repeat('x', 29)::bytea)`)
		return err
	})
	if err == nil || !strings.Contains(err.Error(), "101 bytes; the limit is 100") {
		t.Errorf("got %v, want a refusal for the size", err)
	}
}

func TestDefaultIDIsAUUIDv7(t *testing.T) {
	f := newFixture(t, "")
	f.commit(outbox.Message{Topic: "t"})
	returned, err := f.fromSQL(outbox.Message{Topic: "t"})
	testenv.Must(t, err)
	f.db.MustExec(`SELECT ` + f.Schema + `.enqueue('plain', 'p')`)
	msgs := f.RequireTypes("", "", "")
	if msgs[1].ID != returned {
		t.Errorf("enqueue returned %s and stored %s", returned, msgs[1].ID)
	}
	for _, m := range msgs {
		u, err := uuid.Parse(m.ID)
		if err != nil || u.Version() != 7 || u.Variant() != uuid.RFC4122 || u.String() != m.ID ||
			time.Since(time.Unix(u.Time().UnixTime())).Abs() > time.Hour {
			t.Errorf("id %s is not a UUIDv7 of the present time (%v)", m.ID, err)
		}
	}
}

func TestSQLIDsDifferAfterTheSameSeed(t *testing.T) {
	f := newFixture(t, "")
	const each = 2000
	ids, tails := map[string]bool{}, map[string]bool{}
	for range 2 {
		var got []string
		testenv.Must(t, f.begin().Select(&got, `SELECT `+f.Schema+`.enqueue('t' || setseed(0.5)::text, 'p') FROM generate_series(1, $1)`, each))
		for _, id := range got {
			ids[id], tails[id[19:]] = true, true
		}
	}
	if len(ids) != 2*each || len(tails) != 2 {
		t.Errorf("got %d ids with %d random parts; want %d, and one part for each connection", len(ids), len(tails), 2*each)
	}
}

func TestScheduleAndCancel(t *testing.T) {
	f := newFixture(t, "")
	due := time.Date(2100, 1, 2, 3, 4, 5, 6000, time.FixedZone("", 3600))
	f.commit(
		outbox.Message{Topic: "t", Type: "last", DeliverAt: due.Add(time.Second)},
		outbox.Message{Topic: "t", Type: "cancelled", ID: "c", DeliverAt: due},
		outbox.Message{Topic: "t", Type: "later", DeliverAt: due},
		outbox.Message{Topic: "t", Type: "now", ID: "n"})
	testenv.Must(t, pgtx.Run(t.Context(), f.db, func(tx *sqlx.Tx) error {
		for id, want := range map[string]bool{"c": true, "n": false, "absent": false} {
			if got, err := f.Cancel(t.Context(), tx, id); got != want || err != nil {
				t.Errorf("Cancel(%s) = %v, %v; want %v", id, got, err, want)
			}
		}
		return nil
	}))
	if got := f.RequireTypes("now", "later", "last")[1].DeliverAt; !got.Equal(due) {
		t.Errorf("due at %v, want %v", got, due)
	}
}

type tracer struct{ results []error }

func (o *tracer) Enqueue(context.Context, []outbox.Message) (map[string]string, func(error)) {
	return map[string]string{"traceparent": "ours", "tracestate": "a=b"}, func(err error) { o.results = append(o.results, err) }
}

func TestFieldsAndDefaultsBecomeHeaders(t *testing.T) {
	f := newFixture(t, "")
	observer := &tracer{}
	box, err := outbox.New(outbox.Config{Schema: f.Schema, Source: "/shop", Observer: observer})
	testenv.Must(t, err)
	f.Outbox.Outbox = box
	own, deadline := map[string]string{"traceparent": "theirs"}, time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	f.commit(outbox.Message{Topic: "t", ID: "1", Version: 2, ContentType: "text/plain", Deadline: deadline}, outbox.Message{Topic: "t", ID: "2", Headers: own})
	want := []outbox.Message{
		{Topic: "t", ID: "1", Version: 2, ContentType: "text/plain", Deadline: deadline,
			Headers: map[string]string{"ce_source": "/shop", "traceparent": "ours", "tracestate": "a=b"}},
		{Topic: "t", ID: "2", Headers: map[string]string{"ce_source": "/shop", "traceparent": "theirs"}},
	}
	if got := f.Messages(); !reflect.DeepEqual(got, want) || len(own) != 1 || !reflect.DeepEqual(observer.results, []error{nil}) {
		t.Errorf("stored %+v, want %+v; the caller's headers are %v; observed %v", got, want, own, observer.results)
	}
}

func TestAtomic_PoolIsNotATransaction(t *testing.T) {
	f := newFixture(t, "")
	for _, pool := range []reflect.Type{reflect.TypeFor[*sql.DB](), reflect.TypeFor[*sqlx.DB](), reflect.TypeFor[*sql.Conn]()} {
		if pool.Implements(reflect.TypeFor[outbox.Tx]()) {
			t.Errorf("%v compiles as a transaction", pool)
		}
	}
	if err := f.Enqueue(t.Context(), outbox.Gorm(f.db), outbox.Message{Topic: "t"}); !strings.Contains(fmt.Sprint(err), "is a pool") {
		t.Errorf("GORM's pool gave %v", err)
	}
	f.RequireTypes()
}

func TestMissingSchemaNamesTheFix(t *testing.T) {
	f := newFixture(t, "")
	box, err := outbox.New(outbox.Config{Schema: "never_migrated"})
	testenv.Must(t, err)
	err = pgtx.Run(t.Context(), f.db, func(tx *sqlx.Tx) error { return box.Enqueue(t.Context(), tx, outbox.Message{Topic: "t"}) })
	if !strings.Contains(fmt.Sprint(err), "postroom migrate up") {
		t.Errorf("got %v", err)
	}
}

func TestLinksNothingHeavy(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".").Output()
	testenv.Must(t, err)
	for module := range strings.FieldsSeq(string(out)) {
		if module != "github.com/google/uuid" && module != "github.com/postroom/postroom" {
			t.Errorf("package outbox links %s", module)
		}
	}
}
