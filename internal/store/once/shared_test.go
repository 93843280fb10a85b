package oncestore

import (
	"context"
	"reflect"
	"sync"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// withDueRows returns a store with so many due rows of the operation "pay", and a taker that puts one off.
func withDueRows(t *testing.T, n int) (*testenv.Database, *DB, Taker) {
	db := testenv.DB(t)
	d := New(db.Name, "test").On(db.Pool(), db.Pool())
	state, err := d.Watcher(testenv.Logger(t), func() []Lease { return nil }).Check(t.Context())
	testenv.Must(t, err)
	db.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, input, retention, next_at)
		SELECT 'pay', n, 'received', 'f', '{}', '1 day', now() FROM generate_series(1, $1::integer) n`, n)
	return db, d, Taker{
		Name: "pay", Incarnation: state.Incarnation, Begun: func() {}, Search: func(*Row) Search { return TakeFirst },
		Take: func(r *Row) bool { r.NextAt, r.Owner = r.Now.AddDate(1, 0, 0), "taken"; return true },
	}
}

// The columns are listed twice, and a shared transaction that fails only makes its workers go on alone.
func TestSharedLockReadsWhatALoneOneDoes(t *testing.T) {
	for name, history := range map[string]string{
		"usual":     `SELECT`,
		"loss":      `INSERT INTO postroom.history_loss VALUES (gen_random_uuid(), '2001-02-01', '2001-01-20', 'test')`,
		"old loss":  `INSERT INTO postroom.history_loss VALUES (gen_random_uuid(), '2000-02-01', '2000-01-20', 'test')`,
		"undecided": `UPDATE postroom.history SET undecided_until = now() + interval '1 hour'`,
		"unchecked": `DELETE FROM postroom.history_token`,
	} {
		t.Run(name, func(t *testing.T) {
			db, d, taker := withDueRows(t, 2)
			db.Do(`UPDATE postroom.operation SET result = '1', response = 'a', reference = 'b', cause = 'c', owner = 'd', source = 'e', consumer = 'f',
				origin = 'g', trace_id = 'h', traceparent = 'i', attempts = 4, sent = 3, round_attempts = 2, checks = 1, in_doubt = true, hooked = true,
				quiet_at = '2001-01-01', dedup_until = '2001-01-02', result_by = '2001-01-03', deadline = '2001-01-04', round_at = '2001-01-05',
				existed_at = '2001-01-06', loss_at = '2001-01-07';` + history)
			testenv.Must(t, pgtx.Transact(t.Context(), db.Pool(), func(tx pgtx.Tx) error {
				rows, err := d.lockShared(t.Context(), tx, "pay", []*request{{update: &Update{Key: "2"}, taker: &taker}})
				if err != nil || len(rows) != 2 {
					t.Fatalf("locked %d rows, want 2; the error is %v", len(rows), err)
				}
				for _, shared := range rows {
					alone, err := d.lock(t.Context(), tx, lockSQL, "pay", shared.Key)
					testenv.Must(t, err)
					if alone.Now = shared.Now; !reflect.DeepEqual(shared, alone) {
						t.Errorf("shared: %+v\nalone: %+v", shared, alone)
					}
				}
				return nil
			}))
		})
	}
}

func TestNoStall_SharedTransactionThatHangs(t *testing.T) {
	db, d, taker := withDueRows(t, 2)
	hanging, began, result := taker, make(chan struct{}), make(chan error, 1)
	hang, release := context.WithCancel(t.Context())
	defer release()
	hanging.Take = func(*Row) bool {
		close(began)
		<-hang.Done()
		return false
	}
	go func() { result <- d.TakeDue(t.Context(), hanging) }()
	testenv.Receive(t, "the first transaction", began)

	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	testenv.Must(t, d.TakeDue(ctx, taker))
	if n := db.Int(`SELECT count(*) FROM postroom.operation WHERE owner = 'taken'`); n != 1 {
		t.Errorf("%d rows were taken beside the transaction that hangs, want 1", n)
	}
	release()
	testenv.Must(t, testenv.Receive(t, "its end", result))
}

func TestFullSharedTransactionNeedsNoTurn(t *testing.T) {
	db, d, taker := withDueRows(t, maxShared)
	d.queues.Store("pay", &queue{}) // its turn never comes
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	var workers sync.WaitGroup
	for range maxShared {
		workers.Go(func() {
			if err := d.TakeDue(ctx, taker); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
	if n := db.Int(`SELECT coalesce(max(n), 0) FROM (SELECT count(*) n FROM postroom.operation WHERE owner = 'taken' GROUP BY xmin::text) commits`); n != maxShared {
		t.Errorf("the largest commit took %d rows, want %d", n, maxShared)
	}
}
