//go:build faults

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// peek reads one value while faults may be under way.
func (w *world) peek(db *testenv.Database, into any, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return pgtx.Run(ctx, db, func(tx *sqlx.Tx) error { return tx.GetContext(ctx, into, db.SQL(query), args...) })
}

func (w *world) awaitNone(db *testenv.Database, what, query string) {
	w.t.Helper()
	testenv.Within(w.t, recoveryPatience, what, func() bool {
		n := -1
		return w.peek(db, &n, query) == nil && n == 0
	})
}

// operate is the person on call, who redrives what a handler refused. Faults make some tries fail.
func (w *world) operate(ctx context.Context) error {
	for wait.Sleep(ctx, time.Second) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, _ = w.postroom(ctx, w.sink, "redrive", "--consumer", "bank", "--reason", "permanent", "--why", "the fault run's operator")
		cancel()
	}
	return nil
}

const pendingSQL = `SELECT (SELECT count(*) FROM postroom.outbox) + (SELECT count(*) FROM postroom.held)`

// settle waits until nothing is on its way. It assumes none of the guarantees, so it ends for a broken variant too.
func (w *world) settle() {
	w.t.Helper()
	w.awaitDelivery(w.source, w.topic, w.group)
	w.awaitNone(w.sink, "nothing is parked", `SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL AND reason IS DISTINCT FROM 'too_old'
		AND (state <> 'dead' OR reason = 'permanent')`)
	w.awaitNone(w.sink, "every payout has succeeded", `SELECT count(*) FROM postroom.operation WHERE state <> 'succeeded'`)
	w.awaitNone(w.sink, "every replay has ended", `SELECT count(*) FROM postroom.replay WHERE state IN ('pending', 'running')`)
	if w.downstream != nil {
		w.awaitDelivery(w.sink, posting.Receipts(w.topic), posting.Receipts(w.group))
	}
}

func (w *world) awaitDelivery(from *testenv.Database, topic, group string) {
	w.t.Helper()
	w.awaitNone(from, "the outbox is empty", pendingSQL)
	admin := kadm.NewClient(w.kafka)
	testenv.Within(w.t, recoveryPatience, group+" has committed every offset", func() bool {
		ends, err := admin.ListEndOffsets(w.t.Context(), topic)
		committed, err2 := admin.FetchOffsets(w.t.Context(), group)
		done := cmp.Or(err, err2, ends.Error()) == nil && len(ends[topic]) > 0
		ends.Each(func(end kadm.ListedOffset) {
			at, _ := committed.Lookup(end.Topic, end.Partition)
			done = done && at.At >= end.Offset
		})
		return done
	})
}

func (w *world) readLog() []*kgo.Record { return w.readTopic(w.topic, w.partitions) }

func (w *world) readTopic(topic string, partitions int) []*kgo.Record {
	var ends kadm.ListedOffsets
	testenv.Eventually(w.t, "the brokers give the topic's ends", func() bool {
		var err error
		ends, err = kadm.NewClient(w.kafka).ListEndOffsets(w.t.Context(), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == partitions
	})
	var total int64
	ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
	return testenv.Read(w.t, w.direct, topic, func(got []*kgo.Record) bool { return int64(len(got)) >= total })
}

func recordOf(r *kgo.Record) judge.Record {
	return judge.Record{Sighting: judge.Sighting{ID: testenv.Header(r, "message_id"), Account: string(r.Key)}, Partition: r.Partition, Offset: r.Offset}
}

// resendForgotten produces brief records again, as in a replay of an old topic, once the inbox has forgotten them.
// It must come before any loss of the sink's commits, after which nothing is purged for an hour.
func (w *world) resendForgotten() {
	var briefs []posting.Posting
	for i := range 3 {
		briefs = append(briefs, posting.Posting{Account: fmt.Sprint("brief-", i), Delta: 1, Brief: true})
	}
	w.resent = w.writers.mustPost(briefs...)
	w.awaitNone(w.sink, "the brief postings have arrived", `SELECT (count(*) < 3)::int FROM (
		SELECT id FROM postroom.bank_effect WHERE account LIKE 'brief%' UNION SELECT message_id FROM postroom.parked WHERE reason = 'too_old') arrived`)
	w.awaitNone(w.sink, "the brief ids are purged", `SELECT count(*) FROM postroom.inbox
		WHERE scope_id IN (SELECT id FROM postroom.inbox_scope WHERE type = '`+posting.Brief+`') AND kept_from < 'infinity'`)
	for _, r := range w.readLog() {
		if slices.Contains(w.resent, testenv.Header(r, "message_id")) {
			testenv.Must(w.t, w.kafka.ProduceSync(w.t.Context(), &kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers}).FirstErr())
		}
	}
}

const (
	ledgerSQL  = `SELECT * FROM postroom.bank_ledger`
	effectsSQL = `SELECT id, account FROM postroom.bank_effect ORDER BY place`
)

// verdict ends the run, and judges it.
func (w *world) verdict() judge.Verdict {
	w.writers.stop()
	w.recover("the last write")
	testenv.Must(w.t, os.WriteFile(w.mendedFile(), nil, 0o644))
	w.settle()
	log := w.readLog()
	var tenants judge.Publication
	if w.fleet != nil {
		tenants = w.fleet.end()
	}
	for _, m := range w.members() {
		m.requireAlive()
		m.terminate()
	}

	e := judge.Evidence{
		Told:    w.writers.told,
		Ledger:  testenv.All[judge.Entry](w.source, ledgerSQL),
		Effects: testenv.All[judge.Sighting](w.sink, effectsSQL),
		Failures: testenv.All[judge.Failure](w.sink, `SELECT message_id AS id, coalesce(reason, last_error) AS reason, state = 'dead' AS dead
			FROM postroom.parked WHERE attempts > 0 OR reason IS NOT NULL`),
		Balances: map[string]int{}, Payouts: w.provider.payments(), Resent: w.resent, Reported: w.reportedDeadLetters(),
		Recoveries: w.recoveries, RecoveryLimit: w.recoveryLimit, Deposed: w.deposed, Strays: w.strays, Tenants: tenants,
	}
	if e.FollowUps = w.downstream != nil; e.FollowUps {
		e.Receipts, e.FollowUpSuffix = testenv.All[judge.Sighting](w.downstream, effectsSQL), w.followUpSuffix
	}
	for _, r := range log {
		e.Log = append(e.Log, recordOf(r))
	}
	type balance struct {
		Account string
		Balance int
	}
	for _, b := range testenv.All[balance](w.sink, `SELECT account, balance FROM postroom.bank_balance`) {
		e.Balances[b.Account] = b.Balance
	}
	w.summarize(e)
	v := judge.Judge(e)
	w.requireAgreement(e, v)
	return v
}

func (w *world) reportedDeadLetters() (n int) {
	out, err := w.postroom(w.t.Context(), w.sink, "status", "--json")
	testenv.Must(w.t, err)
	var status struct {
		Databases []struct {
			Consumers []struct {
				DeadLetters int `json:"dead_letters"`
			}
		}
	}
	testenv.Must(w.t, json.Unmarshal(out, &status))
	for _, c := range status.Databases[0].Consumers {
		n += c.DeadLetters
	}
	return n
}

func (w *world) summarize(e judge.Evidence) {
	told := map[judge.Outcome]int{}
	for _, outcome := range e.Told {
		told[outcome]++
	}
	w.t.Logf("%d messages committed, %d rolled back, %d in doubt, %d exposed to a lagging replica; %d records in Kafka, %d lost by it; %d effects, %d downstream, %d payouts, %d failed in their handler",
		len(e.Ledger), told[judge.RolledBack], told[judge.InDoubt], told[judge.Exposed], len(e.Log), len(e.LostByKafka()), len(e.Effects), len(e.Receipts), len(e.Payouts), len(e.Failures))
	if r := slices.SortedFunc(slices.Values(e.Recoveries), func(a, b judge.Recovery) int { return cmp.Compare(a.Took, b.Took) }); len(r) > 0 {
		w.t.Logf("recovery: median %v, longest %v (%s)", r[len(r)/2].Took, r[len(r)-1].Took, r[len(r)-1].Faults)
	}
}

func (w *world) requireSound() {
	for guarantee, proofs := range w.verdict() {
		w.t.Errorf("%s is broken: %q", guarantee, proofs)
	}
}
