package inbox_test

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func verdict(o inbox.Outcome) string {
	if o.Result == inbox.Dead {
		return string(o.Reason)
	}
	return string(o.Result)
}

func wantVerdicts(t *testing.T, want string, outcomes ...inbox.Outcome) {
	t.Helper()
	var got []string
	for _, o := range outcomes {
		got = append(got, verdict(o))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got %q, want %s", got, want)
	}
}

// relayed has the headers of a record to which the relay gave its own source.
func relayed(source string) inbox.Record {
	return record("m", "k", "p", "ce_specversion", "1.0", "ce_id", "m", "ce_source", source, "ce_type", "postroom.message", "ce_time", ago(0))
}

func TestIdentity_DuplicateOrConflict(t *testing.T) {
	t.Parallel()
	from := func(source string) inbox.Record { return record("m", "k", "p", "ce_source", source) }
	with := func(payload string, headers ...string) inbox.Record { return record("m", "k", payload, headers...) }
	on := func(topic string) inbox.Record {
		r := with("p")
		r.Topic = topic
		return r
	}
	tombstone := with("")
	tombstone.Payload = nil
	w := newWorld(t, 1)
	for name, c := range map[string]struct {
		first, second inbox.Record
		want          string
	}{
		"two sources":           {from("/north"), from("/south"), "conflict"},
		"one source":            {from("/north"), from("/north"), "duplicate"},
		"a source and none":     {from("/north"), with("p"), "duplicate"},
		"the relay's changed":   {relayed("/a"), relayed("/b"), "duplicate"},
		"the relay's and own":   {relayed("/a"), from("/b"), "duplicate"},
		"the default, moved":    {from("/postroom"), from("/b"), "duplicate"},
		"two handlers":          {on(topic), on("refunds"), "conflict"},
		"own and common":        {on(topic), on("a"), "conflict"},
		"one handler":           {on("a"), on("b"), "duplicate"},
		"equal JSON":            {with(`{"a":1,"b":"é"}`), with(`{"b": "\u00e9", "a": 1}`), "duplicate"},
		"other JSON":            {with(`{"a":1}`), with(`{"a":1,"b":0}`), "conflict"},
		"text that is no JSON":  {with(`[1]`, "content-type", "text/plain"), with(`[ 1]`, "content-type", "text/plain"), "conflict"},
		"tombstone and empty":   {tombstone, with(""), "conflict"},
		"tombstone and version": {tombstone, with("p", "ce_eventversion", "2"), "conflict"},
		"two tombstones":        {tombstone, tombstone, "duplicate"},
	} {
		t.Run(name, func(t *testing.T) {
			in, err := inbox.New(w.DB, name, w.config(inbox.Config{}))
			testenv.Must(t, err)
			for _, topic := range []string{topic, "refunds", ""} {
				in.Handle(inbox.Route{Topic: topic}, w.handler(nil))
			}
			it := inboxtest.New(t, in)
			wantVerdicts(t, "applied "+c.want+" duplicate duplicate",
				it.DeliverRecord(c.first), it.DeliverRecord(c.second), it.DeliverRecord(c.second), it.DeliverRecord(c.first))
		})
	}
}

func TestIdentity_EachSourceIsDecidedByItself(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		for _, source := range []string{"/north", "/south", "/east"} {
			w.log.send(record("m", "k", "p", "ce_source", source))
		}
		w.log.send(record("next", "k", ""))
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.drain()
		w.wantEffects("m")
		rows := testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE reason = 'conflict'`)
		if len(rows) != 2 {
			t.Fatalf("%d conflicts, want 2", len(rows))
		}
		w.act(w.store.Discard, rows...)
		w.wantEffects("m", "next")
		w.InTx(func(tx *sqlx.Tx) error {
			_, err := w.store.RequestReplay(w.ctx, tx, inboxstore.ReplayRequest{Consumer: consumer, Topic: topic, Again: true})
			return err
		})
		w.await(1, `SELECT count(*) FROM postroom.replay WHERE state = 'done'`)
		w.wantEffects("m", "next", "m", "next")
	})
}

type payment struct {
	Cents int `json:"cents"`
}

func (p payment) Validate() error {
	if p.Cents < 0 {
		return errBoom
	}
	return nil
}

var paymentType = &outbox.EventType[payment]{Name: "paid", Topic: topic, Version: 1}

// A padCodec never writes the same bytes twice.
type padCodec struct {
	away, hang atomic.Bool
	decodes    atomic.Int64
}

func (*padCodec) Encode(_ context.Context, _ outbox.Envelope, event any) ([]byte, error) {
	plain, err := json.Marshal(event)
	pad := make([]byte, len(plain))
	rand.Read(pad)
	subtle.XORBytes(plain, plain, pad)
	return append(pad, plain...), err
}

func (c *padCodec) Decode(ctx context.Context, _ outbox.Envelope, payload []byte, event any) error {
	if c.decodes.Add(1); ctx.Value(observedKey{}) == nil && c.hang.Swap(false) { // never in a handler
		<-ctx.Done()
		return ctx.Err()
	}
	if c.away.Load() {
		return errBoom
	}
	plain := make([]byte, len(payload)/2)
	subtle.XORBytes(plain, payload[:len(plain)], payload[len(plain):])
	return json.Unmarshal(plain, event)
}

type payments struct {
	*world
	*inboxtest.Consumer
	in    *inbox.Inbox
	codec padCodec
	fails failing
}

func newPayments(t *testing.T, f form) *payments {
	p := &payments{world: newWorld(t, 1)}
	in, cfg := p.bare(inbox.Config{Retry: quick, SharedCommit: f == "shared"}), inbox.EventConfig{Codec: &p.codec}
	h := func(ctx context.Context, tx *sqlx.Tx, e inbox.Event[payment]) error {
		e.Data.Cents++ // which must not change what the event is compared as
		return p.handler(p.fails.handle)(ctx, tx, e.Message)
	}
	if f != "batch" {
		inbox.HandleEvent(in, paymentType, h, cfg)
	} else {
		inbox.HandleEventBatch(in, paymentType, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Event[payment]) (err error) {
			for _, e := range batch {
				err = errors.Join(err, h(ctx, tx, e))
			}
			return err
		}, cfg)
	}
	p.in, p.Consumer = in, inboxtest.New(t, in)
	return p
}

func (p *payments) pay(id string, cents int) inbox.Outcome { return p.Deliver(p.message(id, cents)) }

func (p *payments) message(id string, cents int) outbox.Message {
	payload, err := p.codec.Encode(p.ctx, outbox.Envelope{}, payment{cents})
	testenv.Must(p.t, err)
	return outbox.Message{Topic: topic, Type: "paid", ID: id, Key: []byte(id[:1]), Payload: payload}
}

func TestIdentity_EncryptedRepeatIsADuplicate(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		p := newPayments(t, f)
		wantVerdicts(t, "applied", p.pay("a", 1))
		if n := p.codec.decodes.Load(); n != 1 {
			t.Errorf("one message was decoded %d times", n)
		}
		wantVerdicts(t, "duplicate conflict duplicate conflict", p.pay("a", 1), p.pay("a", 2), p.pay("a", 2), p.pay("a", 3))

		p.fails.Store("b1", errBoom)
		wantVerdicts(t, "retrying queued duplicate duplicate", p.pay("b1", 1), p.pay("b2", 1), p.pay("b1", 1), p.pay("b2", 1))

		wantVerdicts(t, "undecodable duplicate", p.pay("c", -1), p.pay("c", -1))
		fixed, _ := p.codec.Encode(p.ctx, outbox.Envelope{}, payment{1})
		p.fails.Clear()
		p.InTx(func(tx *sqlx.Tx) error {
			_, err := p.store.Correct(p.ctx, tx, p.awaitParked("c", "dead:undecodable"), fixed)
			return err
		})
		p.Retry()
		wantVerdicts(t, "duplicate", p.pay("c", -1))
		p.wantEffectSet("a", "b1", "b2", "c")
	})
}

func TestIdentity_IsDecidedOnceTheCodecWorks(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		p := newPayments(t, f)
		wantVerdicts(t, "applied", p.pay("a1", 1))
		p.codec.away.Store(true)
		wantVerdicts(t, "queued queued queued queued", p.pay("a1", 1), p.pay("a2", 1), p.pay("a3", 1), p.pay("a3", 1))
		wantVerdicts(t, "retrying", p.Retry()...)

		// The previous release would apply the repeat.
		tx := p.MustBegin()
		_, err := tx.Exec(p.SQL(`SELECT postroom.inbox_close(ARRAY[min(id)], 'applied') FROM postroom.parked`))
		if _ = tx.Rollback(); !strings.Contains(fmt.Sprint(err), "needs_newer_release") {
			t.Errorf("closing an undecided message: %v", err)
		}

		p.pay("a2", 2)
		p.pay("a2", 2)
		p.codec.away.Store(false)
		wantVerdicts(t, "duplicate applied applied duplicate conflict", p.Retry()...)
		p.act(p.store.Redrive, p.awaitParked("a2", "dead:conflict"))
		wantVerdicts(t, "applied duplicate", p.Retry()...)
		wantVerdicts(t, "duplicate duplicate duplicate", p.pay("a2", 1), p.pay("a2", 2), p.pay("a3", 1))
		p.wantEffects("a1", "a2", "a3", "a2")
		p.nothingParked()
	})
}

func TestIdentity_SlowCodecIsLeftToTheHandler(t *testing.T) {
	t.Parallel()
	p := newPayments(t, "single")
	p.codec.hang.Store(true)
	stop := p.work(p.in)
	p.await(1, `SELECT least(count(*), 1) FROM postroom.inbox_worker`)
	testenv.Must(t, p.in.Deliver(t.Context(), p.message("a", 1))) // without slack, since the limit must run out
	stop()
	p.wantEffects("a")
	p.codec.hang.Store(false)
	wantVerdicts(t, "duplicate conflict", p.pay("a", 1), p.pay("a", 2))
}

func TestIdentity_StoredContentNeedsTheSecret(t *testing.T) {
	t.Parallel()
	stored := func() int64 {
		p := newPayments(t, "single")
		p.pay("a", 1)
		return testenv.One[int64](p.Database, `SELECT fingerprint FROM postroom.inbox`)
	}
	if first, second := stored(), stored(); first == second {
		t.Errorf("two databases have the fingerprint %d, so it can be worked out from a guess", first)
	}
}

func TestIdentity_VersionsAreComparedUpgraded(t *testing.T) {
	t.Parallel()
	type euros struct{ Euros int }
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{})
	inbox.HandleEvent(in, &outbox.EventType[payment]{Name: "paid", Topic: topic, Version: 2, Older: outbox.Upgrade(
		&outbox.EventType[euros]{Name: "paid", Version: 1}, func(e *euros) (*payment, error) { return &payment{100 * e.Euros}, nil })},
		func(context.Context, *sqlx.Tx, inbox.Event[payment]) error { return nil })
	it := inboxtest.New(t, in)
	send := func(version int, payload string) inbox.Outcome {
		return it.Deliver(outbox.Message{Topic: topic, Type: "paid", ID: "m", Version: version, Payload: []byte(payload)})
	}
	wantVerdicts(t, "applied duplicate conflict conflict",
		send(1, `{"Euros":2}`), send(2, `{"cents":200}`), send(2, `{"cents":999}`), send(1, `{"Euros":2,"unknown":1}`))
}

func TestIdentity_FieldThatAnUpgradeCannotFillMakesNoConflict(t *testing.T) {
	t.Parallel()
	type (
		card struct{ Brand, Country string }
		v1   struct {
			Cents int
			Brand string
		}
		v2 struct {
			Cents int
			Card  card
			Tags  []string
			Note  string
		}
	)
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{})
	inbox.HandleEvent(in, &outbox.EventType[v2]{Name: "paid", Topic: topic, Version: 2, Older: outbox.Upgrade(
		&outbox.EventType[v1]{Name: "paid", Version: 1},
		func(e *v1) (*v2, error) {
			return &v2{Cents: e.Cents, Card: card{Brand: e.Brand}, Tags: []string{}}, nil
		})},
		func(context.Context, *sqlx.Tx, inbox.Event[v2]) error { return nil })
	it := inboxtest.New(t, in)
	for i, c := range []struct{ newer, want string }{
		{`{"Cents":5,"Card":{"Brand":"visa"},"Note":"gift"}`, "duplicate"},
		{`{"Cents":5,"Card":{"Brand":"visa","Country":"DE"}}`, "duplicate"},
		{`{"Cents":5,"Card":{"Brand":"visa"},"Tags":["a"]}`, "duplicate"},
		{`{"Cents":5,"Card":{"Brand":"visa"}}`, "duplicate"},
		{`{"Cents":6,"Card":{"Brand":"visa"}}`, "conflict"},
		{`{"Cents":5,"Card":{"Brand":"amex"},"Tags":[]}`, "conflict"},
	} {
		payloads := map[int]string{1: `{"Cents":5,"Brand":"visa"}`, 2: c.newer}
		for first := 1; first <= 2; first++ {
			send := func(version int) string {
				return verdict(it.Deliver(outbox.Message{Topic: topic, Type: "paid", ID: fmt.Sprint(i, first), Version: version, Payload: []byte(payloads[version])}))
			}
			if got := send(first) + " " + send(3-first); got != "applied "+c.want {
				t.Errorf("%s, with v%d first: got %s, want a %s", c.newer, first, got, c.want)
			}
		}
	}
}

// releasedClaim claims as the previous release does, and returns 0 for a duplicate, 1 for new and 2 for a conflict.
func (w *world) releasedClaim(id string, payload []byte, at *int64) int {
	return w.Int(`SELECT postroom.inbox_claim_bare($1, $2, '', '14 days', $3, $4, 1, $5)`,
		consumer, topic, hex.EncodeToString([]byte(id)), inboxstore.Digest([]byte("k"), "", payload), at)
}

func TestIdentity_EachReleaseKnowsTheOthersClaims(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	it := inboxtest.New(t, w.inbox(inbox.Config{Extract: inbox.ExtractCloudEvents}, nil))
	for _, releasedFirst := range []bool{true, false} {
		id := fmt.Sprint(releasedFirst)
		for _, c := range []struct {
			id      string
			record  inbox.Record
			payload []byte // as the previous release extracts it
		}{
			{id, record(id, "k", `{"b": 1, "a": 2}`, "ce_id", id, "ce_source", "/north"), []byte(`{"b": 1, "a": 2}`)},
			{"/a " + id, record("", "k", `{"source":"/a","id":"`+id+`"}`, "content-type", structured), nil},
		} {
			released, ours := 0, "applied"
			if releasedFirst {
				released, ours = w.releasedClaim(c.id, c.payload, nil)-1, "duplicate"
			}
			wantVerdicts(t, ours, it.DeliverRecord(c.record))
			if released != 0 || w.releasedClaim(c.id, c.payload, nil) != 0 || w.releasedClaim(c.id, []byte("other"), nil) != 2 {
				t.Errorf("the previous release misjudges %s", c.id)
			}
		}
		wantVerdicts(t, "conflict", it.DeliverRecord(record(id, "k", `{}`, "ce_id", id)))
		it.Discard(id)
	}
	w.want(1, `SELECT count(*) FROM postroom.effect WHERE id = '/a false' AND payload = ''`)
}

// purgeAll lets the retention pass.
func (w *world) purgeAll() {
	w.t.Helper()
	w.age(15 * day)
	stop := w.work(w.inbox(inbox.Config{}, nil))
	w.await(0, `SELECT count(*) FROM postroom.inbox`)
	stop()
}

func TestNoSilentExpiry_WhateverTheProducersClock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		header string
		stamp  time.Time
	}{
		"absent":       {},
		"zero":         {"1970-01-01T00:00:00Z", time.UnixMilli(0)},
		"negative":     {"1900-01-01T00:00:00Z", time.UnixMilli(-1)},
		"ahead":        {ago(-40 * day), time.Now()},
		"far ahead":    {"9999-12-31T23:59:59Z", time.Now()},
		"stamp ahead":  {"", time.Now().Add(4000 * day)},
		"stamp absurd": {"", time.UnixMilli(1<<63 - 1)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			odd := func(id string) inbox.Record {
				r := record(id, id, "", "ce_time", c.header)
				r.Timestamp = c.stamp
				return r
			}
			var fails failing
			fails.Store("discarded", errBoom)
			in := w.inbox(inbox.Config{Retry: once}, fails.handle)
			it := inboxtest.New(t, in)
			wantVerdicts(t, "applied attempts", it.DeliverRecord(odd("applied")), it.DeliverRecord(odd("discarded")))
			it.Discard("discarded")
			w.purgeAll()
			w.InTx(func(tx *sqlx.Tx) error {
				if _, err := in.Claim(w.ctx, tx, odd("applied")); !errors.Is(err, inbox.ErrTooOld) {
					t.Errorf("claiming it again: %v", err)
				}
				return nil
			})
			wantVerdicts(t, "too_old too_old applied applied", it.DeliverRecord(odd("applied")), it.DeliverRecord(odd("discarded")),
				it.DeliverRecord(odd("new")), it.DeliverRecord(record("healthy", "h", "", "ce_time", ago(0))))
		})
	}
}

func TestNoSilentExpiry_StoredTimeFarAheadAndImportedIDs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.inbox(inbox.Config{}, nil)
	w.releasedClaim("ahead", nil, new(time.Now().Add(4000*day).UnixMicro()))
	stop := w.work(in)
	w.await(1, `SELECT count(*) FROM postroom.inbox WHERE kept_from < now() + interval '1 minute'`)
	stop()
	_, err := in.Import(w.ctx, "imported")
	testenv.Must(t, err)
	w.purgeAll()
	it := inboxtest.New(t, in)
	// By now the time that was ahead looks true.
	wantVerdicts(t, "too_old too_old applied", it.DeliverRecord(record("ahead", "a", "", "ce_time", ago(-time.Minute))),
		it.DeliverRecord(record("imported", "i", "")), it.DeliverRecord(record("new", "n", "")))
}

func TestNoSilentExpiry_OffsetsOutlastRememberedIDs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	it := inboxtest.New(t, w.inbox(inbox.Config{}, nil))
	at := func(id string, partition int, offset int64) inbox.Outcome {
		r := record(id, id, "")
		r.Partition, r.Offset = partition, offset
		return it.DeliverRecord(r)
	}
	at("first", 0, 7)
	w.purgeAll()
	w.Do(`UPDATE postroom.inbox_scope SET purged_ids = purged_ids + 100000`)
	at("second", 0, 8)
	w.purgeAll()
	w.want(1, `SELECT count(*) FROM postroom.inbox_purged`)
	wantVerdicts(t, "too_old too_old applied applied", at("first", 0, 7), at("second", 0, 8), at("third", 0, 9), at("other", 1, 2))
}
