package inboxtest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire/fixture"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAsInTheManual(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t).DB
	// snippet: test
	box := outboxtest.New(t, db.DB) // a migrated schema for this test alone
	in, err := inbox.New(db, "billing", inbox.Config{Schema: box.Schema})
	if err != nil {
		t.Fatal(err)
	}
	in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		return box.Enqueue(ctx, tx, outbox.Message{Topic: "invoices", Key: m.Key})
	})

	billing := inboxtest.New(t, in)
	billing.Attack(outbox.Message{Topic: "orders", Key: []byte("ORD-1042")}, func() int { return len(box.Messages()) })
	// snippet: end
}

func newInbox(t *testing.T, cfg inbox.Config, h inbox.Handler) (*inbox.Inbox, *testenv.Database) {
	db := testenv.DB(t)
	cfg.Schema, cfg.Logger = db.Schema, testenv.Logger(t)
	in, err := inbox.New(db.DB, "billing", cfg)
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: "orders"}, h)
	return in, db
}

// fatal returns the message with which test fails, or "".
func fatal(t *testing.T, test func(testing.TB)) string {
	r, done := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(r)
	}()
	<-done
	return r.message
}

type recorder struct {
	testing.TB
	message string
}

func (r *recorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }
func (r *recorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAttack_CatchesFaultyHandlers(t *testing.T) {
	t.Parallel()
	var sent atomic.Int64
	in, _ := newInbox(t, inbox.Config{}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		switch m.Type {
		case "email":
			sent.Add(1)
		case "fail":
			return errors.New("no such customer")
		}
		return nil
	})
	for kind, want := range map[string]string{"email": "2 effects, want 1; 1 outlived a rollback", "nothing": "0 effects", "fail": "no such customer"} {
		got := fatal(t, func(t testing.TB) {
			inboxtest.New(t, in).Attack(outbox.Message{Topic: "orders", Type: kind}, func() int { return int(sent.Load()) })
		})
		if !strings.Contains(got, want) {
			t.Errorf("%s: the attack said %q, want %q", kind, got, want)
		}
	}
}

func TestRetry_DoesNotSleep(t *testing.T) {
	t.Parallel()
	broken := true
	in, _ := newInbox(t, inbox.Config{Retry: retry.Policy{MaxAttempts: 3, BaseWait: time.Hour, MaxWait: time.Hour}},
		func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
			if broken || m.ID == "b" {
				return errors.New("boom")
			}
			return nil
		})
	c := inboxtest.New(t, in)
	want := func(outcomes []inbox.Outcome, results ...inbox.Result) {
		t.Helper()
		if !slices.EqualFunc(outcomes, results, func(o inbox.Outcome, r inbox.Result) bool { return o.Result == r }) {
			t.Fatalf("got %+v, want %v", outcomes, results)
		}
	}
	deliver := func(id string) inbox.Outcome {
		return c.Deliver(outbox.Message{Topic: "orders", ID: id, Key: []byte("k")})
	}
	want([]inbox.Outcome{deliver("a"), deliver("b"), deliver("c"), deliver("a")}, inbox.Retrying, inbox.Queued, inbox.Queued, inbox.Duplicate)
	want(c.Retry(), inbox.Retrying)
	want(c.Retry(), inbox.Dead)
	want(c.Retry())
	if got := c.Parked(); len(got) != 3 || got[0] != (inboxtest.Parked{MessageID: "a", State: inbox.Dead, Reason: "attempts", Attempts: 3, Error: "boom"}) {
		t.Fatalf("parked: %+v", got)
	}
	broken = false
	c.Redrive("a")
	want(c.Retry(), inbox.Applied, inbox.Retrying)
	c.Discard("b")
	want(c.Retry(), inbox.Applied)
	want([]inbox.Outcome{c.DeliverRecord(inbox.Record{Topic: "orders"}), c.DeliverRecord(inbox.Record{Topic: "orders"})}, inbox.Dead, inbox.Dead)
}

func TestReplay_ExportedFixture(t *testing.T) {
	t.Parallel()
	refuse := func(context.Context, *sqlx.Tx, inbox.Message) error { return retry.Permanent(errors.New("no stock")) }
	in, db := newInbox(t, inbox.Config{}, refuse)
	sent := outbox.Message{Topic: "orders", Key: []byte{0xff, 0}, Payload: []byte(`{"n":1}`), Deadline: time.Now().Add(-time.Hour)}
	inboxtest.New(t, in).Deliver(sent)
	var f fixture.Fixture
	db.InTx(func(tx *sqlx.Tx) (err error) {
		f, err = inboxstore.New(db.Name).Fixture(t.Context(), tx, 1)
		return err
	})
	replay := func(h inbox.Handler) string {
		data, err := json.Marshal(f)
		testenv.Must(t, err)
		path := filepath.Join(t.TempDir(), "order.json")
		testenv.Must(t, os.WriteFile(path, append([]byte("\ufeff"), data...), 0o600)) // as some editors save it
		in, _ := newInbox(t, inbox.Config{}, h)
		return fatal(t, func(t testing.TB) { inboxtest.New(t, in).DeliverFixture(path) })
	}
	if got := replay(refuse); !strings.Contains(got, "expects applied, but the message was dead (permanent): no stock") {
		t.Errorf("with the faulty handler: %q", got)
	}
	if got := replay(func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if !slices.Equal(m.Key, sent.Key) || !slices.Equal(m.Payload, sent.Payload) {
			return errors.New("the bytes changed")
		}
		return nil
	}); got != "" {
		t.Errorf("with the fixed handler: %q", got)
	}
	f.Expect = fixture.Expect{Outcome: fixture.Dead, Reason: "permanent"}
	if got := replay(refuse); got != "" {
		t.Errorf("expecting a dead letter: %q", got)
	}
}
