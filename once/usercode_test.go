package once_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

// A sticky value of "hang" is decoded only when stickyGate opens.
type sticky string

var stickyGate atomic.Pointer[gate]

func (s *sticky) UnmarshalJSON(b []byte) error {
	if string(b) == `"hang"` {
		stickyGate.Load().hold()
	}
	return json.Unmarshal(b, (*string)(s))
}

func TestNoStall_DecodingThatNeverReturns(t *testing.T) {
	w, g := newWorld(t, faults()), newGate(t)
	stickyGate.Store(g)
	store, err := once.New(w.db.DB, once.Config{
		Schema: w.db.Schema, Logger: testenv.Logger(t), PollInterval: 20 * time.Millisecond, DrainTimeout: time.Millisecond, Lease: time.Hour,
	})
	testenv.Must(t, err)
	work := func(context.Context, once.Request[sticky]) (once.Result[sticky], error) {
		return once.Result[sticky]{}, nil
	}
	op, err := once.Declare(store, once.Spec[sticky, sticky]{Name: "charge", Workers: 3, Timeout: time.Second, DedupWindow: 24 * time.Hour, Call: work, Lookup: work})
	testenv.Must(t, err)
	submit := func(k once.Key) {
		w.db.InTx(func(tx *sqlx.Tx) error { return op.Submit(t.Context(), tx, k, "") })
	}
	submit("call")
	submit("lookup")
	submit(key)
	w.db.Do(`UPDATE postroom.operation SET input = '"hang"' WHERE key IN ('call', 'lookup')`)
	w.db.Do(`UPDATE postroom.operation SET state = 'unknown', in_doubt = true WHERE key = 'lookup'`)
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`"hang"`)}))

	stop := testenv.Go(t, store.Run)
	for range 3 { // as many as there are workers
		g.await()
	}
	submit("other")
	w.until(`SELECT count(*) FROM postroom.operation WHERE key = 'other' AND state = 'succeeded'`)
	w.until(`SELECT count(*) FROM postroom.operation WHERE key = 'call' AND state = 'retryable_failed' AND attempts = 0 AND NOT in_doubt`)
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE token <> ''`)
	stop()

	testenv.Go(t, store.Run)
	w.until(`SELECT count(*) FROM postroom.operation_worker WHERE fault LIKE 'the UnmarshalJSON for key %such runs: 3%'`)
	g.release()
	testenv.Eventually(t, "every key to finish", func() bool {
		w.db.Do(`UPDATE postroom.operation SET next_at = now() WHERE next_at > now() AND coalesce(token, '') = ''`)
		return w.db.Int(`SELECT count(*) FROM postroom.operation WHERE state = 'succeeded' AND NOT hook_due AND attention IS NULL`) == 4
	})
}

func TestNoSilence_MistypedResultWithoutAHook(t *testing.T) {
	w := newWorld(t, faults())
	store, err := once.New(w.db.DB, once.Config{Schema: w.db.Schema, Logger: testenv.Logger(t), PollInterval: 20 * time.Millisecond})
	testenv.Must(t, err)
	op, err := once.Declare(store, spec{Name: "charge", Owner: "payments", Call: w.call})
	testenv.Must(t, err)
	w.db.InTx(func(tx *sqlx.Tx) error { return op.Submit(t.Context(), tx, key, pay) })
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`17`)}))
	testenv.Go(t, store.Run)
	w.rests(facts{State: "succeeded", Person: "bad_result"})
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`"17"`)}))
	w.rests(facts{State: "succeeded"})
	w.until(`SELECT count(expires_at) FROM postroom.operation`)
}
