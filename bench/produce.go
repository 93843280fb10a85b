package main

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/wire"
)

// An idKind makes message ids.
type idKind struct {
	name string
	make func() (uuid.UUID, error)
	// storedSQL gives the packed id of the nth stored claim. Time-ordered ones lie before any new id.
	storedSQL string
	// fill is how full, in percent, the leaves of an index are that grew with such ids.
	fill int
}

var (
	timeOrdered = idKind{"time-ordered", uuid.NewV7, `'\x000100000000007000'::bytea || int8send(n)`, 90}
	random      = idKind{"random", uuid.NewRandom, `'\x00'::bytea || int8send(hashint8extended(n, 1)) || int8send(n)`, 70}
)

// produce makes a load and writes n of its messages straight to Kafka, with the relay's headers.
func (r *rig) produce(ctx context.Context, s shape, n int, ids idKind) (*load, error) {
	l, err := r.newLoad(ctx, s)
	if err != nil {
		return nil, err
	}
	results := kgo.AbortingFirstErrPromise(r.client)
	now := []byte(time.Now().UTC().Format(time.RFC3339Nano))
	for i := range n {
		m, id := l.message(i), []byte(uuid.Must(ids.make()).String())
		r.client.Produce(ctx, &kgo.Record{Topic: m.Topic, Key: m.Key, Value: m.Payload, Headers: []kgo.RecordHeader{
			{Key: wire.MessageID, Value: id}, {Key: wire.SpecVersion, Value: []byte(wire.SpecVersionValue)},
			{Key: wire.ID, Value: id}, {Key: wire.Source, Value: []byte("/postroom")},
			{Key: wire.Type, Value: []byte(m.Type)}, {Key: wire.Time, Value: now},
		}}, results.Promise())
	}
	err = results.Err()
	r.client.PurgeTopicsFromProducing(l.names...)
	return l, err
}

// warmBroker has the broker's JVM compile its paths for large and small requests and for offsets, once.
// The second round meets the code that the first round's end made it throw away.
func (r *rig) warmBroker(ctx context.Context) error {
	for ; r.brokerRounds < 2; r.brokerRounds++ {
		if err := r.exerciseBroker(ctx); err != nil {
			return err
		}
		r.awaitCalm(ctx, 15*time.Second)
	}
	return nil
}

func (r *rig) exerciseBroker(ctx context.Context) error {
	l, err := r.produce(ctx, standard, r.jvmWarmUp, timeOrdered)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	single, err := kgo.NewClient(kgo.SeedBrokers(r.broker()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer single.Close()
	total := r.jvmWarmUp + r.jvmWarmUp/40
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.read(ctx, l.checker(total, true), total, nil) })
	group.Go(func() error {
		for n := r.jvmWarmUp; n < total; n++ {
			m := l.message(n)
			if err := single.ProduceSync(ctx, &kgo.Record{Topic: m.Topic, Key: m.Key, Value: m.Payload}).FirstErr(); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		for n := range int64(total - r.jvmWarmUp) {
			var offsets kadm.Offsets
			offsets.AddOffset(l.names[0], 0, n, -1)
			if err := r.admin.CommitAllOffsets(ctx, "warm-up", offsets); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}
