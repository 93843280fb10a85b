package once_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/once"
)

func TestNoStall_CodeThatNeverReturns(t *testing.T) {
	for _, kind := range []string{"call", "lookup", "hook"} {
		t.Run(kind, func(t *testing.T) {
			w, g := newWorld(t, faults()), newGate(t)
			var runs atomic.Int64
			hang := func(in string, k once.Key) {
				if in == kind && k != key {
					runs.Add(1)
					g.hold()
				}
			}
			s := spec{
				Timeout: 300 * time.Millisecond,
				Call: func(_ context.Context, r request) (result, error) {
					if hang("call", r.Key); kind == "lookup" && r.Key != key {
						return result{}, errors.New("no answer")
					}
					return result{}, nil
				},
				Lookup: func(_ context.Context, r request) (result, error) {
					hang("lookup", r.Key)
					return result{}, nil
				},
				OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
					hang("hook", o.Key)
					return w.notify(ctx, tx, o)
				},
			}
			// It is renewed after a third of that time, which leaves more than a busy machine stalls.
			cfg := once.Config{Lease: 6 * time.Second, DrainTimeout: time.Millisecond}
			p := w.processOn(w.db, cfg, s)
			for i := range 2 { // as many as there are workers
				p.submit(once.Key(fmt.Sprint("stuck:", i)), pay)
			}
			stop := p.run()
			g.await()
			g.await()
			p.submit(key, pay)
			w.until(`SELECT count(*) FROM postroom.outbox`)
			stop()

			// Another process leaves the keys alone, since the first puts them off again before they fall due.
			other := w.processOn(w.db, cfg, s).run()
			until := testenv.One[time.Time](w.db, `SELECT max(next_at) FROM postroom.operation WHERE key LIKE 'stuck:%'`)
			w.until(`SELECT (count(*) = 2)::int FROM postroom.operation WHERE key LIKE 'stuck:%' AND next_at > $1`, until)
			other()
			if n := runs.Load(); n != 2 {
				t.Fatalf("the %s ran %d times for two keys", kind, n)
			}

			p.run()
			w.until(`SELECT count(*) FROM postroom.operation_worker WHERE fault LIKE $1`, `the `+kind+` for key "stuck:%such runs: 2%`)
			g.release()
			testenv.Eventually(t, "the hooks", func() bool { // without waiting out the last lease
				w.db.Do(`UPDATE postroom.operation SET next_at = now() WHERE next_at > now() AND token = ''`)
				return w.db.Int(`SELECT count(*) FROM postroom.outbox`) >= 3
			})
			w.becomes(facts{State: "succeeded succeeded succeeded", Messages: "paid paid paid"})
		})
	}
}

func TestNoStall_DoReturnsWithItsContext(t *testing.T) {
	w, g := newWorld(t, faults()), newGate(t)
	ctx, cancel := context.WithCancel(t.Context())
	p := w.process(spec{Call: func(context.Context, request) (result, error) {
		cancel()
		g.hold()
		return result{}, nil
	}})
	if _, err := p.Do(ctx, key, pay); !errors.Is(err, once.ErrInProgress) {
		t.Fatalf("got %v", err)
	}
	g.release()
	w.becomes(facts{State: "succeeded"})
}

type signalOn struct {
	text string
	seen chan struct{}
}

func (s signalOn) Write(line []byte) (int, error) {
	if strings.Contains(string(line), s.text) && len(s.seen) == 0 {
		s.seen <- struct{}{}
	}
	return len(line), nil
}

func TestRun_WaitsForTheMigration(t *testing.T) {
	t.Parallel()
	w := worldAt(t, testenv.Open(t, testenv.URL(t), testenv.Name("late")), faults())
	logged := signalOn{"migrate up", make(chan struct{}, 1)}
	p := w.processOn(w.db, once.Config{Logger: slog.New(slog.NewTextHandler(logged, nil))}, spec{})
	p.run()
	testenv.Receive(t, "the advice to migrate", logged.seen)
	testenv.Must(t, migrations.Up(t.Context(), w.db.DB.DB, migrations.Config{Schema: w.db.Schema}))
	p.submit(key, pay)
	w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "paid"})
}
