package relay_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
)

// broken is a Publisher that fails once in each place, and an Observer that always does.
type broken struct {
	transport.Session
	publisher relay.Publisher
	fail      func()
	seen      sync.Map
}

func (b *broken) first(place string) bool {
	_, seen := b.seen.LoadOrStore(place, true)
	return !seen
}

func (b *broken) once(place string) {
	if b.first(place) {
		b.fail()
	}
}

func (b *broken) Published(relay.Published)  { b.fail() }
func (b *broken) Held(relay.Held)            { b.fail() }
func (b *broken) StatusChanged(relay.Status) { b.fail() }

func (b *broken) Open() transport.Session {
	b.once("open")
	b.Session = b.publisher.Open()
	return b
}

func (b *broken) Routes(ctx context.Context, topics []string) ([]transport.Route, error) {
	b.once("routes")
	routes, err := b.Session.Routes(ctx, topics)
	for i, route := range routes {
		routes[i].Partition = func(key []byte) int {
			if b.once("partition"); b.first("range") {
				return -1
			}
			return route.Partition(key)
		}
	}
	return routes, err
}

func (b *broken) BeginEpoch(ctx context.Context, outbox string) (bool, error) {
	b.once("epoch")
	return b.Session.BeginEpoch(ctx, outbox)
}

func (b *broken) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	if b.once("send"); !b.first("error") {
		return b.Session.Send(ctx, leader, batches)
	}
	for i := range batches {
		batches[i].Err = fmt.Errorf("send: %w", (*transport.HoldError)(nil))
	}
	return nil
}

func (b *broken) Close() {
	b.Session.Close()
	b.fail()
}

func TestBoundary_PublisherAndObserver(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(){func() { panic("broken") }, runtime.Goexit} {
		w := newWorld(t)
		topic := w.topic(3)
		w.enqueue(series(topic, 5, 0, 20)...)
		n := w.Int(`SELECT count(*) FROM postroom.outbox`)
		client, err := kafkaio.New(w.kafka)
		testenv.Must(t, err)
		b := &broken{fail: fail}
		b.publisher, err = client.Publisher(w.publish)
		testenv.Must(t, err)
		w.cfg.Observer = b
		r, err := relay.New(w.Connector, b, w.cfg)
		testenv.Must(t, err)
		r.Hurry()
		stop := testenv.Go(t, r.Run)
		w.untilEmpty()
		w.expect(topic, n)
		stop()
	}
}
