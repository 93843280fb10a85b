package relay_test

import (
	"runtime"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
)

// brokenObserver fails in each of its methods.
type brokenObserver func()

func (fail brokenObserver) Published(relay.Published)  { fail() }
func (fail brokenObserver) Held(relay.Held)            { fail() }
func (fail brokenObserver) StatusChanged(relay.Status) { fail() }

func TestBoundary_Observer(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(){func() { panic("broken") }, runtime.Goexit} {
		w := newWorld(t)
		topic := w.topic(3)
		w.enqueue(series(topic, 5, 0, 20)...)
		n := w.Int(`SELECT count(*) FROM postroom.outbox`)
		client, err := kafkaio.New(w.kafka)
		testenv.Must(t, err)
		publisher, err := client.Publisher(w.publish)
		testenv.Must(t, err)
		w.cfg.Observer = brokenObserver(fail)
		r, err := relay.New(w.Connector, publisher, w.cfg)
		testenv.Must(t, err)
		r.Hurry()
		stop := testenv.Go(t, r.Run)
		w.untilEmpty()
		w.expect(topic, n)
		stop()
	}
}

func TestObserversOutlastABrokenOne(t *testing.T) {
	heard := 0
	all := relay.Observers(brokenObserver(runtime.Goexit), nil, brokenObserver(func() { heard++ }))
	all.Published(relay.Published{})
	all.Held(relay.Held{})
	if all.StatusChanged(relay.Status{}); heard != 3 {
		t.Errorf("the last observer heard %d calls of 3", heard)
	}
}
