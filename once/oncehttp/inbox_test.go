package oncehttp_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

// A subscriber is a webhook receiver before a real inbox.
type subscriber struct {
	t        *testing.T
	db       *testenv.Database
	receiver http.Handler
	effects  atomic.Int64
}

func newSubscriber(t *testing.T, cfg inbox.Config) *subscriber {
	s := &subscriber{t: t, db: testenv.DB(t)}
	cfg.Schema, cfg.Logger = s.db.Schema, testenv.Logger(t)
	in, err := inbox.New(s.db.DB, "billing", cfg)
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: "psp"}, func(context.Context, *sqlx.Tx, inbox.Message) error {
		s.effects.Add(1)
		return nil
	})
	testenv.Go(t, in.Work)
	s.receiver = newReceiver(t, in, oncehttp.WebhookConfig{})
	return s
}

func (s *subscriber) send(body string) {
	s.t.Helper()
	r := genuine("e", body)
	r.Header.Set("Content-Type", "application/json")
	expectAnswer(s.t, serve(s.receiver, r), 204, false)
}

func (s *subscriber) expect(deadLetters string) {
	s.t.Helper()
	var got string
	testenv.Must(s.t, s.db.Get(&got, s.db.SQL(`SELECT coalesce(string_agg(reason, ','), '') FROM postroom.parked WHERE state = 'dead'`)))
	if s.effects.Load() != 1 || got != deadLetters {
		s.t.Errorf("%d effects, and dead letters %q; want 1, and %q", s.effects.Load(), got, deadLetters)
	}
}

func TestNoSilentExpiry_UndatedWebhookAfterThePurge(t *testing.T) {
	t.Parallel()
	s := newSubscriber(t, inbox.Config{Retention: time.Millisecond, Retry: retry.Policy{MaxAttempts: 1}, PollInterval: 10 * time.Millisecond})
	s.send(paid)
	testenv.Eventually(t, "the purge", func() bool { return s.db.Int(`SELECT count(*) FROM postroom.inbox`) == 0 })
	s.send(paid)
	s.expect("too_old")
}

func TestEffectOnce_WebhookWhoseBodyVaries(t *testing.T) {
	t.Parallel()
	s := newSubscriber(t, inbox.Config{})
	s.send(`{"type":"payment.failed","invoice":"in_1","attempt":1}`)
	s.send(`{"attempt": 1, "invoice": "in_1", "type": "payment.failed"}`)
	s.expect("")
	s.send(`{"type":"payment.failed","invoice":"in_1","attempt":2}`) // another event, under the same id
	s.expect("conflict")
}
