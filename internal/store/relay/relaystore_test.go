package relaystore_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func begin(t testing.TB, db *testenv.Database) *relaystore.Term {
	t.Helper()
	id := uuid.New()
	db.Do(`UPDATE postroom.relay_lease SET expires_at = now()`)
	_, err := relaystore.Beat(t.Context(), db, db.Name, relaystore.Instance{ID: id}, time.Hour)
	testenv.Must(t, err)
	term, err := relaystore.Begin(t.Context(), db, db.Name, id, relaystore.Permit{}, testenv.Patience)
	testenv.Must(t, err)
	return term
}

func summary(t *testing.T, p relaystore.Page, err error) string {
	t.Helper()
	testenv.Must(t, err)
	var seqs []int64
	testenv.Must(t, p.Records(func(r *relaystore.Record) { seqs = append(seqs, r.Seq) }))
	return fmt.Sprint(seqs, " ", [...]string{"end", "limit", "refused"}[p.End])
}

func TestPagesSayWhetherTheyReachedTheEnd(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`SELECT postroom.enqueue('t', repeat('x', 10000)::bytea) FROM generate_series(1, 9)`)
	term := begin(t, db)
	spans := []relaydata.Span{{Lo: -5, Hi: 2}, {Lo: 4, Hi: 4}, {Lo: 8, Hi: 99}}
	for want, r := range map[string]relaystore.Read{
		"[1 2 4 8 9] end": {Rows: 6, Bytes: 1 << 20},
		"[1 2 4 8] limit": {Rows: 4, Bytes: 1 << 20},
		"[1 2 4] limit":   {Rows: 6, Bytes: 25_000},
		"[1] limit":       {Rows: 6, Bytes: 1},
	} {
		for _, r.Measure = range []bool{false, true} {
			for _, r.Expect = range []relaystore.Size{relaystore.Small, relaystore.Large, relaystore.Full} {
				r.Spans = spans
				if p, err := term.Read(t.Context(), db, r); summary(t, p, err) != want {
					t.Errorf("%+v gives %s, want %s", r, summary(t, p, err), want)
				}
			}
		}
	}

	testenv.Must(t, term.Write(t.Context(), db, relaystore.Changes{Moves: []relaydata.Move{
		{Level: relaydata.KeyLevel, Slot: -7, Outbox: []int64{1, 2, 5}},
		{Level: relaydata.KeyLevel, Slot: -7, Outbox: []int64{4}, Error: "no"},
		{Level: relaydata.KeyLevel, Slot: 8, Outbox: []int64{3}},
	}}))
	q := relaydata.Queue{Topic: "t", Level: relaydata.KeyLevel, Slot: -7}
	for want, r := range map[string]struct{ from, rows, bytes int }{
		"[1 2] refused": {0, 9, 1 << 20}, "[1 2] limit": {0, 2, 1 << 20}, "[1] limit": {0, 9, 1}, "[5] end": {5, 9, 1 << 20},
	} {
		if p, err := term.ReadHeld(t.Context(), db, q, int64(r.from), r.rows, r.bytes); summary(t, p, err) != want {
			t.Errorf("%+v gives %s, want %s", r, summary(t, p, err), want)
		}
	}
}

// One row is too large for the try without measuring, though the page has room for it.
func TestPagesKeepEveryByteInAnyEncoding(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	for _, encoding := range []string{"UTF8", "LATIN1"} {
		_, err := testenv.Open(t, server.URL(), "postroom").ExecContext(t.Context(), `CREATE DATABASE "`+encoding+`" TEMPLATE template0 ENCODING `+encoding)
		testenv.Must(t, err)
		db := testenv.Open(t, strings.Replace(server.URL(), "/postgres?", "/"+encoding+"?", 1), testenv.Name("test"))
		// Only the first release made a new schema in a database that is not UTF8.
		script, err := migrations.SQL(migrations.Config{Schema: db.Schema}, 0)
		testenv.Must(t, err)
		db.Do("CREATE SCHEMA " + db.Schema + ";" + script[strings.Index(script, "\n-- 0001"):strings.Index(script, "\n-- 0006")])
		testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema, Logger: testenv.Logger(t)}))
		db.Do(`INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload) VALUES
			('a', 'é1', NULL, NULL, NULL, ''), ('bb', '2', 'tü', '{"é": "ü"}', '', NULL),
			('a', '3', '', NULL, '\x00ff', repeat('x', 9000)::bytea), ('c', 'ß', 't', '{}', 'k', '\x0001')`)
		want := []string{
			`a é1 - - - ""`, `bb 2 "tü" "{\"é\": \"ü\"}" "" -`, `a 3 "" - "\x00\xff" "` + strings.Repeat("x", 9000) + `"`, `c ß "t" "{}" "k" "\x00\x01"`,
		}
		check := func(p relaystore.Page, err error) {
			t.Helper()
			testenv.Must(t, err)
			var got []string
			testenv.Must(t, p.Records(func(r *relaystore.Record) {
				line := fmt.Sprintf("%s %s", r.Topic, r.ID)
				for _, column := range [][]byte{r.Type, r.Headers, r.Key, r.Payload} {
					if column == nil {
						line += " -"
					} else {
						line += fmt.Sprintf(" %q", column)
					}
				}
				got = append(got, line)
			}))
			if !slices.Equal(got, want) {
				t.Errorf("%s: got %.60q, want %.60q", encoding, got, want)
			}
		}
		term := begin(t, db)
		for _, rows := range []int{5, 5000} {
			p, err := term.Read(t.Context(), db, relaystore.Read{Spans: []relaydata.Span{{Lo: 0, Hi: 9}}, Rows: rows, Bytes: 1 << 20})
			if check(p, err); p.Uneven != (rows == 5000) || p.End != relaydata.AtEnd {
				t.Errorf("with %d rows: uneven is %t, and the end %d", rows, p.Uneven, p.End)
			}
		}
		check(term.Read(t.Context(), db, relaystore.Read{Spans: []relaydata.Span{{Lo: 0, Hi: 9}}, Rows: 9, Bytes: 1 << 20, Expect: relaystore.Few}))
		want[2] = strings.Replace(want[2], `""`, "-", 1) // by columns an empty type is none
		check(term.Read(t.Context(), db, relaystore.Read{Spans: []relaydata.Span{{Lo: 0, Hi: 9}}, Rows: 4, Bytes: 1 << 20, Expect: relaystore.Full}))
		db.Do(`UPDATE postroom.outbox SET topic = 'a', type = nullif(type, '')`)
		for i := range want {
			want[i] = "a" + want[i][strings.Index(want[i], " "):]
		}
		move := relaydata.Move{Level: relaydata.TopicLevel, Outbox: []int64{1, 2, 3, 4}}
		testenv.Must(t, term.Write(t.Context(), db, relaystore.Changes{Moves: []relaydata.Move{move}}))
		check(term.ReadHeld(t.Context(), db, relaydata.Queue{Topic: "a", Level: relaydata.TopicLevel}, 0, 9, 1<<20))
	}
}

func TestAtLeastOnce_StaleTermChangesNothing(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	for name, end := range map[string]func(){
		"a successor":      func() { begin(t, db) },
		"an expired lease": func() { db.Do(`UPDATE postroom.relay_lease SET expires_at = now()`) },
		"a restart":        func() { db.Do(`ALTER TABLE postroom.outbox ALTER seq RESTART 50`) },
	} {
		db.Do(`DELETE FROM postroom.outbox; SELECT postroom.enqueue('t', 'p')`)
		term := begin(t, db)
		end()
		err := term.Write(t.Context(), db, relaystore.Changes{Sent: []relaydata.Span{{Lo: 0, Hi: 99}}})
		if !relaystore.TermEnded(err) || db.Int(`SELECT count(*) FROM postroom.outbox`) != 1 {
			t.Errorf("after %s a delete gave %v", name, err)
		}
	}
}

// A restore from a dump gives the sequence another file, and the same numbers.
func TestKeyOrder_RestoreKeepsHeldBehindTheOutbox(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`SELECT postroom.enqueue('t', 'p', 'k') FROM generate_series(1, 2)`)
	move := relaydata.Move{Level: relaydata.TopicLevel, Outbox: []int64{2}}
	testenv.Must(t, begin(t, db).Write(t.Context(), db, relaystore.Changes{Moves: []relaydata.Move{move}}))
	for _, step := range []struct{ stmt, want string }{
		{`ALTER TABLE postroom.outbox ALTER seq RESTART 3`, "[2] end"},
		{`TRUNCATE postroom.outbox RESTART IDENTITY; SELECT postroom.enqueue('t', 'p', 'k')`, "[0] end"},
	} {
		db.Do(step.stmt)
		p, err := begin(t, db).ReadHeld(t.Context(), db, relaydata.Queue{Topic: "t", Level: relaydata.TopicLevel}, -9, 9, 1<<20)
		if got := summary(t, p, err); got != step.want {
			t.Errorf("after %s, with number 1 in the outbox, held has %s, want %s", step.stmt, got, step.want)
		}
	}
}

// A restart renames prepared transactions in pg_locks, so the holes that they keep would seem settled.
func TestAtLeastOnce_CleanRestartEndsTheTerm(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	db := testenv.DBAt(t, server.URL())
	db.SetMaxIdleConns(0) // as a pooler would, hide the restart
	term := begin(t, db)
	server.Stop()
	testenv.Must(t, server.Start(t.Context()))
	db.Do(`SELECT postroom.enqueue('t', 'p')`)
	for _, expect := range []relaystore.Size{relaystore.Small, relaystore.Few, relaystore.Full} {
		read := relaystore.Read{Spans: []relaydata.Span{{Lo: 0, Hi: 99}}, Rows: 1, Bytes: 1000, Expect: expect}
		if _, err := term.Read(t.Context(), db, read); !relaystore.TermEnded(err) {
			t.Errorf("%+v after a restart gave %v", read, err)
		}
	}
}

func TestNoStall_ShortQueueIsReadWithoutPassingALongOne(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.held (id, gate, slot, enqueued_at, refusals, refused, reason, topic, message_id)
		SELECT n, CASE n WHEN 9000 THEN 'key' ELSE 'topic' END, 0, now(), 0, false, 'flood', 't', 'm' FROM generate_series(1, 10000) n`)
	term := begin(t, db)
	db.InTx(func(tx *sqlx.Tx) error {
		blocks := func() int { return heldIndexBlocks(t, db, tx) }
		for level, want := range map[relaydata.Level]string{relaydata.KeyLevel: "[0] end", relaydata.TopicLevel: "[999 1000] end"} {
			before, from := blocks(), map[relaydata.Level]int64{relaydata.KeyLevel: -9000, relaydata.TopicLevel: 999}[level]
			_, err := tx.ExecContext(t.Context(), db.SQL(`CLOSE ALL; UPDATE postroom.relay_token SET held_base = 9000`))
			testenv.Must(t, err)
			p, err := term.ReadHeld(t.Context(), tx, relaydata.Queue{Topic: "t", Level: level}, from, 9, 1<<20)
			if got, n := summary(t, p, err), blocks()-before; got != want || n > 15 {
				t.Errorf("the %s queue gave %s from %d blocks of indexes, want %s", level, got, n, want)
			}
		}
		return nil
	})
}

func heldIndexBlocks(t *testing.T, db *testenv.Database, tx *sqlx.Tx) (n int) {
	t.Helper()
	testenv.Must(t, tx.GetContext(t.Context(), &n, db.SQL(`SELECT sum(pg_stat_get_xact_blocks_fetched(indexrelid))
		FROM pg_index WHERE indrelid = 'postroom.held'::regclass`)))
	return n
}

func TestNoStall_HeldMessagesAreFoundByIDAfterAVacuumOfTheEmptyTable(t *testing.T) {
	t.Parallel()
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL()) // other tests' snapshots would keep the vacuum from finding it empty
	const fill = `INSERT INTO postroom.held (id, gate, slot, enqueued_at, refusals, refused, reason, topic, message_id)
		SELECT n, 'topic', 0, now(), 0, false, 'flood', 't', 'm' FROM generate_series(1, 20000) n`
	db.Do(`ALTER TABLE postroom.held SET (autovacuum_enabled = off);` + fill + `; ANALYZE postroom.held; DELETE FROM postroom.held`)
	_, err := db.ExecContext(t.Context(), db.SQL(`VACUUM (TRUNCATE off) postroom.held`))
	testenv.Must(t, err)
	db.Do(fill)
	term := begin(t, db)
	var (
		ids []int64
		log []relaydata.Receipt
	)
	for id := range int64(50) {
		ids, log = append(ids, 1+id), append(log, relaydata.Receipt{Seq: 1 + id})
	}
	db.Do(`UPDATE postroom.relay_token SET held_base = 0`)
	for _, c := range []relaystore.Changes{
		{Moves: []relaydata.Move{{Level: relaydata.KeyLevel, Slot: 1, Held: ids}}},
		{SentHeld: ids, LogHeld: log},
	} {
		db.InTx(func(tx *sqlx.Tx) error {
			before := heldIndexBlocks(t, db, tx)
			testenv.Must(t, term.Write(t.Context(), tx, c))
			if n := heldIndexBlocks(t, db, tx) - before; n > 20*len(ids) {
				t.Errorf("%d moves and %d deletes read %d blocks of indexes", len(c.Moves), len(c.SentHeld), n)
			}
			return nil
		})
	}
	if left, logged := db.Int(`SELECT count(*) FROM postroom.held WHERE gate = 'topic'`), db.Int(`SELECT count(*) FROM postroom.sent`); left != 19950 || logged != 50 {
		t.Errorf("%d messages are left, and %d were logged", left, logged)
	}
}

func TestEraseLeavesNoContent(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`SELECT postroom.enqueue('t', 'secret', k::bytea, headers => '{"a": "secret"}', deliver_at => at)
		FROM unnest('{one, one, two}'::text[]) k, unnest(ARRAY[NULL, now() + interval '1 day']) at ORDER BY k`)
	testenv.Must(t, begin(t, db).Write(t.Context(), db, relaystore.Changes{Moves: []relaydata.Move{
		{Level: relaydata.KeyLevel, Outbox: []int64{1, 3}, Error: "secret"}, {Level: relaydata.KeyLevel, Outbox: []int64{2}},
	}}))
	db.InTx(func(tx *sqlx.Tx) error {
		if err := relaystore.RedriveWith(t.Context(), tx, db.Name, 2, nil); !errors.Is(err, relaystore.ErrNotRefused) {
			t.Errorf("correcting a message that only waits gave %v", err)
		}
		if _, err := relaystore.Erase(t.Context(), tx, db.Name, relaystore.Subject{Topic: "t"}); err == nil {
			t.Error("a subject with neither id nor key was erased")
		}
		testenv.Must(t, relaystore.RedriveWith(t.Context(), tx, db.Name, 1, []byte("fixed")))
		got, err := relaystore.Erase(t.Context(), tx, db.Name, relaystore.Subject{Key: []byte("one")})
		if want := (relaystore.Erased{Held: 2, Scheduled: 2, Originals: 1}); got != want {
			t.Errorf("erased %+v, want %+v", got, want)
		}
		return err
	})
	if db.Int(`SELECT count(*) FROM postroom.held_original WHERE erased AND num_nonnulls(error, headers, key, payload) = 0`) != 3 {
		t.Error("the three originals do not all remain without content")
	}
	db.InTx(func(tx *sqlx.Tx) error {
		id := testenv.One[string](db, `SELECT message_id FROM postroom.held WHERE key = 'two'`)
		got, err := relaystore.Erase(t.Context(), tx, db.Name, relaystore.Subject{MessageID: id})
		if want := (relaystore.Erased{Held: 1}); got != want {
			t.Errorf("erased %+v, want %+v", got, want)
		}
		return err
	})
}

func FuzzRecords(f *testing.F) {
	be := binary.BigEndian
	page := be.AppendUint32(be.AppendUint32(nil, 1), 8)
	for _, column := range []string{"12345678", "12345678", "t", "id", "NULL", "NULL", "", "pay"} {
		if page = be.AppendUint32(page, 17); column == "NULL" {
			page = be.AppendUint32(page, 1<<32-1)
		} else {
			page = append(be.AppendUint32(page, uint32(len(column))), column...)
		}
	}
	if err := (&relaystore.Page{Data: page}).Records(func(*relaystore.Record) {}); err != nil {
		f.Fatal(err)
	}
	f.Add(page)
	f.Add(page[:40])
	f.Add(append(page, page...))
	f.Fuzz(func(t *testing.T, data []byte) {
		size := min(len(data), 4)
		err := (&relaystore.Page{Data: data}).Records(func(r *relaystore.Record) {
			size += 84 + len(r.Topic) + len(r.ID) + len(r.Type) + len(r.Headers) + len(r.Key) + len(r.Payload)
		})
		if size > len(data) || err == nil && size != len(data) {
			t.Fatalf("the records account for %d of %d bytes, with the error %v", size, len(data), err)
		}
	})
}
