package relay_test

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

func TestBytesAndTombstonesArriveAsGiven(t *testing.T) {
	t.Parallel()
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	values := [][]byte{
		nil, {}, []byte("null"), all, bytes.Repeat([]byte("toast"), 40_000),
		[]byte(`{"a":null, "b":[], "c":[1,"x",{}], "max":9223372036854775807, "d":0.10000000000000000000001}`),
	}
	for code, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		t.Run(codec, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.publish.Compression = codec
			topic := w.topic(1)
			var msgs []outbox.Message
			for _, key := range values[:4] {
				for _, payload := range values {
					msgs = append(msgs, outbox.Message{Topic: topic, Key: key, Payload: payload})
				}
			}
			w.enqueue(msgs...)
			w.start()
			records := w.read(topic, len(msgs))
			for i, m := range msgs {
				if r := records[i]; !reflect.DeepEqual(r.Key, m.Key) || !reflect.DeepEqual(r.Value, m.Payload) {
					t.Errorf("record %d has key %#.20v and value %#.20v, want %#.20v and %#.20v", i, r.Key, r.Value, m.Key, m.Payload)
				}
			}
			if got := records[0].Attrs.CompressionType(); int(got) != code {
				t.Errorf("the batch has codec %d, want %d", got, code)
			}
		})
	}
}

func TestRecordHeaders(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.publish.Source = "/fallback"
	topic := w.topic(1)
	const odd = "q\"\\ \n\t<é😀>\u2028"
	w.enqueue(
		outbox.Message{Topic: topic, ID: "é1", Type: "order.placed", Version: 2, ContentType: "application/json",
			Headers: map[string]string{"ce_source": "/shop", `o"dd`: odd, "empty": ""}},
		outbox.Message{Topic: topic, ID: "2"})
	w.Do(`SELECT postroom.enqueue($1, 'p', message_id => '3', headers => '{"a": "b", "c": "d"}')`, topic)
	w.Do(`UPDATE postroom.outbox SET enqueued_at = '1999-12-31 23:59:58.00025Z'`)
	started := time.Now().Add(-time.Second)
	w.start()
	const when = " ce_time=1999-12-31T23:59:58.000250Z"
	want := []string{
		"message_id=é1 ce_specversion=1.0 ce_id=é1 ce_type=order.placed" + when +
			` ce_eventversion=2 ce_source=/shop content-type=application/json empty= o"dd=` + odd,
		"message_id=2 ce_specversion=1.0 ce_id=2 ce_source=/fallback ce_type=postroom.message" + when,
		"message_id=3 ce_specversion=1.0 ce_id=3 ce_source=/fallback ce_type=postroom.message" + when + " a=b c=d",
	}
	for i, r := range w.read(topic, 3)[:3] {
		var got []string
		for _, h := range r.Headers {
			got = append(got, h.Key+"="+string(h.Value))
		}
		if strings.Join(got, " ") != want[i] || r.Timestamp.Before(started) {
			t.Errorf("record %d, stamped %v, has\n%q, want\n%q", i, r.Timestamp, strings.Join(got, " "), want[i])
		}
	}
}

func TestKeysGoWhereJavaPutsThemAndKeylessSpread(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.tune = (*relay.Relay).SmallPages
	keyed, keyless := w.topic(7), w.topic(3)
	w.enqueue(series(keyed, 200, 0, 1)...)
	w.Do(`SELECT postroom.enqueue($1, 'p') FROM generate_series(1, 600)`, keyless)
	w.start()
	java := kgo.StickyKeyPartitioner(nil).ForTopic(keyed)
	for _, r := range w.expect(keyed, 200) {
		if want := java.Partition(r, 7); int(r.Partition) != want {
			t.Errorf("key %s is in partition %d, want %d", r.Key, r.Partition, want)
		}
	}
	used := map[int32]bool{}
	for _, r := range w.read(keyless, 600) {
		used[r.Partition] = true
	}
	if len(used) != 3 {
		t.Errorf("messages without a key went to the partitions %v", used)
	}
}

func TestCreateTopics(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.publish.CreateTopics = &kafkaio.TopicSpec{Partitions: 5}
	topic := testenv.Name("new")
	w.enqueue(series(topic, 10, 0, 3)...)
	w.start()
	w.untilEmpty()
	w.expect(topic, 30)
	w.until(1, "relay_instance WHERE partitions ->> $1 = '5' AND fenced", topic)
}

func TestScheduledMessagesJoinWhenDueInOrderOfTime(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	at := func(n int, d time.Duration) outbox.Message {
		m := msg(topic, "k", n)
		m.DeliverAt = time.Now().Add(time.Hour + d)
		return m
	}
	w.enqueue(at(3, 2*time.Minute), at(98, 0), at(1, 0), at(2, time.Minute), at(99, 48*time.Hour), msg(topic, "k", 0))
	w.start()
	w.expect(topic, 1)
	w.until(5, "scheduled")
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := w.box.Cancel(t.Context(), tx, "k/98")
		return err
	})
	w.Do(`UPDATE postroom.scheduled SET deliver_at = deliver_at - interval '2 hours'`)
	w.expect(topic, 4)
	w.until(1, "scheduled")

	// More than one statement moves.
	many := w.topic(1)
	w.Do(`SELECT postroom.enqueue($1, 'p', 'k', message_id => 'k/' || n, deliver_at => now() - interval '1 day' + n * interval '1 second')
		FROM generate_series(2499, 0, -1) n`, many)
	w.expect(many, 2500)
}

func TestSentLogTellsWhereAndExpires(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.SentLog = time.Hour
	w.cfg.KeepAcks = 4 * time.Second // or a fleet would take up to a minute to look for expired rows
	topic := testenv.Name("late")
	w.enqueue(series(topic, 5, 0, 4)...)
	r := w.start()
	w.until(20, "held") // so that half come from each table
	w.create(topic, 3, nil)
	w.until(0, "held")
	w.enqueue(series(topic, 5, 4, 8)...)
	w.untilEmpty()
	r.stop()
	logged := testenv.All[string](w.Database, `SELECT format('%s %s %s %s', topic, message_id, partition, "offset") FROM postroom.sent`)
	stored := map[string]bool{}
	for _, rec := range w.expect(topic, 40) {
		stored[fmt.Sprint(topic, " ", testenv.Header(rec, "message_id"), " ", rec.Partition, " ", rec.Offset)] = true
	}
	for _, line := range logged {
		if !stored[line] {
			t.Errorf("the log has %q, but Kafka does not", line)
		}
	}
	if n := w.Int(`SELECT sum(count) FROM postroom.stat WHERE metric = 'published'`); len(logged) != 40 || n < 40 || r.held.Load() != 20 {
		t.Errorf("%d messages are logged, %d counted and %d were held; want 40, 40 and 20", len(logged), n, r.held.Load())
	}

	age := func(by string) {
		w.Do(`UPDATE postroom.sent_slot SET opened_at = opened_at - $1::interval, closed_at = closed_at - $1::interval`, by)
	}
	age("50 minutes")
	r = w.start()
	w.until(1, "sent_slot WHERE closed_at IS NOT NULL")
	w.enqueue(msg(topic, "new", 0))
	w.until(41, "sent")
	r.stop()
	age("61 minutes")
	w.start()
	w.until(1, "sent")
}

func TestNewRefusesBadSettings(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	for want, cfg := range map[string]relay.Config{
		"Lease": {Lease: 5}, "SentLog": {SentLog: -time.Hour}, "schema name": {Schema: "a;b"}, "Owner": {Owner: "a\x00"},
	} {
		if _, err := relay.New(db.Connector, openFunc(nil), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error about %s", cfg, err, want)
		}
	}
}
