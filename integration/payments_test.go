package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// paymentSetup is what a worker process needs. Providers has a URL for each operation.
type paymentSetup struct {
	URL, Schema string
	Providers   map[string]string
}

// The operations are named for what settles their doubts.
const (
	byLookup  = "by-lookup"
	byWebhook = "by-webhook"
	byPerson  = "by-person"

	paymentWorkerEnv = "POSTROOM_TEST_PAYMENT_WORKER"
)

type chargeOperation = once.Operation[payments.Payment, payments.Receipt]

func (s paymentSetup) declare(db *sqlx.DB) (*once.Store, map[string]*chargeOperation, error) {
	store, err := once.New(db, once.Config{
		Schema: s.Schema, Lease: 2 * time.Second, PollInterval: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, nil, err
	}
	box, err := outbox.New(outbox.Config{Schema: s.Schema})
	if err != nil {
		return nil, nil, err
	}
	ops := map[string]*chargeOperation{}
	for name, url := range s.Providers {
		client, err := payments.NewClient(url)
		if err != nil {
			return nil, nil, err
		}
		spec := once.Spec[payments.Payment, payments.Receipt]{
			Name: name, Call: client.Charge, Workers: 2,
			OnResult: func(ctx context.Context, tx *sqlx.Tx, o payments.Outcome) error {
				topic := "paid"
				if o.Err != nil {
					topic = "failed"
				}
				return box.Enqueue(ctx, tx, outbox.Message{Topic: topic, Key: []byte(o.Input.OrderID)})
			},
			Retry:   retry.Policy{BaseWait: 10 * time.Millisecond, MaxWait: 100 * time.Millisecond},
			Timeout: time.Second, Allowance: 2 * time.Second, LookupWait: 500 * time.Millisecond, ResultTimeout: 3 * time.Second,
		}
		if name == byLookup {
			spec.Lookup, spec.Workers = client.Find, 8
		}
		if ops[name], err = once.Declare(store, spec); err != nil {
			return nil, nil, err
		}
	}
	return store, ops, nil
}

// With the variable set, this binary is a worker. It stops when it is killed, or when its parent's end closes its input.
func init() {
	settings := os.Getenv(paymentWorkerEnv)
	if settings == "" {
		return
	}
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(0)
	}()
	var s paymentSetup
	if err := json.Unmarshal([]byte(settings), &s); err != nil {
		log.Fatal(err)
	}
	db, err := pgio.Open(s.URL, pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(6)
	store, _, err := s.declare(db)
	if err == nil {
		err = store.Run(context.Background())
	}
	log.Fatal("the worker stopped: ", err)
}

func (s paymentSetup) startWorker(t *testing.T) (kill func()) {
	settings, err := json.Marshal(s)
	testenv.Must(t, err)
	self, err := os.Executable()
	testenv.Must(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), paymentWorkerEnv+"="+string(settings)), os.Stderr
	_, err = cmd.StdinPipe()
	testenv.Must(t, err)
	testenv.Must(t, cmd.Start())
	kill = func() {
		if cmd.ProcessState != nil {
			return
		}
		_ = cmd.Process.Kill()
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("a worker ended before it was killed: %v", err)
		}
	}
	t.Cleanup(kill)
	return kill
}

func TestNoBlindRetry_PaymentsUnderFaultsAndKills(t *testing.T) {
	const total, kills = 2000, 12
	seed, db := testenv.Seed(t), testenv.DB(t)
	rng := rand.New(rand.NewPCG(seed, 0))

	setup, providers := paymentSetup{db.URL, db.Schema, map[string]string{}}, map[string]*provider.Provider{}
	for _, name := range []string{byLookup, byWebhook, byPerson} {
		p, err := provider.Start(provider.Config{Delay: 300 * time.Millisecond, Faults: provider.Random(seed, 0.25,
			provider.DropBefore, provider.DropAfter, provider.HangBefore, provider.HangAfter, provider.ChargeLate, provider.RateLimited,
			provider.Unavailable, provider.ErrorBefore, provider.ErrorAfter, provider.Unauthorized, provider.Decline, provider.Accept)})
		testenv.Must(t, err)
		t.Cleanup(p.Close)
		providers[name], setup.Providers[name] = p, p.URL
	}
	_, ops, err := setup.declare(db.DB)
	testenv.Must(t, err)

	// No inbox stands in front, so the operation itself meets every duplicate.
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e provider.Event
		err := json.NewDecoder(r.Body).Decode(&e)
		if c := e.Data; err == nil && c.Status != provider.Pending {
			err = pgtx.Run(r.Context(), db, func(tx *sqlx.Tx) error {
				if c.Status == provider.Declined {
					return ops[byWebhook].Reject(r.Context(), tx, once.Key(c.Key), c.ID, "declined")
				}
				return ops[byWebhook].Confirm(r.Context(), tx, once.Key(c.Key), once.Result[payments.Receipt]{Reference: c.ID})
			})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(receiver.Close)
	testenv.Must(t, providers[byWebhook].SendWebhooks(receiver.URL, "whsec_dGhpcyBpcyBvbmx5IGZvciB0aGUgdGVzdHM="))

	db.InTx(func(tx *sqlx.Tx) (err error) {
		for i := 0; i < total && err == nil; i++ {
			name, id := [...]string{byWebhook, byPerson, byLookup}[min(i%10, 2)], fmt.Sprint("ORD-", i)
			err = ops[name].Submit(t.Context(), tx, once.Key(id), payments.Payment{OrderID: id, Cents: 100})
		}
		return err
	})

	// Kills are spread over the work, not over time, so a slow machine sees as many.
	workers := []func(){setup.startWorker(t), setup.startWorker(t)}
	for k := range kills {
		at := (total*k + rng.IntN(total)) / kills
		testenv.Eventually(t, fmt.Sprint(at, " requests"), func() bool {
			n := 0
			for _, p := range providers {
				n += len(p.Requests())
			}
			return n >= at*9/10
		})
		i := rng.IntN(len(workers))
		workers[i]()
		workers[i] = setup.startWorker(t)
	}
	testenv.Eventually(t, "every payment to be settled or listed, with no request in flight", func() bool {
		return db.Int(`SELECT count(*) FROM postroom.operation WHERE next_at IS NOT NULL OR in_doubt AND quiet_at > now()`) == 0
	})

	type payment struct{ Name, Key, State, Attention, Messages string }
	all := testenv.All[payment](db, `
		SELECT name, o.key, state, coalesce(attention, '') AS attention, coalesce(messages, '') AS messages
		FROM postroom.operation o LEFT JOIN (
			SELECT convert_from(key, 'UTF8') AS key, string_agg(topic, ' ') AS messages FROM postroom.outbox GROUP BY 1) m USING (key)`)
	charged, ends := map[string]map[string]int{}, map[string]int{}
	for name, p := range providers {
		charged[name] = p.Charged()
	}
	for _, p := range all {
		n, ok := charged[p.Name][p.Key], false
		switch p.State {
		case "succeeded":
			ok = n == 1 && p.Messages == "paid" && p.Attention == ""
		case "permanent_failed":
			ok = n == 0 && p.Messages == "failed" && p.Attention == ""
		case "unknown":
			ok = n <= 1 && p.Messages == "" && p.Attention == "unknown" && p.Name != byLookup
		}
		if !ok {
			t.Errorf("charged %d times: %+v", n, p)
		}
		ends[p.Name+" "+p.State]++
	}
	if len(all) != total {
		t.Errorf("%d payments are on record", len(all))
	}
	expired := db.Int(`SELECT count(*) FROM postroom.operation_event WHERE cause = 'lease_expired'`)
	t.Logf("%d calls were cut by kills; the payments ended as %v", expired, ends)
	for _, path := range []string{"unknown succeeded lookup", "unknown retryable_failed lookup", "unknown succeeded webhook", "processing unknown reconciler"} {
		if db.Int(`SELECT count(*) FROM postroom.operation_event WHERE concat_ws(' ', from_state, to_state, actor) = $1`, path) == 0 {
			t.Errorf("the faults never led to %q", path)
		}
	}
}
