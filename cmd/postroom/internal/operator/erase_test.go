package operator

import (
	"context"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

func TestEraseAndTraceNameWhatMayBeAnothers(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	sh := operatorShell(t, r)
	r.Enqueue(r.Message("m1", "ann", "order:1"), r.Message("m2", "bob", "order:2"))
	r.StartRelay()
	r.Await(0, "outbox")
	in, err := inbox.New(r.As("consumer", "once"), rig.Consumer, inbox.Config{Schema: r.Schema, Workers: 1, Logger: r.Logger()})
	testenv.Must(t, err)
	in.HandleBatch(inbox.Route{Topic: r.Topic}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		for _, m := range batch {
			if err := r.Charge.Submit(ctx, tx, once.Key(m.Payload), string(m.Key)); err != nil {
				return err
			}
		}
		return nil
	})
	r.Consume(rig.Consumer, in)
	r.StartWorker()
	r.Await(2, "operation WHERE state = 'succeeded'")

	sh.Run(0, "order:2  operation charge  a batch handler asked for it and named no cause", "trace", "m2")
	sh.Run(0, "the story may be incomplete", "trace", "m2", "--json")
	sh.Run(1, "No content is known to be its own", "erase", "--key", "bob", "--why", "asked")
	sh.Run(1, `"id": "order:2"`, "erase", "--id", "m1", "--dry-run", "--json")
	sh.Run(0, "Erased the content of 1 case", "erase", "--id", "order:2", "--why", "it is bob's")
	r.Await(1, "operation WHERE input IS NOT NULL AND key = 'order:1'")
}
