package once_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type payment struct {
	OrderID string `json:"order_id"`
	Cents   int64  `json:"cents"`
}

type (
	spec    = once.Spec[payment, string]
	request = once.Request[payment]
	result  = once.Result[string]
)

const key once.Key = "order:1:charge"

var pay = payment{"1", 500}

// A world is a database and a payment provider. Its times are long, and tests move the clock with pass,
// so that a slow machine changes nothing.
type world struct {
	t        *testing.T
	db       *testenv.Database
	provider *provider.Provider
	box      *outbox.Outbox
	admin    *oncestore.Store
}

func newWorld(t *testing.T, cfg provider.Config) *world {
	t.Parallel()
	return worldAt(t, testenv.DB(t), cfg)
}

func worldAt(t *testing.T, db *testenv.Database, cfg provider.Config) *world {
	p, err := provider.Start(cfg)
	testenv.Must(t, err)
	t.Cleanup(p.Close)
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	return &world{t, db, p, box, oncestore.New(db.Name, "oncall")}
}

func faults(f ...provider.Fault) provider.Config {
	return provider.Config{Faults: provider.Script(f...)}
}

func deduplicating(f ...provider.Fault) provider.Config {
	return provider.Config{Faults: provider.Script(f...), Deduplicate: true}
}

// Without keep-alives net/http never resends by itself.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func ask(ctx context.Context, method, url string, r request) (result, error) {
	body, _ := json.Marshal(r.Input)
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return result{}, err
	}
	req.Header.Set("Idempotency-Key", string(r.Key))
	resp, err := client.Do(req)
	if err != nil {
		return result{}, err
	}
	defer resp.Body.Close()
	var c provider.Charge
	if err := json.NewDecoder(resp.Body).Decode(&c); err != nil {
		return result{}, err
	}
	res := result{Value: "receipt " + c.ID, Reference: c.ID, Response: resp.Status}
	switch {
	case c.Status == provider.Pending:
		return res, once.ErrAccepted
	case c.Status == provider.Declined:
		return res, once.Rejected(errors.New("card declined"))
	case resp.StatusCode == http.StatusNotFound:
		return res, once.ErrNotFound
	}
	return res, retry.CheckResponse(resp)
}

func (w *world) call(ctx context.Context, r request) (result, error) {
	return ask(ctx, http.MethodPost, w.provider.URL+"/charges", r)
}

func (w *world) lookup(ctx context.Context, r request) (result, error) {
	return ask(ctx, http.MethodGet, w.provider.URL+"/charges?key="+url.QueryEscape(string(r.Key)), r)
}

func (w *world) notify(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
	topic := "paid"
	if o.Err != nil {
		topic = "failed"
	}
	return w.box.Enqueue(ctx, tx, outbox.Message{Topic: topic, Key: []byte(o.Key), Payload: []byte(o.Result.Value)})
}

// A process is one Store with the charge operation.
type process struct {
	*once.Operation[payment, string]
	w     *world
	store *once.Store
}

// process fills in what s leaves out.
func (w *world) process(s spec) *process { return w.processOn(w.db, once.Config{}, s) }

func (w *world) processOn(db *testenv.Database, cfg once.Config, s spec) *process {
	cfg.Schema, cfg.PollInterval, cfg.PurgeInterval = db.Schema, 20*time.Millisecond, 250*time.Millisecond
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(w.t)
	}
	store, err := once.New(db.DB, cfg)
	if testenv.OnPgx() && cfg.Reserved == nil {
		store, err = once.NewOn(db.Pool(), db.Pool(), cfg)
	}
	testenv.Must(w.t, err)
	s.Name, s.Owner, s.LookupWait = "charge", "payments", 5*time.Millisecond
	s.Retry = s.Retry.Or(retry.Policy{BaseWait: time.Millisecond, MaxWait: 10 * time.Millisecond})
	if s.Call == nil {
		s.Call = w.call
	}
	if s.OnResult == nil {
		s.OnResult = w.notify
	}
	if s.Workers == 0 {
		s.Workers = 2
	}
	op, err := once.Declare(store, s)
	testenv.Must(w.t, err)
	return &process{op, w, store}
}

func (p *process) run() (stop func()) { return testenv.Go(p.w.t, p.store.Run) }

func (p *process) submit(k once.Key, in payment) {
	p.w.t.Helper()
	p.w.db.InTx(func(tx *sqlx.Tx) error { return p.Submit(p.w.t.Context(), tx, k, in) })
}

// unresolved calls Do, which must have no result.
func (p *process) unresolved(want once.State) once.UnresolvedError {
	p.w.t.Helper()
	_, err := p.Do(p.w.t.Context(), key, pay)
	e, ok := errors.AsType[*once.UnresolvedError](err)
	if !ok || e.State != want {
		p.w.t.Fatalf("Do gave %v; want it unresolved and %s", err, want)
	}
	return *e
}

func (p *process) done() result {
	p.w.t.Helper()
	res, err := p.Do(p.w.t.Context(), key, pay)
	testenv.Must(p.w.t, err)
	return res
}

func (p *process) confirm(reference string) {
	p.w.t.Helper()
	p.w.db.InTx(func(tx *sqlx.Tx) error {
		return p.Confirm(p.w.t.Context(), tx, key, result{Value: "receipt " + reference, Reference: reference})
	})
}

func (p *process) reject(reference string) {
	p.w.t.Helper()
	p.w.db.InTx(func(tx *sqlx.Tx) error { return p.Reject(p.w.t.Context(), tx, key, reference, "card declined") })
}

// pass moves every operation d into the past.
func (w *world) pass(d time.Duration) {
	var set []string
	for _, c := range strings.Fields("next_at quiet_at dedup_until result_by deadline round_at task_created_at created_at changed_at expires_at") {
		set = append(set, c+" = "+c+" - $1::float8 * interval '1 second'")
	}
	w.db.Do(`UPDATE postroom.operation SET `+strings.Join(set, ", "), d.Seconds())
}

// pastAllowance is longer than the default timeout and allowance together.
const pastAllowance = 3 * time.Minute

// facts are what every scenario is judged by. Lists are joined by spaces.
type facts struct {
	Requests, Charges int
	State             string
	Messages          string // topics in the outbox
	Person            string // why a person is needed
}

func (w *world) facts() facts {
	f := testenv.One[facts](w.db, `SELECT
		(SELECT coalesce(string_agg(state, ' ' ORDER BY key), '') FROM postroom.operation) AS state,
		(SELECT coalesce(string_agg(topic, ' ' ORDER BY seq), '') FROM postroom.outbox) AS messages,
		(SELECT coalesce(string_agg(why, ' '), '') FROM (
			SELECT attention AS why FROM postroom.operation WHERE attention IS NOT NULL AND owner = 'payments'
			UNION ALL SELECT 'conflict' FROM postroom.operation_conflict WHERE decision IS NULL AND owner = 'payments') w) AS person`)
	for _, n := range w.provider.Requests() {
		f.Requests += n
	}
	for _, n := range w.provider.Charged() {
		f.Charges += n
	}
	return f
}

// is asserts the facts now.
func (w *world) is(want facts) {
	w.t.Helper()
	if got := w.facts(); got != want {
		w.t.Fatalf("got %+v, want %+v\nhistory: %v", got, want, w.history())
	}
}

// becomes waits for the facts, and stops early if there are more requests than there should ever be.
func (w *world) becomes(want facts) {
	w.t.Helper()
	start := time.Now()
	testenv.Eventually(w.t, "the expected facts", func() bool {
		got := w.facts()
		return got == want || got.Requests > want.Requests || time.Since(start) > testenv.Patience/3
	})
	w.is(want)
}

// rests is becomes, at a point where no worker has anything left to do, ever.
func (w *world) rests(want facts) {
	w.t.Helper()
	w.becomes(want)
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE next_at IS NOT NULL`)
	w.is(want)
}

func (w *world) until(query string, args ...any) {
	w.t.Helper()
	testenv.Eventually(w.t, query, func() bool { return w.db.Int(query, args...) > 0 })
}

func (w *world) untilNoted(cause string) {
	w.t.Helper()
	w.until(`SELECT count(*) FROM postroom.operation_event WHERE cause = $1`, cause)
}

func (w *world) history() []string {
	return testenv.All[string](w.db, `SELECT concat_ws(' ', to_state, actor, nullif(cause, '')) FROM postroom.operation_event ORDER BY id`)
}

func (w *world) historyIs(want ...string) {
	w.t.Helper()
	if got := w.history(); !reflect.DeepEqual(got, want) {
		w.t.Fatalf("history is\n%q, want\n%q", got, want)
	}
}

type action func(context.Context, oncestore.Tx, oncestore.Decision) error

func (w *world) try(a action) (err error) {
	w.db.InTx(func(tx *sqlx.Tx) error {
		err = a(w.t.Context(), tx, oncestore.Decision{Name: "charge", Key: string(key), Who: "oncall"})
		return nil
	})
	return err
}

func (w *world) decide(a action) {
	w.t.Helper()
	testenv.Must(w.t, w.try(a))
}

func (w *world) refused(a action, why string) {
	w.t.Helper()
	if err := w.try(a); !errors.Is(err, oncestore.ErrNotAllowed) || !strings.Contains(err.Error(), why) {
		w.t.Fatalf("got %v; want it refused with %q", err, why)
	}
}

func (w *world) resolve(r oncestore.Resolution) action {
	return func(ctx context.Context, tx oncestore.Tx, d oncestore.Decision) error {
		return w.admin.Resolve(ctx, tx, d, r)
	}
}

// A gate holds code at one point, as a paused process would be, deaf to its context.
type gate struct {
	t             *testing.T
	reached, open chan struct{}
}

func newGate(t *testing.T) *gate { return &gate{t, make(chan struct{}, 100), make(chan struct{})} }

func (g *gate) hold() {
	g.reached <- struct{}{}
	select {
	case <-g.open:
	case <-g.t.Context().Done():
	}
}

func (g *gate) await()   { testenv.Receive(g.t, "the gate to be reached", g.reached) }
func (g *gate) release() { close(g.open) }

// paused starts a Do that is held before or after its request, and never renews its lease of an hour.
// Resume lets it go on, and returns what it gave.
func (w *world) paused(afterSending bool, s spec) (resume func() error) {
	g, call := newGate(w.t), s.Call
	if call == nil {
		call = w.call
	}
	s.Call = func(_ context.Context, r request) (result, error) {
		if afterSending {
			defer g.hold()
		} else {
			g.hold()
		}
		return call(w.t.Context(), r)
	}
	p, errs := w.processOn(w.db, once.Config{Lease: time.Hour}, s), make(chan error, 1)
	go func() {
		defer close(errs)
		_, err := p.Do(w.t.Context(), key, pay)
		errs <- err
	}()
	w.t.Cleanup(func() { <-errs })
	g.await()
	return func() error {
		g.release()
		return testenv.Receive(w.t, "the paused worker", errs)
	}
}

const pastLease = 61 * time.Minute
