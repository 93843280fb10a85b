package admin

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/kafkaio"
)

// parkedKind is the messages that a consumer put aside.
type parkedKind struct{ inboxadmin.Parked }

func (parkedKind) refusal(c change, f cases.Facts) string {
	switch {
	case c.action == state.Erase && (f.State.Closed() || c.discard):
		return ""
	case c.action == state.Erase:
		return unfinishedMessage
	case f.State.Closed():
		return "it has been " + string(f.State)
	case c.action == state.Discard:
		return ""
	case f.State == state.Queued && c.action == state.Redrive:
		return "it is queued, and runs when the first message of its key is settled"
	case f.Due:
		return "it is running, or about to"
	}
	return ""
}

func (parkedKind) apply(tx *session.Tx, c change, rows []cases.Row) (_ []audit.Record, err error) {
	var done inboxstore.Change
	switch store, ids := inboxstore.New(tx.Schema), cases.Numbers(rows); c.action {
	case state.Redrive:
		done, err = store.Redrive(tx.Ctx, tx.SQL, ids...)
	case state.Correct:
		done, err = store.Correct(tx.Ctx, tx.SQL, ids[0], c.payload)
	case state.Discard:
		done, err = store.Discard(tx.Ctx, tx.SQL, ids...)
	case state.Erase:
		done.Changed, err = store.Erase(tx.Ctx, tx.SQL, ids...)
	}
	return recordsOf(rows, done.Changed, c.detail), err
}

func (parkedKind) describe(tx *session.Tx, row cases.Row, d *Detail) error {
	id := row.Ref.Number()
	m, err := inboxadmin.ReadContent(tx, id)
	if err != nil {
		return err
	}
	d.Message = &Message{
		Partition: m.Partition, Offset: m.Offset, Time: m.Time, RecordTime: m.RecordTime, Key: m.Key, Headers: headersOf(m),
		Payload: m.Payload, PayloadKept: m.PayloadKept, Corrected: m.Corrected, Original: m.Original, HoldsKey: m.HoldsKey, NextAt: m.NextAt,
	}
	if row.Reason == state.DeadConflict {
		d.Conflict, err = messageConflict(tx, row, m)
	}
	switch {
	case err != nil:
	case row.State == state.Queued:
		err = d.addWaitsFor(inboxadmin.FirstOfKey(tx, m.KeyQueue, id))
	case row.State == state.Waiting:
		err = d.addWaitsFor(onceadmin.ByKeys(tx, m.Operation, m.OperationKey))
	}
	if err == nil && m.HoldsKey {
		err = d.setBehind(inboxadmin.Behind(tx, m.KeyQueue, id))
	}
	if err == nil {
		err = d.addRelated(inboxadmin.SameID(tx, row, maxListed))
	}
	if err == nil && row.ID != "" {
		err = d.addRelated(operations.All().Where(cases.Filter{Source: row.ID}).First(tx, maxListed))
	}
	return err
}

func headersOf(m inboxadmin.Content) []Header {
	return convert(m.Headers, func(h struct{ Name, Value []byte }) Header { return Header{h.Name, h.Value} })
}

func (parkedKind) waiters(tx *session.Tx, row cases.Row) (cases.Waiters, error) {
	if row.State == state.Queued {
		return cases.Waiters{}, nil
	}
	m, err := inboxadmin.ReadContent(tx, row.Ref.Number())
	if err != nil || !m.HoldsKey {
		return cases.Waiters{}, err
	}
	return inboxadmin.Behind(tx, m.KeyQueue, row.Ref.Number())
}

// messageConflict returns both sides of a message id that came twice.
func messageConflict(tx *session.Tx, row cases.Row, m inboxadmin.Content) (*Conflict, error) {
	c := &Conflict{Differs: "unknown", Second: m.AsReceived(), SecondAt: m.ParkedAt}
	claim, err := inboxadmin.ReadFirstClaim(tx, row)
	if claim == nil {
		return c, err
	}
	first := &FirstMessage{Topic: claim.Topic, Type: claim.Type, Partition: -1, Offset: -1}
	c.FirstAt, c.Differs, c.FirstMessage = claim.FirstAt, claim.Differs, first
	if claim.Differs != "key or type" && claim.Differs != "unknown" {
		first.Type = m.Type
	} else if first.Type == "*" { // the scope that many types share
		first.Type = ""
	}
	if claim.Digest != nil && !row.Erased {
		// The digest shows which parts of the second, with the first's type, are the first's too.
		digest := inboxstore.Digest(m.Key, first.Type, c.Second)
		if first.KeyKnown = inboxstore.SameKeyAndType(digest, *claim.Digest) || first.Type == m.Type && claim.Differs != "key or type"; first.KeyKnown {
			first.Key = m.Key
		}
		if first.KeyDiffers = !first.KeyKnown && first.Type != ""; digest == *claim.Digest {
			c.First, c.firstHeaders = c.Second, headerMap(headersOf(m))
		}
	}
	if claim.Parked == nil {
		return c, nil
	}
	kept, err := inboxadmin.ReadContent(tx, *claim.Parked)
	*first = FirstMessage{
		Topic: claim.Topic, Type: kept.Type, Key: kept.Key, KeyKnown: true, KeyDiffers: !row.Erased && !bytes.Equal(kept.Key, m.Key),
		Ref: fmt.Sprintf("%s:%d", state.KindParked, *claim.Parked), Partition: kept.Partition, Offset: kept.Offset,
	}
	if kept.PayloadKept {
		c.First, c.firstHeaders = kept.AsReceived(), headerMap(headersOf(kept))
	}
	return c, err
}

// readFirstRecord completes a conflict whose first message was applied at once, or says why it could not.
func (a *Admin) readFirstRecord(ctx context.Context, d Detail) (unread string, _ error) {
	const erased = "Kafka is not read for an erased message."
	switch {
	case d.Erased:
		return erased, nil
	case a.kafka == nil:
		return "Kafka was not read. Give --brokers.", nil
	}
	var claims []inboxadmin.Claim
	err := a.read(ctx, "show "+d.Ref, func(tx *session.Tx) (err error) { claims, err = inboxadmin.Claims(tx, []string{d.ID}); return err })
	i := slices.IndexFunc(claims, func(c inboxadmin.Claim) bool { return c.Consumer == d.Name })
	if i < 0 {
		return "The inbox has forgotten it.", err
	} else if claims[i].Parked { // or else its row would have been shown
		return erased, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	record, err := findRecord(ctx, a.kafka.Source(kafkaio.SourceConfig{}), claims[i])
	const notFound = "Its record was not found in Kafka around the time when it was applied."
	if err != nil {
		return fmt.Sprintf("Kafka could not be read (%v).", err), nil
	} else if record == nil {
		return notFound, nil
	}
	m, first, second := messageOf(*record), d.Conflict.FirstMessage, d.Message
	if record.Topic == d.Topic && record.Partition == second.Partition && record.Offset == second.Offset ||
		digestOf(m) != claims[i].Digest && digestOf(m) == inboxstore.Digest(second.Key, d.Type, d.Conflict.Second) {
		return notFound, nil // it is the second, or a copy of that
	}
	first.Type, first.Partition, first.Offset = m.Type, record.Partition, record.Offset
	first.Key, first.KeyKnown, first.KeyDiffers = m.Key, true, !bytes.Equal(m.Key, second.Key)
	d.Conflict.First = m.Payload
	d.Conflict.firstHeaders = headerMap(convert(m.Headers, func(h inbox.Header) Header { return Header{Bytes(h.Name), h.Value} }))
	return "", nil
}

func (parkedKind) history(tx *session.Tx, rows []cases.Row) ([]cases.Event, error) {
	return inboxadmin.Events(tx, rows)
}
