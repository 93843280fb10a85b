//go:build faults

package faults

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A server is a PostgreSQL behind a proxy, which stays put when a replica takes over.
type server struct {
	t     *testing.T
	name  string
	pg    *devserver.Postgres
	proxy *netfault.Proxy
	db    *testenv.Database
}

var serverSettings = map[string]string{"max_wal_size": "256MB", "wal_keep_size": "256MB"}

func newServer(t *testing.T, name string) *server {
	s := &server{t: t, name: name, pg: testenv.Postgres(t, serverSettings)}
	s.proxy = newProxy(t, s.pg.Addr())
	s.db = testenv.DBAt(t, devserver.URLAt(s.proxy.Addr()))
	return s
}

func (s *server) faults() []fault {
	commit := func(request []byte) bool { return bytes.Contains(request, []byte("COMMIT\x00")) }
	return append(networkFaults(s.name, "a commit", commit, s.proxy),
		fault{"crash of " + s.name, s.name, 2 * time.Second, func() func() {
			s.pg.Crash()
			return func() { testenv.Must(s.t, s.pg.Start(context.Background())) }
		}})
}

func (s *server) failovers(w *world) []fault {
	return []fault{
		{"promotion of a synchronous replica of " + s.name, s.name, time.Second, func() func() { return s.failOver(w, false, traffic) }},
		{"promotion of a lagging replica of " + s.name, s.name, time.Second, func() func() { return s.failOver(w, true, traffic) }},
	}
}

// failOver crashes the primary, and returns the promotion of its replica. One that lags misses what last does.
func (s *server) failOver(w *world, lagging bool, last func()) func() {
	ctx := context.Background()
	stream := newProxy(s.t, s.pg.Addr())
	replica, err := s.pg.StartReplica(ctx, stream.Addr())
	testenv.Must(s.t, err)
	s.t.Cleanup(replica.Close)

	primary := s.direct()
	defer primary.Close()
	exposes := lagging && s.db == w.source
	if exposes {
		w.writers.exposure.Add(1)
	}
	if !lagging {
		primary.MustExec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
		primary.MustExec(`SELECT pg_reload_conf()`)
		testenv.Eventually(s.t, "the replica is synchronous", func() bool {
			return primary.Int(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`) == 1
		})
	}
	// The replica must first have all that was committed before.
	lsn := testenv.One[string](primary, `SELECT pg_current_wal_lsn()::text`)
	testenv.Eventually(s.t, "the replica has caught up", func() bool {
		return primary.Int(`SELECT count(*) FROM pg_stat_replication WHERE flush_lsn >= $1::pg_lsn`, lsn) == 1
	})
	if lagging {
		stream.Mute()
	}
	last()
	s.pg.Close()
	stream.Close()
	return func() {
		testenv.Must(s.t, replica.Promote(ctx))
		s.switchTo(replica)
		if exposes {
			w.writers.exposure.Add(1)
		}
	}
}

// copies are the restores and copies that the consumers' database meets.
func (s *server) copies(w *world) []fault {
	return []fault{
		{"point-in-time restore of " + s.name, s.name, time.Second, func() func() { return s.restoreToPoint(w, traffic) }},
		{"dump and restore of " + s.name, s.name, 3 * time.Second, func() func() { return s.restoreDump(w, traffic) }},
		{"a copy of " + s.name + " beside it", s.name, 5 * time.Second, func() func() { return s.runCopy(w, nil) }},
	}
}

// sinkFaults are those that only the consumers' database meets.
func (s *server) sinkFaults(w *world) []fault {
	return []fault{
		{"consumer paused, replayed and redriven", s.name, 2 * time.Second, func() func() {
			w.command(s.direct(), "pause", "consumer", "bank")
			return func() {
				w.command(s.direct(), "resume", "consumer", "bank")
				w.command(s.direct(), "redrive", "--consumer", "bank", "--reason", "permanent")
				// A replay is not ordered with live messages, so it stays behind them.
				next := s.direct().Int(`SELECT next_offset FROM postroom.inbox_position WHERE partition = 0`)
				w.command(s.direct(), "replay", "start", "bank", "--partition", "0", "--from-offset", fmt.Sprint(max(0, next-500)), "--to-offset", fmt.Sprint(next))
			}
		}},
	}
}

// sourceFaults are those that only the writers' database meets.
func (s *server) sourceFaults(w *world) []fault {
	return []fault{{"topic paused", s.name, 3 * time.Second, func() func() {
		w.command(s.direct(), "pause", "topic", w.topic)
		return func() { w.command(s.direct(), "resume", "topic", w.topic) }
	}}}
}

// command is an operator's change, which must succeed.
func (w *world) command(db *testenv.Database, args ...string) {
	w.t.Helper()
	_, err := w.postroom(w.t.Context(), db, append(args, "--why", "the fault run")...)
	testenv.Must(w.t, err)
}

// traffic is a stretch for a backup or a replica to miss. Nothing waits on it.
func traffic() { time.Sleep(time.Second) }

// direct bypasses the proxy and its faults.
func (s *server) direct() *testenv.Database { return testenv.Open(s.t, s.pg.URL(), s.db.Schema) }

func (s *server) switchTo(pg *devserver.Postgres) {
	s.pg = pg
	s.proxy.SetTarget(pg.Addr())
}

// restoreToPoint recovers a base backup up to the moment before lost is called. It returns the switch to that server.
func (s *server) restoreToPoint(w *world, lost func()) func() {
	backup, err := s.pg.Backup(s.t.Context())
	testenv.Must(s.t, err)
	s.direct().MustExec(`SELECT pg_create_restore_point('before')`)
	lost()
	s.pg.Stop()
	restored, err := backup.Recover(s.t.Context(), "before")
	testenv.Must(s.t, err)
	s.t.Cleanup(restored.Close)
	s.pg.Close()
	return func() {
		s.switchTo(restored)
		w.command(s.direct(), "adopt", "--as", "restored")
	}
}

// restoreDump switches to a new server with a dump from before lost is called. It returns the adoption, which the processes wait for.
func (s *server) restoreDump(w *world, lost func()) func() {
	dump := s.direct().Dump()
	lost()
	restored := testenv.Postgres(s.t, serverSettings)
	dump.RestoreAt(restored.URL())
	s.pg.Close()
	s.switchTo(restored)
	return func() { w.command(s.direct(), "adopt", "--as", "restored") }
}

// A copy's work shows as effects, as calls and lookups, or as follow-ups that have left its outbox.
const workSQL = `SELECT (SELECT count(*) FROM postroom.bank_effect) + (SELECT count(*) FROM postroom.operation_event) - (SELECT count(*) FROM postroom.outbox)`

// runCopy starts a consumer and a relay on a copy, with the original's brokers, group and provider. It returns their end.
func (s *server) runCopy(w *world, prepare func(*testenv.Database)) func() {
	staging := s.direct().Dump().Restore()
	before := staging.Int(workSQL)
	if prepare != nil {
		prepare(staging)
	}
	var members []*member
	for _, m := range []*member{w.consumers[0], w.others[0]} {
		members = append(members, w.newMember(fmt.Sprint("copy-of-", m.name), staging, slices.Clone(m.command)))
	}
	return func() {
		testenv.Eventually(s.t, "the copy's processes have looked at it", func() bool {
			return staging.Int(`SELECT count(*) FROM postroom.inbox_worker WHERE fault LIKE '%postroom adopt%'`) > 0 || staging.Int(workSQL) != before
		})
		for _, m := range members {
			m.requireAlive()
			m.process.Kill()
		}
		w.strays += staging.Int(workSQL) - before
	}
}
