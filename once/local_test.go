package once_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

// ledger is local work that adds a row and a message.
type ledger struct {
	*once.Local[int, int]
	db  *testenv.Database
	box *outbox.Outbox
}

func newLedger(t *testing.T, spec once.LocalSpec[int]) *ledger {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.entry (cents int)`)
	return ledgerOn(t, db, spec)
}

func ledgerOn(t *testing.T, db *testenv.Database, spec once.LocalSpec[int]) *ledger {
	store, err := once.NewOn(db.Pool(), db.Pool(), once.Config{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	spec.Name = "book"
	local, err := once.DeclareLocal[int, int](store, spec)
	testenv.Must(t, err)
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	return &ledger{local, db, box}
}

func (l *ledger) book(ctx context.Context, cents int, then func(*sqlx.Tx) error) (int, bool, error) {
	return l.Do(ctx, "k", cents, func(ctx context.Context, tx *sqlx.Tx) (int, error) {
		_, err := tx.ExecContext(ctx, l.db.SQL(`INSERT INTO postroom.entry VALUES ($1)`), cents)
		if err == nil {
			err = l.box.Enqueue(ctx, tx, outbox.Message{Topic: "booked", Payload: []byte("x")})
		}
		if err == nil && then != nil {
			err = then(tx)
		}
		return 2 * cents, err
	})
}

func (l *ledger) expect(t *testing.T, effects int, state string) {
	t.Helper()
	entries, messages := l.db.Int(`SELECT count(*) FROM postroom.entry`), l.db.Int(`SELECT count(*) FROM postroom.outbox`)
	got := testenv.One[string](l.db, `SELECT coalesce(max(state), '') FROM postroom.operation`)
	if entries != effects || messages != effects || got != state {
		t.Fatalf("%d entries, %d messages, state %q; want %d of each, state %q", entries, messages, got, effects, state)
	}
}

func TestEffectOnce_LocalCallersAtOnce(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{Wait: testenv.Patience})
	var wg sync.WaitGroup
	first := make(chan struct{}, 16)
	for range cap(first) {
		wg.Go(func() {
			out, replayed, err := l.book(t.Context(), 21, nil)
			if out != 42 || err != nil {
				t.Errorf("got %d, %v", out, err)
			}
			if !replayed {
				first <- struct{}{}
			}
		})
	}
	wg.Wait()
	if len(first) != 1 {
		t.Errorf("%d callers were told that they ran it", len(first))
	}
	l.expect(t, 1, "succeeded")
}

func TestLocal_SecondCallerIsToldInProgress(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{})
	_, _, err := l.book(t.Context(), 1, func(*sqlx.Tx) error {
		if _, _, err := l.book(t.Context(), 1, nil); !errors.Is(err, once.ErrInProgress) {
			t.Errorf("the second caller got %v", err)
		}
		return nil
	})
	testenv.Must(t, err)
	l.expect(t, 1, "succeeded")
}

func TestEffectOnce_LocalErrorAndPanicLeaveTheKeyFree(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{Isolation: sql.LevelSerializable})
	boom := errors.New("boom")
	if _, _, err := l.book(t.Context(), 1, func(*sqlx.Tx) error { return boom }); !errors.Is(err, boom) {
		t.Fatalf("got %v", err)
	}
	for name, breakDown := range breakdowns {
		if _, _, err := l.book(t.Context(), 1, func(*sqlx.Tx) error { return breakDown() }); err == nil || !strings.Contains(err.Error(), "the work") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	l.expect(t, 0, "")
	_, _, err := l.book(t.Context(), 2, nil)
	testenv.Must(t, err)
	l.expect(t, 1, "succeeded")
}

func TestLocal_RejectionIsStoredWithoutItsWrites(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{})
	for _, wantReplay := range []bool{false, true} {
		_, replayed, err := l.book(t.Context(), 1, func(tx *sqlx.Tx) error {
			_, _ = tx.Exec(`SELECT 1/0`) // even from an aborted transaction
			return once.Rejected(errors.New("no stock"))
		})
		if failed, ok := errors.AsType[*once.FailedError](err); !ok || failed.Reason != "no stock" || replayed != wantReplay {
			t.Fatalf("got %v, replayed %v", err, replayed)
		}
	}
	l.expect(t, 0, "permanent_failed")
}

func TestLocal_AnotherInput(t *testing.T) {
	for name, listed := range map[string]int{"listed": 1, "quiet": 0} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(t, once.LocalSpec[int]{QuietConflicts: listed == 0})
			_, _, err := l.book(t.Context(), 1, nil)
			testenv.Must(t, err)
			if _, _, err := l.book(t.Context(), 2, nil); !errors.Is(err, once.ErrConflict) {
				t.Fatalf("got %v", err)
			}
			l.expect(t, 1, "succeeded")
			if n := l.db.Int(`SELECT count(*) FROM postroom.operation_conflict`); n != listed {
				t.Errorf("%d conflicts, want %d", n, listed)
			}
		})
	}
}

func TestEffectOnce_LocalWorkCommitsByItself(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{})
	_, _, err := l.book(t.Context(), 1, (*sqlx.Tx).Commit)
	if testenv.OnPgx() && err != nil { // where that commit does not go through
		_, _, err = l.book(t.Context(), 1, nil)
		testenv.Must(t, err)
		l.expect(t, 1, "succeeded")
		return
	}
	if err == nil || !strings.Contains(err.Error(), "ended its transaction") {
		t.Fatalf("got %v", err)
	}
	_, _, err = l.book(t.Context(), 1, nil)
	if e, ok := errors.AsType[*once.UnresolvedError](err); !ok || !e.NeedsPerson {
		t.Fatalf("got %v", err)
	}
	l.expect(t, 1, "unknown")
}

func TestNoSilentExpiry_OldLocalTask(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{Retention: time.Hour})
	ctx := once.WithTask(t.Context(), once.Task{Source: "job-1", Created: time.Now().Add(-2 * time.Hour)})
	_, _, err := l.book(ctx, 1, nil)
	if e, ok := errors.AsType[*once.UnresolvedError](err); !ok || !e.NeedsPerson {
		t.Fatalf("got %v", err)
	}
	l.expect(t, 0, "unknown")
	l.db.InTx(func(tx *sqlx.Tx) error {
		return oncestore.New(l.db.Name, "oncall").Resend(ctx, tx, oncestore.Decision{Name: "book", Key: "k"})
	})
	_, _, err = l.book(ctx, 1, nil)
	testenv.Must(t, err)
	l.expect(t, 1, "succeeded")
}

func TestNoStall_LocalCallerCutOffFreesItsKeyAfterItsDeadline(t *testing.T) {
	l := newLedger(t, once.LocalSpec[int]{Wait: testenv.Patience})
	through, proxy := l.db.Proxied()
	cut := ledgerOn(t, through, once.LocalSpec[int]{})
	// On a busy machine a short deadline may pass before the work begins.
	for timeout, began := 100*time.Millisecond, false; !began; timeout *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		_, _, err := cut.book(ctx, 1, func(*sqlx.Tx) error {
			began = true
			proxy.Mute()
			return nil
		})
		if cancel(); err == nil || timeout > testenv.Patience {
			t.Fatalf("the caller that was cut off got %v within %v", err, timeout)
		}
	}
	if _, replayed, err := l.book(t.Context(), 1, nil); err != nil || replayed {
		t.Fatalf("the next caller got %v, replayed %v", err, replayed)
	}
	l.expect(t, 1, "succeeded")
}
