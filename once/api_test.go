package once_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

func TestDeclare_RefusesWhatCannotWork(t *testing.T) {
	store, err := once.New(&sqlx.DB{}, once.Config{})
	testenv.Must(t, err)
	call := func(context.Context, request) (result, error) { return result{}, nil }
	_, err = once.Declare(store, spec{Name: "taken", Call: call})
	testenv.Must(t, err)
	for want, s := range map[string]spec{
		"the name must":     {Name: "a b", Call: call},
		"no Call":           {Name: "a"},
		"declared twice":    {Name: "taken", Call: call},
		"Timeout is 30ns":   {Name: "a", Call: call, Timeout: 30},
		"Workers is -1":     {Name: "a", Call: call, Workers: -1},
		"covers no attempt": {Name: "a", Call: call, DedupWindow: time.Minute},
		"Retention 1h":      {Name: "a", Call: call, Retention: time.Hour},
		"MaxAttempts":       {Name: "a", Call: call, Retry: retry.Policy{MaxAttempts: -1}},
	} {
		if _, err := once.Declare(store, s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := once.DeclareLocal[struct{ cents int }, time.Time](store, once.LocalSpec[struct{ cents int }]{Name: "a"}); err == nil || strings.Count(err.Error(), "no exported field") != 1 {
		t.Errorf("an input that JSON cannot see gave %v", err)
	}
	if _, err := once.New(&sqlx.DB{}, once.Config{Lease: -1}); err == nil {
		t.Error("a negative lease was taken")
	}
}

func TestUnmigratedSchemaIsNamed(t *testing.T) {
	w := newWorld(t, faults())
	bare := *w.db
	bare.Schema = "never_migrated"
	p := w.processOn(&bare, once.Config{}, spec{})
	_, doErr := p.Do(t.Context(), key, pay)
	tx := w.db.MustBegin()
	defer tx.Rollback()
	for _, err := range []error{doErr, p.Submit(t.Context(), tx, key, pay)} {
		if err == nil || !strings.Contains(err.Error(), "migrate up") {
			t.Errorf("got %v", err)
		}
	}
}

func TestHandler_DirectCallCannotDeadlockItsPool(t *testing.T) {
	w := newWorld(t, faults(provider.DropAfter))
	single := *w.db
	single.DB = w.db.Connector.Open()
	defer single.Close()
	single.SetMaxOpenConns(1)
	tx := single.MustBegin() // the handler's
	defer tx.Rollback()
	const trace = "0af7651916cd43dd8448eb211c80319c"
	ctx := task.With(t.Context(), task.Cause{Consumer: "billing", Source: "m-1", Created: time.Now(), TraceID: trace})

	if _, err := w.processOn(&single, once.Config{}, spec{}).Do(ctx, key, pay); err == nil || !strings.Contains(err.Error(), "Config.Reserved") {
		t.Fatalf("without reserved connections Do gave %v", err)
	}
	_, err := w.processOn(&single, once.Config{Reserved: w.db.DB}, spec{Wait: time.Hour, Lookup: w.lookup}).Do(ctx, key, pay)
	if waiting, ok := errors.AsType[*task.Waiting](err); !ok || waiting.Operation != "charge" || waiting.Key != string(key) {
		t.Fatalf("got %v", err)
	}
	w.is(facts{Requests: 1, Charges: 1, State: "unknown"})
	got := testenv.All[string](w.db, `SELECT DISTINCT concat_ws(' ', consumer, source, e.trace_id) FROM postroom.operation, postroom.operation_event e`)
	if !slices.Equal(got, []string{"billing m-1 " + trace}) {
		t.Errorf("the task is recorded as %q", got)
	}
}

const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

type recorder struct {
	mu    sync.Mutex
	lines []string
	log   bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *recorder) add(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, strings.Join(strings.Fields(line), " "))
}

func (*recorder) TraceParent(context.Context) string { return traceParent }

func (r *recorder) Begin(ctx context.Context, s once.Step) (context.Context, func(error)) {
	return ctx, func(err error) { r.add(fmt.Sprintln(s.Kind, s.Attempt, s.TraceParent == traceParent, err != nil)) }
}

func (r *recorder) Changed(c once.Change) { r.add(fmt.Sprintln(c.To, c.Cause, c.Reason)) }

func TestObserverAndLog(t *testing.T) {
	w := newWorld(t, faults())
	rec := &recorder{}
	cfg := once.Config{Observer: once.Observers(brokenObserver{}, rec), Logger: slog.New(slog.NewTextHandler(rec, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	p := w.processOn(w.db, cfg, spec{Call: func(context.Context, request) (result, error) {
		return result{Response: "secret response"}, errors.New("secret error")
	}})
	_, _ = p.Do(t.Context(), key, payment{"secret input", 1})
	p.confirm("ch_1")
	_, _ = p.Do(t.Context(), key, payment{"secret input", 1})
	_, _ = p.Do(t.Context(), key, payment{"secret input", 2})
	want := []string{"processing", "call 1 true true", "unknown ambiguous", "unknown ambiguous unknown", "succeeded", "succeeded replayed", "conflict conflict"}
	if !slices.Equal(rec.lines, want) {
		t.Errorf("observed %q, want %q", rec.lines, want)
	}
	if log := rec.log.String(); strings.Contains(log, "secret") || !strings.Contains(log, "resolve or resend") || !strings.Contains(log, "trace_id=0af7") {
		t.Errorf("the log is:\n%s", log)
	}
	status, err := p.Status(t.Context(), key)
	if err != nil || status != (once.Status[string]{State: once.Succeeded, Attempts: 1, Result: result{Value: "receipt ch_1", Reference: "ch_1"}}) {
		t.Errorf("Status gave %+v, %v", status, err)
	}
}

// A key gives its parts back, so different parts cannot give one key.
func FuzzNewKey(f *testing.F) {
	f.Add("order", "ORD-1042")
	f.Add("a:b", "%3A")
	f.Add("\xff\x00", "é \ufffd")
	f.Add("order", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		k := once.NewKey(a).Step(b)
		if k != once.NewKey(a, b) || (k == "") != (a == "" || b == "") {
			t.Fatalf("%q and %q give %q", a, b, k)
		}
		if k == "" {
			return
		}
		var parts []string
		for part := range strings.SplitSeq(string(k), ":") {
			part, _ = url.PathUnescape(part)
			parts = append(parts, part)
		}
		if !slices.Equal(parts, []string{a, b}) {
			t.Fatalf("%q gives back %q", k, parts)
		}
	})
}
