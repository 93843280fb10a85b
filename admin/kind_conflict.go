package admin

import (
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// conflictKind is the further inputs that came with an operation's key.
type conflictKind struct{ onceadmin.Conflicts }

func (conflictKind) refusal(c change, f cases.Facts) string {
	switch {
	case c.action == state.Erase:
		return ""
	case c.action == state.Run && f.State == state.Undecided && f.Local:
		return "only its caller can run a local operation; have it use another key"
	case c.action == state.Run && f.State == state.Undecided && f.Erased:
		return "its input was erased"
	}
	return refuseDecided(f)
}

func refuseDecided(f cases.Facts) string {
	if f.State != state.Undecided {
		return "it has been decided: " + string(f.State)
	}
	return ""
}

func (conflictKind) apply(tx *session.Tx, c change, rows []cases.Row) ([]audit.Record, error) {
	if c.action == state.Erase {
		erased, err := onceadmin.EraseConflicts(tx, cases.Numbers(rows))
		return recordsOf(rows, erased, nil), err
	}
	return decideEach(tx, c, rows, func(store *oncestore.Store, row cases.Row, who string) (map[string]string, error) {
		newKey, err := store.DecideConflict(tx.Ctx, tx.SQL, row.Ref.Number(), c.action == state.Run, who)
		if newKey == "" {
			return nil, err
		}
		return map[string]string{"new_key": newKey}, err
	})
}

func (conflictKind) describe(tx *session.Tx, row cases.Row, d *Detail) (err error) {
	if d.Operation, err = readOperation(tx, row); err != nil {
		return err
	}
	second, err := onceadmin.ReadSecondInput(tx, row.Ref.Number())
	if err != nil {
		return err
	}
	d.Conflict = &Conflict{First: d.Operation.Input, FirstAt: &d.Operation.CreatedAt,
		Second: second.Input, SecondAt: second.CreatedAt, Differs: "input", NewKey: second.NewKey}
	return d.addRelated(onceadmin.ByKeys(tx, row.Name, row.ID, second.NewKey))
}

func (conflictKind) history(_ *session.Tx, rows []cases.Row) ([]cases.Event, error) {
	return convert(rows, func(r cases.Row) cases.Event {
		return cases.Event{At: r.Since, Place: placeOperation, Name: r.Name, ID: r.ID, Ref: r.Ref.String(),
			What: string(r.Ref.Kind), Summary: "the key came with another input", TraceID: r.TraceID}
	}), nil
}
