package relay_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

func (w *world) heldID(messageID string) int64 {
	return testenv.One[int64](w.Database, `SELECT id FROM postroom.held WHERE message_id = $1`, messageID)
}

func (w *world) redrive(messageID string) {
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := relaystore.Redrive(context.Background(), tx, w.Name, w.heldID(messageID))
		return err
	})
}

func (w *world) correct(messageID, payload string) {
	w.InTx(func(tx *sqlx.Tx) error {
		return relaystore.RedriveWith(context.Background(), tx, w.Name, w.heldID(messageID), []byte(payload))
	})
}

// discard waits for a moment when the relay is not sending the message.
func (w *world) discard(messageID string) {
	testenv.Eventually(w.t, messageID+" is discarded", func() bool {
		var gone []int64
		w.InTx(func(tx *sqlx.Tx) (err error) {
			gone, err = relaystore.Discard(context.Background(), tx, w.Name, w.heldID(messageID))
			return err
		})
		return len(gone) == 1
	})
}

func (w *world) setPaused(topic string, paused bool) {
	change := relaystore.Resume
	if paused {
		change = relaystore.Pause
	}
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := change(context.Background(), tx, w.Name, topic)
		return err
	})
}

func sized(m outbox.Message, n int) outbox.Message {
	m.Payload = make([]byte, n)
	return m
}

func TestNoStall_MissingTopicWaitsAndResumesInOrder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.tune = (*relay.Relay).SmallPages
	missing, healthy := "postroom."+testenv.Name("missing"), w.topic(3)
	w.enqueue(series(missing, 10, 0, 250)...)
	w.enqueue(series(healthy, 10, 0, 10)...)
	r := w.start()
	w.expect(healthy, 100)
	w.until(2500, "held WHERE reason = 'missing_topic' AND NOT refused")
	w.until(1, "relay_instance WHERE waiting -> 0 ->> 'topic' = $1 AND waiting -> 0 ->> 'error' LIKE '%create it'", missing)
	testenv.Eventually(t, "a missing topic fails no probe", r.ready)

	r.stop()
	w.start()
	w.create(missing, 3, nil)
	// The queue must empty although messages keep coming.
	n := 250
	testenv.Eventually(t, "the queue empties", func() bool {
		w.enqueue(series(missing, 10, n, n+1)...)
		n++
		return w.Int(`SELECT count(*) FROM postroom.held`) == 0
	})
	w.expect(missing, 10*n)
	w.untilEmpty()
}

func TestNoStall_OversizeHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Owner = "team's"
	topic, strict := w.topic(1), testenv.Name("strict")
	w.create(strict, 1, map[string]string{"max.message.bytes": "4000"})
	byHeaders := msg(topic, "headers", 0)
	byHeaders.Headers = map[string]string{"h": strings.Repeat("x", 1_100_000)}
	w.enqueue(series(topic, 25, 0, 1)...)
	w.enqueue(msg(topic, "big", 0), sized(msg(topic, "big", 1), 2<<20), msg(topic, "big", 2), byHeaders, msg(topic, "headers", 1))
	w.enqueue(series(topic, 25, 1, 2)...)
	w.enqueue(series(strict, 20, 0, 10)...)
	w.enqueue(sized(msg(strict, "mid", 0), 5000))
	w.enqueue(series(strict, 20, 10, 20)...)
	r := w.start()
	w.expect(topic, 51)
	w.expect(strict, 400)
	w.until(0, "outbox")
	const summary = `SELECT string_agg(message_id || ' ' || reason, ', ' ORDER BY id) FROM postroom.held WHERE owner = 'team''s'`
	if got, want := testenv.One[string](w.Database, summary), "big/1 too_large, big/2 behind, headers/0 too_large, headers/1 behind, mid/0 too_large"; got != want {
		t.Fatalf("held: %s\nwant: %s", got, want)
	}

	// The key stays held across a restart, and after a redrive that fails again.
	r.stop()
	w.start()
	w.Do(`UPDATE postroom.held SET alerted_at = now()`)
	w.enqueue(msg(topic, "big", 3))
	w.redrive("big/1")
	w.until(1, "held WHERE refused AND refusals = 2 AND alerted_at IS NULL AND error LIKE '%max.message.bytes%'")
	w.until(2, "held WHERE key = 'big' AND reason = 'behind'")

	w.correct("big/1", "small")
	w.expect(topic, 54)
	w.discard("headers/0")
	if got := ids(w.read(topic, 55)); !strings.HasSuffix(got, "big/1 big/2 big/3 headers/1") {
		t.Errorf("the topic has %s", got)
	}
	w.until(1, "held")
	w.until(1, "held_original WHERE action = 'corrected' AND length(payload) = "+strconv.Itoa(2<<20))
}

func TestNoStall_RowWithBrokenHeadersIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	w.enqueue(msg(topic, "k", 0))
	w.Do(`INSERT INTO postroom.outbox (topic, message_id, headers) VALUES ($1, 'a', '[1]'), ($1, 'b', '{"message_id": "x"}')`, topic)
	w.enqueue(msg(topic, "k", 1))
	w.start()
	w.expect(topic, 2)
	w.until(2, "held WHERE refused AND reason = 'invalid'")
}

func TestKeyOrder_PauseAndResume(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	paused, other := w.topic(2), w.topic(1)
	w.setPaused(paused, true)
	w.enqueue(series(paused, 5, 0, 10)...)
	w.enqueue(msg(other, "k", 0))
	w.start()
	w.expect(other, 1)
	w.until(50, "held WHERE reason = 'paused'")
	w.setPaused(paused, false)
	w.enqueue(series(paused, 5, 10, 20)...)
	w.expect(paused, 100)
	w.untilEmpty()
}

// The topic's queue waits for the operator's decision, and other topics do not.
func TestNoStall_OperatorHoldsARowThatIsBeingReleased(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.tune = func(r *relay.Relay) { r.SetStatementTimeout(2 * testenv.Patience) }
	paused, other := w.topic(1), w.topic(1)
	w.setPaused(paused, true)
	w.enqueue(series(paused, 1, 0, 3)...)
	w.start()
	w.until(3, "held")
	operator := w.MustBegin()
	defer operator.Rollback()
	_, err := relaystore.Discard(t.Context(), operator, w.Name, w.heldID("k0/1"))
	testenv.Must(t, err)
	w.setPaused(paused, false)
	testenv.Eventually(t, "the relay asks for the queue", func() bool {
		return w.Int(`SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%relay\_read\_held(%' AND strpos(query, $1) > 0`, w.Schema) > 0
	})
	w.enqueue(series(other, 5, 0, 2)...)
	w.expect(other, 10)
	testenv.Must(t, operator.Rollback())
	w.untilEmpty()
	w.expect(paused, 3)
}

func TestNoStall_FailingPartitionIsHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.tune = (*relay.Relay).SmallPages
	var fixed atomic.Bool
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error {
		err := send(ctx)
		for i := range batches {
			if b := &batches[i]; b.Partition == 0 && !fixed.Load() {
				b.Sent, b.Err = 0, errors.New("it's \\ down\x00") // though stored, as after a timeout
			}
		}
		return err
	})
	topic := w.topic(3)
	w.enqueue(series(topic, 20, 0, 150)...)
	r := w.start()
	w.until(0, "outbox")
	held := w.Int(`SELECT count(*) FROM postroom.held WHERE gate = 'partition' AND slot = 0`)
	if sent := int(r.sent.Load()); held == 0 || sent == 0 || held+sent < 3000 {
		t.Fatalf("%d messages are held and %d sent, of 3000", held, sent)
	}
	w.until(1, `relay_instance WHERE waiting @> '[{"partition": 0, "reason": "unavailable"}]'`)
	fixed.Store(true)
	w.enqueue(series(topic, 20, 150, 160)...)
	w.expect(topic, 3200)
	w.untilEmpty()
}

func TestKeyOrder_HeldAcrossRestartedNumbers(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]string{
		"truncate": `TRUNCATE postroom.outbox RESTART IDENTITY`,
		"setval":   `SELECT setval('postroom.outbox_seq_seq', 1, false)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.tune = func(r *relay.Relay) { r.SetFullScan(1) }
			topic := testenv.Name("late")
			w.enqueue(series(topic, 1, 0, 10)...)
			w.start()
			w.until(10, "held")
			w.Do(restart)
			w.enqueue(series(topic, 1, 10, 15)...)
			w.until(15, "held")
			w.create(topic, 1, nil)
			w.expect(topic, 15)
		})
	}
}

// An application that puts an id into the topic's name makes missing topics without end.
func TestNoStall_MoreMissingTopicsThanAreRemembered(t *testing.T) {
	t.Parallel()
	const missing, remembered = 200, 40
	w := newWorld(t)
	w.tune = func(r *relay.Relay) { r.SetMaxTopics(remembered) }
	healthy, prefix := w.topic(1), testenv.Name("missing")
	var msgs []outbox.Message
	for i := range missing {
		msgs = append(msgs, msg(prefix+strconv.Itoa(i), "k", 0))
	}
	w.enqueue(msgs...)
	for n := range 2 { // the second relay finds them held
		r := w.start()
		w.until(missing-n*2, "held")
		w.enqueue(msg(healthy, "k", n))
		w.expect(healthy, n+1)
		testenv.Eventually(t, "few topics are in memory", func() bool { return r.Topics() > 0 && r.Topics() <= remembered+remembered/5 })
		quiet, busy := prefix+strconv.Itoa(90+n), prefix+strconv.Itoa(80+n)
		w.create(quiet, 1, nil)
		w.create(busy, 1, nil)
		w.enqueue(msg(busy, "k", 1))
		w.expect(busy, 2)
		w.expect(quiet, 1)
		r.stop()
	}
}
