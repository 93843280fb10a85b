//go:build faults

package once_test

import (
	"errors"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

// A site is a world with a server of its own, and a process that has made one call and submitted key.
type site struct {
	*world
	pg *devserver.Postgres
	p  *process
}

func newSite(t *testing.T) site {
	s := site{pg: testenv.Postgres(t, nil)}
	s.world = worldAt(t, testenv.DBAt(t, s.pg.URL()), faults())
	s.db.SetMaxIdleConns(0)
	s.p = s.process(spec{})
	s.p.submit(key, pay)
	_, err := s.p.Do(t.Context(), "first", pay)
	testenv.Must(t, err)
	return s
}

// promoted returns a promoted replica, which has all that has been committed so far.
func (s site) promoted() *devserver.Postgres {
	replica, err := s.pg.StartReplica(s.t.Context(), s.pg.Addr())
	testenv.Must(s.t, err)
	s.t.Cleanup(replica.Close)
	testenv.Must(s.t, replica.Promote(s.t.Context()))
	return replica
}

var bothCharged = facts{Requests: 2, Charges: 2, State: "succeeded succeeded", Messages: "paid paid"}

func TestFailover_ACrashMakesNoDoubt(t *testing.T) {
	s := newSite(t)
	s.pg.Crash()
	testenv.Must(t, s.pg.Start(t.Context()))
	s.process(spec{}).run()
	s.rests(bothCharged)
}

func TestFailover_ALosslessOneMakesNoDoubt(t *testing.T) {
	s := newSite(t)
	s.db.Do(`UPDATE postroom.operation SET next_at = next_at + interval '1 hour'`)
	s.p.run()
	s.until(`SELECT count(*) FROM postroom.operation_worker`)
	// Without the row's lock, the worker could write its pulse after the promotion, and that would be lost.
	tx := s.db.MustBegin()
	defer tx.Rollback()
	tx.MustExec(s.db.SQL(`SELECT FROM postroom.history_pulse FOR UPDATE`))
	testenv.Must(t, s.promoted().Replace(t.Context(), s.pg))
	s.pass(time.Hour)
	s.rests(bothCharged)
	if n := s.db.Int(`SELECT count(*) FROM postroom.history_loss`); n != 0 {
		t.Errorf("%d losses", n)
	}
}

func TestFailover_OneLostLeaseMakesDoubt(t *testing.T) {
	s := newSite(t)
	replica := s.promoted()
	s.p.done()
	// All else that the process wrote has reached the replica.
	pulse := testenv.One[time.Time](s.db, `SELECT seen_at FROM postroom.history_pulse`)
	testenv.Open(t, replica.URL(), s.db.Schema).Do(`UPDATE postroom.history_pulse SET seen_at = $1, stopped = false`, pulse)
	testenv.Must(t, replica.Replace(t.Context(), s.pg))

	// Another worker comes first. The process that made the call only calls Do, and is idle.
	s.process(spec{}).run()
	s.rests(facts{Requests: 2, Charges: 2, State: "succeeded unknown", Messages: "paid", Person: "history_lost"})
	if got := testenv.One[string](s.db, `SELECT evidence FROM postroom.history_loss`); got != "write_missing" {
		t.Errorf("the evidence is %s", got)
	}
	if _, err := s.p.Do(t.Context(), key, pay); !errors.As(err, new(*once.UnresolvedError)) || s.p.cancel(t.Context(), key) {
		t.Errorf("Do gave %v, or Cancel true", err)
	}
}

func TestFailover_ARunningProcessNoticesASnapshot(t *testing.T) {
	s := newSite(t)
	backup, err := s.pg.Backup(t.Context())
	testenv.Must(t, err)
	s.p.done()
	old, err := backup.Start(t.Context())
	testenv.Must(t, err)
	t.Cleanup(old.Close)
	testenv.Must(t, old.Replace(t.Context(), s.pg))
	if s.p.cancel(t.Context(), key) {
		t.Error("a charge was cancelled")
	}
	s.p.unresolved(once.Unknown)
	s.is(facts{Requests: 2, Charges: 2, State: "succeeded unknown", Person: "history_lost"})
}
