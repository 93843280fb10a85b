package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A table says where the cases of one kind are kept. Its strings are SQL over the row c;
// an empty one means that the kind has no such thing.
type table struct {
	kind    Kind
	noun    string
	actions []Action
	refuse  func(request, facts) string

	from string
	// primary orders the cases, and its values make up a ref.
	primary []column
	// needsPerson and open are conditions that an index serves, as is the result of inState.
	needsPerson, open string
	states            []string
	inState           func(state string) string

	name, topic, id, key, eventType, state, reason, cause, errorText string
	attempts, owner, reference, source, traceID, flags               string
	// needsSince is since for a case that needs a person.
	since, needsSince string
	// revised is when it arose or its state changed, and touched when it was last retried or moved. Each is
	// a trigger's stamp, or the nearest thing in a row that has none. quiet is when its call is no longer in flight.
	revised, touched, quiet string
	// stamped are the tables whose stamps a change of it reads.
	stamped []string
	// keyIs is a format for the condition that the key equals an argument.
	keyIs string
}

type column struct {
	sql  string
	bits int // of an integer; 0 for text
}

func flag(bit int, condition string) string {
	return fmt.Sprintf("CASE WHEN %s THEN %d ELSE 0 END", condition, bit)
}

var parkedTable = &table{
	kind: KindParked, noun: "a parked message", actions: []Action{Redrive, Correct, Discard}, refuse: refuseParked,
	from: "postroom.parked c", primary: []column{{"c.id", 64}},
	needsPerson: "c.state = 'dead'", open: "c.closed_at IS NULL",
	states: []string{"dead", "retrying", "waiting", "queued", "applied", "discarded"},
	inState: func(state string) string {
		if state == "applied" || state == "discarded" {
			return "c.state = '" + state + "'"
		}
		return "c.closed_at IS NULL AND c.state = '" + state + "'"
	},
	name: "c.consumer", topic: "c.topic", id: "c.message_id", key: "c.key", eventType: "c.type", state: "c.state",
	reason: "c.reason", cause: "c.cause", errorText: "c.last_error", attempts: "c.attempts", owner: "c.owner", traceID: "c.trace_id",
	flags: flag(flagErased, "c.erased_at IS NOT NULL") + " + " +
		flag(flagDue, "c.state IN ('retrying', 'waiting') AND (c.due_at <= now() OR c.lease IS NOT NULL)"),
	since:      "CASE c.state WHEN 'dead' THEN c.dead_at ELSE coalesce(c.closed_at, c.parked_at) END",
	needsSince: "c.dead_at",
	revised:    "greatest(c.revised_at, c.parked_at, c.dead_at)", touched: "c.touched_at", stamped: []string{"parked"},
	keyIs: "sha256(c.key) = sha256(%[1]s)",
}

const (
	heldKeyIs   = "substring(c.key FOR 64) = substring(%[1]s FOR 64) AND c.key = %[1]s"
	heldTraceID = "substring(c.headers->>'traceparent' FROM '^[0-9a-f]{2}-([0-9a-f]{32})-')"
)

var heldTable = &table{
	kind: KindHeld, noun: "a held message", actions: []Action{Redrive, Correct, Discard}, refuse: refuseHeld,
	from: "postroom.held c", primary: []column{{"c.id", 64}},
	needsPerson: "c.refused", open: "true", states: []string{"refused", "waiting"},
	name: "c.topic", topic: "c.topic", id: "c.message_id", key: "c.key", eventType: "c.type",
	state:  "CASE WHEN c.refused THEN 'refused' ELSE 'waiting' END",
	reason: "c.reason", errorText: "c.error", attempts: "c.refusals", owner: "c.owner", traceID: heldTraceID,
	since: "c.held_at", keyIs: heldKeyIs,
	revised: "coalesce(c.revised_at, c.held_at)", touched: "c.touched_at", stamped: []string{"held"},
}

// formerlyHeldTable has what a person corrected or discarded, once it has left postroom.held.
var formerlyHeldTable = &table{
	kind: KindHeld, noun: heldTable.noun, actions: heldTable.actions, refuse: refuseHeld,
	from: `(SELECT * FROM postroom.held_original o WHERE NOT EXISTS (SELECT FROM postroom.held h WHERE h.id = o.held_id OFFSET 0)
        AND NOT EXISTS (SELECT FROM postroom.held_original n WHERE n.held_id = o.held_id AND n.id > o.id OFFSET 0)) c`,
	primary: []column{{"c.held_id", 64}}, needsPerson: "false", open: "false", states: []string{"published", "discarded"},
	name: "c.topic", topic: "c.topic", id: "c.message_id", key: "c.key", eventType: "c.type",
	state:  "CASE c.action WHEN 'discarded' THEN 'discarded' ELSE 'published' END",
	reason: "c.reason", errorText: "c.error", traceID: heldTraceID, flags: flag(flagErased, "c.erased"),
	since: "c.at", revised: "c.at", keyIs: heldKeyIs,
}

var operationTable = &table{
	kind: KindOperation, noun: "an operation", actions: []Action{Resolve, Resend, Reopen, Dismiss}, refuse: refuseOperation,
	from: "postroom.operation c", primary: []column{{"c.name", 0}, {"c.key", 0}},
	needsPerson: "c.attention IS NOT NULL", open: "c.state NOT IN ('succeeded', 'permanent_failed')",
	states: []string{"received", "processing", "succeeded", "retryable_failed", "permanent_failed", "unknown"},
	name:   "c.name", id: "c.key", state: "c.state", reason: "c.attention", cause: "c.cause", errorText: "c.response",
	attempts: "c.attempts", owner: "c.owner", reference: "c.reference", source: "c.source", traceID: "c.trace_id",
	flags: strings.Join([]string{
		flag(flagErased, "c.erased_at IS NOT NULL"), flag(flagAccepted, "c.accepted"), flag(flagLocal, "c.local"),
		flag(flagInFlight, "c.in_doubt AND now() < c.quiet_at"), flag(flagReports, "c.reports"), flag(flagHookDue, "c.hook_due"),
	}, " + "),
	since:   "coalesce(CASE WHEN c.attention IS NOT NULL THEN c.attention_at END, c.changed_at)",
	revised: "greatest(c.revised_at, c.changed_at, c.attention_at)",
	quiet:   "CASE WHEN c.in_doubt THEN c.quiet_at END", stamped: []string{"operation"},
}

var conflictTable = &table{
	kind: KindConflict, noun: "a conflict", actions: []Action{Refuse, Run}, refuse: refuseDecision,
	from: "postroom.operation_conflict c", primary: []column{{"c.id", 64}},
	needsPerson: "c.decision IS NULL", open: "c.decision IS NULL", states: []string{"undecided", "run", "refuse"},
	name: "c.name", id: "c.key", state: "coalesce(c.decision, 'undecided')", reason: "'conflict'::text",
	owner: "c.owner", source: "c.source", traceID: "c.trace_id",
	flags: flag(flagErased, "c.erased_at IS NOT NULL") + " + " +
		flag(flagLocal, "(SELECT o.local FROM postroom.operation o WHERE o.name = c.name AND o.key = c.key)"),
	since: "c.created_at", revised: "greatest(c.revised_at, c.created_at)", stamped: []string{"operation_conflict"},
}

var floodTable = &table{
	kind: KindFlood, noun: "a flood", actions: []Action{Skip, Apply}, refuse: refuseDecision,
	from: "postroom.inbox_flood c", primary: []column{{"c.consumer", 0}, {"c.topic", 0}, {"c.partition", 32}},
	needsPerson: "c.decision IS NULL", open: "c.decision IS NULL", states: []string{"undecided", "apply", "skip"},
	name: "c.consumer", topic: "c.topic", state: "coalesce(c.decision, 'undecided')", reason: "'too_old'::text", cause: "c.topic",
	errorText: "format('partition %s is paused at offset %s', c.partition, c.record_offset)",
	owner:     "c.owner", since: "c.since",
	revised: "greatest(c.revised_at, c.since)", stamped: []string{"inbox_flood", "parked"},
}

var gapTable = &table{
	kind: KindGap, noun: "a gap", actions: []Action{Dismiss}, refuse: func(request, facts) string { return "" },
	from: "postroom.inbox_gap c", primary: []column{{"c.consumer", 0}, {"c.topic", 0}, {"c.partition", 32}, {"c.record_offset", 64}},
	needsPerson: "true", open: "true", states: []string{"lost"},
	name: "c.consumer", topic: "c.topic", state: "'lost'::text", reason: "'lost'::text", cause: "c.topic",
	errorText: "format('%s offsets of partition %s were removed, before offset %s', c.lost, c.partition, c.record_offset)",
	owner:     "c.owner", since: "c.at",
	revised: "greatest(c.revised_at, c.at)", stamped: []string{"inbox_gap"},
}

var tables = []*table{parkedTable, heldTable, formerlyHeldTable, operationTable, conflictTable, floodTable, gapTable}

func tableOf(kind Kind) *table {
	if i := slices.IndexFunc(tables, func(t *table) bool { return t.kind == kind }); i >= 0 {
		return tables[i]
	}
	return nil
}

func orEmpty(expr string) string {
	if expr == "" {
		return "''::text"
	}
	return "coalesce(" + expr + ", '')"
}

func (t *table) order() string {
	names := make([]string, len(t.primary))
	for i, c := range t.primary {
		names[i] = c.sql
	}
	return strings.Join(names, ", ")
}

func (t *table) refSQL() string {
	return fmt.Sprintf("'%s:' || concat_ws('@', %s)", t.kind, t.order())
}

// flagsSQL adds the flags that compare a case with seen, an argument, if that is given.
func (t *table) flagsSQL(seen string) string {
	flags := cmp.Or(t.flags, "0")
	for _, later := range []struct {
		bit  int
		time string
	}{{flagStale, t.revised}, {flagTouched, t.touched}, {flagWasInFlight, t.quiet}} {
		if seen != "" && later.time != "" {
			flags += " + " + flag(later.bit, later.time+" > "+seen)
		}
	}
	return flags
}

// columns selects a caseRow.
func (t *table) columns(seen string) string {
	return fmt.Sprintf(`%s AS ref, %s AS name, %s AS topic, %s AS id, substring(%s FOR 1024) AS key, %s AS type, %s AS state,
    %s AS needs_person, %s AS reason, %s AS cause, %s AS error, %s AS attempts, %s AS since, %s AS owner,
    %s AS reference, %s AS source, %s AS trace_id, %s AS flags`,
		t.refSQL(), t.name, orEmpty(t.topic), orEmpty(t.id), cmp.Or(t.key, "NULL::bytea"), orEmpty(t.eventType), t.state,
		t.needsPerson, orEmpty(t.reason), orEmpty(t.cause), orEmpty(t.errorText), cmp.Or(t.attempts, "0"), t.since, orEmpty(t.owner),
		orEmpty(t.reference), orEmpty(t.source), orEmpty(t.traceID), t.flagsSQL(seen))
}

type caseRow struct {
	Case
	Flags int
}

func (r caseRow) facts() facts { return facts{r.State, r.Reason, r.Flags} }

func (t *table) finish(r caseRow) Case {
	c := r.Case
	c.Kind, c.Erased, c.Actions = t.kind, r.facts().has(flagErased), t.allowed(r.facts())
	if c.NeedsPerson {
		c.Group = groupID(c.Kind, c.Name, c.Reason, c.Cause)
	}
	return c
}

// A ref is a parsed [Case.Ref].
type ref struct {
	kind   Kind
	values []string
}

func parseRef(s string) (ref, error) {
	kind, rest, _ := strings.Cut(s, ":")
	t := tableOf(Kind(kind))
	bad := invalidf("%q does not name a case; a ref looks like parked:12, held:7 or operation:NAME@KEY", s)
	if t == nil || !isText(s) {
		return ref{}, bad
	}
	// An operation's key may hold the separator, and so may a consumer's name.
	values := strings.SplitN(rest, "@", len(t.primary))
	if t.kind != KindOperation {
		values = strings.Split(rest, "@")
		if extra := len(values) - len(t.primary); extra > 0 {
			values = slices.Replace(values, 0, extra+1, strings.Join(values[:extra+1], "@"))
		}
	}
	if len(values) != len(t.primary) || slices.Contains(values, "") {
		return ref{}, bad
	}
	for i, c := range t.primary {
		if c.bits == 0 {
			continue
		}
		if n, err := strconv.ParseInt(values[i], 10, c.bits); err != nil || strconv.FormatInt(n, 10) != values[i] {
			return ref{}, bad
		}
	}
	return ref{t.kind, values}, nil
}

// mustRef is for a ref that the database has just made.
func mustRef(s string) ref {
	r, _ := parseRef(s) // refSQL makes only what parses
	return r
}

// number returns a value that parseRef has checked.
func (r ref) number(i int) int64 {
	n, _ := strconv.ParseInt(r.values[i], 10, 64)
	return n
}
