package inbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func TestMiddleware_WrapsEveryHandlerInOrder(t *testing.T) {
	t.Parallel()
	var (
		in    = newWorld(t, 1).bare(inbox.Config{Retry: slow})
		calls []string
	)
	named := func(name string) func(inbox.Handler) inbox.Handler {
		return func(next inbox.Handler) inbox.Handler {
			return func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
				if calls = append(calls, name); name == "last" && m.Attempt == 1 {
					return errBoom
				}
				m.Payload = bytes.ToUpper(m.Payload)
				return next(ctx, tx, m)
			}
		}
	}
	note := func(got string) error {
		calls = append(calls, got)
		return nil
	}
	in.Use(named("first"))
	in.Handle(inbox.Route{Type: "plain"}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error { return note(string(m.Payload)) })
	in.HandleBatch(inbox.Route{Type: "batch"}, func(_ context.Context, _ *sqlx.Tx, b []inbox.Message) error { return note(string(b[0].Payload)) })
	event.On(in, &outbox.EventType[string]{Name: "typed", Version: 1}, func(_ context.Context, _ *sqlx.Tx, e *string) error { return note(`"` + *e + `"`) })
	in.UseBatch(func(next inbox.BatchHandler) inbox.BatchHandler {
		return func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
			calls = append(calls, "middle")
			return next(ctx, tx, batch)
		}
	})
	in.Use(named("last"))

	it := inboxtest.New(t, in)
	for _, kind := range []string{"plain", "batch", "typed"} {
		calls = nil
		it.Deliver(outbox.Message{Topic: topic, Type: kind, Payload: []byte(`"x"`)})
		it.Retry()
		if got, want := strings.Join(calls, " "), `first middle last first middle last "X"`; got != want {
			t.Errorf("%s: the calls were %s, want %s", kind, got, want)
		}
	}
}

func TestMiddleware_FaultyUseIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	for want, use := range map[string]func(*inbox.Inbox){
		"nil handler":    func(in *inbox.Inbox) { in.Use(func(inbox.Handler) inbox.Handler { return nil }) },
		"panicked":       func(in *inbox.Inbox) { in.Use(nil) },
		"with a dot":     func(in *inbox.Inbox) { in.Use(inbox.Tenant(inbox.TenantConfig{Setting: "role"})) },
		"call Use first": func(in *inbox.Inbox) { _ = in.Process(w.ctx, inbox.Record{}); in.Use(inbox.Logging(nil)) },
	} {
		in := w.inbox(inbox.Config{}, nil)
		use(in)
		if err := in.Work(w.ctx); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestMiddleware_UseBatchKeepsBatches(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("a", "k", "{}"), record("b", "k", "{}"), record("c", "k", "{}"))
	in, sizes := w.inboxIn("batch", inbox.Config{}, nil), make(chan int, 3)
	in.UseBatch(func(next inbox.BatchHandler) inbox.BatchHandler {
		return func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
			sizes <- len(batch)
			return next(ctx, tx, batch)
		}
	})
	w.run(in)
	w.wantEffects("a", "b", "c")
	if n := <-sizes; n == 1 && <-sizes == 1 {
		t.Error("the messages came one by one")
	}
}

func TestTenant_NeverReachesTheNextMessage(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w, role := tenantWorld(t)
		w.Do(fmt.Sprintf(`GRANT USAGE ON SCHEMA %s TO %s; GRANT INSERT ON postroom.effect TO %[2]s;
			ALTER TABLE postroom.effect ENABLE ROW LEVEL SECURITY;
			CREATE POLICY own ON postroom.effect USING (starts_with(id, current_setting('app.tenant')))`, w.Name.Quoted(), role))
		w.log.send(record("north1", "k", "{}", "tenant", "north"), record("south1", "k", "{}", "tenant", "south"),
			record("nobody", "other", "{}"), record("north2", "k", "{}", "tenant", "north"))
		in := w.inboxIn(f, inbox.Config{Workers: 1}, nil)
		in.Use(func(next inbox.Handler) inbox.Handler {
			return func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
				var inherited string
				if err := tx.Get(&inherited, `SELECT concat(NULLIF(current_setting('role'), 'none'), current_setting('app.tenant', true))`); err != nil || inherited != "" {
					t.Errorf("%s inherited %q, %v", m.ID, inherited, err)
				}
				return next(ctx, tx, m)
			}
		}, inbox.Tenant(inbox.TenantConfig{Role: role}))
		w.run(in)
		w.wantEffects("north1", "south1", "north2")
		w.awaitParked("nobody", "dead:permanent")
		w.want(3, `SELECT count(*) FROM postroom.noted WHERE role = $1 AND tenant = left(id, 5)`, role)
	})
}

func TestLogging(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	in := newWorld(t, 1).inbox(inbox.Config{}, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
		inbox.Logger(ctx).Info("billed")
		return nil
	})
	in.Use(inbox.Logging(slog.New(slog.NewTextHandler(&out, nil))))
	inboxtest.New(t, in).Deliver(outbox.Message{Topic: topic, ID: "a", Type: "placed", Key: []byte("secret"), Payload: []byte("secret")})
	if want := "msg=billed consumer=billing message_id=a topic=orders type=placed attempt=1\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("the log is %q, want %q", out.String(), want)
	}
}

// A namedObserver panics if it has no name.
type namedObserver struct {
	inbox.Observer
	name  string
	mu    *sync.Mutex
	heard *[]string
}

func (o namedObserver) hear(what string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	*o.heard = append(*o.heard, o.name[:1]+" "+what)
}

func (o namedObserver) Handle(ctx context.Context, _ inbox.Call) (context.Context, func(error)) {
	o.hear(fmt.Sprint("after ", ctx.Value(observedKey{})))
	return context.WithValue(ctx, observedKey{}, o.name), func(error) { o.hear("done") }
}

func (o namedObserver) Settled(inbox.Outcome) { o.hear("settled") }

func TestObservers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var (
		mu    sync.Mutex
		heard []string
	)
	named := func(name string) inbox.Observer { return namedObserver{nil, name, &mu, &heard} }
	in, err := inbox.New(w.DB, consumer, inbox.Config{Schema: w.Schema, Observer: inbox.Observers(named("a"), nil, named(""), named("b"))})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, w.handler(nil))
	inboxtest.New(t, in).Deliver(outbox.Message{Topic: topic})
	if want := []string{"a after <nil>", "b after a", "b done", "a done", "a settled", "b settled"}; !slices.Equal(heard, want) {
		t.Errorf("they heard %q, want %q", heard, want)
	}
}
