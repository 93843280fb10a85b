package inboxstore_test

import (
	"errors"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/history"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// entered returns a replica in the database's present incarnation, and how often it has found that ended.
func entered(t *testing.T, db *testenv.Database, inline bool) (_ *inboxstore.Replica, ended *int) {
	pool := pgtx.FromSQL(db.DB)
	found, err := history.NewWatcher(pool, history.Config{Schema: db.Name, Role: history.Consumer}).Check(t.Context())
	testenv.Must(t, err)
	r := inboxstore.NewReplica(pool, inboxstore.Settings{Schema: db.Name, Consumer: "billing", Timeout: testenv.Patience, Workers: 1, Inline: inline})
	ended = new(int)
	r.Enter(found.Incarnation, func() { *ended++ })
	return r, ended
}

func TestEffectOnce_NothingCommitsInAnotherIncarnation(t *testing.T) {
	t.Parallel()
	for _, inline := range []bool{false, true} {
		db, ctx := testenv.DB(t), t.Context()
		r, ended := entered(t, db, inline)
		scope, err := r.ScopeID(ctx, "orders", "", time.Hour)
		testenv.Must(t, err)
		a, b := &inboxstore.Claim{ID: "a", Scope: scope}, &inboxstore.Claim{ID: "b", Scope: scope}
		db.Do(`UPDATE postroom.history_token SET token = gen_random_uuid()`)

		_, _, one := r.BeginClaimed(ctx, inboxstore.Batch{Claims: []*inboxstore.Claim{a}}, time.Second)
		_, _, two := r.BeginClaimed(ctx, inboxstore.Batch{Claims: []*inboxstore.Claim{a, b}}, time.Second)
		_, park := r.Park(ctx, inboxstore.Replay{}, []inboxstore.Entry{{Claim: *a}})
		_, retry := r.BeginParked(ctx, []int64{1}, "", time.Second)
		_, write := r.WritePositions(ctx, []inboxstore.PositionWrite{{}})
		errs := map[string]error{"a claim": one, "a batch": two, "parking": park, "a retry": retry, "a position": write}
		for what, err := range errs {
			if !errors.Is(err, history.ErrChanged) {
				t.Errorf("%s gives %v", what, err)
			}
		}
		if *ended != len(errs) {
			t.Errorf("the replica's owner heard of %d of %d", *ended, len(errs))
		}
	}
}

func TestEffectOnce_OnlyTheLastOwnerWritesAPosition(t *testing.T) {
	t.Parallel()
	db, ctx := testenv.DB(t), t.Context()
	r, _ := entered(t, db, true)
	key := inboxstore.PositionKey{Topic: "orders"}
	take := func(lease, found int64, want bool) {
		t.Helper()
		got, err := r.TakePosition(ctx, inboxstore.Taking{PositionKey: key, Lease: lease, Found: found, StoredPosition: inboxstore.StoredPosition{Serial: found + 1}})
		if err != nil || got != want {
			t.Fatalf("taking gives %t and %v, want %t", got, err, want)
		}
	}
	write := func(why string, lease, known, serial int64, want int) {
		t.Helper()
		held, err := r.WritePositions(ctx, []inboxstore.PositionWrite{{PositionKey: key, Lease: lease, Known: known, Serial: serial}})
		if err != nil || len(held) != want {
			t.Fatalf("%s gives %v and %v, want %d written", why, held, err, want)
		}
	}
	take(1, 0, true)
	write("the owner", 1, 1, 2, 1)
	take(2, 1, false)
	take(2, 2, true)
	write("the owner before", 1, 2, 9, 0)
	write("a write whose answer is lost", 2, 3, 4, 1)
	write("the next", 2, 3, 5, 1)
	write("the lost one, delayed", 2, 3, 4, 0)
	write("a write after one that the database lost", 2, 6, 7, 0)
}
