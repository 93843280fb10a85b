package main

import (
	"bytes"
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

// runCarelessRelay deletes rows as soon as they are queued in memory, a second before Kafka has them.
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

func (p carelessPublisher) Open() relay.Session {
	s := &carelessSession{Session: p.Publisher.Open(), queue: make(chan func(), 10_000)}
	go func() {
		for send := range s.queue {
			send()
		}
	}()
	return s
}

type carelessSession struct {
	relay.Session
	queue chan func()
}

func (s *carelessSession) Send(_ context.Context, leader string, batches []relay.Batch) error {
	copies, due := make([]relay.Batch, len(batches)), time.Now().Add(time.Second)
	for i, b := range batches {
		copies[i] = relay.Batch{Topic: b.Topic, Partition: b.Partition}
		for _, m := range b.Messages {
			copies[i].Messages = append(copies[i].Messages, &relay.Message{Topic: m.Topic, Time: m.Time,
				Key: bytes.Clone(m.Key), Payload: bytes.Clone(m.Payload), ID: bytes.Clone(m.ID), Type: bytes.Clone(m.Type)})
		}
		batches[i].Sent = len(b.Messages)
	}
	s.queue <- func() {
		time.Sleep(time.Until(due))
		_ = s.Session.Send(context.Background(), leader, copies) // carelessly
	}
	return nil
}
