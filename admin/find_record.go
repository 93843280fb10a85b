package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/admin/internal/ranges"
	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/transport"
)

// Bounds on the search for one claim's record.
const maxSoughtRecords, maxSoughtBytes = 20_000, 32 << 20

// messageOf reads a record as the inbox's extractors would. A consumer's own extractor may give it another id.
func messageOf(record transport.Record) (m inbox.Message) {
	for _, extract := range extractors {
		m = inbox.Message{Record: inbox.Record(record)}
		if _ = extract(&m); m.ID != "" { // one that is malformed is found all the same
			break
		}
	}
	m.ID = inboxstore.Name(cmp.Or(m.ID, fmt.Sprintf("no-id:%s/%d/%d", record.Topic, record.Partition, record.Offset)))
	m.Type = inboxstore.Name(m.Type)
	return m
}

// findRecord returns the record that made a claim, or nil. A claim has no offset, but its record was written between
// the message's own time and its handling, give or take the clocks' error.
func findRecord(ctx context.Context, source transport.Replayer, c inboxadmin.Claim) (*transport.Record, error) {
	if c.HandledAt == nil || c.Imported {
		return nil, nil
	}
	from, to := *c.HandledAt, *c.HandledAt
	if c.MessageTime != nil && c.MessageTime.Before(from) {
		from = *c.MessageTime
	}
	for _, slack := range []time.Duration{50 * time.Millisecond, time.Minute} {
		spans, err := source.Bounds(ctx, c.Topic, from.Add(-slack), to.Add(slack))
		if err != nil {
			return nil, err
		}
		if found, err := findIn(ctx, source, spans, c); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

// findIn reads spans from both ends. Of the records with the claim's id, key and type, it prefers one with its whole digest,
// which a codec's event lacks, and then the earliest.
func findIn(ctx context.Context, source transport.Replayer, spans []transport.Span, c inboxadmin.Claim) (*transport.Record, error) {
	plans := convert(spans, func(s transport.Span) *ranges.Plan {
		plan := ranges.NewPlan(s.From, s.To)
		plan.AlsoFrom(s.From)
		return plan
	})
	var (
		exact, alike   *transport.Record
		records, bytes int
	)
	for step := int64(64); exact == nil && slices.ContainsFunc(plans, func(p *ranges.Plan) bool { return !p.Done() }); step *= 2 {
		for i, plan := range plans {
			for _, r := range plan.Next(step) {
				for r.From < r.To {
					if records >= maxSoughtRecords || bytes >= maxSoughtBytes {
						return exact, nil
					}
					got, err := source.Read(ctx, transport.Span{Topic: c.Topic, Partition: spans[i].Partition, From: r.From, To: r.To})
					if err != nil {
						return nil, err
					}
					r.From, records, bytes = got.Next, records+len(got.Records), bytes+got.Bytes
					for _, record := range got.Records {
						switch m := messageOf(record); {
						case m.ID != c.ID:
						case digestOf(m) == c.Digest:
							exact = earlier(exact, record)
						case inboxstore.SameKeyAndType(digestOf(m), c.Digest):
							alike = earlier(alike, record)
						}
					}
				}
			}
		}
	}
	return cmp.Or(exact, alike), nil
}

func digestOf(m inbox.Message) int64 { return inboxstore.Digest(m.Key, m.Type, m.Payload) }

func earlier(known *transport.Record, r transport.Record) *transport.Record {
	if known != nil && cmp.Or(known.Timestamp.Compare(r.Timestamp), cmp.Compare(known.Offset, r.Offset)) <= 0 {
		return known
	}
	return &r
}
