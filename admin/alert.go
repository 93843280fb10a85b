package admin

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/alert"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/text"
)

// An Alert tells of cases that came to need a person for one cause. It holds no payload and no message's key.
type Alert struct {
	// ID is the same each time that this alert is delivered.
	ID       string    `json:"id"`
	At       time.Time `json:"at"`
	Database string    `json:"database"`
	// Owner is the one that the consumer, operation or relay declares.
	Owner string `json:"owner"`
	// Summary is one line, and Advice says what to do next.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`

	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// Group and Cause are those of the cases' [Group]. They are empty if the alert covers several
	// causes, as it does once a reason has more than ten.
	Group string `json:"group"`
	Cause string `json:"cause"`

	// Count is how many cases are new since the last alert, and Open how many need a person now.
	Count int64 `json:"count"`
	Open  int64 `json:"open"`
	// Cases are from 1 to 20 of them, as they stand now. An alert of the kind "database" has none.
	Cases []AlertCase `json:"cases"`
	// Link is the console's page for them all, or empty without [AlertConfig.ConsoleURL].
	Link string `json:"link"`
}

// An AlertCase is what a person needs to begin on one case.
type AlertCase struct {
	// Ref is the [Case.Ref], which the commands take.
	Ref string `json:"ref"`
	// IdempotencyKey is the operation's key or the message id.
	IdempotencyKey string `json:"idempotency_key"`
	// Source is the task that asked for an operation, or a message's topic.
	Source   string `json:"source"`
	Attempts int    `json:"attempts"`
	// LastResponse is the first 2 KiB of the last response or error.
	LastResponse string `json:"last_response"`
	// Reference is the target's id for the effect, if it gave one.
	Reference string   `json:"reference"`
	Actions   []Action `json:"actions"`

	State   string    `json:"state"`
	Since   time.Time `json:"since"`
	TraceID string    `json:"trace_id"`
	Link    string    `json:"link"`
}

const maxAlertResponse = 2 << 10

// compose reads the cases of a delivery. Alerts are put together for each delivery, so that
// what has been fixed or erased is not sent. With no Summary there is nothing left to tell.
func (w *Alerter) compose(tx *session.Tx, d alert.Delivery) (Alert, error) {
	a := Alert{
		ID: d.ID, At: d.MadeAt.UTC(), Database: w.admin.name, Owner: d.Owner, Advice: d.Kind.Reason(state.Reason(d.Reason)).Advice,
		Kind: Kind(d.Kind), Name: d.Name, Reason: d.Reason, Group: d.GroupID, Count: d.Count,
	}
	if d.Kind == kindDatabase {
		return w.composeCondition(tx, a)
	}
	rows, err := alertCases(tx, d)
	if err != nil || len(rows) == 0 {
		return a, err
	}
	if a.Open, err = countCases(tx, alertFilter(d.Key)); err != nil {
		return a, err
	}
	a.Open = max(a.Open, int64(len(rows)))
	if first := caseOf(rows[0]); first.Group == a.Group {
		a.Advice = d.Kind.Explain(rows[0].Reason, first.Cause).Advice
	}
	for _, c := range convert(rows, caseOf) {
		if err := addOperationFacts(tx, &c); err != nil {
			return a, err
		}
		if w.cfg.Redact {
			c.Redact()
		}
		if c.Group == a.Group {
			a.Cause = c.Cause
		}
		a.Cases = append(a.Cases, AlertCase{
			Ref: c.Ref, IdempotencyKey: c.ID, Source: cmp.Or(c.Source, c.Topic), Attempts: c.Attempts,
			LastResponse: text.Storable(c.Error, maxAlertResponse), Reference: c.Reference, Actions: c.Actions,
			State: c.State, Since: c.Since.UTC(), TraceID: c.TraceID, Link: w.link("item", url.Values{"ref": {c.Ref}}),
		})
	}
	switch {
	case a.Open == 1:
		a.Link = a.Cases[0].Link
	case a.Group != "":
		a.Link = w.link("list", url.Values{"group": {a.Group}})
	default:
		a.Link = w.link("list", url.Values{"kind": {string(a.Kind)}, "name": {a.Name}, "reason": {a.Reason}})
	}
	a.Summary = text.Printable(fmt.Sprintf("%s: %s of %s (%s); %d waiting for a person",
		a.Database, plural(a.Count, "new "+d.Kind.Info().AlertNoun), a.Name, a.Reason, a.Open))
	return a, nil
}

func (w *Alerter) composeCondition(tx *session.Tx, a Alert) (Alert, error) {
	_, conditions, err := readConditions(tx, time.Time{})
	for _, c := range conditions {
		if c.id == a.Group {
			a.Summary, a.Advice = text.Printable(a.Database+": "+c.Text), c.Fix
			if a.Link = w.link("history", url.Values{}); c.Check == checkUnaccounted {
				a.Link = w.link("", url.Values{})
			}
		}
	}
	a.Group, a.Open, a.Cases = "", 1, []AlertCase{}
	return a, err
}

func alertFilter(k alert.Key) Filter {
	return Filter{Kind: Kind(k.Kind), Name: k.Name, Reason: k.Reason, Owner: k.Owner, Group: k.GroupID}
}

// alertCases returns the noted cases that still need a person. If there are none, others stand in for those not noted.
func alertCases(tx *session.Tx, d alert.Delivery) ([]cases.Row, error) {
	rows, err := firstCases(tx, Filter{Refs: d.Refs, Reason: d.Reason})
	if err != nil || len(rows) > 0 || d.Count == int64(len(d.Refs)) {
		return rows, err
	}
	rest := alertFilter(d.Key)
	if d.Kind == state.KindOperation {
		rest.Group = "" // an operation's cause can change while it waits for a person
	}
	return firstCases(tx, rest)
}

func firstCases(tx *session.Tx, f Filter) ([]cases.Row, error) {
	selections, err := f.selections(tx)
	if err != nil || len(selections) == 0 {
		return nil, err
	}
	rows, err := selections[0].First(tx, alert.MaxCases)
	return slices.DeleteFunc(rows, func(r cases.Row) bool { return !r.NeedsPerson }), err
}

func countCases(tx *session.Tx, f Filter) (int64, error) {
	selections, err := f.selections(tx)
	if err != nil || len(selections) == 0 {
		return 0, err
	}
	return selections[0].Count(tx)
}

// addOperationFacts gives a conflict the attempts, response and reference of the operation that has its key.
func addOperationFacts(tx *session.Tx, c *Case) error {
	if c.Kind != KindConflict {
		return nil
	}
	found, err := onceadmin.ByKeys(tx, c.Name, c.ID)
	for _, o := range found {
		c.Attempts, c.Error, c.Reference = o.Attempts, o.Error, o.Reference
	}
	return err
}

func (w *Alerter) link(page string, query url.Values) string {
	if w.console == nil {
		return ""
	}
	if !query.Has("database") {
		query.Set("database", w.admin.name)
	}
	u := w.console.JoinPath(page)
	u.RawQuery = query.Encode()
	return u.String()
}
