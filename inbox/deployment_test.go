package inbox_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// PostgreSQL reports bad search text as a syntax error, as it would a fault of the deployment.
func search(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	_, err := tx.ExecContext(ctx, `SELECT to_tsquery('simple', $1)`, string(m.Payload))
	return err
}

func TestNoStall_MessageThatLooksLikeAFaultOfTheDeployment(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.run(w.inboxIn(f, inbox.Config{Retry: once}, search))
		w.log.send(record("bad", "k", "& &"), record("behind", "k", "x"))
		w.awaitFault("a handler cannot work")
		w.log.send(record("beside", "l", "x"))
		row := w.awaitParked("bad", "retrying")
		w.drain()
		w.wantEffects("beside")
		w.want(0, `SELECT sum(attempts) FROM postroom.parked`)
		testenv.Eventually(t, "a discard between two retries", func() bool { return len(w.act(w.store.Discard, row).Changed) == 1 })
		w.wantEffects("beside", "behind")
	})
}

// No other message comes that could show that the handler works.
func TestNoStall_SuchAMessageInTheFirstBatch(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.log.send(record("bad", "k", "& &"), record("behind", "k", "x"), record("a", "a", "x"), record("b", "b", "x"))
		w.run(w.inboxIn(f, inbox.Config{Retry: once}, search))
		w.wantEffectSet("a", "b")
	})
}

// The fault of a retry shows for eight polls, which here would be long after the stop.
func TestStop_EndsTheFaultOfAStalledRetry(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("bad", "k", "& &"))
	stop := w.run(w.inbox(inbox.Config{Retry: once}, func(context.Context, *sqlx.Tx, inbox.Message) error { return errBoom }))
	row := w.awaitParked("bad", "dead:attempts")
	stop()
	w.act(w.store.Redrive, row)
	var logged lockedBuffer
	stop = w.work(w.inbox(inbox.Config{PollInterval: time.Minute, Logger: slog.New(slog.NewTextHandler(&logged, nil))}, search))
	w.await(1, `SELECT count(*) FROM postroom.parked WHERE lease IS NULL AND due_at > now() + interval '1 minute'`)
	if stop(); !strings.Contains(logged.String(), `"the fault is over" consumer=billing part="a handler"`) {
		t.Errorf("the fault outlived Work:\n%s", logged.String())
	}
}
