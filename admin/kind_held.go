package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire"
)

// heldKind is the messages that the relay put aside.
type heldKind struct{ cases.Source }

func (heldKind) refusal(c change, f cases.Facts) string {
	switch {
	case f.State.Closed():
		return "it has been " + string(f.State)
	case f.State != state.Refused && c.action != state.Discard:
		return "it only waits, and is published without a redrive"
	}
	return ""
}

// Erasing takes a message from all the relay's tables at once, so it does not come here: see eraseStored.
func (heldKind) apply(tx *session.Tx, c change, rows []cases.Row) (_ []audit.Record, err error) {
	ids := cases.Numbers(rows)
	switch c.action {
	case state.Redrive: // it takes all of them, since they are locked and allow it
		_, err = relaystore.Redrive(tx.Ctx, tx.SQL, tx.Schema, ids...)
	case state.Correct:
		err = relaystore.RedriveWith(tx.Ctx, tx.SQL, tx.Schema, ids[0], c.payload)
	case state.Discard:
		ids, err = relaystore.Discard(tx.Ctx, tx.SQL, tx.Schema, ids...)
	default:
		return nil, fmt.Errorf("%s does not apply to a held message", c.action)
	}
	return recordsOf(rows, ids, c.detail), err
}

func (heldKind) describe(tx *session.Tx, row cases.Row, d *Detail) error {
	m, err := relayadmin.ReadContent(tx, row)
	if err != nil {
		return err
	}
	d.Message = &Message{
		Partition: -1, Offset: -1, Time: m.Time, Key: m.Key, Headers: heldHeaders(m.Headers),
		Payload: m.Payload, PayloadKept: m.PayloadKept, Corrected: m.Corrected, Original: m.Original, HoldsKey: m.HoldsKey,
	}
	if err := d.addWaitsFor(relayadmin.FirstOfKey(tx, row, m)); err != nil {
		return err
	}
	return d.setBehind(relayadmin.Behind(tx, row, m))
}

func (heldKind) waiters(tx *session.Tx, row cases.Row) (cases.Waiters, error) {
	if row.State != state.Refused {
		return cases.Waiters{}, nil
	}
	m, err := relayadmin.ReadContent(tx, row)
	if err != nil {
		return cases.Waiters{}, err
	}
	return relayadmin.Behind(tx, row, m)
}

// heldHeaders shows even headers that are malformed, since that may be why the message is held.
func heldHeaders(stored string) []Header {
	var object wire.Headers
	if json.Unmarshal([]byte(stored), &object) != nil {
		return []Header{{Bytes("(malformed)"), Bytes(stored)}}
	}
	headers := []Header{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		headers = append(headers, Header{Bytes(name), append(Bytes{}, object[name]...)})
	}
	return headers
}

func (heldKind) history(tx *session.Tx, rows []cases.Row) ([]cases.Event, error) {
	return relayadmin.Events(tx, rows)
}
