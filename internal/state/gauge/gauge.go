// Package gauge names the metrics that package admin reads from a database and package telemetry exports.
package gauge

// The gauges. [All] describes them.
const (
	Backlog          = "postroom_outbox_backlog_messages"
	OldestAge        = "postroom_outbox_oldest_age_seconds"
	Scheduled        = "postroom_outbox_scheduled_messages"
	ScheduledOverdue = "postroom_outbox_overdue_seconds"
	Relays           = "postroom_relays"
	Held             = "postroom_held_messages"
	TopicWaiting     = "postroom_topic_waiting"
	Paused           = "postroom_paused"
	Workers          = "postroom_workers"
	Overdue          = "postroom_overdue_seconds"
	Lag              = "postroom_consumer_lag_offsets"
	Parked           = "postroom_parked_messages"
	BlockedKeys      = "postroom_blocked_keys"
	Operations       = "postroom_operations"
	OperationPaused  = "postroom_operation_paused"
	NeedsPerson      = "postroom_needs_person_cases"
	Faults           = "postroom_faults"
	BudgetRemaining  = "postroom_shared_budget_remaining_retries"
	BudgetBurst      = "postroom_shared_budget_burst_retries"
	Unadopted        = "postroom_unadopted"
	SetAside         = "postroom_set_aside_messages"
	LastLoss         = "postroom_last_loss_timestamp_seconds"
	Unaccounted      = "postroom_unaccounted_messages"
	VerifyIncomplete = "postroom_verification_incomplete"
	VerifyOverdue    = "postroom_verification_overdue_seconds"
	AlertAge         = "postroom_alert_undelivered_age_seconds"
	Trouble          = "postroom_outbox_trouble"
)

const (
	// Up is not among [All]. Package telemetry gives it for a database, and a fleet gives it itself.
	Up = "postroom_database_up"
	// Other is the label of what is counted together, past a bound on names.
	Other = "(other)"
)

// A Spec describes a gauge. Each also has the label database, before its own.
type Spec struct {
	Help   string
	Labels []string
}

// All has every gauge, by name.
var All = map[string]Spec{
	Backlog:          {"Rows in the outbox; an estimate above 100,000.", nil},
	OldestAge:        {"Age of the outbox's first row, or 0.", nil},
	Scheduled:        {"Messages that wait for their time.", nil},
	ScheduledOverdue: {"How long ago the first scheduled message fell due, or 0.", nil},
	Relays:           {"Relays that are active, standby or silent.", []string{"state"}},
	Held:             {"Messages that the relay put aside: waiting or refused.", []string{"topic", "state"}},
	TopicWaiting:     {"1 while the relay cannot publish to a topic that nobody paused.", []string{"topic"}},
	Paused:           {"1 while a person has paused a topic or a consumer.", []string{"kind", "name"}},
	Workers:          {"Live processes of a consumer or an operation.", []string{"kind", "name"}},
	Overdue:          {"How long ago the first parked message or operation should have run, or 0.", []string{"kind", "name"}},
	Lag:              {"Offsets that a consumer has yet to handle, over all its partitions.", []string{"consumer"}},
	Parked:           {"Parked messages that are dead, retrying, waiting or queued.", []string{"consumer", "state"}},
	BlockedKeys:      {"Keys that wait for a parked message.", []string{"consumer"}},
	Operations:       {"Unfinished operations, by state.", []string{"operation", "state"}},
	OperationPaused:  {"1 while unknown outcomes have paused an operation's calls.", []string{"operation", "cause"}},
	NeedsPerson:      {"Cases that need a person, by kind of case.", []string{"kind"}},
	Faults:           {"Problems that stop the flow, as postroom status names them.", nil},
	BudgetRemaining:  {"Retries that a shared budget allows now.", []string{"budget"}},
	BudgetBurst:      {"The most retries that a shared budget can save up.", []string{"budget"}},
	Unadopted:        {"1 while a restored, copied or moved database waits for postroom adopt.", nil},
	SetAside:         {"Messages that an adoption set aside.", nil},
	LastLoss:         {"When the database was last found to have lost commits, or 0.", nil},
	Unaccounted:      {"Messages that the last scheduled verification found missing in a consumer or, without one, lost by Kafka.", []string{"topic", "consumer"}},
	VerifyIncomplete: {"1 if the last scheduled verification could not check everything.", []string{"topic", "consumer"}},
	VerifyOverdue:    {"How long ago the next scheduled verification was due, or 0.", []string{"topic", "consumer"}},
	AlertAge:         {"Age of the oldest alert that its receiver has not taken, or 0.", nil},
	Trouble:          {"The worst outboxes of a fleet's patterns, by faults, cases that need a person, backlog, or being unreadable.", []string{"outbox", "cause"}},
}

// Merge returns the value of a series for two outboxes together: the worse of an age or a flag, and the sum of a count.
func Merge(metric string, labels []string, a, b float64) float64 {
	switch metric {
	case Up, Workers, BudgetRemaining, BudgetBurst:
		return min(a, b)
	case Paused:
		if labels[0] == "consumer" { // a pause silences an alert, which it must not do for another outbox
			return min(a, b)
		}
		return max(a, b)
	case OldestAge, ScheduledOverdue, TopicWaiting, Overdue, OperationPaused, Unadopted, LastLoss, VerifyIncomplete, VerifyOverdue, AlertAge:
		return max(a, b)
	}
	return a + b
}
