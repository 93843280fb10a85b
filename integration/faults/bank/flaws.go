package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// strike tells the test that killing this process now loses the unlucky posting.
func strike() {
	if err := os.WriteFile(*struckFile, nil, 0o644); err != nil {
		log.Fatal(err)
	}
}

func struck() bool {
	_, err := os.Stat(*struckFile)
	return err == nil
}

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

// With random-follow-ups a handler that runs again sends another message.
func receiptID() string {
	if *flaw != "random-follow-ups" {
		return ""
	}
	return rand.Text()
}

func flawed(source inbox.Source) inbox.Source {
	if slices.Contains([]string{"offset-before-commit", "no-waiting", "trusts-kafka", "ignores-moves"}, *flaw) {
		return flawedSource{source}
	}
	return source
}

type flawedSource struct{ inbox.Source }

func (s flawedSource) Consume(ctx context.Context, sub transport.Subscription, work func(context.Context, transport.Assigned)) error {
	return s.Source.Consume(ctx, sub, func(ctx context.Context, p transport.Assigned) { work(ctx, &flawedPartition{Assigned: p}) })
}

type flawedPartition struct {
	transport.Assigned
	mu sync.Mutex
	// ahead is the offset that was committed too early, which no later commit may take back.
	ahead int64
}

// With trusts-kafka it begins at the group's offset, whatever the database holds.
func (p *flawedPartition) Describe(ctx context.Context) (transport.Log, error) {
	l, err := p.Assigned.Describe(ctx)
	if *flaw == "trusts-kafka" && l.Commit != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ahead = l.Commit.Next
	}
	return l, err
}

func (p *flawedPartition) Begin(at transport.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ahead > at.Next {
		at = transport.Position{Next: p.ahead, Epoch: transport.NoEpoch}
	}
	p.Assigned.Begin(at)
}

func (p *flawedPartition) Fetch(ctx context.Context, limit int) (transport.Fetched, error) {
	f, err := p.Assigned.Fetch(ctx, limit)
	for i, r := range f.Records {
		switch key := string(r.Key); {
		case *flaw == "no-waiting" && key == posting.StuckAccount:
			// Only for this key, so that overtaking a parked message is the one way out of order.
			f.Records[i].Key = nil
		case *flaw == "ignores-moves" && key == posting.UnluckyAccount:
			f.Records[i].Headers = slices.DeleteFunc(slices.Clone(r.Headers), func(h transport.Header) bool { return h.Name == "postroom_after" })
			if len(f.Records[i].Headers) == len(r.Headers) { // the key's old partition lags until the test removes the file
				for strike(); struck() && wait.Sleep(ctx, 50*time.Millisecond); {
				}
			}
		case *flaw == "offset-before-commit" && key == posting.UnluckyAccount:
			if p.commitAhead(ctx, r.Offset+1) {
				strike()
			}
			<-ctx.Done()
			return transport.Fetched{}, ctx.Err()
		}
	}
	return f, err
}

func (p *flawedPartition) commitAhead(ctx context.Context, next int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ahead = next
	for p.Assigned.Commit(ctx, next) != nil {
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return false
		}
	}
	return true
}

func (p *flawedPartition) Commit(ctx context.Context, next int64) error {
	return p.CommitMarked(ctx, next, "")
}

func (p *flawedPartition) CommitMarked(ctx context.Context, next int64, mark string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Assigned.CommitMarked(ctx, max(next, p.ahead), mark)
}

// runCarelessRelay takes the unlucky posting's request for acknowledged while it has yet to leave.
func runCarelessRelay(ctx context.Context, db *pgio.Connector, kafka *kafkaio.Client) error {
	publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
	if err != nil {
		return err
	}
	r, err := relay.New(db, carelessPublisher{publisher}, relay.Config{Schema: schema, Lease: 2 * time.Second})
	if err != nil {
		return err
	}
	return r.Run(ctx)
}

type carelessPublisher struct{ relay.Publisher }

func (p carelessPublisher) Open() transport.Session { return carelessSession{p.Publisher.Open()} }

type carelessSession struct{ transport.Session }

func (s carelessSession) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	if !slices.ContainsFunc(batches, func(b transport.Batch) bool {
		return slices.ContainsFunc(b.Messages, func(m *transport.Message) bool { return string(m.Key) == posting.UnluckyAccount })
	}) {
		return s.Session.Send(ctx, leader, batches)
	}
	for i, b := range batches {
		batches[i].Sent = len(b.Messages)
	}
	strike()
	return nil
}
