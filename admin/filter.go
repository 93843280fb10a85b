package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Filter picks cases. Every field that is set must match. For a list, the zero value means all that
// need a person. A change needs All, or some field other than Kind and State.
type Filter struct {
	// Refs names up to 1,000 cases, whatever their state.
	Refs []string
	// Group is a [Group.ID].
	Group string
	Kind  Kind
	// State is one of a kind's states, "open" for all that are unfinished, or "any".
	// Empty means those that need a person.
	State string

	// These must equal the fields of [Case].
	Name, Topic, ID, Type, Reason, Owner string
	// Key, unless nil, is the message's whole key.
	Key []byte
	// Error is part of [Case.Error], in any case of letters.
	Error string
	// From and To bound [Case.Since]. From is included and To is not.
	From, To time.Time
	// FromAgo and ToAgo, unless nil, replace them with so long ago. A change counts back from [Intent.Seen],
	// so that the range is the one that was previewed.
	FromAgo, ToAgo *time.Duration

	// All says that a change is meant for everything that Kind and State leave.
	All bool
}

const (
	maxRefs   = 1000
	stateOpen = "open"
	stateAny  = "any"
)

func (f Filter) narrows() bool {
	return len(f.Refs) > 0 || f.Key != nil || f.boundsTime() ||
		cmp.Or(f.Group, f.Name, f.Topic, f.ID, f.Type, f.Reason, f.Owner, f.Error) != ""
}

func (f Filter) boundsTime() bool {
	return !f.From.IsZero() || !f.To.IsZero() || f.FromAgo != nil || f.ToAgo != nil
}

// asOf returns f with its range of time fixed.
func (f Filter) asOf(now time.Time) Filter {
	if f.FromAgo != nil {
		f.From, f.FromAgo = now.Add(-*f.FromAgo), nil
	}
	if f.ToAgo != nil {
		f.To, f.ToAgo = now.Add(-*f.ToAgo), nil
	}
	return f
}

// A selection is the part of a filter that falls in one table.
type selection struct {
	*table
	conditions []string
	args       []any
	// needy is whether all of it needs a person, and few whether an index finds it by something other than its order.
	needy, few bool
}

// arg binds v and returns its placeholder.
func (q *selection) arg(v any) string {
	q.args = append(q.args, v)
	return "$" + strconv.Itoa(len(q.args))
}

func (q *selection) and(format string, values ...any) {
	placeholders := make([]any, len(values))
	for i, v := range values {
		placeholders[i] = q.arg(v)
	}
	q.conditions = append(q.conditions, fmt.Sprintf(format, placeholders...))
}

func (q *selection) clone() *selection {
	c := *q
	c.conditions, c.args = slices.Clone(q.conditions), slices.Clone(q.args)
	return &c
}

func (q *selection) tuple(r ref) string {
	placeholders := make([]string, len(r.values))
	for i, v := range r.values {
		placeholders[i] = q.arg(v)
	}
	return "(" + strings.Join(placeholders, ", ") + ")"
}

// after returns the part of q that follows a case.
func (q *selection) after(r ref) *selection {
	q = q.clone()
	q.conditions = append(q.conditions, "("+q.order()+") > "+q.tuple(r))
	return q
}

// before returns the part of q that precedes a case.
func (q *selection) before(r ref) *selection {
	q = q.clone()
	q.conditions = append(q.conditions, "("+q.order()+") < "+q.tuple(r))
	return q
}

// among returns the part of q that refs name. It finds them by those, however many rows q's own conditions pick.
func (q *selection) among(refs []ref) *selection {
	named := &selection{table: q.table, args: slices.Clone(q.args)}
	named.byRefs(refs)
	narrowed := *q.table
	narrowed.from = "(SELECT c.*" + named.sql() + " OFFSET 0) c"
	return &selection{table: &narrowed, conditions: q.conditions, args: named.args}
}

func (q *selection) sql() string {
	return " FROM " + q.from + " WHERE " + strings.Join(q.conditions, " AND ")
}

func (q *selection) sinceSQL() string {
	if q.needy {
		return cmp.Or(q.needsSince, q.since)
	}
	return q.since
}

// rows returns the first cases in order. If seen is set, their flags also say what has happened since.
func (q *selection) rows(s *session, limit int, seen time.Time) ([]caseRow, error) {
	q = q.clone()
	var seenArg string
	if !seen.IsZero() {
		seenArg = q.arg(seen)
	}
	return all[caseRow](s, fmt.Sprintf("SELECT %s%s ORDER BY %s LIMIT %d", q.columns(seenArg), q.toOrder(), q.order(), limit), q.args...)
}

// toOrder is sql for a query that sorts.
func (q *selection) toOrder() string {
	if q.few {
		// The fence keeps the planner from walking the whole table in order to save a sort.
		return " FROM (SELECT c.*" + q.sql() + " OFFSET 0) c"
	}
	return q.sql()
}

// refs names the first cases in order, or the last in reverse.
func (q *selection) refs(s *session, limit int, reverse bool) ([]ref, error) {
	order := q.order()
	if reverse {
		order = strings.ReplaceAll(order, ",", " DESC,") + " DESC"
	}
	names, err := all[string](s, fmt.Sprintf("SELECT %s%s ORDER BY %s LIMIT %d", q.refSQL(), q.toOrder(), order, limit), q.args...)
	refs := make([]ref, len(names))
	for i, name := range names {
		refs[i] = mustRef(name)
	}
	return refs, err
}

func (q *selection) cases(s *session, limit int) ([]Case, error) {
	rows, err := q.rows(s, limit, time.Time{})
	cases := make([]Case, len(rows))
	for i, r := range rows {
		cases[i] = q.finish(r)
	}
	return cases, err
}

// where selects a few rows of t by a condition of our own.
func (t *table) where(format string, values ...any) *selection {
	q := &selection{table: t, few: true}
	q.and(format, values...)
	return q
}

func (f Filter) validate() ([]ref, error) {
	if err := requireText(f.Group, f.Name, f.Topic, f.ID, f.Type, f.Reason, f.Owner, f.Error); err != nil {
		return nil, err
	}
	states := []string{"", stateOpen, stateAny}
	for _, t := range tables {
		if f.Kind == "" || f.Kind == t.kind {
			states = append(states, t.states...)
		}
	}
	groupKind, hash, _ := strings.Cut(f.Group, "-")
	switch {
	case f.Kind != "" && tableOf(f.Kind) == nil:
		return nil, invalidf("there is no kind %q; use parked, held, operation, conflict, flood or gap", f.Kind)
	case !slices.Contains(states, f.State):
		slices.Sort(states)
		return nil, invalidf("there is no state %q here; use one of: %s", f.State, strings.Join(slices.Compact(states)[1:], ", "))
	case f.Group != "" && (tableOf(Kind(groupKind)) == nil || len(hash) != 12):
		return nil, invalidf("%q is not a group's id, which looks like parked-0123456789ab", f.Group)
	case len(f.Refs) > maxRefs:
		return nil, invalidf("%d refs are too many; give at most %d, or use a filter", len(f.Refs), maxRefs)
	case f.FromAgo == nil && f.ToAgo == nil && !f.To.IsZero() && !f.From.Before(f.To):
		return nil, invalidf("the range of time is empty: its start must come before its end")
	}
	refs := make([]ref, len(f.Refs))
	for i, s := range f.Refs {
		var err error
		if refs[i], err = parseRef(s); err != nil {
			return nil, err
		}
	}
	return refs, nil
}

// selections returns f for each table in which it can match something.
func (f Filter) selections(s *session) ([]*selection, error) {
	f = f.asOf(s.now)
	refs, err := f.validate()
	if err != nil {
		return nil, err
	}
	var found []*selection
	for _, t := range tables {
		q := &selection{table: t, few: len(refs) > 0 || f.ID != "" || f.Key != nil}
		if f.Kind != "" && f.Kind != t.kind || !q.byRefs(refs) || !q.byState(f) || !q.byFields(f) {
			continue
		}
		if ok, err := q.byGroup(s, f.Group); err != nil {
			return nil, err
		} else if ok {
			found = append(found, q)
		}
	}
	return found, nil
}

func (q *selection) byRefs(refs []ref) bool {
	var tuples []string
	for _, r := range refs {
		if r.kind == q.kind {
			tuples = append(tuples, q.tuple(r))
		}
	}
	if len(tuples) > 0 {
		q.conditions = append(q.conditions, "("+q.order()+") IN ("+strings.Join(tuples, ", ")+")")
	}
	return len(refs) == 0 || len(tuples) > 0
}

func (q *selection) byState(f Filter) bool {
	var condition string
	switch {
	case f.State == stateAny, f.State == "" && len(f.Refs) > 0:
		condition = "true"
	case f.State == "":
		condition, q.needy = q.needsPerson, true
	case f.State == stateOpen:
		condition = q.open
	case !slices.Contains(q.states, f.State):
		return false
	case q.inState != nil:
		condition = q.inState(f.State)
	default:
		condition = q.state + " = '" + f.State + "'" // one of our own words, as just checked
	}
	q.conditions = append(q.conditions, condition)
	return condition != "false"
}

func (q *selection) byFields(f Filter) bool {
	for _, field := range []struct{ column, value string }{
		{q.name, f.Name}, {q.topic, f.Topic}, {q.id, f.ID}, {q.eventType, f.Type}, {q.reason, f.Reason}, {q.owner, f.Owner},
	} {
		if field.value == "" {
			continue
		}
		if field.column == "" {
			return false
		}
		q.conditions = append(q.conditions, field.column+" = "+q.arg(field.value))
	}
	if f.Key != nil && q.keyIs == "" || f.Error != "" && q.errorText == "" {
		return false
	}
	if f.Key != nil {
		q.conditions = append(q.conditions, fmt.Sprintf(q.keyIs, q.arg(f.Key)+"::bytea"))
	}
	if f.Error != "" {
		q.conditions = append(q.conditions, "strpos(lower("+q.errorText+"), lower("+q.arg(f.Error)+")) > 0")
	}
	if !f.From.IsZero() {
		q.conditions = append(q.conditions, q.sinceSQL()+" >= "+q.arg(f.From.UTC()))
	}
	if !f.To.IsZero() {
		q.conditions = append(q.conditions, q.sinceSQL()+" < "+q.arg(f.To.UTC()))
	}
	return true
}

// groupColumns are the name, reason and cause as the indexes have them.
func (t *table) groupColumns() (name, reason, cause string) {
	return t.name, t.reason, cmp.Or(t.cause, "''::text")
}

// byGroup turns a group's id back into columns, which an index serves.
func (q *selection) byGroup(s *session, id string) (bool, error) {
	if id == "" {
		return true, nil
	}
	hash, ok := strings.CutPrefix(id, string(q.kind)+"-")
	if !ok {
		return false, nil
	}
	found, err := findGroup(s, q.table, hash)
	if err != nil || len(found) == 0 {
		return false, err
	}
	name, reason, cause := q.groupColumns()
	q.conditions = append(q.conditions, q.needsPerson,
		name+" = "+q.arg(found[0].Name), reason+" = "+q.arg(found[0].Reason), cause+" = "+q.arg(found[0].Cause))
	return true, nil
}

func findGroup(s *session, t *table, hash string) ([]Group, error) {
	name, reason, cause := t.groupColumns()
	return all[Group](s, fmt.Sprintf(`
SELECT * FROM (SELECT DISTINCT %s AS name, %s AS reason, %s AS cause FROM %s WHERE %s OFFSET 0) g
WHERE encode(substring(sha256(convert_to(name || chr(10) || reason || chr(10) || cause, 'UTF8')) FOR 6), 'hex') = $1 LIMIT 1`,
		name, reason, cause, t.from, t.needsPerson), hash)
}
