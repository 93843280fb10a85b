package admin

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// operationKind is the calls to other systems.
type operationKind struct{ onceadmin.Operations }

func (operationKind) refusal(c change, f cases.Facts) string {
	if c.action == state.Erase {
		switch {
		case !f.State.Final():
			return "the operation is " + string(f.State) + " and needs its input; resolve it first"
		case f.HookDue:
			return "the application has yet to hear the operation's result; let a worker run its hook, or dismiss it"
		}
		return ""
	}
	allowed := oncestore.Allowed(&oncestore.Row{State: f.State, Attention: f.Reason, Accepted: f.Accepted, Local: f.Local, Erased: f.Erased, Cancelled: f.Cancelled})
	switch {
	case len(allowed) == 0:
		return fmt.Sprintf("it is %s, and allows no action", f.State)
	case !slices.Contains(allowed, c.action):
		names := convert(allowed, func(a state.Action) string { return string(a) })
		return fmt.Sprintf("it is %s, and allows only %s", f.State, strings.Join(names, " or "))
	case c.assumesNoEffect() && f.InFlight:
		return "a request may still be in flight; wait until the time that its case shows, then check the target again"
	case c.assumesNoEffect() && f.Reported:
		return "a worker has just reported what became of its call; read its history"
	}
	return ""
}

func (operationKind) apply(tx *session.Tx, c change, rows []cases.Row) ([]audit.Record, error) {
	return decideEach(tx, c, rows, func(store *oncestore.Store, row cases.Row, who string) (map[string]string, error) {
		d := oncestore.Decision{Name: row.Name, Key: row.ID, Who: who}
		attempts := map[string]string{"attempts": strconv.Itoa(row.Attempts)}
		switch r := c.resolution; c.action {
		case state.Resolve:
			return c.detail, store.Resolve(tx.Ctx, tx.SQL, d, oncestore.Resolution{Succeeded: r.Succeeded, Result: r.Result, Reference: r.Reference, Response: r.Response})
		case state.Resend:
			return attempts, store.Resend(tx.Ctx, tx.SQL, d)
		case state.Clear:
			attempts["every_name"] = strconv.FormatBool(c.everyName)
			return attempts, store.Clear(tx.Ctx, tx.SQL, d, c.everyName)
		case state.Reopen:
			return attempts, store.Reopen(tx.Ctx, tx.SQL, d)
		case state.Dismiss:
			return attempts, store.Dismiss(tx.Ctx, tx.SQL, d)
		case state.Erase:
			return nil, store.Erase(tx.Ctx, tx.SQL, d)
		}
		return nil, oncestore.ErrNotAllowed
	})
}

// decideEach calls decide for each row, and passes over those that the store refuses.
func decideEach(tx *session.Tx, c change, rows []cases.Row,
	decide func(store *oncestore.Store, row cases.Row, who string) (detail map[string]string, _ error)) (records []audit.Record, err error) {
	who := c.Who
	if who == "" {
		if who, err = audit.Role(tx); err != nil {
			return nil, err
		}
	}
	store := oncestore.New(tx.Schema, who)
	for _, row := range rows {
		detail, err := decide(store, row, who)
		if errors.Is(err, oncestore.ErrNotAllowed) || errors.Is(err, oncestore.ErrNoRecord) {
			continue
		} else if err != nil {
			return nil, err
		}
		records = append(records, recordOf(row, detail))
	}
	return records, nil
}

func (operationKind) describe(tx *session.Tx, row cases.Row, d *Detail) (err error) {
	if d.Operation, err = readOperation(tx, row); err != nil {
		return err
	}
	if err := d.setBehind(inboxadmin.WaitingFor(tx, row.Name, row.ID)); err != nil {
		return err
	}
	return d.addRelated(conflicts.All().Where(cases.Filter{Name: row.Name, ID: row.ID}).First(tx, maxListed))
}

func (operationKind) waiters(tx *session.Tx, row cases.Row) (cases.Waiters, error) {
	return inboxadmin.WaitingFor(tx, row.Name, row.ID)
}

func readOperation(tx *session.Tx, row cases.Row) (*Operation, error) {
	o, err := onceadmin.ReadContent(tx, row.Name, row.ID)
	return &Operation{
		Input: o.Input, Result: o.Result, Local: o.Local, Sent: o.Sent, InDoubt: o.InDoubt, Consumer: o.Consumer, CreatedAt: o.CreatedAt,
		NextAt: o.NextAt, InFlightUntil: o.InFlightUntil, DedupUntil: o.DedupUntil, Deadline: o.Deadline,
	}, err
}

func (operationKind) history(tx *session.Tx, rows []cases.Row) ([]cases.Event, error) {
	return onceadmin.Events(tx, rows)
}
