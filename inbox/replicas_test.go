package inbox_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

// A replica leases a key's next message whatever its type, and may then fail to give it back.
func TestReplicas_LeaseOnAnotherReplicasTypeIsGivenBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	older, newer := w.bare(inbox.Config{}), w.bare(inbox.Config{Retry: slow})
	var fail failing
	fail.Store("a", errBoom)
	older.Handle(inbox.Route{Topic: topic, Type: "placed"}, w.handler(nil))
	newer.Handle(inbox.Route{Topic: topic, Type: "paid"}, w.handler(fail.handle))
	w.work(older)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	lease := testenv.One[int64](w.Database, `SELECT id FROM postroom.inbox_worker`)
	w.work(newer)
	w.await(2, `SELECT count(*) FROM postroom.inbox_worker`)
	w.process(newer, record("a", "k", "", "ce_type", "paid"))
	fail.Delete("a")
	w.Do(`UPDATE postroom.parked SET lease = $1, due_at = now()`, lease)
	w.wantEffects("a")
}

func TestReplicas_WorkWithoutHandlersIsNoWorker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.work(w.bare(inbox.Config{}))
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	if err := w.inbox(inbox.Config{}, nil).Process(w.ctx, record("a", "k", "")); !errors.Is(err, inbox.ErrNoWorker) {
		t.Fatalf("Process gave %v, although nothing would retry a parked message", err)
	}
}

func TestReplicas_WorkWithoutHandlersKeepsTheirRetention(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{})
	in.Handle(inbox.Route{Topic: topic, Type: "paid", Retention: inbox.Forever}, w.handler(nil))
	in.Handle(inbox.Route{Topic: topic, Type: "viewed"}, w.handler(nil))
	stop := w.work(in)
	w.await(2, `SELECT count(*) FROM postroom.inbox_route`) // Process does not wait for Work to register them
	w.process(in, record("a", "k", "", "ce_type", "paid"), record("b", "k", "", "ce_type", "viewed"))
	stop()
	w.age(30 * 24 * time.Hour)
	w.work(w.bare(inbox.Config{}))
	w.await(0, `SELECT count(*) FROM postroom.inbox WHERE id = 'b'`)
	w.want(1, `SELECT count(*) FROM postroom.inbox_scope WHERE type = 'paid' AND retention IS NULL`)
	w.want(1, `SELECT count(*) FROM postroom.inbox`)
}

// A sender that tires of waiting sends again, to another replica. The first one's mark then looks like a crash.
func TestNoStall_CopyOfAMessageThatAnotherReplicaIsRunning(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	started, finish := make(chan struct{}), make(chan struct{})
	cfg := inbox.Config{DatabaseTimeout: testenv.Patience}
	first, second := w.inbox(cfg, func(context.Context, *sqlx.Tx, inbox.Message) error {
		close(started)
		<-finish
		return nil
	}), w.inbox(cfg, nil)
	w.work(second)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	var senders sync.WaitGroup
	send := func(in *inbox.Inbox, id string) {
		senders.Go(func() {
			if err := in.Deliver(w.ctx, outbox.Message{Topic: topic, ID: id, Payload: []byte("{}")}); err != nil {
				t.Error(err)
			}
		})
	}
	defer senders.Wait()
	release := sync.OnceFunc(func() { close(finish) })
	defer release()

	send(first, "slow")
	testenv.Receive(t, "the first handler", started)
	send(second, "slow")
	w.await(1, `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid' AND query LIKE '%inbox_claim%' AND strpos(query, $1) > 0`, w.Schema)
	w.want(0, `SELECT count(*) FROM postroom.inbox_running WHERE alone`)
	send(second, "other")
	w.wantEffects("other")
	release()
	senders.Wait()
	w.wantEffectSet("slow", "other")
}
