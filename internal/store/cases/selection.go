package cases

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
)

// A Filter picks cases. Every field that is set must match.
type Filter struct {
	// Refs of other kinds match nothing.
	Refs []Ref
	// Group picks the cases that need a person for one cause.
	Group             *GroupKey
	NeedsPerson, Open bool
	State             state.State
	// Stalled is for parked messages alone, and picks those that cannot run.
	Stalled bool

	Name, Topic, ID, Type, Reason, Owner, Reference, Source string
	// IDs, unless nil, are the ids of which one must match.
	IDs []string
	// Key, unless nil, is a message's whole key.
	Key []byte
	// Error is part of the error, in any case of letters.
	Error string
	// From and To bound [Row.Since]. From is included and To is not.
	From, To time.Time
}

// A Selection is a store's statement and the conditions that narrow it. Its methods do not change it.
type Selection struct {
	Kind state.Kind

	stmt       string
	conditions []string
	args       []any
	// needsPerson means that all of its cases need one.
	needsPerson bool
	// few means that an index finds its cases by something other than their order.
	few bool
	// byNumbers is the condition of [Selection.FoundBy], if any.
	byNumbers string
}

// Table selects a whole table. The package's comment lists the columns of stmt.
func Table(kind state.Kind, stmt string) Selection {
	return Selection{Kind: kind, stmt: stmt, conditions: []string{"true"}}
}

// Few is [Table] for a statement whose own conditions find its rows by an index.
func Few(kind state.Kind, stmt string, args ...any) Selection {
	return Selection{Kind: kind, stmt: stmt, conditions: []string{"true"}, args: args, few: true}
}

// FewOf is [Few] with the condition apart from a table's statement, so that [Selection.Among] does not use its index.
func FewOf(kind state.Kind, stmt, condition string, args ...any) Selection {
	return Selection{Kind: kind, stmt: stmt, conditions: []string{condition}, args: args, few: true}
}

// FoundBy has q find the cases that refs name by this condition alone, in which %s is an array of their numbers.
func (q Selection) FoundBy(condition string) Selection {
	q.byNumbers = condition
	return q
}

// Where narrows q. It adds conditions only for what is set, so that the planner sees which index serves them.
func (q Selection) Where(f Filter) Selection {
	q.few = q.few || len(f.Refs) > 0 || f.ID != "" || f.IDs != nil || f.Key != nil || f.Reference != "" || f.Source != ""
	if len(f.Refs) > 0 {
		q = q.withRefs(f.Refs)
	}
	if g := f.Group; g != nil {
		q = q.and("needs_person AND name = %s AND reason = %s AND cause = %s", g.Name, g.Reason, g.Cause)
	}
	if f.NeedsPerson {
		q = q.and("needs_person")
		q.needsPerson = true
	}
	if f.Stalled {
		q = q.and("stalled")
		q.few = true
	}
	if f.Open {
		q = q.and("open")
	}
	// The indexes by state have only open cases.
	if f.State.Closed() {
		q = q.and("NOT open AND state = %s", f.State)
	} else if f.State != "" {
		q = q.and("open AND state = %s", f.State)
	}
	for _, field := range []struct{ condition, value string }{
		{"name = %s", f.Name}, {"topic = %s", f.Topic}, {"id = %s", f.ID}, {"type = %s", f.Type},
		{"reason = %s", f.Reason}, {"owner = %s", f.Owner},
		{"reference = %s AND reference <> ''", f.Reference}, {"source = %s AND source <> ''", f.Source},
		{"strpos(lower(error), lower(%s)) > 0", f.Error},
	} {
		if field.value != "" {
			q = q.and(field.condition, field.value)
		}
	}
	if f.IDs != nil {
		q = q.and("id = ANY (%s)", pq.StringArray(f.IDs))
	}
	if f.Key != nil {
		// A key can be too long for an index, so a table indexes either its hash or its first bytes.
		q = q.and("key = %[1]s::bytea AND sha256(key) = sha256(%[1]s) AND substring(key FOR 64) = substring(%[1]s FOR 64)", f.Key)
	}
	since := "since"
	if q.needsPerson {
		since = "needs_since"
	}
	if !f.From.IsZero() {
		q = q.and(since+" >= %s", f.From.UTC())
	}
	if !f.To.IsZero() {
		q = q.and(since+" < %s", f.To.UTC())
	}
	return q
}

// After returns the part of q that follows a case.
func (q Selection) After(r Ref) Selection { return q.and("("+q.order()+") > "+q.tuple(), r.args()...) }

// Before returns the part of q that precedes a case.
func (q Selection) Before(r Ref) Selection { return q.and("("+q.order()+") < "+q.tuple(), r.args()...) }

// Among returns the part of q that refs name. It finds them by those, however many rows q's conditions pick.
func (q Selection) Among(refs []Ref) Selection {
	named := Selection{Kind: q.Kind, stmt: q.stmt, args: q.args, conditions: []string{"true"}, byNumbers: q.byNumbers}.withRefs(refs)
	return Selection{Kind: q.Kind, stmt: "SELECT * FROM " + named.from() + " OFFSET 0", conditions: q.conditions, args: named.args}
}

func (q Selection) withRefs(refs []Ref) Selection {
	if q.byNumbers != "" {
		numbers := RefNumbers(slices.DeleteFunc(slices.Clone(refs), func(r Ref) bool { return r.Kind != q.Kind }))
		found := Selection{stmt: q.stmt, args: q.args}.and(q.byNumbers, pq.Int64Array(numbers))
		q.stmt, q.args = "SELECT * FROM "+found.from()+" OFFSET 0", found.args
		return q
	}
	var (
		tuples []string
		args   []any
	)
	for _, r := range refs {
		if r.Kind == q.Kind {
			tuples, args = append(tuples, q.tuple()), append(args, r.args()...)
		}
	}
	if len(tuples) == 0 {
		return q.and("false")
	}
	return q.and("("+q.order()+") IN ("+strings.Join(tuples, ", ")+")", args...)
}

// and adds a condition, in which each %s stands for a bound value.
func (q Selection) and(condition string, values ...any) Selection {
	placeholders := make([]any, len(values))
	for i := range values {
		placeholders[i] = "$" + strconv.Itoa(len(q.args)+i+1)
	}
	q.conditions = append(slices.Clip(q.conditions), fmt.Sprintf(condition, placeholders...))
	q.args = slices.Concat(q.args, values)
	return q
}

// from returns what follows FROM.
func (q Selection) from() string {
	return "(" + q.stmt + ") c WHERE " + strings.Join(q.conditions, " AND ")
}

// fromToSort is from for a query that sorts. OFFSET 0 keeps the planner from walking the whole table in order to save a sort.
func (q Selection) fromToSort() string {
	if q.few {
		return "(SELECT * FROM " + q.from() + " OFFSET 0) c"
	}
	return q.from()
}

func (q Selection) order() string { return strings.Join(primaryKeys[q.Kind], ", ") }

func (q Selection) tuple() string {
	return "(%s" + strings.Repeat(", %s", len(primaryKeys[q.Kind])-1) + ")"
}

func (q Selection) ref() string {
	return fmt.Sprintf("'%s:' || concat_ws('@', %s)", q.Kind, q.order())
}

func (r Ref) args() []any {
	args := make([]any, len(r.values))
	for i, v := range r.values {
		args[i] = v
	}
	return args
}
