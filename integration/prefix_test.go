package integration_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestTopicPrefix_ThroughKafka(t *testing.T) {
	t.Parallel()
	r, prefix := rig.New(t, time.Second), testenv.Name("env")+"."
	for _, topic := range []string{r.Topic, "dead", "extra"} {
		testenv.CreateTopic(t, testenv.Kafka(t), prefix+topic, 1, nil)
	}
	box, err := outbox.New(outbox.Config{Schema: r.Schema, TopicPrefix: prefix})
	testenv.Must(t, err)
	r.Send("theirs", "a", "another environment's")
	r.InTx(func(tx *sqlx.Tx) error {
		later := r.Message("later", "a", "cancelled")
		later.DeliverAt = time.Now().Add(time.Hour)
		err := box.Enqueue(t.Context(), tx, r.Message("m1", "a", "ours"), r.Message("m2", "b", "poison"), later, outbox.Message{Topic: "extra", Type: "other"})
		if cancelled, _ := box.Cancel(t.Context(), tx, "later"); !cancelled {
			t.Error("the scheduled message was not cancelled")
		}
		tx.MustExec(`SELECT set_config('postroom_outbox.topic_prefix', $1, true)`, prefix)
		tx.MustExec(r.SQL(`SELECT postroom.enqueue($1, 'from SQL', 'a', $2)`), r.Topic, rig.Type)
		return err
	})
	r.StartRelay()
	in, topics := r.Inbox(rig.Consumer, inbox.Config{TopicPrefix: prefix, DeadLetterTopic: "dead"}), make(chan string, 1)
	in.Handle(inbox.Route{Type: "other"}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		topics <- m.Topic
		return nil
	})
	r.Do(`GRANT EXECUTE ON PROCEDURE postroom.enqueue_checked TO PUBLIC; GRANT INSERT ON postroom.outbox TO PUBLIC`) // for the dead letter's copy
	source := r.Kafka.Source(kafkaio.SourceConfig{Topics: []string{"extra"}, RefreshInterval: 50 * time.Millisecond})
	testenv.Go(t, func(ctx context.Context) error { return in.Run(ctx, source) })
	r.AwaitEffects("ours", "from SQL")
	if got := testenv.Receive(t, "the other topic's message", topics); got != "extra" {
		t.Errorf("the handler got topic %q", got)
	}
	r.Await(1, `sent WHERE topic = '`+prefix+`dead'`)
	testenv.Eventually(t, "the prefixed group's commit", func() bool {
		lags, err := r.Kafka.Lag(t.Context(), prefix+rig.Consumer, prefix+r.Topic)
		return err == nil && len(lags) == 1 && lags[0].Committed == 3
	})
	a, err := admin.New(r.DB, admin.Config{Schema: r.Schema})
	testenv.Must(t, err)
	r.Await(1, `inbox_worker WHERE group_id = '`+prefix+rig.Consumer+`'`)
	_, err = a.Replay(t.Context(), admin.ReplayRequest{Consumer: rig.Consumer, Topic: prefix + r.Topic, Key: []byte("a"), Again: true}, admin.Intent{Who: "ann", Why: "test"})
	testenv.Must(t, err)
	r.AwaitEffects("ours", "from SQL", "replayed ours", "replayed from SQL")
	if err := in.Process(t.Context(), inbox.Record{Topic: r.Topic}); err == nil || !strings.Contains(err.Error(), "lacks the TopicPrefix") {
		t.Errorf("another environment's record gave %v", err)
	}
}

func TestTopicPrefix_AdoptedLaterKeepsClaimsAndParkedMessages(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var applied []string
	consumer := func(prefix string) *inboxtest.Consumer {
		in := s.inbox(inbox.Config{TopicPrefix: prefix})
		in.Handle(inbox.Route{Topic: "orders"}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
			if m.ID == "parked" && prefix == "" {
				return retry.Retryable(errors.New("not yet"))
			}
			applied = append(applied, m.Topic+" "+m.ID)
			return nil
		})
		return inboxtest.New(t, in)
	}
	before := consumer("")
	before.Deliver(placed("old"))
	before.Deliver(placed("parked"))
	for _, prefix := range []string{"o", "staging."} {
		after, full := consumer(prefix), placed("new")
		after.Retry()
		full.Topic = prefix + "orders"
		after.Deliver(full)
		for _, id := range []string{"old", "parked", "new"} {
			if got := after.Deliver(placed(id)); got.Result != inbox.Duplicate {
				t.Errorf("under %q, %s was %s", prefix, id, got.Result)
			}
		}
	}
	if want := []string{"orders old", "orders parked", "orders new"}; !slices.Equal(applied, want) {
		t.Errorf("applied %q, want %q", applied, want)
	}
}

func TestTopicPrefix_IsChecked(t *testing.T) {
	t.Parallel()
	s := newService(t)
	_, outErr := outbox.New(outbox.Config{TopicPrefix: "a b"})
	_, inErr := inbox.New(s.DB, "c", inbox.Config{TopicPrefix: "a/"})
	box, err := outbox.New(outbox.Config{Schema: s.Schema, TopicPrefix: "staging."})
	testenv.Must(t, err)
	s.InTx(func(tx *sqlx.Tx) error {
		for _, err := range []error{outErr, inErr, box.Enqueue(t.Context(), tx, outbox.Message{Topic: strings.Repeat("t", 249)})} {
			if err == nil || !strings.Contains(err.Error(), "refix") {
				t.Errorf("got %v, want a word on the prefix", err)
			}
		}
		return nil
	})
}
