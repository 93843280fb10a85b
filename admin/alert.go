package admin

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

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
	// Cases are from 1 to 20 of them, as they stand now.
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

const (
	maxAlertCases    = 20
	maxAlertResponse = 2 << 10
)

// compose reads the cases of a claimed row. Alerts are put together for each delivery, so that
// what has been mended or erased is not sent. With no Cases there is nothing left to tell.
func (w *Alerter) compose(s *session, row alertRow) (Alert, error) {
	alert := Alert{
		ID: row.ID, At: row.MadeAt.UTC(), Database: w.admin.name, Owner: row.Owner, Advice: advice(row.Kind, row.Reason),
		Kind: row.Kind, Name: row.Name, Reason: row.Reason, Group: row.Group, Count: row.Count,
	}
	cases, err := alertCases(s, row)
	if err != nil || len(cases) == 0 {
		return alert, err
	}
	if alert.Open, err = countCases(s, row.filter()); err != nil {
		return alert, err
	}
	alert.Open = max(alert.Open, int64(len(cases)))
	for _, c := range cases {
		if err := addOperationFacts(s, &c); err != nil {
			return alert, err
		}
		if w.cfg.Redact {
			c.Redact()
		}
		if c.Group == row.Group {
			alert.Cause = c.Cause
		}
		alert.Cases = append(alert.Cases, AlertCase{
			Ref: c.Ref, IdempotencyKey: c.ID, Source: cmp.Or(c.Source, c.Topic), Attempts: c.Attempts,
			LastResponse: text.Storable(c.Error, maxAlertResponse), Reference: c.Reference, Actions: c.Actions,
			State: c.State, Since: c.Since.UTC(), TraceID: c.TraceID, Link: w.link("item", url.Values{"ref": {c.Ref}}),
		})
	}
	switch {
	case alert.Open == 1:
		alert.Link = alert.Cases[0].Link
	case row.Group != "":
		alert.Link = w.link("list", url.Values{"group": {row.Group}})
	default:
		alert.Link = w.link("list", url.Values{"kind": {string(row.Kind)}, "name": {row.Name}, "reason": {row.Reason}})
	}
	alert.Summary = text.Printable(fmt.Sprintf("%s: %s of %s (%s); %d waiting for a person",
		alert.Database, plural(alert.Count, "new "+alertNouns[row.Kind]), row.Name, row.Reason, alert.Open))
	return alert, nil
}

var alertNouns = map[Kind]string{
	KindParked: "dead letter", KindHeld: "refused message", KindOperation: "operation",
	KindConflict: "conflict", KindFlood: "flood", KindGap: "gap",
}

func (k alertKey) filter() Filter {
	return Filter{Kind: k.Kind, Name: k.Name, Reason: k.Reason, Owner: k.Owner, Group: k.Group}
}

// alertCases returns the noted cases that still need a person. If there are none, others stand in for those not noted.
func alertCases(s *session, row alertRow) ([]Case, error) {
	cases, err := firstCases(s, Filter{Refs: row.Refs, Reason: row.Reason})
	if err != nil || len(cases) > 0 || row.Count == int64(len(row.Refs)) {
		return cases, err
	}
	rest := row.filter()
	if row.Kind == KindOperation {
		rest.Group = "" // an operation's cause can change while it waits for a person
	}
	return firstCases(s, rest)
}

func firstCases(s *session, f Filter) ([]Case, error) {
	selections, err := f.selections(s)
	if err != nil || len(selections) == 0 {
		return nil, err
	}
	cases, err := selections[0].cases(s, maxAlertCases)
	return slices.DeleteFunc(cases, func(c Case) bool { return !c.NeedsPerson }), err
}

func countCases(s *session, f Filter) (n int64, err error) {
	selections, err := f.selections(s)
	if err != nil || len(selections) == 0 {
		return 0, err
	}
	err = s.get(&n, "SELECT count(*)"+selections[0].sql(), selections[0].args...)
	return n, err
}

// addOperationFacts gives a conflict the attempts, response and reference of the operation that has its key.
func addOperationFacts(s *session, c *Case) error {
	if c.Kind != KindConflict {
		return nil
	}
	found, err := operationTable.where("c.name = %s AND c.key = %s", c.Name, c.ID).cases(s, 1)
	for _, o := range found {
		c.Attempts, c.Error, c.Reference = o.Attempts, o.Error, o.Reference
	}
	return err
}

func (w *Alerter) link(page string, query url.Values) string {
	if w.console == nil {
		return ""
	}
	query.Set("database", w.admin.name)
	u := w.console.JoinPath(page)
	u.RawQuery = query.Encode()
	return u.String()
}
