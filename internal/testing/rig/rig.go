// Package rig runs a relay, a consumer and a payment operation for tests of the operator's side.
//
// On a server that the tests started, each part logs in as a role with only the privileges that
// `postroom migrate grants` prints for its job. So every such test also shows that those are enough.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
)

// The names of the consumer, the event type and the operation.
const (
	Consumer  = "billing"
	Type      = "order.placed"
	Operation = "charge"
)

// poll is no shorter since, on a small machine, idle polls would take more time from other tests than they save this one.
const poll = 50 * time.Millisecond

// A Rig is one schema and one topic, with what has been started on them.
//
// The handler goes by the payload's first word. Until Fixed, "poison" fails for good and "flaky" fails
// and waits an hour. "pay KEY INPUT" runs the operation and waits for it. All else succeeds.
//
// The operation goes by its input's first word. Until Fixed, "lost" may have happened and "denied" fails for good.
type Rig struct {
	*testenv.Database
	Topic  string
	Kafka  *kafkaio.Client
	Charge *once.Operation[string, string]
	Fixed  atomic.Bool
	// Calls counts the operation's calls.
	Calls atomic.Int64

	t     testing.TB
	store *once.Store
	mu    sync.Mutex
	urls  map[string]string
	logMu sync.Mutex
	log   strings.Builder
	// These write for the test. A new connection costs more than a message does.
	enqueuer, submitter func() *sqlx.DB
}

// withRoles gives a schema a role for each job, since granting and revoking cost more than most tests do.
var withRoles = &testenv.Fixture{Prepare: func(t testing.TB, db *testenv.Database) {
	if Restricted() {
		for _, job := range grants.Jobs {
			NewRole(t, db, roleFor(db, job), job)
		}
	}
}}

func roleFor(db *testenv.Database, jobs ...string) string {
	return db.Schema + "_" + strings.Join(jobs, "_")
}

// New returns a rig whose topic takes messages of up to 20,000 bytes. Nothing runs yet.
// allowance is how long a call in doubt counts as in flight.
func New(t testing.TB, allowance time.Duration) *Rig {
	t.Helper()
	return NewIn(t, withRoles.DB(t), allowance)
}

// NewIn is [New] on a schema that the test made.
func NewIn(t testing.TB, db *testenv.Database, allowance time.Duration) *Rig {
	t.Helper()
	r := &Rig{Database: db, Topic: testenv.Name("topic"), t: t, urls: map[string]string{}}
	r.enqueuer = sync.OnceValue(func() *sqlx.DB { return r.As("enqueue") })
	r.submitter = sync.OnceValue(func() *sqlx.DB { return r.As("once") })
	testenv.CreateTopic(t, testenv.Kafka(t), r.Topic, 1, map[string]string{"max.message.bytes": "20000"})
	r.Do(`CREATE TABLE postroom.effect (n serial, what text NOT NULL);
		GRANT ALL ON postroom.effect, postroom.effect_n_seq TO PUBLIC`)
	var err error
	r.Kafka, err = kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(t)})
	testenv.Must(t, err)
	r.store, err = once.New(r.As("once"), once.Config{
		Schema: r.Schema, Reserved: r.As("once"), PollInterval: poll, PurgeInterval: 500 * time.Millisecond, Logger: r.Logger(),
	})
	testenv.Must(t, err)
	r.Charge, err = once.Declare(r.store, once.Spec[string, string]{
		Name: Operation, Owner: "payments", Call: r.call, Timeout: time.Second, Allowance: allowance,
	})
	testenv.Must(t, err)
	return r
}

// Logger fails the test on a refused privilege, which background work would only log.
func (r *Rig) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(watcher{r}, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

type watcher struct{ *Rig }

func (w watcher) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("permission denied")) {
		w.t.Errorf("a job lacks a privilege: %s", line)
	}
	w.logMu.Lock()
	defer w.logMu.Unlock()
	w.log.Write(line)
	return w.t.Output().Write(line)
}

// AwaitLog waits until a part has logged text.
func (r *Rig) AwaitLog(text string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the log has "+text, func() bool {
		r.logMu.Lock()
		defer r.logMu.Unlock()
		return strings.Contains(r.log.String(), text)
	})
}

// Restricted reports whether the rig uses roles of its own, which takes a superuser and logins without passwords.
func Restricted() bool {
	return os.Getenv("POSTROOM_DATABASE_URL") == "" && os.Getenv("POSTROOM_PGBOUNCER") == ""
}

// URLAs returns the address at which to log in for jobs.
func (r *Rig) URLAs(jobs ...string) string {
	r.t.Helper()
	if !Restricted() {
		return r.URL
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	role := roleFor(r.Database, jobs...)
	if r.urls[role] == "" {
		if r.Int(`SELECT count(*) FROM pg_roles WHERE rolname = $1`, role) == 0 {
			NewRole(r.t, r.Database, role, jobs...)
		}
		r.urls[role] = loginURL(r.t, r.Database, role)
	}
	return r.urls[role]
}

// NewRole makes a role with the privileges for jobs, and returns the address at which it logs in.
func NewRole(t testing.TB, db *testenv.Database, role string, jobs ...string) string {
	t.Helper()
	script, err := grants.Script(db.Name, role, jobs...)
	testenv.Must(t, err)
	db.Do(`CREATE ROLE "` + role + `" LOGIN; REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA ` + db.Name.Quoted() + ` FROM PUBLIC;` + script)
	return loginURL(t, db, role)
}

func loginURL(t testing.TB, db *testenv.Database, role string) string {
	t.Helper()
	u, err := url.Parse(db.URL)
	testenv.Must(t, err)
	u.User = url.User(role)
	return u.String()
}

// As returns a new pool for jobs.
func (r *Rig) As(jobs ...string) *sqlx.DB {
	r.t.Helper()
	db, err := pgio.Open(r.URLAs(jobs...), pgio.Config{})
	testenv.Must(r.t, err)
	r.t.Cleanup(func() { _ = db.Close() })
	return db
}

// Start runs the relay, the consumer and the operation's worker until the test ends.
func (r *Rig) Start() *Rig {
	r.t.Helper()
	r.StartRelay()
	r.StartConsumer(Consumer, inbox.Config{})
	r.StartWorker()
	return r
}

// StartRelay runs a relay that keeps the sent log.
func (r *Rig) StartRelay() (stop func()) {
	r.t.Helper()
	connector, err := pgio.NewConnector(r.URLAs("relay"), pgio.Config{})
	testenv.Must(r.t, err)
	publisher, err := r.Kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(r.t, err)
	running, err := relay.New(connector, publisher, relay.Config{Schema: r.Schema, Owner: "platform", SentLog: time.Hour, Logger: r.Logger()})
	testenv.Must(r.t, err)
	return testenv.Go(r.t, running.Run)
}

// StartWorker runs the operation's worker.
func (r *Rig) StartWorker() (stop func()) { return testenv.Go(r.t, r.store.Run) }

// Inbox returns a consumer that is not running.
func (r *Rig) Inbox(name string, cfg inbox.Config) *inbox.Inbox {
	r.t.Helper()
	cfg.Schema, cfg.Owner, cfg.PollInterval, cfg.Workers, cfg.Logger = r.Schema, "payments", poll, 2, r.Logger()
	cfg.BreakerKeys = -1
	if cfg.Retry.MaxAttempts == 0 {
		cfg.Retry = retry.Policy{MaxAttempts: 3, BaseWait: time.Hour, MaxWait: time.Hour, MaxElapsed: 24 * time.Hour}
	}
	in, err := inbox.New(r.As("consumer"), name, cfg)
	testenv.Must(r.t, err)
	in.Handle(inbox.Route{Topic: r.Topic, Type: Type}, r.handle)
	return in
}

// StartConsumer runs a consumer, in a group of its own.
func (r *Rig) StartConsumer(name string, cfg inbox.Config) (stop func()) {
	r.t.Helper()
	return r.Consume(name, r.Inbox(name, cfg))
}

// Consume runs in, whose name is name.
func (r *Rig) Consume(name string, in *inbox.Inbox) (stop func()) {
	source := r.Kafka.Source(kafkaio.SourceConfig{Group: r.Schema + "-" + name, RefreshInterval: 50 * time.Millisecond})
	return testenv.Go(r.t, func(ctx context.Context) error { return in.Run(ctx, source) })
}

func (r *Rig) handle(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	what := string(m.Payload)
	verb, rest, _ := strings.Cut(what, " ")
	switch broken := !r.Fixed.Load(); {
	case verb == "poison" && broken:
		return retry.Permanent(fmt.Errorf("no price for %q", rest))
	case verb == "flaky" && broken:
		return errors.New("the price list is away")
	case verb == "pay":
		key, input, _ := strings.Cut(rest, " ")
		result, err := r.Charge.Do(ctx, once.Key(key), input)
		if err != nil {
			return err
		}
		what = "paid " + key + " " + result.Value
	}
	if m.Replay {
		what = "replayed " + what
	}
	_, err := tx.ExecContext(ctx, r.SQL(`INSERT INTO postroom.effect (what) VALUES ($1)`), strings.ToValidUTF8(strings.ReplaceAll(what, "\x00", ""), "?"))
	return err
}

func (r *Rig) call(_ context.Context, req once.Request[string]) (once.Result[string], error) {
	r.Calls.Add(1)
	switch verb, _, _ := strings.Cut(req.Input, " "); {
	case verb == "lost" && !r.Fixed.Load():
		return once.Result[string]{}, errors.New("no answer about " + req.Input)
	case verb == "denied" && !r.Fixed.Load():
		return once.Result[string]{}, retry.Permanent(errors.New("no access for " + req.Input))
	}
	return once.Result[string]{Value: "ok", Reference: "ch_" + string(req.Key), Response: "charged " + req.Input}, nil
}

// Message returns a message of the rig's topic and type.
func (r *Rig) Message(id, key, payload string) outbox.Message {
	return outbox.Message{Topic: r.Topic, Type: Type, ID: id, Key: []byte(key), Payload: []byte(payload)}
}

// Send enqueues one message.
func (r *Rig) Send(id, key, payload string) {
	r.t.Helper()
	r.Enqueue(r.Message(id, key, payload))
}

// Enqueue commits messages together.
func (r *Rig) Enqueue(messages ...outbox.Message) {
	r.t.Helper()
	box, err := outbox.New(outbox.Config{Schema: r.Schema})
	testenv.Must(r.t, err)
	testenv.Must(r.t, pgtx.Run(r.t.Context(), r.enqueuer(), func(tx *sqlx.Tx) error { return box.Enqueue(r.t.Context(), tx, messages...) }))
}

// Submit asks for the operation, outside any message.
func (r *Rig) Submit(key, input string) (err error) {
	r.t.Helper()
	testenv.Must(r.t, pgtx.Run(r.t.Context(), r.submitter(), func(tx *sqlx.Tx) error {
		err = r.Charge.Submit(r.t.Context(), tx, once.Key(key), input)
		return nil // a conflict's record commits too
	}))
	return err
}

// Effects returns what the handlers have written, in order.
func (r *Rig) Effects() []string {
	r.t.Helper()
	return testenv.All[string](r.Database, `SELECT what FROM postroom.effect ORDER BY n`)
}

// AwaitEffects waits for as many effects as want has, and fails the test unless they are those, in order.
func (r *Rig) AwaitEffects(want ...string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("the effects are %q", want), func() bool { return len(r.Effects()) >= len(want) })
	if got := r.Effects(); !slices.Equal(got, want) {
		r.t.Fatalf("the effects are %q, want %q", got, want)
	}
}

// Await waits until rows, such as "parked WHERE state = 'dead'", number n.
func (r *Rig) Await(n int, rows string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint(n, " in ", rows), func() bool { return r.Int(`SELECT count(*) FROM postroom.`+rows) == n })
}

// TooLarge returns a payload that starts with s, and that the topic refuses.
func TooLarge(s string) string { return s + strings.Repeat(".", 30_000) }
