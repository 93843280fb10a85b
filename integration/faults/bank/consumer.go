package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// The balance's row lock numbers an account's effects in the order of their commits.
// No constraint stands in the way of a second effect.
const applySQL = `WITH entry AS (
	SELECT *, count(*) OVER (PARTITION BY account ORDER BY n DESC) - 1 AS later
	FROM unnest($1::text[], $2::text[], $3::int[]) WITH ORDINALITY AS e (id, account, delta, n)
), balance AS (
	INSERT INTO postroom.bank_balance AS b SELECT account, sum(delta), count(*) FROM entry GROUP BY account ORDER BY account
	ON CONFLICT (account) DO UPDATE SET balance = b.balance + excluded.balance, entries = b.entries + excluded.entries
	RETURNING account, entries)
INSERT INTO postroom.bank_effect SELECT id, account, entries - later FROM entry JOIN balance USING (account)`

func configs() (once.Config, inbox.Config) {
	cfg := inbox.Config{Schema: schema, Extract: extractor(), SharedCommit: *form == "shared", Retry: retry.Policy{BaseWait: 100 * time.Millisecond}}
	if *hasty {
		cfg.PollInterval = 100 * time.Millisecond
	}
	return once.Config{Schema: schema, Lease: 3 * time.Second}, cfg
}

func consumeOnSQLX(ctx context.Context, db *sqlx.DB, kafka *kafkaio.Client) error {
	onceCfg, inboxCfg := configs()
	store, storeErr := once.New(db, onceCfg)
	in, err := inbox.New(db, "bank", inboxCfg)
	if err := errors.Join(storeErr, err); err != nil {
		return err
	}
	return consume(ctx, in, store, kafka, func(tx *sqlx.Tx) outbox.Tx { return tx })
}

func consumeOnPgx(ctx context.Context, url string, kafka *kafkaio.Client) error {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return err
	}
	cfg.MaxConns, cfg.ConnConfig.ConnectTimeout = 32, 5*time.Second
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	onceCfg, inboxCfg := configs()
	store, storeErr := pgxonce.New(pool, onceCfg)
	in, err := pgxinbox.New(pool, "bank", inboxCfg)
	if err := errors.Join(storeErr, err); err != nil {
		return err
	}
	return consume(ctx, in.Of, store, kafka, func(tx pgx.Tx) outbox.Tx { return outbox.Pgx(tx) })
}

func consume[Tx any](ctx context.Context, in *inbox.Of[Tx], store *once.Store, kafka *kafkaio.Client, adapt func(Tx) outbox.Tx) error {
	payout, payoutErr := declarePayout(store)
	box, err := outbox.New(outbox.Config{Schema: schema})
	if err := errors.Join(payoutErr, err); err != nil {
		return err
	}
	apply := strings.ReplaceAll(applySQL, "postroom.", schema+".")
	many := func(ctx context.Context, tx Tx, batch []inbox.Message) error {
		var (
			ids, accounts []string
			deltas        []int64
			failure       error
		)
		for _, m := range batch {
			var p posting.Posting
			if err := json.Unmarshal(m.Payload, &p); err != nil {
				return err
			}
			id := m.Header("message_id")
			ids, accounts, deltas = append(ids, id), append(accounts, p.Account), append(deltas, int64(p.Delta))
			ctx := inbox.WithCause(ctx, m)
			if *receipts && strings.HasSuffix(p.Account, *receiptSuffix) {
				receipt := outbox.Message{Topic: posting.Receipts(*topic), Key: []byte(p.Account), ID: receiptID(), Payload: []byte(id)}
				if err := box.Enqueue(ctx, adapt(tx), receipt); err != nil {
					return err
				}
			}
			if p.Payout {
				if err := payout.Submit(ctx, adapt(tx), once.NewKey(id), id); err != nil {
					return err
				}
			}
			failure = cmp.Or(failure, scriptedFailure(p, m.Attempt))
		}
		if _, err := adapt(tx).ExecContext(ctx, apply, pgtx.Array(ids), pgtx.Array(accounts), pgtx.Array(deltas)); err != nil {
			return err
		}
		if errors.Is(failure, errPanic) {
			panic(failure)
		}
		return failure
	}
	one := func(ctx context.Context, tx Tx, m inbox.Message) error {
		return many(ctx, tx, []inbox.Message{m})
	}

	if lasting := (inbox.Route{Topic: *topic, Type: posting.Lasting}); *form == "batch" {
		in.HandleBatch(lasting, many)
	} else {
		in.Handle(lasting, one)
	}
	in.Handle(inbox.Route{Topic: *topic, Type: posting.Brief, Retention: time.Second, Retry: retry.Policy{MaxElapsed: 500 * time.Millisecond}}, one)
	cfg := kafkaio.SourceConfig{Group: *group}
	if *hasty {
		cfg.SessionTimeout, cfg.RefreshInterval = 2*time.Second, 200*time.Millisecond
	}
	source := kafka.Source(cfg)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return store.Run(ctx) })
	g.Go(func() error { return in.Run(ctx, flawed(source)) })
	return g.Wait()
}

var errPanic = errors.New("a scripted panic")

// scriptedFailure comes after the handler's writes, which must then be undone.
func scriptedFailure(p posting.Posting, attempt int) error {
	if p.Stuck {
		if _, err := os.Stat(*mendedFile); err != nil {
			return retry.Permanent(errors.New("stuck until fixed"))
		}
	}
	switch {
	case time.Now().Before(p.PoisonedUntil):
		return retry.Permanent(errors.New("poisoned for now"))
	case attempt == 1 && p.Failures > 0:
		return errors.New("a scripted failure")
	case attempt <= p.Failures:
		return errPanic
	}
	return nil
}

func declarePayout(store *once.Store) (*once.Operation[string, bool], error) {
	transport, err := oncehttp.NewTransport(oncehttp.TransportConfig{})
	if err != nil {
		return nil, err
	}
	ask := func(method string) func(context.Context, once.Request[string]) (once.Result[bool], error) {
		return func(ctx context.Context, r once.Request[string]) (once.Result[bool], error) {
			req, err := http.NewRequestWithContext(ctx, method, *providerURL+"?id="+r.Input, nil)
			if err != nil {
				return once.Result[bool]{}, retry.Permanent(err)
			}
			resp, err := transport.RoundTrip(req)
			if err != nil {
				return once.Result[bool]{}, err
			}
			defer resp.Body.Close()
			if resp.StatusCode == http.StatusNotFound || *flaw == "blind-lookup" && method == http.MethodGet {
				return once.Result[bool]{}, once.ErrNotFound
			}
			return once.Result[bool]{Value: true}, retry.CheckResponse(resp)
		}
	}
	// The allowance must outlast the longest freeze of this process.
	allowance := 30 * time.Second
	if *hasty {
		allowance = time.Second
	}
	return once.Declare(store, once.Spec[string, bool]{
		Name: "payout", Call: ask(http.MethodPost), Lookup: ask(http.MethodGet),
		Timeout: 2 * time.Second, Allowance: allowance, LookupWait: 200 * time.Millisecond,
		Retry: retry.Policy{BaseWait: 100 * time.Millisecond},
	})
}
