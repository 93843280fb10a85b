package inbox_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testenv"
)

// PostgreSQL reports bad search text as a syntax error, as it would a fault of the deployment.
func TestNoStall_MessageThatLooksLikeAFaultOfTheDeployment(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.run(w.inboxIn(f, inbox.Config{Retry: once}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			_, err := tx.ExecContext(ctx, `SELECT to_tsquery('simple', $1)`, string(m.Payload))
			return err
		}))
		w.log.send(record("bad", "k", "& &"), record("behind", "k", "x"), record("beside", "l", "x"))
		w.awaitFault("a handler cannot work")
		want := []string{"beside"}
		for w.Int(`SELECT count(*) FROM postroom.parked`) == 0 && len(want) < 20 {
			id := fmt.Sprint(len(want))
			w.log.send(record(id, id, "x"))
			w.await(1, `SELECT count(*) FROM postroom.effect WHERE id = $1`, id)
			want = append(want, id)
		}
		row := w.awaitParked("bad", "retrying")
		w.drain()
		w.wantEffectSet(want...)
		w.want(0, `SELECT sum(attempts) FROM postroom.parked`)
		testenv.Eventually(t, "a discard between two retries", func() bool { return len(w.act(w.store.Discard, row).Changed) == 1 })
		w.wantEffectSet(append(want, "behind")...)
	})
}
