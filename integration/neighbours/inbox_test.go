package neighbours

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

var errRollBack = errors.New("roll back")

func TestEffectOnce_ClaimInOtherLibrariesTransactions(t *testing.T) {
	t.Parallel()
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL())
	db.Do(`CREATE TABLE orders (id text PRIMARY KEY)`)
	in, err := inbox.New(db.DB, "billing", inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	for name, transact := range libraries(t, db) {
		for i, step := range []struct {
			payload      string
			outcome, err error
			fresh        bool
		}{
			{payload: "a", fresh: true, outcome: errRollBack},
			{payload: "a", fresh: true},
			{payload: "a"},
			{payload: "b", err: inbox.ErrConflict}, // and the transaction can still commit
		} {
			record := inbox.Record{
				Topic: "t", Key: []byte{0, 0xff}, Payload: []byte(step.payload), Timestamp: time.Now(),
				Headers: []inbox.Header{{Name: "message_id", Value: []byte(name + ` '"\ ? $1 é`)}},
			}
			err := transact(t.Context(), fmt.Sprint(name, i), func(tx outbox.Tx) error {
				if fresh, err := in.Claim(t.Context(), tx, record); fresh != step.fresh || !errors.Is(err, step.err) {
					t.Errorf("%s, step %d: Claim gave %v, %v; want %v, %v", name, i, fresh, err, step.fresh, step.err)
				}
				for _, guard := range []struct {
					version int64
					newer   bool
				}{{int64(i + 2), true}, {1, false}} {
					if newer, err := in.Newer(t.Context(), tx, name, guard.version); newer != guard.newer || err != nil {
						t.Errorf("%s, step %d: Newer(%d) gave %v, %v", name, i, guard.version, newer, err)
					}
				}
				return step.outcome
			})
			if !errors.Is(err, step.outcome) {
				t.Errorf("%s, step %d: the transaction ended in %v", name, i, err)
			}
		}
	}
}

func pgxPool(t *testing.T, url string, mode pgx.QueryExecMode) *sqlx.DB {
	cfg, err := pgxpool.ParseConfig(url)
	testenv.Must(t, err)
	cfg.ConnConfig.DefaultQueryExecMode, cfg.MaxConns = mode, 24
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	testenv.Must(t, err)
	db := sqlx.NewDb(stdlib.OpenDBFromPool(pool), "pgx")
	t.Cleanup(func() {
		_ = db.Close()
		pool.Close()
	})
	return db
}

// Duplicates, a retry with its key waiting behind it, and a dead letter made by one of pgx's own errors.
func TestEffectOnce_InboxOnAPgxPool(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		for _, shared := range []bool{false, true} {
			t.Run(fmt.Sprint(mode, ", shared commit ", shared), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, 1)
				key := []byte{0, 0xff}
				messages := []outbox.Message{
					{ID: "retried", Key: key, Payload: []byte("\x00'\\x41 $1"), Headers: map[string]string{"h": `'"\`}},
					{ID: `'"\ é`, Type: "behind", Key: key},
					{ID: "empty", Key: key, Payload: []byte{}},
					{ID: "keyless", Payload: []byte("1")},
				}
				s.publish(kafkaio.PublisherConfig{}, append(append(messages, messages...), outbox.Message{ID: "bad", Key: []byte("bad")})...)

				in := s.newInbox(pgxPool(t, s.URL, mode), inbox.Config{SharedCommit: shared, Retry: retry.Policy{BaseWait: 50 * time.Millisecond}})
				in.Handle(inbox.Route{Topic: s.topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
					err := s.apply(ctx, tx, m)
					switch {
					case err == nil && m.ID == "retried" && m.Attempt < 3:
						err = errors.New("not yet")
					case err == nil && m.ID == "bad":
						_, err = tx.ExecContext(ctx, `SELECT 'not a number'::int`)
					}
					return err
				})
				s.run(in, kafkaio.SourceConfig{})
				s.awaitCommitted(2*len(messages) + 1)
				testenv.Eventually(t, "only the dead letter is parked", func() bool { return len(s.parked()) == 1 })
				var want []effect
				for _, m := range messages {
					want = append(want, effect{m.ID, m.Type, m.Key, m.Payload})
				}
				s.expectBeside([]string{"permanent"}, want...)
			})
		}
	}
}

func TestAtomic_SubmitInOtherLibrariesTransactions(t *testing.T) {
	t.Parallel()
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL())
	db.Do(`CREATE TABLE orders (id text PRIMARY KEY)`)
	store, err := once.New(pgxPool(t, db.URL, pgx.QueryExecModeCacheStatement),
		once.Config{Schema: db.Schema, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	var (
		mu          sync.Mutex
		calls, want = map[string]int{}, map[string]int{}
	)
	charge, err := once.Declare(store, once.Spec[string, int]{
		Name: "charge",
		Call: func(_ context.Context, req once.Request[string]) (once.Result[int], error) {
			mu.Lock()
			defer mu.Unlock()
			calls[req.Input]++
			return once.Result[int]{}, nil
		},
	})
	testenv.Must(t, err)
	stop := testenv.Go(t, store.Run)

	for name, transact := range libraries(t, db) {
		input := name + ` '"\ ? $1 é`
		want[input] = 1
		for i, step := range []struct {
			input        string
			outcome, err error
		}{{input: "rolled back", outcome: errRollBack}, {input: input}, {input: input}, {input: "other", err: once.ErrConflict}} {
			err := transact(t.Context(), fmt.Sprint(name, i), func(tx outbox.Tx) error {
				if err := charge.Submit(t.Context(), tx, once.NewKey("order", name), step.input); !errors.Is(err, step.err) {
					t.Errorf("%s, step %d: Submit gave %v, want %v", name, i, err, step.err)
				}
				return step.outcome
			})
			if !errors.Is(err, step.outcome) {
				t.Errorf("%s, step %d: the transaction ended in %v", name, i, err)
			}
		}
	}
	testenv.Eventually(t, "all operations have succeeded", func() bool {
		return db.Int(`SELECT count(*) FROM postroom.operation WHERE state <> 'succeeded'`) == 0
	})
	stop()
	if fmt.Sprint(calls) != fmt.Sprint(want) {
		t.Errorf("the calls were %v, want %v", calls, want)
	}
}
