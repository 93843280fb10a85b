//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

const sourceSQL = `
CREATE TABLE postroom.bank_account (account text PRIMARY KEY, version int NOT NULL);
CREATE TABLE postroom.bank_ledger (id text NOT NULL, account text NOT NULL, version int NOT NULL, delta int NOT NULL,
	payout boolean NOT NULL, flawed boolean NOT NULL, brief boolean NOT NULL)`

// Locks the accounts in order, and writes the ledger with their next versions.
const postSQL = `WITH entry AS (
	SELECT * FROM unnest($1::text[], $2::text[], $3::int[], $4::bool[], $5::bool[], $6::bool[]) AS e (id, account, delta, payout, flawed, brief)
), locked AS (
	INSERT INTO postroom.bank_account AS a SELECT account, 1 FROM entry ORDER BY account
	ON CONFLICT (account) DO UPDATE SET version = a.version + 1 RETURNING account, version)
INSERT INTO postroom.bank_ledger SELECT id, account, version, delta, payout, flawed, brief FROM entry JOIN locked USING (account)`

const (
	writerCount = 4
	// There are this many accounts for each posting of the largest transaction.
	accountsPerPosting = 30
	// A posting whose amount is a multiple of saidTwice is enqueued twice.
	saidTwice = 50
)

// writers are the application: they move money between accounts, and note what they were told.
type writers struct {
	w   *world
	db  *testenv.Database
	box *outbox.Outbox
	// Each message has the topic, and an id that starts with prefix.
	topic, prefix string
	stop          func()

	next, committed atomic.Int64
	// resting holds back the transfers.
	resting atomic.Bool
	// exposure is odd while commits may be lost to a lagging replica.
	exposure *atomic.Int64

	mu   sync.Mutex
	told map[string]judge.Outcome
}

func newWriters(w *world, db *testenv.Database, topic, prefix string, exposure *atomic.Int64) *writers {
	db.Do(sourceSQL)
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(w.t, err)
	return &writers{w: w, db: db, box: box, topic: topic, prefix: prefix, exposure: exposure, told: map[string]judge.Outcome{}}
}

func startWriters(w *world, seed uint64) *writers {
	ws := newWriters(w, w.source, w.topic, "entry-", new(atomic.Int64))
	ws.mustPost(posting.Posting{Account: posting.StuckAccount, Delta: 1, Stuck: !w.unattended})
	ws.mustPost(posting.Posting{Account: posting.StuckAccount, Delta: 2})
	ws.stop = testenv.Go(w.t, func(ctx context.Context) error {
		if w.rate == 0 {
			return nil
		}
		var wg sync.WaitGroup
		for i := range writerCount {
			wg.Go(func() { ws.transfer(ctx, rand.New(rand.NewPCG(seed, uint64(10+i)))) })
		}
		wg.Go(func() { ws.dawdle(ctx) })
		wg.Wait()
		return nil
	})
	return ws
}

func (ws *writers) transfer(ctx context.Context, rng *rand.Rand) {
	for due := time.Now(); wait.Sleep(ctx, time.Until(due)); {
		if ws.resting.Load() {
			due = time.Now().Add(20 * time.Millisecond)
			continue
		}
		var batch []posting.Posting
		for range 2 + rng.IntN(ws.w.size-1) {
			// Cubing makes a few accounts hot, so that their order is really at stake.
			x := rng.Float64()
			p := posting.Posting{Account: fmt.Sprint("account-", int(x*x*x*float64(accountsPerPosting*ws.w.size))), Delta: rng.IntN(2001) - 1000}
			switch roll := rng.IntN(125 * ws.w.size); { // as many mishaps in a transaction, whatever its size
			case roll < 4:
				p.Failures = 1 + roll%2
			case roll < 5 && !ws.w.unattended:
				p.PoisonedUntil = time.Now().Add(2 * time.Second)
			case roll < 15:
				p.Payout = true
			}
			if !slices.ContainsFunc(batch, func(q posting.Posting) bool { return q.Account == p.Account }) {
				batch = append(batch, p)
			}
		}
		commit := rng.IntN(20) > 0
		_, _ = ws.post(batch, 30*time.Second, func() bool { return commit }) // a failure is noted for the judge
		due = due.Add(time.Duration(len(batch)*writerCount) * time.Second / time.Duration(ws.w.rate))
		if late := time.Now().Add(-time.Second); due.Before(late) {
			due = late
		}
	}
}

// dawdle keeps a transaction that has enqueued open, for two minutes at a time or until the run ends.
func (ws *writers) dawdle(ctx context.Context) {
	for wait.Sleep(ctx, 100*time.Millisecond) {
		_, _ = ws.post([]posting.Posting{{Account: fmt.Sprint("slow-", ws.next.Load()), Delta: 1}}, 30*time.Second, func() bool {
			wait.Sleep(ctx, 2*time.Minute)
			return true
		})
	}
}

// mustPost tries until the postings have committed, and returns their ids.
func (ws *writers) mustPost(batch ...posting.Posting) (ids []string) {
	testenv.Eventually(ws.w.t, "a transaction commits", func() bool {
		var err error
		ids, err = ws.post(batch, 10*time.Second, func() bool { return true })
		return err == nil
	})
	return ids
}

// post writes postings to distinct accounts and enqueues them, and commits if decide says so.
// timeout bounds the calls before decide, and again those after it.
func (ws *writers) post(batch []posting.Posting, timeout time.Duration, decide func() bool) (ids []string, err error) {
	for range batch {
		ids = append(ids, fmt.Sprint(ws.prefix, ws.next.Add(1)))
	}
	outcome := judge.RolledBack
	defer func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		for _, id := range ids {
			ws.told[id] = outcome
		}
	}()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	limit := time.AfterFunc(timeout, cancel)
	defer limit.Stop()
	tx, err := ws.db.BeginTxx(ctx, nil)
	if err != nil {
		return ids, err
	}
	defer tx.Rollback()
	if err := ws.write(ctx, tx, ids, batch); err != nil {
		return ids, err
	}
	limit.Stop()
	commit := decide()
	if limit.Reset(timeout); !commit {
		return ids, nil
	}
	before := ws.exposure.Load()
	switch err = tx.Commit(); {
	case before%2 == 1 || ws.exposure.Load() != before:
		outcome = judge.Exposed
	case err != nil:
		outcome = judge.InDoubt
	default:
		outcome = judge.Committed
		ws.committed.Add(int64(len(ids)))
	}
	return ids, err
}

func (ws *writers) write(ctx context.Context, tx *sqlx.Tx, ids []string, batch []posting.Posting) error {
	var (
		names                  pq.StringArray
		deltas                 pq.Int64Array
		payouts, flawed, brief pq.BoolArray
		msgs                   []outbox.Message
	)
	for i, p := range batch {
		names, deltas = append(names, p.Account), append(deltas, int64(p.Delta))
		payouts, flawed, brief = append(payouts, p.Payout), append(flawed, p.Flawed()), append(brief, p.Brief)
		payload, err := json.Marshal(p)
		if err != nil {
			return err
		}
		msgs = append(msgs, outbox.Message{Topic: ws.topic, Key: []byte(p.Account), ID: ids[i], Type: p.Type(), Payload: payload})
		if p.Delta%saidTwice == 0 && !p.Brief {
			msgs = append(msgs, msgs[len(msgs)-1]) // an application that says the same thing twice
		}
	}
	// A connection that a fault swallowed would keep its row locks for as long as the proxy lives.
	if !strings.HasPrefix(batch[0].Account, "slow") {
		if _, err := tx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = '10s'`); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, ws.db.SQL(postSQL), pq.StringArray(ids), names, deltas, payouts, flawed, brief); err != nil {
		return err
	}
	return ws.box.Enqueue(ctx, tx, msgs...)
}
