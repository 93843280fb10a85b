package admin

import (
	"strconv"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// floodKind is the partitions that old messages have paused.
type floodKind struct {
	inboxadmin.Floods
	partitionKind
}

func (floodKind) refusal(_ change, f cases.Facts) string { return refuseDecided(f) }

func (floodKind) apply(tx *session.Tx, c change, rows []cases.Row) (records []audit.Record, err error) {
	store := inboxstore.New(tx.Schema)
	for _, row := range rows {
		settled, err := store.DecideFlood(tx.Ctx, tx.SQL, row.Name, row.Topic, row.Ref.Partition(), c.action == state.Apply, c.Seen)
		if err != nil {
			return nil, err
		}
		records = append(records, recordOf(row, map[string]string{"extent": row.Error, "dead_letters": strconv.Itoa(len(settled.Changed))}))
	}
	return records, nil
}

// gapKind is the offsets that Kafka removed before a consumer read them.
type gapKind struct {
	inboxadmin.Gaps
	partitionKind
}

func (gapKind) refusal(change, cases.Facts) string { return "" }

func (gapKind) apply(tx *session.Tx, _ change, rows []cases.Row) (records []audit.Record, err error) {
	for _, row := range rows {
		if err := inboxadmin.DismissGap(tx, row); err != nil {
			return nil, err
		}
		records = append(records, recordOf(row, map[string]string{"extent": row.Error}))
	}
	return records, nil
}

// partitionKind is what floods, gaps and ignored messages share. They have no content, and Postroom itself words
// their errors, so those may go into a summary or the audit log.
type partitionKind struct{}

func (partitionKind) describe(*session.Tx, cases.Row, *Detail) error { return nil }

func (partitionKind) history(_ *session.Tx, rows []cases.Row) ([]cases.Event, error) {
	return convert(rows, func(r cases.Row) cases.Event {
		return cases.Event{At: r.Since, Place: placeConsumer, Name: r.Name, Ref: r.Ref.String(), What: string(r.Ref.Kind), Summary: r.Error}
	}), nil
}
