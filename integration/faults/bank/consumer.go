package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

// The balance's row lock numbers an account's effects in the order of their commits.
// No constraint stands in the way of a second effect.
const applySQL = `WITH balance AS (
	INSERT INTO postroom.bank_balance AS b VALUES ($2, $3, 1)
	ON CONFLICT (account) DO UPDATE SET balance = b.balance + excluded.balance, entries = b.entries + 1 RETURNING entries)
INSERT INTO postroom.bank_effect SELECT $1, $2, entries FROM balance`

func consume(ctx context.Context, db *sqlx.DB, kafka *kafkaio.Client) error {
	store, err := once.New(db, once.Config{Schema: schema, Lease: 3 * time.Second})
	if err != nil {
		return err
	}
	payout, err := declarePayout(store)
	if err != nil {
		return err
	}
	apply := strings.ReplaceAll(applySQL, "postroom.", schema+".")
	handle := func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		var p posting.Posting
		if err := json.Unmarshal(m.Payload, &p); err != nil {
			return err
		}
		id := m.Header("message_id")
		if _, err := tx.ExecContext(ctx, apply, id, p.Account, p.Delta); err != nil {
			return err
		}
		if p.Payout {
			return payout.Submit(ctx, tx, once.NewKey(id), id)
		}
		return misbehave(p, m.Attempt)
	}

	in, err := inbox.New(db, "bank", inbox.Config{
		Schema: schema, Extract: extractor(), SharedCommit: *shared, Retry: retry.Policy{BaseWait: 100 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	in.Handle(inbox.Route{Topic: *topic, Type: posting.Lasting}, handle)
	in.Handle(inbox.Route{Topic: *topic, Type: posting.Brief, Retention: time.Second, Retry: retry.Policy{MaxElapsed: 500 * time.Millisecond}}, handle)
	cfg := kafkaio.SourceConfig{Group: *group}
	if *hasty {
		cfg.SessionTimeout, cfg.Refresh = 2*time.Second, 200*time.Millisecond
	}
	source := kafka.Source(cfg)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return store.Run(ctx) })
	g.Go(func() error { return in.Run(ctx, flawed(source)) })
	return g.Wait()
}

// misbehave fails after the handler's writes, which must then be undone.
func misbehave(p posting.Posting, attempt int) error {
	if p.Stuck {
		if _, err := os.Stat(*mendedFile); err != nil {
			return retry.Permanent(errors.New("stuck until mended"))
		}
	}
	switch {
	case time.Now().Before(p.PoisonedUntil):
		return retry.Permanent(errors.New("poisoned for now"))
	case attempt == 1 && p.Failures > 0:
		return errors.New("a scripted failure")
	case attempt <= p.Failures:
		panic("a scripted panic")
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
			if resp.StatusCode == http.StatusNotFound {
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
		Policy: retry.Policy{BaseWait: 100 * time.Millisecond},
	})
}
