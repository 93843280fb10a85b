package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/extract"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/tag"
)

// A reader turns records into deliveries: it finds each one's id, route and claim.
type reader struct {
	consumer   string
	routes     *routes
	extraction *extraction
	retention  time.Duration
}

const (
	nilUUID = extract.NilUUID
	// noIDPrefix starts the id that a record without one is given.
	noIDPrefix = "no-id:"
)

// readAll reads the records of a fetch. After an error, which is an outage or that of ctx, it returns those before.
func (rd *reader) readAll(ctx context.Context, records []transport.Record) ([]*delivery, error) {
	ds := make([]*delivery, 0, len(records))
	for len(ds) < len(records) {
		rest := make([]*delivery, len(records)-len(ds))
		for i, r := range records[len(ds):] {
			rest[i] = rd.newDelivery(Record(r))
		}
		verdicts, err := rd.extraction.run(ctx, rest)
		for i, verdict := range verdicts {
			d := rest[i]
			d.renamed = renamed(&d.raw, &d.Message)
			rd.complete(d, verdict)
			ds = append(ds, d)
		}
		if err != nil {
			return ds, err
		}
	}
	return ds, nil
}

// readForeign reads one record with the consumer's extractor.
func (rd *reader) readForeign(ctx context.Context, r Record) (*delivery, error) {
	ds, err := rd.readAll(ctx, []transport.Record{transport.Record(r)})
	if err != nil {
		return nil, err
	}
	return ds[0], nil
}

func renamed(r *Record, m *Message) bool {
	id, kind := headerOf(r, wire.MessageID), headerOf(r, wire.Type)
	sameType := m.Type == string(kind) || m.Type == "" && string(kind) == wire.Untyped
	return len(id) > 0 && m.ID != "" && (m.ID != string(id) || !sameType)
}

// read reads one record. It knows one that Deliver wrote, whatever the consumer's topics hold.
func (rd *reader) read(ctx context.Context, r Record) (*delivery, error) {
	if r.Partition != -1 || r.Offset != -1 {
		return rd.readForeign(ctx, r)
	}
	d := rd.newDelivery(r)
	rd.complete(d, ExtractPostroom(&d.Message))
	return d, nil
}

// readParked reads a parked message afresh, as the extractor or the payload may have been fixed.
func (rd *reader) readParked(ctx context.Context, row *inboxstore.Parked) (*delivery, error) {
	d, err := rd.read(ctx, Record(row.Record()))
	if err != nil {
		return nil, err
	}
	if d.parking != nil && d.parking.Reason == state.DeadNoID {
		d.parking, d.ID, d.claim.ID, d.entry.ID = nil, row.MessageID, row.MessageID, row.MessageID // a person has redriven it
	}
	d.row, d.Attempt, d.Replay, d.noDeadline = row, row.Attempts+1, row.Replay != 0, row.Redrives > 0
	if !row.Undecided && !row.Undecoded && !d.foundID() {
		d.setDecoding(nil) // its claim is complete
	}
	return d, nil
}

func (rd *reader) newDelivery(r Record) *delivery {
	r.Topic = inboxstore.Name(r.Topic)
	d := &delivery{Message: Message{Record: r}, raw: r, bare: rd.routes.bare(r.Topic)}
	d.Topic = d.bare // for the extractor
	return d
}

// complete follows the extractor, whose error is err. A record that could not be identified
// is to be a dead letter, and gets an id made from its position.
func (rd *reader) complete(d *delivery, err error) {
	r := &d.raw
	d.Topic, d.Partition, d.Offset, d.Attempt, d.Replay = r.Topic, r.Partition, r.Offset, 1, false
	d.ID, d.Type, d.Version = inboxstore.Name(d.ID), inboxstore.Name(d.Type), max(d.Version, 1)
	if d.Time.Unix() <= 0 {
		d.Time = r.Timestamp
	}
	if d.Time.Unix() <= 0 {
		d.Time = time.Time{}
	}
	missing := d.ID == "" || d.ID == nilUUID
	if missing {
		d.ID = inboxstore.Name(fmt.Sprintf("%s%s/%d/%d", noIDPrefix, r.Topic, r.Partition, r.Offset))
	}
	if err != nil {
		d.parking = &decide.Parking{Reason: state.DeadUndecodable, Error: err.Error()}
	} else if missing {
		d.parking = &decide.Parking{Reason: state.DeadNoID,
			Error: "the record has no message id; check Config.Extract, or redrive it to apply it without deduplication"}
	}
	d.claim = inboxstore.Claim{
		ID: d.ID, Version: d.Version, Time: d.Time, Partition: r.Partition, Offset: r.Offset,
		KeyID: inboxstore.KeyID(rd.consumer, d.Topic, d.Key, d.ID),
	}
	if id := correlationOf(&d.Message); id != d.ID {
		d.claim.Conversation = tag.Conversation(id)
	}
	d.entry, d.retention = schedule.Entry{ID: d.ID, Key: d.claim.KeyID, Offset: r.Offset, Bytes: sizeOf(r)}, rd.retention
	if d.route = rd.routes.find(d.routeKey()); d.route != nil {
		d.entry.Route, d.entry.Group, d.retention = d.route.id, d.route.group, d.route.Retention
		d.tooNew = d.route.version > 0 && d.Version > d.route.version && d.Payload != nil
	}
	d.fingerprint(!rd.routes.empty())
}
