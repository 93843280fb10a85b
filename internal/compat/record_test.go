package compat_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	events "github.com/postroom/postroom/internal/compat/testdata/generated/v1"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
)

var tooLarge = strings.Repeat(".", 1500)

// record drives this build into every state, and dumps its database in mid-flight, as a crash would leave it.
func record(t *testing.T, file string) {
	db := testenv.Open(t, testenv.Postgres(t, nil).URL(), "postroom")
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{}))
	db.Do(`CREATE TABLE postroom.effect (n serial, subject text NOT NULL, what text NOT NULL)`)
	w := newWorld(t, db, false, "clicks", "customers", "fragile", "invoices", "ledger", "secrets")
	testenv.CreateTopic(t, w.producer, "orders", 1, map[string]string{"max.message.bytes": "1000"})

	w.recordCrashes()
	w.recordGap()
	kafka := &faultyKafka{Publisher: w.publisher()}
	w.relay(kafka)
	testenv.Go(t, w.store.Run)
	billing := w.billing()
	w.consume(billing, "orders", "pings", "clicks")
	w.recordHeld()
	w.recordParked(billing)
	w.recordTooOld()
	w.recordUndated()
	w.recordOperations()
	w.recordReplays()
	w.alert(func(context.Context, admin.Alert) error { return errors.New("the pager is away") })
	w.awaitRows("alert WHERE tries > 0")
	w.awaitRows("stat")
	withKafka := must(admin.New(db.DB, admin.Config{Kafka: w.kafka}))(t)
	stopVerifying := testenv.Go(t, func(ctx context.Context) error {
		return admin.VerifyEvery(ctx, admin.VerifySchedule{Topic: "orders", Logger: testenv.Logger(t)}, withKafka)
	})
	w.awaitRows("verification")
	stopVerifying()
	w.recordUnfinished(kafka)
	dump(t, db.URL, file)
}

func (w *world) awaitRows(rows string) {
	w.t.Helper()
	testenv.Eventually(w.t, "there are rows in "+rows, func() bool { return w.Int(`SELECT count(*) FROM postroom.`+rows) > 0 })
}

func (w *world) awaitEffect(subject, what string) {
	w.t.Helper()
	w.awaitRows(fmt.Sprintf("effect WHERE subject = '%s' AND what = '%s'", subject, what))
}

func parked(id, state string) admin.Filter {
	return admin.Filter{Kind: admin.KindParked, ID: id, State: state}
}

func operation(key, state string) admin.Filter {
	return admin.Filter{Kind: admin.KindOperation, ID: key, State: state}
}

const dyingEnv = "COMPAT_DYING_CONSUMER"

// dyingConsumer is this binary's other life, which its handler ends.
func dyingConsumer() {
	url, broker, _ := strings.Cut(os.Getenv(dyingEnv), " ")
	db, err := pgio.Open(url, pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	in, err := inbox.New(db, "billing", inbox.Config{Owner: "payments", MaxCrashes: 1, PollInterval: poll})
	if err != nil {
		log.Fatal(err)
	}
	in.Handle(inbox.Route{Topic: "fragile"}, func(context.Context, *sqlx.Tx, inbox.Message) error {
		os.Exit(42)
		return nil
	})
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{broker}})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(in.Run(context.Background(), kafka.Source(kafkaio.SourceConfig{Group: testenv.Name("life")})))
}

func (w *world) recordCrashes() {
	w.produce("fragile", 0, "crash", "message_id", "crash/1")
	dead := func() bool {
		return len(must(w.admin.Cases(w.ctx, parked("crash/1", "dead"), admin.Page{}))(w.t).Cases) == 1
	}
	for lives := 0; !dead(); lives++ {
		if lives == 10 {
			w.t.Fatal("the message that kills its consumer did not become a dead letter")
		}
		cmd, ended := exec.CommandContext(w.ctx, os.Args[0]), make(chan struct{})
		cmd.Env, cmd.Stderr = append(os.Environ(), dyingEnv+"="+w.URL+" "+w.brokers[0]), w.t.Output()
		testenv.Must(w.t, cmd.Start())
		go func() {
			_ = cmd.Wait()
			close(ended)
		}()
		testenv.Eventually(w.t, "the consumer dies or gives the message up", func() bool {
			select {
			case <-ended:
				return true
			default:
				return dead()
			}
		})
		_ = cmd.Process.Kill()
		<-ended
		w.Do(`UPDATE postroom.inbox_worker SET seen_at = now() - interval '1 minute'`) // as if the restart took that long
	}
}

// recordGap has Kafka remove a record that billing has yet to read.
func (w *world) recordGap() {
	w.produce("pings", 0, "lost", "message_id", "lost/1")
	var start, end kadm.Offsets
	start.AddOffset("pings", 0, 0, -1)
	end.AddOffset("pings", 0, 1, -1)
	kafka := kadm.NewClient(w.producer)
	testenv.Must(w.t, kafka.CommitAllOffsets(w.ctx, "billing", start))
	must(kafka.DeleteRecords(w.ctx, end))(w.t)
}

// faultyKafka forbids the topic secrets and takes no writes for ledger. Once silent, it answers no write at all.
type faultyKafka struct {
	relay.Publisher
	silent atomic.Bool
}

type faultySession struct {
	transport.Session
	kafka *faultyKafka
}

func (k *faultyKafka) Open() transport.Session { return faultySession{k.Publisher.Open(), k} }

func (s faultySession) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	routes, err := s.Session.Routes(ctx, topics)
	if i := slices.Index(topics, "secrets"); err == nil && i >= 0 {
		routes[i] = transport.Route{Err: &transport.HoldError{Reason: state.HeldForbidden, Err: errors.New("no right to write")}}
	}
	return routes, err
}

func (s faultySession) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	if s.kafka.silent.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	for i, b := range batches {
		if b.Topic == "ledger" {
			batches[i].Err = errors.New("not enough replicas")
		} else if err := s.Session.Send(ctx, leader, batches[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) recordHeld() {
	must(w.admin.Pause(w.ctx, admin.Target{Topic: "invoices"}, because))(w.t)
	for _, topic := range []string{"invoices", "refunds", "secrets", "ledger"} {
		w.enqueue(message(topic, topic+"/1", ""), message(topic, topic+"/2", ""))
	}
	for _, key := range []string{"large", "shrunk", "dropped", "redriven"} {
		w.enqueue(message("orders", key+"/1", tooLarge), message("orders", key+"/2", ""))
	}
	// Only a row that was written past Enqueue can have such headers.
	w.Do(`INSERT INTO postroom.outbox (topic, message_id, headers) VALUES ('orders', 'invalid/1', '[1]')`)
	w.await(17, admin.Filter{Kind: admin.KindHeld, State: "open"})
	w.correct(admin.Filter{ID: "shrunk/1"}, "smaller")
	w.act(admin.Discard, 1, admin.Filter{ID: "dropped/1"})
	w.awaitEffect("shrunk", "2")
	w.awaitEffect("dropped", "2")

	soon, late := message("orders", "soon/1", ""), message("orders", "late/1", "")
	soon.DeliverAt, late.DeliverAt = time.Now().Add(time.Hour), time.Now().AddDate(1, 0, 0)
	w.enqueue(soon, late)
}

func (w *world) recordParked(billing *inbox.Inbox) {
	must(billing.Import(w.ctx, "imported/1"))(w.t)
	w.InTx(func(tx *sqlx.Tx) error { return errOf(billing.Newer(w.ctx, tx, "price:SKU-1", 8)) })
	must(w.mail().Import(w.ctx, "invoices/1"))(w.t)
	must(w.admin.Pause(w.ctx, admin.Target{Consumer: "mail"}, because))(w.t)

	expired := message("orders", "expired/1", "")
	expired.Deadline = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	w.enqueue(appliedBefore...)
	w.enqueue(
		message("orders", "poison/1", "poison"), message("orders", "poison/2", ""),
		message("orders", "flaky/1", "flaky"), message("orders", "flaky/2", ""),
		message("orders", "pay/1", "pay"), message("orders", "pay/2", ""),
		typed("one.attempt", message("orders", "attempts/1", "flaky")),
		typed("hurried", message("orders", "hurried/1", "flaky")),
		typed("budgeted", message("orders", "budget/1", "flaky")),
		expired,
		message("orders", "conflict/1", "one"), message("orders", "conflict/1", "another"),
		message("orders", "corrected/1", "poison"), message("orders", "erased/1", "poison"), discardedBefore,
		outbox.Message{Topic: "customers", Key: []byte("C-2"), ID: "customer.joined:C-2", Type: events.EventCustomerJoined, Payload: []byte("{")},
	)
	w.produce("orders", 0, "anonymous")
	w.correct(admin.Filter{ID: "corrected/1"}, "")
	w.act(admin.Discard, 1, admin.Filter{ID: discardedBefore.ID})
	w.await(1, parked("erased/1", "dead"))
	must(w.admin.Erase(w.ctx, admin.Subject{ID: "erased/1", Discard: true}, because))(w.t)
	w.await(1, parked("corrected/1", "applied"))
	w.await(1, parked("pay/1", "waiting"))
	w.await(3, parked("", "queued"))
	w.await(9, parked("", "dead"))
}

func errOf[T any](_ T, err error) error { return err }

// recordUndated has a codec decode a message without a time, and purges its claim.
func (w *world) recordUndated() {
	in := must(inbox.New(w.DB, "undated", inbox.Config{Schema: w.Schema, PollInterval: poll, Logger: testenv.Logger(w.t)}))(w.t)
	inbox.HandleEvent(in, &outbox.EventType[struct{}]{Name: "ping", Topic: "hooks", Version: 1},
		func(context.Context, *sqlx.Tx, inbox.Event[struct{}]) error { return nil },
		inbox.EventConfig{Codec: struct{ outbox.JSON }{}, Retry: retry.Policy{MaxAttempts: 1}, Retention: time.Second})
	defer testenv.Go(w.t, in.Work)()
	testenv.Must(w.t, in.Deliver(w.ctx, outbox.Message{Topic: "hooks", Type: "ping", ID: "undated/1", Payload: []byte("{}")}))
	w.awaitRows("inbox_purged")
}

// recordTooOld floods three partitions, and decides two of the floods.
func (w *world) recordTooOld() {
	w.produce("pings", 0, "ping", "message_id", "ping/1", "ce_type", "ping")
	w.awaitRows("inbox_scope WHERE purged_through IS NOT NULL")
	for partition := range 3 {
		old := func(key string) {
			w.produce("pings", partition, key, "message_id", key+"/1", "ce_type", "ping", "ce_time", "2001-01-01T00:00:00Z")
		}
		old(fmt.Sprint("old", partition))
		w.await(partition+1, admin.Filter{Kind: admin.KindParked, Reason: "too_old"}) // or the next could take its place
		old(fmt.Sprint("flood", partition))
	}
	floods := w.await(3, admin.Filter{Kind: admin.KindFlood})
	w.act(admin.Apply, 1, admin.Filter{Refs: []string{floods[0].Ref}})
	w.act(admin.Skip, 1, admin.Filter{Refs: []string{floods[1].Ref}})
	w.awaitEffect("flood0", "1")
	w.awaitEffect("old0", "1")
}

func (w *world) submit(key, input string) (err error) {
	w.InTx(func(tx *sqlx.Tx) error {
		err = w.charge.Submit(w.ctx, tx, once.Key(key), input)
		return nil // a conflict's record commits too
	})
	return err
}

func (w *world) recordOperations() {
	for _, op := range []struct{ key, input, state string }{
		{"succeeded", "fine", "succeeded"}, {"declined", "declined", "permanent_failed"}, {"busy", "busy", "retryable_failed"},
		{"answer-lost", "answer lost", "unknown"}, {"request-lost", "request lost", "unknown"}, {"suspicious", "suspicious", "unknown"},
		{"accepted", "accepted", "processing"}, {"reused", "declined", "permanent_failed"},
	} {
		testenv.Must(w.t, w.submit(op.key, op.input))
		w.await(1, operation(op.key, op.state))
	}
	conflict := func(key, input string) {
		if err := w.submit(key, input); !errors.Is(err, once.ErrConflict) {
			w.t.Fatalf("another input for %s gave %v", key, err)
		}
	}
	conflict("reused", "fine")
	w.act(admin.Run, 1, admin.Filter{Kind: admin.KindConflict, ID: "reused"})
	w.awaitRows("effect WHERE subject LIKE 'charge reused_%'")
	conflict("declined", "fine")
	w.act(admin.Refuse, 1, admin.Filter{Kind: admin.KindConflict, ID: "declined"})
	conflict("succeeded", "another")
	w.postCheckout()

	// A batch handler that names no cause asks for an operation that is on record.
	batch := task.WithCause(w.ctx, task.Cause{Messages: []task.Message{{Topic: "orders", ID: "applied/1"}, {Topic: "orders", ID: "corrected/1"}}})
	w.InTx(func(tx *sqlx.Tx) error { return w.charge.Submit(batch, tx, "succeeded", "fine") })
	w.awaitRows("operation_batch")

	// The worker purges the expired keys of any name.
	brief := must(once.DeclareLocal[string, string](must(once.New(w.DB, once.Config{}))(w.t), once.LocalSpec[string]{Name: "brief", Retention: time.Second}))(w.t)
	_, _, err := brief.Do(w.ctx, "purged", "", func(context.Context, *sqlx.Tx) (string, error) { return "", nil })
	testenv.Must(w.t, err)
	w.awaitRows("operation_purged")

	unanswered := must(once.Declare(must(once.New(w.DB, once.Config{}))(w.t), once.Spec[string, string]{
		Name: "unanswered",
		Call: func(context.Context, once.Request[string]) (once.Result[string], error) {
			return once.Result[string]{}, errors.New("no answer")
		},
	}))(w.t)
	_, _ = unanswered.Do(w.ctx, "streak", "") // it is left unknown
	w.awaitRows("operation_outage")
}

func (w *world) recordReplays() {
	w.produceClicks()
	w.awaitEffect("click", "3")
	replay := func(r admin.ReplayRequest) int64 {
		r.Consumer, r.Topic = "billing", "clicks"
		return must(w.admin.Replay(w.ctx, r, because))(w.t).Replay.ID
	}
	replay(admin.ReplayRequest{All: true})
	w.awaitRows("replay WHERE state = 'done'")
	replay(admin.ReplayRequest{All: true, Again: true}) // it hangs at the second click
	w.awaitEffect("click", "replayed-1")
	must(w.admin.CancelReplay(w.ctx, replay(admin.ReplayRequest{Type: "none"}), because))(w.t)
	replay(admin.ReplayRequest{Key: []byte("click"), Again: true})
}

// recordUnfinished stalls the only worker and the relay, and then gives them more to do.
func (w *world) recordUnfinished(kafka *faultyKafka) {
	testenv.Must(w.t, w.submit("hangs", "hangs"))
	w.await(1, operation("hangs", "processing"))
	testenv.Must(w.t, w.submit("received", "fine"))
	must(w.charge.Do(w.ctx, "hook-due", "fine"))(w.t)

	kafka.silent.Store(true)
	w.act(admin.Redrive, 1, admin.Filter{ID: "redriven/1"})
	w.awaitRows("held_taken")
	w.enqueue(pendingWithHeaders, message("orders", "pending/2", ""), outbox.Message{Topic: "orders", Key: []byte("pending"), ID: "pending/3"})
	w.InTx(func(tx *sqlx.Tx) error {
		return events.NewPublisher(w.box).CustomerJoinedV1(w.ctx, tx, events.CustomerJoinedV1{ID: "C-1", Name: "A One"})
	})
}

// What the upgrade sends again, or looks for.
var (
	appliedBefore = []outbox.Message{
		message("orders", "applied/1", "one"),
		{Topic: "orders", Key: []byte("uuid"), ID: "0192f0c1-7a00-7000-8000-000000000001", Payload: bytes.Repeat([]byte{0, 0xff}, 4)},
	}
	discardedBefore    = message("orders", "discarded/1", "poison")
	pendingWithHeaders = outbox.Message{Topic: "orders", Key: []byte("pending"), ID: "pending/1", Type: "step", Version: 2, Payload: []byte("a\x00b"),
		ContentType: "text/plain", Headers: map[string]string{"tenant": "é"}, Deadline: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)}
)
