package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/admin/internal/account"
	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio"
)

const (
	// roundMessages is about how many acknowledged messages are in memory, over all databases.
	roundMessages = 100_000
	// pageMessages is how many messages a consumer's database is asked about at once.
	pageMessages = 5000
	// After maxUnreadable partitions have failed, each with its timeout, no more are tried.
	maxUnreadable = 3
)

// readTopic compares the acknowledgements with the topic's records, and sends the messages that it finds to pages.
func (v *verifier) readTopic(ctx context.Context, pages chan<- []account.Message) {
	var (
		page        []account.Message
		queues      []*account.Queue
		read, total int64
	)
	topic := account.Topic{ID: v.topic.ID, Compacted: v.mayBeCompacted(), From: v.From.UnixMilli(), To: v.To.UnixMilli(), Spans: v.spans}
	comparison := account.New(topic, identify, func(m account.Message) {
		if page = append(page, m); len(page) == pageMessages {
			pages <- page
			page = make([]account.Message, 0, pageMessages)
		}
	})
	for _, d := range v.databases {
		queues = append(queues, &d.acks)
	}
	for _, s := range v.spans {
		total += s.To - s.From
	}
	source := v.kafka.Source(kafkaio.SourceConfig{})
	for last := false; !last && ctx.Err() == nil; {
		inParallel(v.databases, func(d *verifiedDatabase) { v.readAcks(ctx, d) })
		var acks []relaydata.Ack
		acks, last = account.NextRound(queues)
		for _, s := range comparison.Round(acks, last) {
			for s.From < s.To && v.unreadable[s.Partition] == nil && len(v.unreadable) < maxUnreadable {
				got, err := source.Read(ctx, transport.Span{Topic: v.Topic, Partition: s.Partition, From: s.From, To: s.To})
				if err != nil {
					v.unreadable[s.Partition] = err
				} else if read += s.Feed(got); v.Progress != nil {
					v.Progress(read, total)
				}
			}
			s.Abandon()
		}
	}
	if v.tally = comparison.Tally; len(page) > 0 {
		pages <- page
	}
}

// readAcks fills a database's queue up to its share of a round.
func (v *verifier) readAcks(ctx context.Context, d *verifiedDatabase) {
	share := max(roundMessages/len(v.databases), 1000)
	for !d.acks.Done && d.acks.Messages() < share {
		d.err = d.step(ctx, "read the acknowledgements of database "+d.name, func(tx *session.Tx) error {
			acks, next, err := relayadmin.Acks(tx, v.Topic, d.after, v.To.Add(relayadmin.AckDelay), 2*share)
			d.acks.Acks, d.after, d.Publishes = append(d.acks.Acks, acks...), next, d.Publishes || len(acks) > 0
			return err
		})
		d.acks.Done = d.err != nil || d.after.IsZero()
	}
}

func tagOf(id string) relaydata.Tag { return relaydata.TagOf([]byte(id)) }

// extractors are in the order of the formats that they read, from [account.Header] on.
var extractors = []inbox.Extractor{inbox.ExtractPostroom, inbox.ExtractWatermill, inbox.ExtractDebezium, inbox.ExtractCloudEvents}

// identify reads a record as an inbox would, with the first of its extractors that finds an id.
func identify(r *transport.Record) account.Message {
	m := account.Message{Partition: r.Partition, Offset: r.Offset, Format: account.NoID}
	var read inbox.Message
	for i, extract := range extractors {
		read = inbox.Message{Record: inbox.Record(*r)}
		if _ = extract(&read); read.ID != "" { // after an error, the inbox parks the message under this id
			m.ID, m.Tag, m.Format = inboxstore.Name(read.ID), tagOf(read.ID), account.Header+account.Format(i)
			break
		}
	}
	if h := r.Headers; len(h) >= 3 && [3]string{h[0].Name, h[1].Name, h[2].Name} == [3]string(wire.RelayHeaders[:3]) && m.Format == account.Header {
		m.Format = account.Relayed
	}
	if m.ID == "" || m.ID == nilUUID {
		m.ID = placeID(r.Topic, m)
	}
	m.Type = inboxstore.Name(read.Type)
	m.Digest = inboxstore.Digest(read.Key, m.Type, read.Payload)
	if read.Time.Unix() <= 0 {
		read.Time = r.Timestamp
	}
	if read.Time.Unix() > 0 && time.Until(read.Time) < 24*time.Hour { // as postroom.inbox_dated
		m.Time = read.Time.UnixMicro()
	}
	return m
}

var nilUUID = uuid.Nil.String()

// placeID is the id that an inbox gives a record in which it finds none.
func placeID(topic string, m account.Message) string {
	return inboxstore.Name(fmt.Sprintf("no-id:%s/%d/%d", topic, m.Partition, m.Offset))
}
