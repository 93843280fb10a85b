package admin

import (
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/alert"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/store/verification"
)

// gatherBatch bounds how many cases of a kind one transaction keeps locked.
const gatherBatch = 500

// gatherAlerts counts a batch of new cases into the queue of alerts, and forgets causes that have been
// silent for forget. It reports whether there may be more.
func gatherAlerts(tx *session.Tx, forget time.Duration) (more bool, err error) {
	if mine, err := alert.TryLock(tx); err != nil || !mine {
		return false, err
	}
	if err := alert.Forget(tx, forget); err != nil {
		return false, err
	}
	// A loss is over before its row is forgotten, so it gets one alert. The other conditions get reminders.
	database, conditions, err := readConditions(tx, tx.Now.Add(-forget))
	if err != nil {
		return false, err
	}
	for _, c := range conditions {
		if err := alert.Raise(tx, alert.Key{Kind: kindDatabase, Name: database, Reason: c.Check, GroupID: c.id}); err != nil {
			return false, err
		}
	}
	for _, kind := range kinds {
		marked, err := kind.MarkAlerted(tx, gatherBatch)
		if err != nil {
			return false, err
		}
		if err := addToAlerts(tx, codeOf(kind), marked); err != nil {
			return false, err
		}
		more = more || len(marked) == gatherBatch
	}
	return more, nil
}

// readConditions returns the database's own name, and its conditions but for the losses detected until a time.
func readConditions(tx *session.Tx, after time.Time) (database string, _ []condition, _ error) {
	s, err := history.Read(tx.Ctx, querier(tx), tx.Schema)
	if err != nil {
		return "", nil, err
	}
	results, err := verification.Current(tx)
	return s.Database, append(conditionsOf(s, after), unaccountedConditions(results)...), err
}

func addToAlerts(tx *session.Tx, kind state.Kind, marked []cases.Alerted) error {
	var keys []alert.Key
	refs := map[alert.Key][]string{}
	for _, c := range marked {
		group := groupID(kind, cases.GroupKey{Name: c.Name, Reason: c.Reason, Cause: c.Cause})
		k := alert.Key{Kind: kind, Name: c.Name, Reason: c.Reason, Owner: c.Owner, GroupID: group}
		if refs[k] == nil {
			keys = append(keys, k)
		}
		refs[k] = append(refs[k], c.Ref)
	}
	for _, k := range keys {
		if err := alert.Add(tx, k, refs[k]); err != nil {
			return err
		}
	}
	return nil
}
