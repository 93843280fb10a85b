package admin

import (
	"fmt"
	"maps"
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A caseKind is all that differs between the kinds of case. Its store's half is the [cases.Source].
type caseKind interface {
	cases.Source
	// refusal says why a case does not allow one of its kind's actions, or erasing, or returns "".
	// It does no I/O. The stores have the last word, under their locks.
	refusal(c change, f cases.Facts) string
	// apply changes locked cases that allow c, and returns a record for each one that it did change.
	apply(tx *session.Tx, c change, rows []cases.Row) ([]audit.Record, error)
	// describe adds a case's content and the cases around it to d.
	describe(tx *session.Tx, row cases.Row, d *Detail) error
	// history returns the events of these cases, apart from people's decisions.
	history(tx *session.Tx, rows []cases.Row) ([]cases.Event, error)
}

var (
	parked       = parkedKind{}
	held         = heldKind{relayadmin.Held{}}
	formerlyHeld = heldKind{relayadmin.FormerlyHeld{}}
	operations   = operationKind{}
	conflicts    = conflictKind{}
	floods       = floodKind{}
	gaps         = gapKind{}
	ignored      = ignoredKind{}

	// kinds is in the order in which cases are listed.
	kinds = []caseKind{parked, held, formerlyHeld, operations, conflicts, floods, gaps, ignored}
)

func codeOf(k caseKind) state.Kind { return k.All().Kind }

// position returns where a kind first comes in kinds, or -1.
func position(code state.Kind) int {
	return slices.IndexFunc(kinds, func(k caseKind) bool { return codeOf(k) == code })
}

func kindOf(code state.Kind) caseKind { return kinds[position(code)] }

func hasAction(code state.Kind, action state.Action) bool {
	return slices.Contains(code.Info().Actions, action)
}

const changedSince = "it has changed since you looked; look again"

// obstacle says why a case does not allow c now, or returns "".
func (c change) obstacle(code state.Kind, f cases.Facts) string {
	if c.action != state.Erase && !hasAction(code, c.action) {
		return fmt.Sprintf("%s does not apply to %s", c.action, code.Info().Noun)
	}
	if why := kindOf(code).refusal(c, f); why != "" {
		return why
	}
	if c.outdatedBy(f) {
		return changedSince
	}
	return ""
}

func allowedActions(code state.Kind, f cases.Facts) []Action {
	actions := []Action{}
	for _, action := range code.Info().Actions {
		if (change{action: action}).obstacle(code, f) == "" {
			actions = append(actions, Action(action))
		}
	}
	return actions
}

// recordOf returns the audit log's record of a changed case.
func recordOf(row cases.Row, detail map[string]string) audit.Record {
	r := audit.Record{Kind: row.Ref.Kind.Info().NamedBy, Name: row.Name, Subject: row.ID, Ref: row.Ref.String(),
		Detail: map[string]string{"was": string(row.State)}}
	if row.Reason != "" {
		r.Detail["reason"] = string(row.Reason)
	}
	maps.Copy(r.Detail, detail)
	return r
}

// recordsOf returns the records of those rows whose numbers are among changed.
func recordsOf(rows []cases.Row, changed []int64, detail map[string]string) (records []audit.Record) {
	for _, row := range rows {
		if slices.Contains(changed, row.Ref.Number()) {
			records = append(records, recordOf(row, detail))
		}
	}
	return records
}
