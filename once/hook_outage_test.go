package once_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestNoSilence_OutageInAHook(t *testing.T) {
	w := newWorld(t, faults())
	var over atomic.Bool
	began, ended := signalOn{"has met an outage", make(chan struct{}, 1)}, signalOn{"the fault is over", make(chan struct{}, 1)}
	leaked := signalOn{"4111", make(chan struct{}, 1)}
	log := slog.New(slog.NewMultiHandler(slog.NewTextHandler(began, nil), slog.NewTextHandler(ended, nil), slog.NewTextHandler(leaked, nil)))
	p := w.processOn(w.db, once.Config{Logger: log}, spec{
		EscalateAfter: time.Hour, Retry: retry.Policy{BaseWait: 200 * time.Millisecond, MaxWait: 200 * time.Millisecond},
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
			if !over.Load() {
				return fmt.Errorf("card 4111: the vault is %w", outbox.ErrUnavailable)
			}
			return w.notify(ctx, tx, o)
		},
	})
	stop := p.run()
	p.submit(key, pay)
	testenv.Receive(t, "the outage in the log", began.seen)
	w.until(`SELECT count(*) FROM postroom.operation_event WHERE response LIKE '%the vault is unavailable'`)
	stop()
	p.run() // which sends a heartbeat at once
	w.until(`SELECT count(*) FROM postroom.operation_worker WHERE fault LIKE '%has met an outage%' AND fault NOT LIKE '%4111%'`)

	over.Store(true)
	w.rests(paidOnce)
	testenv.Receive(t, "its end in the log", ended.seen)
	if len(leaked.seen) > 0 {
		t.Error("the hook's error is in the log")
	}
}
