package relaystore_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func describe(t *testing.T, p relaystore.Page, err error) (lines []string) {
	t.Helper()
	testenv.Must(t, err)
	testenv.Must(t, p.Records(func(r *relaystore.Record) {
		lines = append(lines, fmt.Sprintf("%d %v %q %q %q %#v %#v %#v", r.Seq, r.Time, r.Topic, r.ID, r.Type, r.Headers, r.Key, r.Payload))
	}))
	if p.Count() != len(lines) {
		t.Errorf("the page counts %d rows, and has %d", p.Count(), len(lines))
	}
	return append(lines, fmt.Sprint(p.End))
}

func TestEveryWayOfReadingGivesTheSame(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	rng := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	// One in a hundred is a name with the separator, or too large for columns.
	pick := func(odd any, usual ...any) any {
		if rng.IntN(100) == 0 {
			return odd
		}
		return usual[rng.IntN(len(usual))]
	}
	const total = 200
	db.InTx(func(tx *sqlx.Tx) error {
		for range total {
			tx.MustExec(db.SQL(`INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload) VALUES ($1, $2, $3, $4, $5, $6)`),
				pick("a\x01", "a", "bb"), pick("\x01", "", "é", "id"), pick("t\x01t", nil, "", "type"), pick(nil, nil, "{}", `{"a": "\u0001"}`),
				pick(bytes.Repeat([]byte{1}, 9000), nil, []byte{}, []byte{1, 0}), pick(make([]byte, 90_000), nil, []byte{}, []byte{0, 1, 255}))
		}
		return nil
	})
	term, byColumns := begin(t, db), 0
	writer := db.MustBeginTx(t.Context(), nil)
	defer writer.Rollback()
	writer.MustExec(db.SQL(`SELECT postroom.enqueue('t', 'open')`))
	for range 200 {
		r := relaystore.Read{Rows: 1 + rng.IntN(12), Bytes: 2000 << rng.IntN(4), Writers: rng.IntN(2) == 0}
		for at := rng.Int64N(total); len(r.Spans) == 0 || rng.IntN(2) == 0; at += 20 {
			r.Spans = append(r.Spans, relaydata.Span{Lo: at, Hi: at + rng.Int64N(18)})
		}
		p, err := term.Read(t.Context(), db, r)
		want := describe(t, p, err)
		for _, r.Expect = range []relaystore.Size{relaystore.Few, relaystore.Full} {
			p, err = term.Read(t.Context(), db, r)
			if got := describe(t, p, err); !slices.Equal(got, want) {
				t.Fatalf("%+v gives\n%.200q, want\n%.200q", r, got, want)
			}
		}
		if (len(p.Writers) == 1) != r.Writers {
			t.Fatalf("%+v gives the writers %q", r, p.Writers)
		}
		if p.ByColumns() {
			byColumns++
		}
	}
	if byColumns == 0 || byColumns == 200 {
		t.Errorf("%d of 200 pages were read by columns; want both kinds", byColumns)
	}
}

func TestReadWaitsForARow(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	term := begin(t, db)
	late := db.MustBeginTx(t.Context(), nil)
	defer late.Rollback()
	late.MustExec(db.SQL(`SELECT postroom.enqueue('t', 'in a hole')`))
	db.Do(`SELECT postroom.enqueue('t', 'taken')`)
	read := relaystore.Read{Spans: []relaydata.Span{{Lo: 1, Hi: 1}, {Lo: 3, Hi: 99}}, Rows: 9, Bytes: 1 << 20, Wait: 3 * time.Millisecond}
	p, err := term.Read(t.Context(), db, read)
	if got := summary(t, p, err); got != "[] end" || !p.Waited || p.OpenWrites < 1 {
		t.Errorf("with nothing to read it gave %s; waited %t, open writes %d", got, p.Waited, p.OpenWrites)
	}

	read.Wait = testenv.Patience
	done := make(chan error)
	go func() {
		p, err = term.Read(t.Context(), db, read)
		done <- err
	}()
	testenv.Eventually(t, "the read waits", func() bool {
		return db.Int(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND position($1 IN query) > 0`, db.Schema) == 1
	})
	testenv.Must(t, late.Commit())
	failure := testenv.Receive(t, "the read", done)
	if got := summary(t, p, failure); got != "[1] end" || !p.Waited {
		t.Errorf("after the commit it gave %s; waited %t", got, p.Waited)
	}
	if p, err := term.Read(t.Context(), db, read); summary(t, p, err) != "[1] end" || p.Waited {
		t.Errorf("with a row to read it gave %s; waited %t", summary(t, p, err), p.Waited)
	}
}

func FuzzColumns(f *testing.F) {
	seqs := []byte("1234567822345678")
	f.Add(seqs, []byte("\x00\x00\x00\x01\xff\xff\xff\xff\x00\x00\x00\x00\x00\x00\x00\x03"), []byte("a\x01b"), []byte("k"), []byte("pay"))
	f.Add(seqs, seqs, []byte{}, []byte("k"), []byte("pay"))
	f.Fuzz(func(t *testing.T, seqs, lengths, texts, keys, payloads []byte) {
		var gotKeys, gotPayloads []byte
		err := relaystore.PageOfColumns(seqs, seqs, lengths, texts, texts, texts, texts, keys, payloads).Records(func(r *relaystore.Record) {
			gotKeys, gotPayloads = append(gotKeys, r.Key...), append(gotPayloads, r.Payload...)
		})
		if !bytes.HasPrefix(keys, gotKeys) || !bytes.HasPrefix(payloads, gotPayloads) || err == nil && len(gotKeys)+len(gotPayloads) != len(keys)+len(payloads) {
			t.Fatalf("the records have %q and %q, with the error %v", gotKeys, gotPayloads, err)
		}
	})
}
