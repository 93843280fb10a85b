package inbox_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) {
	if os.Getenv(crashEnv) != "" {
		crashingConsumer()
	}
	testenv.Main(m)
}

const (
	topic    = "orders"
	consumer = "billing"
)

var errBoom = errors.New("boom")

// quick retries at once and for ever, as far as a test can tell. slow parks a failure until it is redriven.
var (
	quick = retry.Policy{MaxAttempts: 100_000, BaseWait: 2 * time.Millisecond, MaxWait: 20 * time.Millisecond}
	slow  = retry.Policy{BaseWait: time.Hour, MaxWait: time.Hour}
	once  = retry.Policy{MaxAttempts: 1}
)

// A world is a schema with a table of effects, and a topic in memory.
type world struct {
	*testenv.Database
	t     testing.TB
	ctx   context.Context
	store *inboxstore.Store
	log   *memLog
	seen  *observer
	// effectSQL has no unique constraint behind it, so a repeat shows.
	effectSQL string
}

func newWorld(t testing.TB, partitions int) *world { return worldIn(t, testenv.DB(t), partitions) }

func worldIn(t testing.TB, db *testenv.Database, partitions int) *world {
	db.Do(`CREATE TABLE postroom.effect (n bigint GENERATED ALWAYS AS IDENTITY, id text NOT NULL, key bytea, payload bytea)`)
	return &world{Database: db, t: t, ctx: testenv.Context(t), store: inboxstore.New(db.Name), log: newMemLog(partitions), seen: &observer{},
		effectSQL: db.SQL(`INSERT INTO postroom.effect (id, key, payload) VALUES ($1, $2, $3)`)}
}

func (w *world) config(cfg inbox.Config) inbox.Config {
	cfg.Schema, cfg.Observer = w.Schema, w.seen
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 25*time.Millisecond)
	cfg.Workers = cmp.Or(cfg.Workers, 3)
	cfg.Timeout = cmp.Or(cfg.Timeout, testenv.Patience)
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(w.t)
	}
	return cfg
}

// bare returns a replica without handlers.
func (w *world) bare(cfg inbox.Config) *inbox.Inbox {
	w.t.Helper()
	in, err := inbox.NewOn[*sqlx.Tx](w.Pool(), consumer, w.config(cfg))
	testenv.Must(w.t, err)
	return in
}

// inbox returns a replica that writes an effect for each message, and then returns what after does.
func (w *world) inbox(cfg inbox.Config, after inbox.Handler) *inbox.Inbox {
	in := w.bare(cfg)
	in.Handle(inbox.Route{Topic: topic}, w.handler(after))
	return in
}

func (w *world) handler(after inbox.Handler) inbox.Handler {
	return func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if _, err := tx.ExecContext(ctx, w.effectSQL, m.ID, m.Key, m.Payload); err != nil || after == nil {
			return err
		}
		return after(ctx, tx, m)
	}
}

// A form is one of the three ways to handle messages, which must all give the same guarantees.
type form string

func inEachForm(t *testing.T, test func(*testing.T, form)) {
	t.Parallel()
	for _, f := range []form{"single", "shared", "batch"} {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}

func (w *world) inboxIn(f form, cfg inbox.Config, after inbox.Handler) *inbox.Inbox {
	if cfg.SharedCommit = f == "shared"; f != "batch" {
		return w.inbox(cfg, after)
	}
	in, h := w.bare(cfg), w.handler(after)
	in.HandleBatch(inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		for _, m := range batch {
			if err := h(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	})
	return in
}

func (w *world) run(in *inbox.Inbox) (stop func()) {
	return testenv.Go(w.t, func(ctx context.Context) error { return in.Run(ctx, w.log) })
}

// runWithoutSlack is for a test in which a brief limit must run out.
func (w *world) runWithoutSlack(in *inbox.Inbox) (stop func()) {
	return testenv.Go(w.t, func(ctx context.Context) error { return in.Run(wait.WithSlack(ctx, 0), w.log) })
}

func (w *world) work(in *inbox.Inbox) (stop func()) { return testenv.Go(w.t, in.Work) }

func (w *world) process(in *inbox.Inbox, records ...inbox.Record) {
	w.t.Helper()
	for _, r := range records {
		testenv.Must(w.t, in.Process(w.ctx, r))
	}
}

// drain waits until every offset is committed.
func (w *world) drain() {
	w.t.Helper()
	testenv.Eventually(w.t, "all offsets to be committed", w.log.drained)
}

func (w *world) effects() []string {
	return testenv.All[string](w.Database, `SELECT id FROM postroom.effect ORDER BY n`)
}

// wantEffects waits for as many effects as ids, and requires them in that order.
func (w *world) wantEffects(ids ...string) {
	w.t.Helper()
	w.await(len(ids), `SELECT least(count(*), $1) FROM postroom.effect`, len(ids))
	if got := w.effects(); !slices.Equal(got, ids) {
		w.t.Fatalf("effects are %q, want %q", got, ids)
	}
}

// wantEffectSet is wantEffects in any order.
func (w *world) wantEffectSet(ids ...string) {
	w.t.Helper()
	w.await(len(ids), `SELECT least(count(*), $1) FROM postroom.effect`, len(ids))
	if got, want := slices.Sorted(slices.Values(w.effects())), slices.Sorted(slices.Values(ids)); !slices.Equal(got, want) {
		w.t.Fatalf("effects are %q, want %q", got, want)
	}
}

func (w *world) await(n int, query string, args ...any) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprintf("%d from %s %v", n, query, args), func() bool { return w.Int(query, args...) == n })
}

func (w *world) want(n int, query string, args ...any) {
	w.t.Helper()
	if got := w.Int(query, args...); got != n {
		w.t.Fatalf("%s %v gives %d, want %d", query, args, got, n)
	}
}

// awaitParked waits for a message to be in a state, such as "queued" or "dead:attempts", and returns its row's id.
func (w *world) awaitParked(id, state string) (row int64) {
	w.t.Helper()
	testenv.Eventually(w.t, id+" to be "+state, func() bool {
		row = testenv.One[int64](w.Database, `SELECT coalesce(max(id), 0) FROM postroom.parked
			WHERE message_id = $1 AND state || CASE WHEN state = 'dead' THEN ':' || reason ELSE '' END = $2`, id, state)
		return row != 0
	})
	return row
}

func (w *world) awaitFault(text string) {
	w.t.Helper()
	w.await(1, `SELECT least(count(*), 1) FROM postroom.inbox_worker WHERE strpos(fault, $1) > 0`, text)
}

func (w *world) nothingParked() {
	w.t.Helper()
	w.await(0, `SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL`)
	w.want(0, `SELECT count(*) FROM postroom.inbox_key`)
	w.want(0, `SELECT count(*) FROM postroom.inbox WHERE kept_from = 'infinity'`)
}

type action func(context.Context, *sqlx.Tx, ...int64) (inboxstore.Change, error)

// act does what an operator would to parked rows.
func (w *world) act(do action, rows ...int64) (c inboxstore.Change) {
	w.t.Helper()
	w.InTx(func(tx *sqlx.Tx) (err error) {
		c, err = do(w.ctx, tx, rows...)
		return err
	})
	return c
}

// age makes the claims as old as if they had been handled that long ago.
func (w *world) age(d time.Duration) {
	w.Do(`UPDATE postroom.inbox SET kept_from = kept_from - $1::float8 * interval '1 second'`, d.Seconds())
}

// record makes what the relay would send. An empty key is none; headers come in pairs.
func record(id, key, payload string, headers ...string) inbox.Record {
	r := inbox.Record{Topic: topic, Payload: []byte(payload), Headers: []inbox.Header{{Name: "message_id", Value: []byte(id)}}}
	if key != "" {
		r.Key = []byte(key)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, inbox.Header{Name: headers[i], Value: []byte(headers[i+1])})
	}
	return r
}

func ago(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339Nano) }

// failing is a switch for each message id.
type failing struct{ sync.Map }

func (f *failing) handle(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
	if err, ok := f.Load(m.ID); ok {
		return err.(error)
	}
	return nil
}

func probe(in *inbox.Inbox, path string) int {
	rec := httptest.NewRecorder()
	in.Probes().ServeHTTP(rec, httptest.NewRequest(http.MethodGet, path, nil))
	return rec.Code
}

type observer struct {
	mu       sync.Mutex
	outcomes []inbox.Outcome
	progress []inbox.Progress
}

type observedKey struct{}

func (o *observer) Handle(ctx context.Context, call inbox.Call) (context.Context, func(error)) {
	return context.WithValue(ctx, observedKey{}, call.Consumer), nil
}

func (o *observer) Settled(out inbox.Outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outcomes = append(o.outcomes, out)
}

func (o *observer) Progress(p inbox.Progress) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.progress = append(o.progress, p)
}

func (o *observer) count(r inbox.Result) (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, out := range o.outcomes {
		if out.Result == r {
			n++
		}
	}
	return n
}

// A memLog is a topic with one group's offsets. Each Consume owns every partition, from the committed
// offset on, so two at once are owners that overlap.
type memLog struct {
	mu        sync.Mutex
	records   [][]transport.Record
	committed []int64
	marks     map[int]string
	fetched   int
	lost      int64
	page      int
	grown     chan struct{}
	// onCommit and onRead may fail those calls.
	onCommit func(partition int, next int64) error
	onRead   func(context.Context, transport.Span) error
}

func newMemLog(partitions int) *memLog {
	return &memLog{records: make([][]transport.Record, partitions), committed: make([]int64, partitions), marks: map[int]string{}, page: 50, grown: make(chan struct{})}
}

func (l *memLog) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

// send appends records, all at one instant, to the partitions of their keys.
func (l *memLog) send(records ...inbox.Record) { l.sendTo(-1, records...) }

func (l *memLog) sendTo(partition int, records ...inbox.Record) {
	l.locked(func() {
		for _, r := range records {
			if r.Partition = partition; partition < 0 {
				h := fnv.New32a()
				h.Write(r.Key)
				r.Partition = int(h.Sum32() % uint32(len(l.records)))
			}
			r.Offset = int64(len(l.records[r.Partition]))
			l.records[r.Partition] = append(l.records[r.Partition], transport.Record(r))
		}
		close(l.grown)
		l.grown = make(chan struct{})
	})
}

func (l *memLog) drained() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, records := range l.records {
		if l.committed[p] != int64(len(records)) {
			return false
		}
	}
	return true
}

func (l *memLog) offset(partition int) (next int64) {
	l.locked(func() { next = l.committed[partition] })
	return next
}

func (l *memLog) rewind() { l.locked(func() { clear(l.committed); clear(l.marks) }) }

func (l *memLog) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	sub.Report(sub.Consumer, nil)
	var wg sync.WaitGroup
	for p := range len(l.records) {
		wg.Go(func() {
			// It pauses as kafkaio does. Or two owners would take the stored position from each other before either had moved it.
			for pause := (wait.Backoff{Min: 25 * time.Millisecond, Max: time.Second}); ctx.Err() == nil; pause.Sleep(ctx) {
				work(ctx, &memPartition{log: l, number: p})
			}
		})
	}
	wg.Wait()
	return nil
}

func (l *memLog) Bounds(_ context.Context, name string, from, to time.Time) (spans []transport.Span, _ error) {
	if name != topic {
		return nil, errors.New("no such topic")
	}
	l.locked(func() {
		for p, records := range l.records {
			s := transport.Span{Topic: topic, Partition: p}
			for _, r := range records {
				if r.Timestamp.Before(from) {
					s.From++
				}
				if to.IsZero() || r.Timestamp.Before(to) {
					s.To++
				}
			}
			spans = append(spans, s)
		}
	})
	return spans, nil
}

func (l *memLog) Read(ctx context.Context, s transport.Span) (got transport.Fetched, err error) {
	if l.onRead != nil {
		if err := l.onRead(ctx, s); err != nil {
			return got, err
		}
	}
	l.locked(func() {
		got.Next = min(s.To, s.From+int64(l.page))
		got.Records = l.records[s.Partition][s.From:got.Next]
	})
	return got, nil
}

type memPartition struct {
	log    *memLog
	number int
	next   int64
}

func (p *memPartition) Topic() string { return topic }
func (p *memPartition) Number() int   { return p.number }

func (p *memPartition) Describe(context.Context) (log transport.Log, _ error) {
	l := p.log
	l.locked(func() {
		log = transport.Log{Group: "group", Partitions: len(l.records), End: int64(len(l.records[p.number]))}
		log.Commit = &transport.Commit{Position: p.PositionAt(l.committed[p.number]), Mark: l.marks[p.number]}
	})
	return log, nil
}

func (p *memPartition) DescribeOther(ctx context.Context, number int) (transport.Log, error) {
	if number >= len(p.log.records) {
		return transport.Log{Group: "group"}, nil
	}
	return (&memPartition{log: p.log, number: number}).Describe(ctx)
}

func (p *memPartition) FirstOffset(context.Context) (transport.Start, error) {
	return transport.Start{}, nil
}

func (p *memPartition) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	spans, err := p.log.Bounds(ctx, topic, t, time.Time{})
	return spans[p.number].From, err
}

func (p *memPartition) Validate(_ context.Context, at transport.Position) (int64, error) {
	return at.Next, nil
}

func (p *memPartition) Begin(at transport.Position) { p.next = at.Next }

func (p *memPartition) PositionAt(next int64) transport.Position {
	return transport.Position{Next: next, Epoch: transport.NoEpoch}
}

func (p *memPartition) CommitMarked(_ context.Context, next int64, mark string) error {
	var onCommit func(int, int64) error
	if p.log.locked(func() { onCommit = p.log.onCommit }); onCommit != nil {
		if err := onCommit(p.number, next); err != nil {
			return err
		}
	}
	p.log.locked(func() { p.log.committed[p.number], p.log.marks[p.number] = next, mark })
	return nil
}

func (p *memPartition) Await(ctx context.Context) error {
	for l := p.log; ; {
		var grown chan struct{}
		var end int64
		if l.locked(func() { end, grown = int64(len(l.records[p.number])), l.grown }); end > p.next {
			return nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *memPartition) Fetch(ctx context.Context, _ int) (got transport.Fetched, _ error) {
	for l := p.log; ; {
		var grown chan struct{}
		l.locked(func() {
			records := l.records[p.number]
			got.End = int64(len(records))
			got.Next = min(got.End, p.next+int64(l.page))
			got.Records, grown = records[p.next:got.Next], l.grown
			if l.fetched += len(got.Records); len(got.Records) > 0 {
				got.Lost, l.lost = l.lost, 0
			}
		})
		if p.next = got.Next; len(got.Records) > 0 {
			return got, nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return got, ctx.Err()
		}
	}
}

func (p *memPartition) Commit(ctx context.Context, next int64) error {
	return p.CommitMarked(ctx, next, "")
}
