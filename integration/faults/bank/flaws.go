package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// With no-claim each delivery has a new id, so that no claim is ever taken.
func extractor() inbox.Extractor {
	if *flaw != "no-claim" {
		return nil
	}
	return func(m *inbox.Message) error {
		err := inbox.ExtractPostroom(m)
		m.ID = rand.Text()
		return err
	}
}

func flawed(source inbox.Source) inbox.Source {
	if *flaw == "offset-before-commit" || *flaw == "no-waiting" {
		return flawedSource{source}
	}
	return source
}

type flawedSource struct{ inbox.Source }

func (s flawedSource) Consume(ctx context.Context, sub inbox.Subscription, work func(context.Context, inbox.Partition)) error {
	return s.Source.Consume(ctx, sub, func(ctx context.Context, p inbox.Partition) { work(ctx, flawedPartition{p}) })
}

type flawedPartition struct{ inbox.Partition }

func (p flawedPartition) Fetch(ctx context.Context) (inbox.Fetched, error) {
	f, err := p.Partition.Fetch(ctx)
	if err == nil && *flaw == "offset-before-commit" {
		_ = p.Partition.Commit(ctx, f.Next) // the next fetch commits again
	}
	for i := range f.Records {
		// Only for this key, so that overtaking a parked message is the one way out of order.
		if *flaw == "no-waiting" && string(f.Records[i].Key) == "stuck" {
			f.Records[i].Key = nil
		}
	}
	return f, err
}

func (p flawedPartition) Commit(ctx context.Context, next int64) error {
	if *flaw == "offset-before-commit" {
		return nil
	}
	return p.Partition.Commit(ctx, next)
}

// runCarelessRelay takes a request that failed for an acknowledgement, as a relay does that deletes first.
func runCarelessRelay(ctx context.Context, db *pgio.Connector, kafka *kafkaio.Client) error {
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
	if err != nil {
		return err
	}
	r, err := relay.New(db, carelessPublisher{publisher}, relay.Config{Schema: schema, Lease: time.Second})
	if err != nil {
		return err
	}
	return r.Run(ctx)
}

type carelessPublisher struct{ relay.Publisher }

func (p carelessPublisher) Open() relay.Session { return carelessSession{p.Publisher.Open()} }

type carelessSession struct{ relay.Session }

func (s carelessSession) Send(ctx context.Context, leader string, batches []relay.Batch) error {
	err := s.Session.Send(ctx, leader, batches)
	for i := range batches {
		batches[i].Sent, batches[i].Err = len(batches[i].Messages), nil
	}
	return err
}
