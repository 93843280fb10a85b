package flowtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/flowtest"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A service is on sqlx, with the default settings.
type service struct {
	*flowtest.Flow
	db    *sqlx.DB
	box   *outbox.Outbox
	in    *inbox.Inbox
	store *once.Store
}

func newService(t testing.TB, cfg flowtest.Config) *service {
	s := &service{Flow: flowtest.New(t, "a:postroom="+testenv.DirectURL(t)+" b:postroom=postgres:///b", cfg), box: must(outbox.New(outbox.Config{}))}
	s.db = must(pgio.Open(s.Database("billing"), pgio.Config{}))
	reserved := must(pgio.Open(s.Database("billing"), pgio.Config{}))
	t.Cleanup(func() { _, _ = s.db.Close(), reserved.Close() })
	s.in, s.store = must(inbox.New(s.db, "billing", inbox.Config{})), must(once.New(s.db, once.Config{Reserved: reserved}))
	s.Add(s.in, s.store)
	return s
}

func equal[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestMessagesCrossServicesAndDriversOnceEach(t *testing.T) {
	t.Parallel()
	s := newService(t, flowtest.Config{Duplicates: true})
	var got []string
	qa := must(outbox.New(outbox.Config{TopicPrefix: "qa."}))
	s.in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		return qa.Enqueue(ctx, tx, outbox.Message{Topic: "mail", Type: "now", Key: m.Key, Payload: m.Payload},
			outbox.Message{Topic: "mail", Type: "later", Headers: map[string]string{"region": "eu"}, DeliverAt: time.Now().Add(time.Hour)})
	})
	seen := &outcomes{}
	mail := must(pgxinbox.New(testenv.Pgx(t, s.Database("mail")), "mail", inbox.Config{Observer: seen, TopicPrefix: "qa.", Propagate: []string{"region"}}))
	mail.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		got = append(got, fmt.Sprint(m.Type, m.Key == nil, m.Payload == nil))
		if m.Type != "later" {
			return nil
		}
		return qa.Enqueue(ctx, outbox.Pgx(tx), outbox.Message{Topic: "mail", Type: "last", DeliverAt: time.Now().Add(time.Hour)})
	})
	s.Add(mail)
	s.Subscribe(mail, "mail")

	s.Send(outbox.Message{Topic: "orders", Type: "first", ID: "root", Key: []byte{}}, outbox.Message{Topic: "mail", Type: "unprefixed"})
	s.Run()
	equal(t, "handled", got, "nowfalse true")
	equal(t, "outcomes", seen.results, inbox.Applied, inbox.Duplicate, inbox.Duplicate)
	s.Advance(119 * time.Minute)
	s.RequireTypes("first", "unprefixed", "now", "later")
	s.Advance(time.Minute) // the second hour began when the first ended
	last := s.RequireTypes("first", "unprefixed", "now", "later", "last")[4]
	equal(t, "what travelled", []string{last.Topic, last.Header("region"), last.Header("correlation_id")}, "qa.mail", "eu", "root")
}

type outcomes struct{ results []inbox.Result }

func (o *outcomes) Settled(out inbox.Outcome) { o.results = append(o.results, out.Result) }
func (o *outcomes) Progress(inbox.Progress)   {}
func (o *outcomes) Handle(ctx context.Context, _ inbox.Call) (context.Context, func(error)) {
	return ctx, nil
}

func TestRetriesAndDeadlinesFollowTheFlowsTime(t *testing.T) {
	t.Parallel()
	s := newService(t, flowtest.Config{Duplicates: true})
	var runs []string
	broken := true
	handler := func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if runs = append(runs, m.ID); broken {
			return retry.After(retry.Retryable(errors.New("not yet")), 40*time.Minute)
		}
		return nil
	}
	s.in.Handle(inbox.Route{Topic: "slow", Retry: retry.Policy{MaxElapsed: 24 * time.Hour}}, handler)
	s.in.Handle(inbox.Route{Topic: "fast", Retry: retry.Policy{BaseWait: time.Millisecond, MaxWait: time.Millisecond}},
		func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
			if runs = append(runs, m.ID); m.Attempt == 1 && m.ID == "a" {
				return errors.New("not yet")
			}
			return nil
		})

	s.Send(outbox.Message{Topic: "fast", ID: "a", Key: []byte("k")}, outbox.Message{Topic: "fast", ID: "b", Key: []byte("k")})
	s.Run()
	s.Run()
	equal(t, "before any time has passed", runs, "a")
	s.Advance(time.Second)
	equal(t, "after it", runs, "a", "a", "b")

	// A deadline passes for a message that is parked, one that is scheduled and one that its consumer has yet to read.
	runs = nil
	deadline := time.Now().Add(time.Hour)
	s.Send(outbox.Message{Topic: "slow", ID: "parked", Deadline: deadline},
		outbox.Message{Topic: "slow", ID: "scheduled", Deadline: deadline, DeliverAt: deadline.Add(time.Minute)})
	s.Run()
	s.Pause(s.in)
	s.Send(outbox.Message{Topic: "slow", ID: "unread", Deadline: deadline})
	s.Advance(2 * time.Hour)
	s.Resume(s.in)
	for _, id := range []string{"parked", "scheduled", "unread"} {
		s.Expect(flowtest.Problem{Kind: flowtest.DeadLetter, ID: id, Reason: "deadline"})
	}
	s.Run()
	equal(t, "past the deadline", runs, "parked")

	broken = false
	inboxtest.New(t, s.in).Redrive("unread")
	s.Run()
	equal(t, "after a redrive", runs, "parked", "unread")
}

func TestAnOperationWaitsOutItsAllowanceAndItsOutage(t *testing.T) {
	t.Parallel()
	s := newService(t, flowtest.Config{})
	var calls, done []string
	down := true
	charge := must(once.Declare(s.store, once.Spec[int, int]{Name: "charge",
		Call: func(_ context.Context, req once.Request[int]) (res once.Result[int], err error) {
			if calls = append(calls, string(req.Key)); down {
				err = errors.New("timeout")
			}
			return res, err
		},
		Lookup: func(context.Context, once.Request[int]) (once.Result[int], error) {
			return once.Result[int]{}, once.ErrNotFound
		}}))
	s.in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.Type == "submit" {
			return charge.Submit(ctx, tx, once.Key(m.ID), 1)
		}
		_, err := charge.Do(ctx, once.Key(m.ID), 1)
		if err == nil {
			done = append(done, m.ID)
		}
		return err
	})

	s.Send(outbox.Message{Topic: "orders", ID: "a"})
	s.Advance(2 * time.Minute)
	equal(t, "calls within the allowance", calls, "a")
	if p := s.Problems(); len(p) != 1 || p[0].Kind != flowtest.Unknown {
		t.Fatalf("the problems are %v", p)
	}
	down = false
	s.Advance(time.Minute)
	equal(t, "calls after it", calls, "a", "a")
	equal(t, "messages that waited", done, "a")

	calls, down = nil, true
	for i := range 7 {
		s.Send(outbox.Message{Topic: "orders", Type: "submit", ID: fmt.Sprint(i)})
	}
	s.Run()
	equal(t, "calls until the pause", calls, "0", "1", "2", "3", "4")
	db := testenv.Open(t, s.Database("billing"), "postroom")
	testenv.Eventually(t, "a probe is due by the real clock", func() bool {
		return db.Int(`SELECT count(*) FROM postroom.operation_outage WHERE probe_at < now()`) == 1
	})
	s.Run()
	equal(t, "calls before the flow's time has passed", calls, "0", "1", "2", "3", "4")
	down = false
	s.Advance(5 * time.Minute)
	for i := range 7 {
		if st := must(charge.Status(t.Context(), once.Key(fmt.Sprint(i)))); st.State != once.Succeeded {
			t.Errorf("key %d is %s", i, st.State)
		}
	}
}

// A probe is a test that is meant to fail.
type probe struct {
	testing.TB
	said     strings.Builder
	failed   bool
	cleanups []func()
}

func (p *probe) Cleanup(f func())          { p.cleanups = append(p.cleanups, f) }
func (p *probe) Failed() bool              { return p.failed }
func (p *probe) Logf(f string, a ...any)   { fmt.Fprintf(&p.said, f+"\n", a...) }
func (p *probe) Errorf(f string, a ...any) { p.failed = true; p.Logf(f, a...) }
func (p *probe) Fatalf(f string, a ...any) { p.Errorf(f, a...); runtime.Goexit() }
func (p *probe) Fatal(a ...any)            { p.Fatalf("%s", fmt.Sprint(a...)) }

// says runs do, and requires it to say all of want.
func (p *probe) says(do func(), want ...string) {
	p.Helper()
	p.said.Reset()
	ended := make(chan struct{})
	go func() { defer close(ended); do() }()
	<-ended
	for _, w := range want {
		if !p.failed || !strings.Contains(p.said.String(), w) {
			p.TB.Errorf("the test does not fail with %q:\n%s", w, &p.said)
		}
	}
}

func TestAFlowThatGoesWrongFailsItsTest(t *testing.T) {
	t.Parallel()
	p := &probe{TB: t}
	p.says(func() { flowtest.New(p, "", flowtest.Config{}) }, "postroom dev")
	s := newService(p, flowtest.Config{MaxSteps: 5})
	lost := once.Spec[int, int]{Name: "charge", Call: func(context.Context, once.Request[int]) (once.Result[int], error) {
		return once.Result[int]{}, errors.New("timeout")
	}}
	charge := must(once.Declare(s.store, lost))
	lost.Name = "refund"
	forgotten := must(once.New(s.db, once.Config{}))
	refund := must(once.Declare(forgotten, lost))
	looping := true
	s.in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		switch m.Type {
		case "bad":
			return retry.Permanent(errors.New("no such order"))
		case "flaky":
			return errors.New("not yet")
		case "charge":
			return charge.Submit(ctx, tx, "k", 1)
		case "refund":
			return refund.Submit(ctx, tx, "k", 1)
		}
		if !looping {
			return nil
		}
		return s.box.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Type: "echo"})
	})
	send := func(eventType string) func() {
		return func() { s.Send(outbox.Message{Topic: "orders", ID: eventType, Type: eventType}); s.Run() }
	}

	p.says(func() { s.Add(must(once.New(testenv.DB(t).DB, once.Config{}))) }, "URL from this flow's Database")
	p.says(func() { s.Add((*once.Store)(nil)) }, "is nil")
	p.says(send("echo"), "not quiet after 5 steps")
	looping = false
	p.says(send("bad"), `Kind: flowtest.DeadLetter, Name: "billing", ID: "bad"`, "no such order")
	s.Expect(flowtest.Problem{Kind: flowtest.DeadLetter, Error: "such order"})
	p.says(send("charge"), `Kind: flowtest.Unknown, Name: "charge", ID: "k"`)
	p.says(send("refund"), "give its once.Store to Add")
	s.Add(forgotten)
	s.Expect(flowtest.Problem{Kind: flowtest.Unknown})
	s.Expect(flowtest.Problem{Kind: flowtest.NeedsPerson})
	p.failed = false
	if p.says(send("flaky")); p.failed {
		t.Errorf("a retry fails the test before its end:\n%s", &p.said)
	}

	name := testenv.One[string](testenv.Open(t, s.Database("billing"), "postroom"), `SELECT current_database()`)
	p.says(func() {
		for _, cleanup := range slices.Backward(p.cleanups) {
			cleanup()
		}
	}, `Kind: flowtest.Retrying, Name: "billing", ID: "flaky"`, "expects flowtest.Problem{Kind: flowtest.NeedsPerson}", `(echo) on orders`)
	if testenv.One[bool](testenv.DB(t), `SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)`, name) {
		t.Error("the flow's database is left")
	}
}
