package relay_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

func (w *world) grow(topic string, partitions int) {
	w.t.Helper()
	testenv.GrowTopic(w.t, testenv.Kafka(w.t, kgo.SeedBrokers(w.brokers...)), topic, partitions)
}

// A backup has the count 1. The topic then had 4 partitions, and has 8 when the backup is restored.
func TestKeyOrder_RestoreForgetsAGrowth(t *testing.T) {
	t.Parallel()
	const keys = 24
	w := newWorld(t)
	topic := w.topic(1)
	publish := func(n int) {
		r := w.start()
		w.enqueue(series(topic, keys, n, n+1)...)
		w.untilEmpty()
		r.stop()
	}
	publish(0)
	w.grow(topic, 4)
	publish(1)
	w.grow(topic, 8)
	w.Do(`UPDATE postroom.topic_size SET partitions = 1, placed = 1, growths = NULL, incarnation = gen_random_uuid()`)
	publish(2)

	records := w.read(topic, 3*keys)
	for _, r := range records {
		after, _ := wire.ParseAfter(testenv.Header(r, wire.AfterHeader))
		for _, earlier := range records {
			id, earlierID := testenv.Header(r, "message_id"), testenv.Header(earlier, "message_id")
			named := slices.ContainsFunc(after.Ends, func(e wire.End) bool { return e.Partition == int(earlier.Partition) && e.Offset > earlier.Offset })
			if bytes.Equal(earlier.Key, r.Key) && earlierID < id && earlier.Partition != r.Partition && !named {
				t.Errorf("%s is to come after %v, but %s is in partition %d at %d", id, after.Ends, earlierID, earlier.Partition, earlier.Offset)
			}
		}
	}
}

// The held messages were given partition 0 of 1. Their keys' later messages must not pass them on the way to the new partitions.
func TestKeyOrder_TopicGrowsWhileMessagesAreHeld(t *testing.T) {
	t.Parallel()
	const keys = 12
	w := newWorld(t)
	topic := w.topic(1)
	var down atomic.Bool
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error {
		if !down.Load() {
			return send(ctx)
		}
		for i := range batches {
			batches[i].Err = errors.New("not enough replicas")
		}
		return nil
	})
	first := w.start()
	w.enqueue(series(topic, keys, 0, 1)...)
	w.untilEmpty()
	down.Store(true)
	w.enqueue(series(topic, keys, 1, 3)...)
	w.until(2*keys, "held WHERE gate = 'partition'")
	first.stop()

	// Only the previous release's count is stored.
	w.Do(`UPDATE postroom.topic_size SET placed = NULL, topic_id = NULL`)
	w.grow(topic, 4)
	w.enqueue(series(topic, keys, 3, 5)...)
	down.Store(false)
	w.start()

	java, next := kgo.StickyKeyPartitioner(nil).ForTopic(topic), map[string]int{}
	for _, r := range w.read(topic, 5*keys) {
		key, id := string(r.Key), testenv.Header(r, "message_id")
		if id == key+"/0" {
			continue
		}
		if next[key]++; id != key+"/"+strconv.Itoa(next[key]) || int(r.Partition) != java.Partition(r, 4) {
			t.Fatalf("partition %d has %s as its key's message %d", r.Partition, id, next[key])
		}
		after, marked := wire.ParseAfter(testenv.Header(r, wire.AfterHeader))
		if marked != (r.Partition != 0) || marked && (len(after.Ends) != 1 || after.Ends[0] != wire.End{Partition: 0, Offset: keys}) {
			t.Errorf("%s in partition %d is to come after %v", id, r.Partition, after.Ends)
		}
	}
}
