package inbox_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestNew_RefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	for want, cfg := range map[string]inbox.Config{
		"shorter than the retry window": {Retention: time.Hour},
		"Workers is -1":                 {Workers: -1},
		"DeadLetterTopic":               {DeadLetterTopic: "a b"},
		"MaxAttempts":                   {Retry: retry.Policy{MaxAttempts: -1}},
		"DrainTimeout":                  {DrainTimeout: time.Minute},
		"schema name":                   {Schema: "a;b"},
	} {
		_, err := inbox.New(w.DB, consumer, cfg)
		wantError(t, err, want)
	}
	_, err := inbox.New(w.DB, "", inbox.Config{})
	wantError(t, err, "needs a name")

	for want, register := range map[string]func(*inbox.Inbox){
		"no handler is registered": func(*inbox.Inbox) {},
		"the handler is nil":       func(in *inbox.Inbox) { in.HandleBatch(inbox.Route{}, nil) },
		"retry window":             func(in *inbox.Inbox) { in.Handle(inbox.Route{Retention: time.Minute}, w.handler(nil)) },
		"there already is one": func(in *inbox.Inbox) {
			in.Handle(inbox.Route{Type: "a"}, w.handler(nil))
			in.Handle(inbox.Route{Type: "a"}, w.handler(nil))
		},
	} {
		in := w.bare(inbox.Config{})
		register(in)
		wantError(t, in.Run(w.ctx, w.log), want)
		wantError(t, in.Process(w.ctx, record("m", "k", "")), want)
		in.Handle(inbox.Route{Type: "late"}, w.handler(nil))
		wantError(t, in.Work(w.ctx), "already in use")
	}
}

func TestRoute_MostSpecificWins(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{})
	for name, r := range map[string]inbox.Route{"both": {Topic: "a", Type: "x"}, "type": {Type: "y"}, "topic": {Topic: "a"}, "any": {}} {
		in.Handle(r, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			m.ID = name
			return w.handler(nil)(ctx, tx, m)
		})
	}
	w.work(in)
	for _, m := range []outbox.Message{{Topic: "a", Type: "x", ID: "1"}, {Topic: "a", Type: "y", ID: "2"}, {Topic: "a", ID: "3"}, {Topic: "b", Type: "x", ID: "4"}} {
		testenv.Must(t, in.Deliver(w.ctx, m))
	}
	w.wantEffects("both", "type", "topic", "any")
}

func TestProcess_NeedsAWorker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.inbox(inbox.Config{}, nil)
	if err := in.Process(w.ctx, record("m", "k", "")); !errors.Is(err, inbox.ErrNoWorker) {
		t.Fatalf("with no worker: %v", err)
	}
	w.wantEffects()
	w.work(w.inbox(inbox.Config{}, nil))
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	w.process(in, record("m", "k", ""))
	w.wantEffects("m")
}

func TestDeliver_DeduplicatesRetriesAndFailsFast(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	sent := outbox.Message{Topic: topic, ID: "hook", Type: "paid", Version: 2, ContentType: "text/plain", Payload: []byte("x"), Headers: map[string]string{"a": "b"}}
	in, proxy := w.through(inbox.Config{Retry: quick, Extract: inbox.ExtractDebezium}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.Type != "paid" || m.Version != 2 || m.ContentType != "text/plain" || m.Header("a") != "b" || m.Partition != -1 {
			t.Errorf("the handler got %+v", m)
		}
		if m.Attempt == 1 {
			return errBoom
		}
		return nil
	})
	w.work(in)
	testenv.Must(t, in.Deliver(w.ctx, sent))
	testenv.Must(t, in.Deliver(w.ctx, sent))
	w.wantEffects("hook")
	wantError(t, in.Deliver(w.ctx, outbox.Message{Topic: topic}), "no ID")
	proxy.Down()
	wantError(t, in.Deliver(w.ctx, sent), "consumer billing")
}

func TestRun_WaitsForTheSchemaAndLeavesNoHeartbeat(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.inbox(inbox.Config{}, nil)
	if probe(in, "/readyz") == http.StatusOK {
		t.Error("ready before Run")
	}
	w.Do(`ALTER TABLE postroom.migration RENAME TO hidden`)
	w.log.lost = 7
	w.log.send(record("m", "k", ""))
	stop := w.run(in)
	testenv.Eventually(t, "the advice to migrate", func() bool { return strings.Contains(probeBody(in), "postroom migrate up") })
	wantError(t, in.Work(w.ctx), "already running")
	w.Do(`ALTER TABLE postroom.hidden RENAME TO migration`)
	w.drain()
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker
		WHERE group_id = 'billing' AND topics = '{orders}' AND retention = '14 days' AND can_replay AND fault = ''`)
	w.want(7, `SELECT lost FROM postroom.inbox_gap`)
	stop()
	w.want(0, `SELECT count(*) FROM postroom.inbox_worker`)
	w.want(0, `SELECT count(*) FROM postroom.inbox_running`)
	if last := w.seen.progress[len(w.seen.progress)-1]; !last.Released || last.Next != 1 {
		t.Errorf("the last progress was %+v", last)
	}

	w.Do(`UPDATE postroom.migration SET oldest_client = 999`)
	wantError(t, in.Run(w.ctx, w.log), "upgrade Postroom")
}

// otherDriver hides that the driver is lib/pq, so that the claim goes with bound arguments.
func TestEffectOnce_WithAnotherDriver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	db := sqlx.NewDb(sql.OpenDB(otherDriver{w.Connector}), "postgres")
	t.Cleanup(func() { db.Close() })
	in, err := inbox.New(db, consumer, w.config(inbox.Config{SharedCommit: true}))
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, w.handler(nil))
	w.log.send(record("a", "k", ""), record("b", "k", "", "ce_time", ago(0)), record("a", "k", ""))
	w.run(in)
	w.drain()
	w.wantEffects("a", "b")
}

type otherDriver struct{ driver.Connector }

func (o otherDriver) Driver() driver.Driver            { return o }
func (o otherDriver) Open(string) (driver.Conn, error) { return nil, errors.ErrUnsupported }

func probeBody(in *inbox.Inbox) string {
	rec := httptest.NewRecorder()
	in.Probes().ServeHTTP(rec, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	return rec.Body.String()
}
