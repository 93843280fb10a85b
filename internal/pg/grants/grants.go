// Package grants knows the least privileges that each job needs. The same list prints the GRANTs and
// checks them.
package grants

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// Jobs lists what a role can be for.
var Jobs = []string{"enqueue", "relay", "consumer", "once", "alerter", "reader", "operator"}

// A Privilege is one right on a table or, if Column is set, on one of its columns.
type Privilege struct {
	Table, Right, Column string
}

// on gives rights, such as "SELECT UPDATE(a,b)", on tables. Both lists are separated by spaces.
func on(tables, rights string) (list []Privilege) {
	for table := range strings.FieldsSeq(tables) {
		for right := range strings.FieldsSeq(rights) {
			right, columns, _ := strings.Cut(strings.TrimSuffix(right, ")"), "(")
			for column := range strings.SplitSeq(columns, ",") {
				list = append(list, Privilege{table, right, column})
			}
		}
	}
	return list
}

const readWrite = "SELECT INSERT UPDATE DELETE"

var (
	common = on("migration", "SELECT")
	// history is for reading it, and process for the jobs that keep it.
	history = on("history history_pulse history_loss history_here incarnation", "SELECT")
	process = slices.Concat(common, history, on("history", "UPDATE"), on("history_pulse history_loss history_token", readWrite))
	reader  = slices.Concat(common, history, on(`outbox scheduled budget relay_lease relay_instance paused_topic held held_original sent acknowledged verification topic_size
		consumer inbox_scope inbox inbox_key parked parked_attempt inbox_flood inbox_gap inbox_ignored inbox_position inbox_shard inbox_passed inbox_route inbox_worker replay replay_span
		operation operation_event operation_conflict operation_cause operation_batch operation_worker operation_outage stat audit alert`, "SELECT"))
)

// Locking a row takes UPDATE on one of its columns, so some jobs have that for no other reason.
var needs = map[string][]Privilege{
	// It can cancel a scheduled message, and read no message.
	"enqueue": slices.Concat(common, on("outbox", "INSERT"), on("scheduled", "INSERT DELETE SELECT(message_id)")),
	"relay": slices.Concat(process,
		on("held held_taken relay_instance stat", readWrite), on("outbox relay_token acknowledged", "SELECT INSERT DELETE"), on("scheduled", "SELECT UPDATE(deliver_at) DELETE"),
		on("relay_lease", "SELECT UPDATE"), on("held_original", "SELECT UPDATE(at) DELETE"), on("topic_size", "SELECT INSERT UPDATE"),
		on("paused_topic sent_slot verification", "SELECT"), on("sent", "INSERT")),
	"consumer": slices.Concat(process,
		on("inbox inbox_key parked parked_attempt inbox_flood inbox_gap inbox_ignored inbox_shard inbox_passed inbox_worker inbox_route inbox_running replay_span stat", readWrite),
		on("consumer inbox_scope inbox_position inbox_version budget", "SELECT INSERT UPDATE"), on("replay", "SELECT UPDATE DELETE"),
		on("inbox_purged", "SELECT INSERT DELETE"), on("inbox_secret", "SELECT INSERT"),
		on("operation", "SELECT(name,key,state)")),
	"once": slices.Concat(process,
		on("operation operation_batch operation_worker operation_outage stat", readWrite), on("operation_event operation_purged budget", "SELECT INSERT UPDATE"),
		on("operation_conflict operation_cause", "SELECT INSERT")),
	"alerter": slices.Concat(reader, on("alert verification", readWrite), on("held parked inbox_flood inbox_gap inbox_ignored operation operation_conflict", "UPDATE(alerted_at)")),
	"reader":  reader,
	// It can add to the audit log, but not choose an entry's time or role.
	"operator": slices.Concat(reader, process,
		on("audit", "INSERT(who,action,kind,name,subject,ref,why,detail,part_of)"),
		on("held", "UPDATE DELETE"), on("held_taken", "SELECT"), on("held_original", "INSERT UPDATE"), on("paused_topic", "INSERT DELETE"), on("scheduled", "UPDATE(deliver_at,aside_due_at,revised_at) DELETE"),
		on("consumer", "UPDATE(paused_at)"), on("inbox", "UPDATE(handled_at,kept_from)"), on("inbox_key", "INSERT UPDATE DELETE"),
		on("parked parked_attempt inbox_flood operation_conflict", "UPDATE"), on("inbox_gap inbox_ignored", "UPDATE(alerted_at) DELETE"),
		on("replay operation operation_event", "INSERT UPDATE"), on("operation_cause replay_span", "INSERT"), on("history_loss", "UPDATE(cleared)"),
		on("verification", readWrite)),
}

// For returns what the jobs need together, in order and without repeats.
func For(jobs ...string) ([]Privilege, error) {
	set := map[Privilege]bool{}
	for _, job := range jobs {
		if needs[job] == nil {
			return nil, fmt.Errorf("there is no job %q; use %s", job, strings.Join(Jobs, ", "))
		}
		for _, p := range needs[job] {
			set[p] = true
		}
	}
	maps.DeleteFunc(set, func(p Privilege, _ bool) bool { return p.Column != "" && set[Privilege{p.Table, p.Right, ""}] })
	order := func(p Privilege) string {
		return fmt.Sprint(p.Table, " ", strings.Index(readWrite, p.Right)+10, p.Column)
	}
	return slices.SortedFunc(maps.Keys(set), func(a, b Privilege) int { return strings.Compare(order(a), order(b)) }), nil
}

// Entry returns the statements that every job needs before its tables'.
func Entry(schema pgschema.Name, role string) []string {
	return []string{
		fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", schema.Quoted(), quote(role)),
		fmt.Sprintf("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA %s TO %s;", schema.Quoted(), quote(role)),
	}
}

// Statements returns a GRANT for each table among privileges, which are in the order that [For] gives.
func Statements(schema pgschema.Name, role string, privileges []Privilege) (statements []string) {
	var rights, columns []string
	for i, p := range privileges {
		var next Privilege
		if i+1 < len(privileges) {
			next = privileges[i+1]
		}
		if columns = append(columns, p.Column); next.Table == p.Table && next.Right == p.Right {
			continue
		}
		if p.Column != "" {
			p.Right += " (" + strings.Join(columns, ", ") + ")"
		}
		if rights, columns = append(rights, p.Right), nil; next.Table != p.Table {
			statements = append(statements, fmt.Sprintf("GRANT %s ON %s.%s TO %s;", strings.Join(rights, ", "), schema.Quoted(), p.Table, quote(role)))
			rights = nil
		}
	}
	return statements
}

// Script returns all that role needs for jobs, as SQL.
func Script(schema pgschema.Name, role string, jobs ...string) (string, error) {
	privileges, err := For(jobs...)
	if err != nil {
		return "", err
	}
	return strings.Join(append(Entry(schema, role), Statements(schema, role, privileges)...), "\n") + "\n", nil
}

func quote(identifier string) string { return `"` + strings.ReplaceAll(identifier, `"`, `""`) + `"` }
