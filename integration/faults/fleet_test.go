//go:build faults

package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
)

const tenantPartitions = 3

// A fleet is relays that serve the bank's two outboxes among tenants' ones. The tenants are schemas in the
// bank's database, which meets every fault, and in a far one, which meets none of its own.
type fleet struct {
	w          *world
	topic, far string
	relays     []*member
	tenants    []*tenant
	made       int
	// evidence is that of the tenants that have ended.
	evidence judge.Publication
}

// A tenant is a schema with a ledger and a slow writer. No one consumes its messages.
type tenant struct {
	*writers
	locked bool
}

// newFleet starts two relays, each with a list of its own.
func newFleet(w *world, relay []string) *fleet {
	f := &fleet{w: w, topic: testenv.Name("tenants"), far: testenv.NewDatabase(w.t, testenv.DirectURL(w.t), "template0")}
	f.evidence.Told = map[string]judge.Outcome{}
	testenv.CreateTopic(w.t, w.kafka, f.topic, tenantPartitions, nil)
	for i := range 2 {
		f.writeList(i, f.entries(i))
		f.relays = append(f.relays, w.newMember(fmt.Sprint("fleet", i), nil, append(slices.Clip(relay), "--database-file", f.listFile(i))))
	}
	return f
}

func (f *fleet) listFile(relay int) string {
	return filepath.Join(f.w.dir, fmt.Sprint("databases", relay))
}

// entries has the far database last.
func (f *fleet) entries(relay int) []string {
	source, sink, more := f.w.source, f.w.sink, ""
	if relay == 1 {
		more = binaryParameters
	}
	return []string{
		"bank:" + source.Schema + "=" + source.URL + more, "receipts:" + sink.Schema + "=" + sink.URL + more,
		"near:tenant_*=" + source.URL + more, "far:tenant_*=" + f.far,
	}
}

func (f *fleet) writeList(relay int, entries []string) {
	path := f.listFile(relay)
	testenv.Must(f.w.t, os.WriteFile(path+".new", []byte(strings.Join(entries, "\n")+"\n"), 0o600))
	testenv.Must(f.w.t, os.Rename(path+".new", path))
}

// addFirstTenants needs the bank's writers, whose failovers the near tenants share.
func (f *fleet) addFirstTenants() {
	for range 2 {
		f.addTenant(f.w.source.URL, f.w.writers.exposure)
		f.addTenant(f.far, new(atomic.Int64))
	}
}

func (f *fleet) addTenant(url string, exposure *atomic.Int64) *tenant {
	f.made++
	db, rng := testenv.Open(f.w.t, url, fmt.Sprint("tenant_", f.made)), rand.New(rand.NewPCG(f.w.rng.Uint64(), 0))
	testenv.Must(f.w.t, migrations.Up(f.w.t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema}))
	t := &tenant{writers: newWriters(f.w, db, f.topic, db.Schema+"-", exposure)}
	t.stop = testenv.Go(f.w.t, func(ctx context.Context) error {
		for wait.Sleep(ctx, time.Duration(rng.IntN(400))*time.Millisecond) {
			var batch []posting.Posting
			for _, account := range rng.Perm(4)[:1+rng.IntN(3)] {
				batch = append(batch, posting.Posting{Account: fmt.Sprint(db.Schema, "-account-", account), Delta: 1})
			}
			commit := rng.IntN(20) > 0
			_, _ = t.post(batch, 10*time.Second, func() bool { return commit }) // a failure is noted for the judge
		}
		return nil
	})
	f.tenants = append(f.tenants, t)
	return t
}

// probe enqueues a message for each tenant that is not locked. Its result reports whether they have all been published.
func (f *fleet) probe() (published func() bool) {
	pending := map[*tenant]string{}
	for _, t := range f.tenants {
		if !t.locked {
			pending[t] = t.mustPost(posting.Posting{Account: t.db.Schema + "-probe", Delta: 1})[0]
		}
	}
	return func() bool {
		maps.DeleteFunc(pending, func(t *tenant, id string) bool {
			n := -1
			err := f.w.peek(t.db, &n, `SELECT count(*) FROM (SELECT message_id FROM postroom.outbox UNION ALL SELECT message_id FROM postroom.held) m WHERE message_id = $1`, id)
			return err == nil && n == 0
		})
		return len(pending) == 0
	}
}

// endTenant stops its writer, lets its outbox empty, and keeps its evidence.
func (f *fleet) endTenant(t *tenant) {
	t.stop()
	f.w.awaitNone(t.db, t.db.Schema+"'s outbox is empty", pendingSQL)
	f.evidence.Ledger = append(f.evidence.Ledger, testenv.All[judge.Entry](t.db, ledgerSQL)...)
	maps.Copy(f.evidence.Told, t.told)
	f.tenants = slices.DeleteFunc(f.tenants, func(other *tenant) bool { return other == t })
}

func (f *fleet) end() judge.Publication {
	for len(f.tenants) > 0 {
		f.endTenant(f.tenants[0])
	}
	for _, r := range f.w.readTopic(f.topic, tenantPartitions) {
		f.evidence.Log = append(f.evidence.Log, recordOf(r))
	}
	f.w.t.Logf("%d tenants committed %d messages; %d records in Kafka", f.made, len(f.evidence.Ledger), len(f.evidence.Log))
	return f.evidence
}

// faults are those of a fleet. Most last through the recovery, which so shows that they delay no other outbox.
// Those of a list count as the relays', because a relay that starts with a broken one rightly refuses it.
func (f *fleet) faults(source *server) []fault {
	w := f.w
	return []fault{
		{"SIGKILL of a fleet's relay", "relay", time.Second, func() func() {
			m := f.relays[w.rng.IntN(len(f.relays))]
			m.process.Kill()
			m.dead = true
			return w.afterRecovery(m.start)
		}},
		{"a database taken off one relay's list", "relay", time.Second, func() func() {
			i := w.rng.IntN(len(f.relays))
			entries := f.entries(i)
			f.writeList(i, entries[:len(entries)-1])
			return w.afterRecovery(func() {
				f.awaitFarTenantsOn(f.relays[1-i])
				f.writeList(i, entries)
				f.awaitListsRead()
			})
		}},
		{"broken lists", "relay", time.Second, func() func() {
			f.awaitListsRead()
			name := testenv.Name("broken")
			for i := range f.relays {
				f.writeList(i, []string{f.entries(i)[0], name + "=postgres://no:port"})
			}
			for _, m := range f.relays {
				testenv.Eventually(w.t, m.name+" has refused its list", func() bool {
					log, err := os.ReadFile(m.log)
					return err == nil && strings.Contains(string(log), name)
				})
			}
			return w.afterRecovery(func() {
				for i := range f.relays {
					f.writeList(i, f.entries(i))
				}
			})
		}},
		{"a tenant that comes and goes", "tenants", time.Second, func() func() {
			t := f.addTenant(f.far, new(atomic.Int64))
			return w.afterRecovery(func() {
				f.endTenant(t)
				testenv.Eventually(w.t, "the schema is dropped", func() bool { // it can deadlock with a relay
					_, err := t.db.ExecContext(w.t.Context(), "DROP SCHEMA "+t.db.Schema+" CASCADE")
					return err == nil
				})
				_ = t.db.Close()
			})
		}},
		{"a tenant locked beside the bank", source.name, time.Second, func() func() {
			return w.afterRecovery(f.tenants[0].lock(source))
		}},
	}
}

// awaitListsRead waits until both relays are known in the far database.
func (f *fleet) awaitListsRead() {
	far := f.tenants[slices.IndexFunc(f.tenants, func(t *tenant) bool { return t.db.URL == f.far })]
	for _, m := range f.relays {
		testenv.Eventually(f.w.t, m.name+" has read its list", func() bool {
			return far.db.Int(`SELECT count(*) FROM postroom.relay_instance WHERE name ~ $1`, fmt.Sprintf(`\D%d$`, m.process.Pid())) > 0
		})
	}
}

func (f *fleet) awaitFarTenantsOn(m *member) {
	for _, t := range f.tenants {
		if t.db.URL == f.far {
			testenv.Eventually(f.w.t, m.name+" serves "+t.db.Schema, func() bool { return f.w.holderOf(t.db) == m })
		}
	}
}

// lock takes every table of the tenant's schema, as a careless migration might.
func (t *tenant) lock(s *server) (unlock func()) {
	db := s.direct()
	tables := testenv.One[string](db, `SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables WHERE schemaname = $1`, t.db.Schema)
	held := make(chan struct{})
	release := testenv.Go(s.t, func(ctx context.Context) error {
		for ctx.Err() == nil { // it can deadlock with a relay or the writer
			_ = pgtx.Run(ctx, db, func(tx *sqlx.Tx) error {
				_, err := tx.ExecContext(ctx, "LOCK TABLE "+tables)
				if err == nil {
					close(held)
					<-ctx.Done()
				}
				return err
			})
		}
		return db.Close()
	})
	testenv.Receive(s.t, "the lock", held)
	t.locked = true
	return func() {
		release()
		t.locked = false
	}
}
