package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// A service is one schema with an outbox and a store.
type service struct {
	*testenv.Database
	t     *testing.T
	box   *outbox.Outbox
	store *once.Store
	admin *admin.Admin
}

func newService(t *testing.T) *service {
	s := &service{Database: testenv.DB(t), t: t}
	var errs [3]error
	s.box, errs[0] = outbox.New(outbox.Config{Schema: s.Schema})
	s.store, errs[1] = once.New(s.DB, s.onceConfig())
	s.admin, errs[2] = admin.New(s.DB, admin.Config{Schema: s.Schema})
	testenv.Must(t, errors.Join(errs[:]...))
	return s
}

func (s *service) onceConfig() once.Config {
	return once.Config{Schema: s.Schema, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(s.t)}
}

func (s *service) inbox(cfg inbox.Config) *inbox.Inbox {
	cfg.Schema, cfg.Logger = s.Schema, testenv.Logger(s.t)
	in, err := inbox.New(s.DB, "billing", cfg)
	testenv.Must(s.t, err)
	return in
}

// wantCarried checks the tenant, correlation id and causation id of the one enqueued message of a type.
func (s *service) wantCarried(eventType, want string) {
	s.t.Helper()
	got := testenv.All[string](s.Database, `SELECT concat(headers->>'tenant', '|', headers->>'correlation_id', '|', headers->>'causation_id')
		FROM postroom.outbox WHERE type = $1`, eventType)
	if !slices.Equal(got, []string{want}) {
		s.t.Errorf("%s carries %q, want %q", eventType, got, want)
	}
}

func carried(ctx context.Context) string {
	return outbox.Header(ctx, "tenant") + "|" + outbox.CorrelationID(ctx) + "|" + outbox.CausationID(ctx)
}

func typed(eventType string) outbox.Message { return outbox.Message{Topic: "next", Type: eventType} }

func placed(id string, headers ...string) outbox.Message {
	m := outbox.Message{Topic: "orders", Type: "placed", ID: id, Payload: []byte("{}"), Headers: map[string]string{}}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers[pair[0]] = pair[1]
	}
	return m
}

const tenantSQL = `SELECT coalesce(current_setting('app.tenant', true), '')`

func TestContext_ReachesCallsAndHooksInAnotherProcess(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"sqlx", "pgx"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			s, seen := newService(t), make(chan string, 10)
			spec := once.Spec[string, string]{Name: "charge", Call: func(ctx context.Context, _ once.Request[string]) (once.Result[string], error) {
				seen <- carried(ctx)
				return once.Result[string]{}, nil
			}}
			charge, err := once.Declare(s.store, spec)
			testenv.Must(t, err)
			handle := func(ctx context.Context, tx outbox.Tx, m inbox.Message) error {
				if m.Attempt == 1 {
					return errors.New("not yet")
				}
				own := typed("own")
				own.Headers = map[string]string{"tenant": "south"}
				return errors.Join(s.box.Enqueue(ctx, tx, typed("follow-up"), own), charge.Submit(ctx, tx, "k", "in"))
			}
			hook := func(ctx context.Context, tx outbox.Tx, setting string) error {
				seen <- carried(ctx) + " " + setting + " " + outbox.Header(ctx, "locale") + outbox.Header(ctx, "secret")
				return s.box.Enqueue(ctx, tx, typed("charged"))
			}
			var (
				it     *inboxtest.Consumer
				worker *once.Store
				cfg    = inbox.Config{Schema: s.Schema, Propagate: []string{"locale"}, Logger: testenv.Logger(t)}
			)
			if driver == "pgx" {
				pool := testenv.Pgx(t, s.URL)
				in, err := pgxinbox.New(pool, "billing", cfg)
				testenv.Must(t, err)
				in.Use(pgxinbox.Tenant(inbox.TenantConfig{}))
				in.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error { return handle(ctx, outbox.Pgx(tx), m) })
				it = inboxtest.New(t, in)
				worker, err = pgxonce.New(pool, s.onceConfig())
				testenv.Must(t, err)
				_, err = pgxonce.Declare(worker, spec, func(ctx context.Context, tx pgx.Tx, _ once.Outcome[string, string]) error {
					var setting string
					err := tx.QueryRow(ctx, tenantSQL).Scan(&setting)
					return errors.Join(err, hook(ctx, outbox.Pgx(tx), setting))
				})
				testenv.Must(t, err)
			} else {
				in := s.inbox(cfg)
				in.Use(inbox.Tenant(inbox.TenantConfig{}))
				in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error { return handle(ctx, tx, m) })
				it = inboxtest.New(t, in)
				worker, err = once.New(s.DB, s.onceConfig())
				testenv.Must(t, err)
				spec.OnResult = func(ctx context.Context, tx *sqlx.Tx, _ once.Outcome[string, string]) error {
					var setting string
					err := tx.GetContext(ctx, &setting, tenantSQL)
					return errors.Join(err, hook(ctx, tx, setting))
				}
				_, err = once.Declare(worker, spec)
				testenv.Must(t, err)
			}
			it.Deliver(placed("m1", "tenant", "north", "locale", "sv", "secret", "x", "correlation_id", "c1"))
			it.Retry()
			testenv.Go(t, func(ctx context.Context) error { return worker.Run(outbox.WithHeader(ctx, "tenant", "the worker's")) })
			for _, want := range []string{"north|c1|m1", "north|c1|m1 north sv"} {
				if got := testenv.Receive(t, "the call and the hook", seen); got != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
			testenv.Eventually(t, "the hook's commit", func() bool { return s.Int(`SELECT count(*) FROM postroom.outbox`) == 3 })
			s.wantCarried("follow-up", "north|c1|m1")
			s.wantCarried("own", "south|c1|m1")
			s.wantCarried("charged", "north|c1|m1")

			story, err := s.admin.Trace(t.Context(), admin.Search{Text: "c1"})
			testenv.Must(t, err)
			ids := map[string]bool{}
			for _, m := range story.Messages {
				ids[m.ID] = true
			}
			if len(ids) != 4 || !ids["m1"] || !slices.ContainsFunc(story.Cases, func(c admin.Case) bool { return c.Kind == admin.KindOperation }) {
				t.Errorf("the conversation is %+v, want four messages and the operation", story)
			}
			s.Do(`DELETE FROM postroom.outbox`)
			_, err = s.admin.Erase(t.Context(), admin.Subject{ID: "m1"}, admin.Intent{Who: "ann", Why: "asked"})
			if n := s.Int(`SELECT count(baggage) FROM postroom.operation`); err != nil || n != 0 {
				t.Errorf("erasing left the context of %d operations: %v", n, err)
			}
		})
	}
}

func TestContext_HookInAHandlerHasItsOwnTenantAndGivesItBack(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var seen []string
	note := func(ctx context.Context, tx *sqlx.Tx) error {
		var setting string
		err := tx.GetContext(ctx, &setting, tenantSQL)
		seen = append(seen, carried(ctx)+" "+setting)
		return err
	}
	charge, err := once.Declare(s.store, once.Spec[string, string]{Name: "charge",
		Call: func(context.Context, once.Request[string]) (once.Result[string], error) {
			return once.Result[string]{}, errors.New("no answer")
		},
		OnResult: func(ctx context.Context, tx *sqlx.Tx, _ once.Outcome[string, string]) error { return note(ctx, tx) }})
	testenv.Must(t, err)
	_, _ = charge.Do(inbox.TenantConfig{}.With(outbox.WithCorrelationID(t.Context(), "c1"), "north"), "k", "in") // it stays unknown
	in := s.inbox(inbox.Config{})
	in.Use(inbox.Tenant(inbox.TenantConfig{}))
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		return errors.Join(charge.Confirm(ctx, tx, "k", once.Result[string]{}), note(ctx, tx))
	})
	inboxtest.New(t, in).Deliver(placed("w1", "tenant", "south"))
	if want := []string{"north|c1| north", "south|w1|w1 south"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

func TestContext_BatchHandlerNamesItsCause(t *testing.T) {
	t.Parallel()
	s := newService(t)
	in := s.inbox(inbox.Config{Propagate: []string{"tenant"}})
	in.HandleBatch(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		named, other := inbox.WithCause(ctx, batch[0]), inbox.Message{ID: "m2"}
		return errors.Join(s.box.Enqueue(ctx, tx, typed("unnamed")), s.box.Enqueue(named, tx, typed("named")),
			s.box.Enqueue(inbox.WithCause(named, other), tx, typed("other")),
			s.box.Enqueue(once.WithTask(ctx, once.Task{Source: "m1"}), tx, typed("task")))
	})
	it := inboxtest.New(t, in)
	it.Deliver(placed("m1", "tenant", "north"))
	for eventType, want := range map[string]string{"unnamed": "||", "named": "north|m1|m1", "other": "|m2|m2", "task": "north|m1|m1"} {
		s.wantCarried(eventType, want)
	}
	if got := it.Deliver(placed("m1", "tenant", "south", "correlation_id", "c")); got.Result != inbox.Duplicate {
		t.Errorf("a copy with other headers was %s", got.Result)
	}
}

func TestContext_FromRequestsAndWebhooks(t *testing.T) {
	t.Parallel()
	s := newService(t)
	api, err := oncehttp.Idempotent(s.store, oncehttp.ServerConfig{Name: "api", Caller: func(*http.Request) string { return "ann" }, Propagate: []string{"tenant"}},
		func(_ http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
			return s.box.Enqueue(r.Context(), tx, typed("request"))
		})
	testenv.Must(t, err)
	in := s.inbox(inbox.Config{Propagate: []string{"tenant"}, TopicPrefix: "staging."})
	in.Handle(inbox.Route{Topic: "psp"}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		return s.box.Enqueue(ctx, tx, typed("webhook"))
	})
	testenv.Go(t, in.Work)
	hooks, err := oncehttp.NewWebhookReceiver(in, oncehttp.WebhookConfig{Source: "psp", Propagate: []string{"tenant"},
		Verify: func(http.Header, []byte) (string, error) { return "w1", nil }})
	testenv.Must(t, err)
	for _, h := range []http.Handler{api, hooks} {
		for tenant, refused := range map[string]bool{"north": false, strings.Repeat("x", 4097): true} {
			r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"type":"paid"}`)), httptest.NewRecorder()
			r.Header = http.Header{"Idempotency-Key": {"k"}, "X-Correlation-Id": {"c1"}, "Tenant": {tenant}}
			if h.ServeHTTP(w, r); (w.Code == http.StatusBadRequest) != refused {
				t.Errorf("tenant %q got %d %s", tenant, w.Code, w.Body)
			}
		}
	}
	s.wantCarried("request", "north|c1|")
	s.wantCarried("webhook", "north|c1|psp:w1")
}

func TestContext_IsBounded(t *testing.T) {
	t.Parallel()
	s := newService(t)
	ctx := outbox.WithCorrelationID(outbox.WithHeader(t.Context(), "tenant", "north"), "c1")
	s.InTx(func(tx *sqlx.Tx) error {
		full := typed("full")
		full.Payload = make([]byte, wire.DefaultMaxMessage-2*36-len(full.Type))
		for want, bad := range map[string]context.Context{
			"describes one message": outbox.WithHeader(ctx, wire.AfterHeader, "x"),
			"at most 4096":          outbox.WithHeader(ctx, "large", strings.Repeat("x", 4097)),
			"correlation id":        outbox.WithCorrelationID(ctx, "a\nb"),
		} {
			if err := s.box.Enqueue(bad, tx, typed("bad")); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		return s.box.Enqueue(outbox.WithHeader(ctx, "tenant", ""), tx, full) // only the ids may be left off
	})
	s.wantCarried("full", "||")
	for _, name := range []string{"", "ce_source", "CE_type", wire.Derived, wire.MessageID} {
		if _, err := inbox.New(s.DB, "c", inbox.Config{Propagate: []string{name}}); err == nil {
			t.Errorf("%q can be propagated", name)
		}
	}
}

func TestTrace_FindsAWholeConversationInClaims(t *testing.T) {
	t.Parallel()
	const id = "0199c82c-c000-7abc-8def-0123456789ab"
	s, want := newService(t), map[string]bool{id: true, "bare": true}
	in := s.inbox(inbox.Config{})
	in.Handle(inbox.Route{}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == "m0" {
			return retry.Permanent(errors.New("no price"))
		}
		return nil
	})
	it := inboxtest.New(t, in)
	it.Deliver(placed(id))
	it.Deliver(placed("stranger", "correlation_id", id[:35]+"c"))
	for i := range 60 {
		m := placed(fmt.Sprint("m", i), "correlation_id", id)
		want[m.ID] = it.Deliver(m).MessageID != ""
	}
	s.InTx(func(tx *sqlx.Tx) error {
		_, err := in.Claim(t.Context(), tx, inbox.Record{Topic: "orders",
			Headers: []inbox.Header{{Name: "message_id", Value: []byte("bare")}, {Name: "correlation_id", Value: []byte(id)}}})
		return err
	})
	check := func(search admin.Search, want map[string]bool, notes int) {
		t.Helper()
		story, err := s.admin.Trace(t.Context(), search)
		testenv.Must(t, err)
		got := map[string]bool{}
		for _, m := range story.Messages {
			got[m.ID] = true
		}
		if !maps.Equal(got, want) || len(story.Notes) != notes+1 { // one is that Kafka was not searched
			t.Errorf("%+v found %v, with notes %q", search, got, story.Notes)
		}
	}
	check(admin.Search{Text: id}, want, 0)
	s.Do(`DROP INDEX postroom.inbox_conversation`)
	check(admin.Search{Text: id, Thorough: true}, want, 0)
	check(admin.Search{Text: id}, map[string]bool{id: true}, 1)
}
