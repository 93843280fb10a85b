package admin_test

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/outbox"
)

func (d desk) sendType(eventType string, ids ...string) {
	var messages []outbox.Message
	for _, id := range ids {
		m := d.Message(id, "k", id)
		m.Type = eventType
		messages = append(messages, m)
	}
	d.Enqueue(messages...)
}

// deploy runs the consumer with handlers for further types.
func (d desk) deploy(types ...string) (stop func()) {
	in := d.Inbox(rig.Consumer, inbox.Config{})
	for _, eventType := range types {
		in.Handle(inbox.Route{Type: eventType}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			_, err := tx.ExecContext(ctx, d.SQL(`INSERT INTO postroom.effect (what) VALUES ($1)`), m.ID)
			return err
		})
	}
	return d.Consume(rig.Consumer, in)
}

func TestNoSilence_AHandlerThatComesLate(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartRelay()
	stop := d.deploy()
	d.sendType("order.refunded", "refund-1", "refund-2")
	d.sendType("order.viewed", "view-1")
	d.sendType("order.liked", "like-1")
	d.sendType("order.refunded", "refund-3")
	d.Send("placed", "k", "placed")
	d.AwaitEffects("placed")
	stop()
	status := d.status()
	refunds := status.Consumers[0].Ignored[1]
	equal(t, "an ignored type", []any{refunds.Type, refunds.Count, refunds.Handled, status.NeedsPerson}, []any{"order.refunded", int64(3), false, int64(0)})

	early := d.preview(0, admin.Dismiss, everything)
	d.deploy("order.refunded", "order.viewed")
	d.awaitProblem(admin.Warning, `ignored 3 messages of type "order.refunded"`)
	d.await(2, admin.Filter{Kind: admin.KindIgnored})
	d.confirm(0, everything, early)
	d.act(1, admin.Dismiss, admin.Filter{Type: "order.viewed"})
	d.act(1, admin.Apply, admin.Filter{Type: "order.refunded"})
	d.Await(1, "replay WHERE state = 'done'")
	d.AwaitEffects("placed", "refund-1", "refund-2", "refund-3")
	equal(t, "what is left", []int{int(d.status().NeedsPerson), len(d.status().Consumers[0].Ignored)}, []int{0, 1})
}

func TestEffectOnce_AHandlerIsRolledBack(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartRelay()
	stop := d.deploy("order.refunded")
	d.Send("head", "k", "poison")
	d.sendType("order.refunded", "accepted")
	d.Await(2, "parked")
	stop()

	stop = d.deploy()
	d.sendType("order.refunded", "handed-over")
	d.Await(3, "parked")
	d.Do(`UPDATE postroom.inbox_route SET seen_at = now() - interval '6 minutes' WHERE route = '/order.refunded'`)
	d.act(1, admin.Discard, admin.Filter{ID: "head"})
	d.Await(1, "parked WHERE message_id = 'accepted' AND state = 'dead'")
	d.act(1, admin.Discard, admin.Filter{ID: "accepted"})
	d.Await(1, "inbox_ignored WHERE count = 1")
	stop()

	d.deploy("order.refunded")
	d.await(1, admin.Filter{Kind: admin.KindIgnored})
	d.act(1, admin.Apply, admin.Filter{Kind: admin.KindIgnored, All: true})
	d.AwaitEffects("handed-over")
}
