package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/lib/pq"
)

// Status is how one database stands.
type Status struct {
	Database string    `json:"database"`
	At       time.Time `json:"at"`
	// NeedsPerson counts the cases that need one.
	NeedsPerson int64 `json:"needs_person"`
	// Problems are what is stuck, faults first. It is empty when all is well.
	Problems []Finding `json:"problems"`

	Outbox OutboxStatus `json:"outbox"`
	// Relays are those that have been seen lately, the active one first.
	Relays     []RelayStatus     `json:"relays"`
	Topics     []TopicStatus     `json:"topics"`
	Consumers  []ConsumerStatus  `json:"consumers"`
	Operations []OperationStatus `json:"operations"`
	Budgets    []BudgetStatus    `json:"budgets"`
	// Replays are those that have not finished.
	Replays []Replay `json:"replays"`
	// Capped is whether some count stopped at 200,000, so that Status stays quick.
	Capped bool `json:"capped"`
}

// OutboxStatus is what has yet to be published.
type OutboxStatus struct {
	// Backlog counts the rows of the outbox. Over 100,000 it is Estimated from their numbers, and may be too high.
	Backlog   int64 `json:"backlog"`
	Estimated bool  `json:"estimated"`
	// OldestAgeSeconds is the age of the first of them, or 0.
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Scheduled        int64   `json:"scheduled"`
	// OverdueSeconds is how long ago the first scheduled message fell due, or 0.
	OverdueSeconds float64 `json:"overdue_seconds"`
	// Held counts the messages that the relay put aside, and Refused those of them that need a person.
	Held    int64 `json:"held"`
	Refused int64 `json:"refused"`
	// ActiveRelay is the name of the relay that holds the lease, or empty.
	ActiveRelay string `json:"active_relay"`
}

// RelayStatus is one relay's heartbeat.
type RelayStatus struct {
	Name string `json:"name"`
	// State is active, standby, or silent for one that died or is cut off.
	State     string    `json:"state"`
	Owner     string    `json:"owner"`
	StartedAt time.Time `json:"started_at"`
	SeenAt    time.Time `json:"seen_at"`
	// Fenced is whether Kafka refuses this relay's predecessors.
	Fenced bool `json:"fenced"`
	// Doorbell is on, off, unheard (as behind a pooler), or empty while unknown.
	Doorbell string `json:"doorbell"`
	Fault    string `json:"fault"`
}

// TopicStatus is a topic that the relay knows of, or that is paused.
type TopicStatus struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Partitions is the count that the relay last saw, or 0.
	Partitions int   `json:"partitions"`
	Held       int64 `json:"held"`
	Refused    int64 `json:"refused"`
	// Reason and Error say why the active relay waits for the topic or one of its partitions, if it does.
	Reason string `json:"reason"`
	Error  string `json:"error"`
}

// ConsumerStatus is one consumer, over all its replicas.
type ConsumerStatus struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Running counts the replicas that are alive, and Silent those that died or are cut off.
	Running int      `json:"running"`
	Silent  int      `json:"silent"`
	Owner   string   `json:"owner"`
	Group   string   `json:"group"`
	Topics  []string `json:"topics"`
	// Lag counts offsets yet to be handled, by Kafka or else by the replicas' own word. It is nil if neither says.
	Lag *int64 `json:"lag"`
	// These count parked messages by state.
	DeadLetters int64 `json:"dead_letters"`
	Retrying    int64 `json:"retrying"`
	Waiting     int64 `json:"waiting"`
	Queued      int64 `json:"queued"`
	BlockedKeys int64 `json:"blocked_keys"`
	// OverdueSeconds is how long ago the first parked message should have run, or 0.
	OverdueSeconds float64  `json:"overdue_seconds"`
	Faults         []string `json:"faults"`
}

// OperationStatus is the operations of one name.
type OperationStatus struct {
	Name string `json:"name"`
	// Running counts the processes that work it.
	Running int    `json:"running"`
	Owner   string `json:"owner"`
	// These count unfinished operations by state.
	Received        int64 `json:"received"`
	Processing      int64 `json:"processing"`
	RetryableFailed int64 `json:"retryable_failed"`
	Unknown         int64 `json:"unknown"`
	// NeedsPerson counts operations in any state, and Conflicts those undecided.
	NeedsPerson int64 `json:"needs_person"`
	Conflicts   int64 `json:"conflicts"`
	// OverdueSeconds is how long ago a worker should have taken the first of them, or 0.
	OverdueSeconds float64 `json:"overdue_seconds"`
	Fault          string  `json:"fault"`
	// PausedBy is the cause, such as "http:502", of the unknown outcomes that have paused its calls, or empty.
	PausedBy string `json:"paused_by"`
	// NextProbeSeconds is how soon a paused operation may try a call again.
	NextProbeSeconds float64 `json:"next_probe_seconds"`
}

// BudgetStatus is a shared retry budget.
type BudgetStatus struct {
	Name string `json:"name"`
	// Remaining is how many retries it allows now, of at most Burst.
	Remaining float64 `json:"remaining"`
	Burst     int     `json:"burst"`
}

const (
	maxCounted = 200_000
	maxBacklog = 100_000
)

// Status reads how the database stands. With Kafka it waits up to 2 seconds for the lag; a Kafka that
// does not answer is one of the Problems, and is left alone for the next 10 seconds.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	r := statusReader{Status: Status{Database: a.name, Problems: []Finding{}}}
	err := a.read(ctx, "read the status", func(s *session) error {
		r.At = s.now
		return each(s, r.outbox, r.relays, r.topics, r.consumers, r.operations, r.rest)
	})
	if err != nil {
		return Status{}, err
	}
	if err := a.addLag(ctx, r.Consumers); err != nil {
		r.Problems = append(r.Problems, Finding{"kafka", Warning, "", "Kafka did not give the lag: " + err.Error(), "Run `postroom doctor`."})
	}
	r.diagnose()
	return r.Status, nil
}

type statusReader struct {
	Status
	floods, gaps int64
}

// counted is SQL that counts rows up to the cap.
func counted(rest string) string {
	return fmt.Sprintf("(SELECT count(*) FROM (SELECT FROM %s LIMIT %d) n)", rest, maxCounted)
}

func (r *statusReader) noteCap(counts ...int64) {
	for _, n := range counts {
		r.Capped = r.Capped || n >= maxCounted
	}
}

// distinct is a recursive CTE that steps through the values of the first column of an index.
func distinct(as, column, from, where string) string {
	return fmt.Sprintf(`%[1]s (name) AS (
    (SELECT %[2]s FROM %[3]s WHERE %[4]s ORDER BY %[2]s LIMIT 1)
    UNION ALL
    SELECT (SELECT %[2]s FROM %[3]s WHERE %[4]s AND %[2]s > d.name ORDER BY %[2]s LIMIT 1) FROM %[1]s d WHERE d.name IS NOT NULL)`,
		as, column, from, where)
}

func secondsSince(at string) string {
	return "coalesce(greatest(extract(epoch FROM now() - least(now(), " + at + ")), 0), 0)::float8"
}

var outboxSQL = fmt.Sprintf(`
SELECT CASE WHEN n > %[1]d THEN (SELECT seq FROM postroom.outbox ORDER BY seq DESC LIMIT 1) - first + 1 ELSE n END AS backlog,
    n > %[1]d AS estimated, %s AS oldest_age_seconds, %s AS scheduled, %s AS overdue_seconds
FROM (SELECT count(*) AS n, min(seq) AS first FROM (SELECT seq FROM postroom.outbox ORDER BY seq LIMIT %[1]d + 1) o) b`,
	maxBacklog, secondsSince("(SELECT enqueued_at FROM postroom.outbox WHERE seq = first)"), counted("postroom.scheduled ORDER BY deliver_at"),
	secondsSince("(SELECT deliver_at FROM postroom.scheduled ORDER BY deliver_at LIMIT 1)"))

func (r *statusReader) outbox(s *session) error {
	err := s.get(&r.Outbox, outboxSQL)
	r.noteCap(r.Outbox.Scheduled)
	return err
}

const relaysSQL = `
SELECT i.name, coalesce(i.owner, '') AS owner, i.started_at, i.seen_at, i.fenced, i.doorbell, coalesce(i.fault, '') AS fault,
    CASE WHEN l.one THEN 'active' WHEN i.seen_at > now() - interval '15 seconds' THEN 'standby' ELSE 'silent' END AS state
FROM postroom.relay_instance i LEFT JOIN postroom.relay_lease l ON l.holder = i.id AND l.expires_at > now()
ORDER BY state, i.seen_at DESC LIMIT 100`

func (r *statusReader) relays(s *session) (err error) {
	if r.Relays, err = all[RelayStatus](s, relaysSQL); len(r.Relays) > 0 && r.Relays[0].State == "active" {
		r.Outbox.ActiveRelay = r.Relays[0].Name
	}
	return err
}

var topicsSQL = `
WITH RECURSIVE ` + distinct("held_topic", "topic", "postroom.held", "true") + `,
relay AS (
    SELECT CASE jsonb_typeof(i.partitions) WHEN 'object' THEN i.partitions ELSE '{}' END AS partitions,
        CASE jsonb_typeof(i.waiting) WHEN 'array' THEN i.waiting ELSE '[]' END AS waiting
    FROM postroom.relay_instance i JOIN postroom.relay_lease l ON l.holder = i.id AND l.expires_at > now()),
waiting AS (
    SELECT DISTINCT ON (w.topic) w.topic AS name, w.reason, w.error
    FROM relay, jsonb_to_recordset(relay.waiting) w (topic text, partition integer, reason text, error text) ORDER BY w.topic, w.partition),
refused AS (SELECT topic AS name, count(*) AS n FROM postroom.held WHERE refused GROUP BY topic),
topic AS (
    SELECT name FROM held_topic WHERE name IS NOT NULL UNION SELECT topic FROM postroom.paused_topic
    UNION SELECT jsonb_object_keys(partitions) FROM relay UNION SELECT name FROM waiting)
SELECT t.name, EXISTS (SELECT FROM postroom.paused_topic p WHERE p.topic = t.name) AS paused,
    coalesce((SELECT (partitions->>t.name)::integer FROM relay), 0) AS partitions,
    ` + counted("postroom.held h WHERE h.topic = t.name ORDER BY h.topic, h.gate, h.slot") + ` AS held,
    coalesce(refused.n, 0) AS refused, coalesce(waiting.reason, '') AS reason, coalesce(waiting.error, '') AS error
FROM topic t LEFT JOIN waiting USING (name) LEFT JOIN refused USING (name) ORDER BY t.name`

func (r *statusReader) topics(s *session) (err error) {
	r.Topics, err = all[TopicStatus](s, topicsSQL)
	for _, t := range r.Topics {
		r.Outbox.Held += t.Held
		r.Outbox.Refused += t.Refused
		r.noteCap(t.Held)
	}
	r.NeedsPerson += r.Outbox.Refused
	return err
}

func parkedIn(state string) string {
	return counted("postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND p.state = '" + state + "'")
}

// Consumers' dead letters share pages, so one pass counts them all. Only if that reaches the cap
// is each consumer counted by itself, since none may be left out.
var deadLettersSQL = fmt.Sprintf(`CASE WHEN (SELECT sum(n) FROM dead) >= %d THEN %s
    ELSE coalesce((SELECT n FROM dead WHERE consumer = c.name), 0) END`, maxCounted, parkedIn("dead"))

var consumersSQL = fmt.Sprintf(`
WITH blocked AS (SELECT consumer, count(*) AS n FROM (SELECT consumer FROM postroom.inbox_key LIMIT %[1]d) k GROUP BY consumer),
dead AS (SELECT consumer, count(*) AS n FROM (SELECT consumer FROM postroom.parked WHERE state = 'dead' LIMIT %[1]d) d GROUP BY consumer),
worker AS (SELECT *, seen_at > now() - interval '15 seconds' AS alive FROM postroom.inbox_worker)
SELECT c.name, c.paused_at IS NOT NULL AS paused, w.*,
    ARRAY(SELECT unnest(topics) FROM worker WHERE consumer = c.name
          UNION SELECT topic FROM postroom.inbox_scope WHERE consumer_id = c.id AND topic <> '' AND w.running = 0 ORDER BY 1) AS topic_names,
    (SELECT sum(behind)::bigint FROM (
        SELECT DISTINCT ON (p.topic, p.partition) greatest(p."end" - p.next, 0) AS behind
        FROM worker, jsonb_to_recordset(CASE jsonb_typeof(partitions) WHEN 'array' THEN partitions END) p (topic text, partition integer, next bigint, "end" bigint)
        WHERE consumer = c.name AND alive ORDER BY p.topic, p.partition, seen_at DESC) l) AS lag,
    %s AS dead_letters, %s AS retrying, %s AS waiting, %s AS queued,
    coalesce((SELECT n FROM blocked WHERE consumer = c.name), 0) AS blocked_keys, %s AS overdue_seconds
FROM postroom.consumer c, LATERAL (
    SELECT count(*) FILTER (WHERE alive) AS running, count(*) FILTER (WHERE NOT alive) AS silent,
        coalesce((array_agg(owner ORDER BY seen_at DESC))[1], '') AS owner,
        coalesce((array_agg(group_id ORDER BY seen_at DESC) FILTER (WHERE group_id <> ''))[1], '') AS "group",
        coalesce(array_agg(DISTINCT fault) FILTER (WHERE alive AND fault <> ''), '{}') AS fault_texts
    FROM worker WHERE consumer = c.name) w
ORDER BY c.name`, maxCounted, deadLettersSQL, parkedIn("retrying"), parkedIn("waiting"), parkedIn("queued"),
	secondsSince("(SELECT due_at FROM postroom.parked p WHERE p.consumer = c.name AND p.state IN ('retrying', 'waiting') ORDER BY due_at LIMIT 1)"))

func (r *statusReader) consumers(s *session) error {
	rows, err := all[struct {
		ConsumerStatus
		TopicNames pq.StringArray `json:"topic_names"`
		FaultTexts pq.StringArray `json:"fault_texts"`
	}](s, consumersSQL)
	r.Consumers = make([]ConsumerStatus, len(rows))
	var blocked int64
	for i, c := range rows {
		c.Topics, c.Faults = append([]string{}, c.TopicNames...), append([]string{}, c.FaultTexts...)
		r.Consumers[i] = c.ConsumerStatus
		r.NeedsPerson += c.DeadLetters
		blocked += c.BlockedKeys
		r.noteCap(c.DeadLetters, c.Retrying, c.Waiting, c.Queued, blocked)
	}
	return err
}

func operationsIn(state string) string {
	return counted("postroom.operation o WHERE o.name = n.name AND o.state = '" + state + "'")
}

var operationsSQL = fmt.Sprintf(`
WITH RECURSIVE %s
SELECT n.name, w.*, %s AS received, %s AS processing, %s AS retryable_failed, %s AS unknown, %s AS needs_person, %s AS conflicts,
    %s AS overdue_seconds, coalesce(g.cause, '') AS paused_by, greatest(ceil(extract(epoch FROM g.probe_at - now())), 0)::float8 AS next_probe_seconds
FROM (SELECT name FROM used WHERE name IS NOT NULL UNION SELECT name FROM postroom.operation_worker) n
LEFT JOIN postroom.operation_outage g ON g.name = n.name AND g.paused_at IS NOT NULL AND g.lapses_at > now(), LATERAL (
    SELECT count(*) FILTER (WHERE alive_until > now()) AS running, coalesce((array_agg(owner ORDER BY seen_at DESC))[1], '') AS owner,
        coalesce(max(fault) FILTER (WHERE alive_until > now()), '') AS fault
    FROM postroom.operation_worker WHERE name = n.name) w
ORDER BY n.name`, distinct("used", "name", "postroom.operation", "true"),
	operationsIn("received"), operationsIn("processing"), operationsIn("retryable_failed"), operationsIn("unknown"),
	counted("postroom.operation o WHERE o.name = n.name AND o.attention IS NOT NULL"),
	counted("postroom.operation_conflict o WHERE o.name = n.name AND o.decision IS NULL"),
	secondsSince("(SELECT next_at FROM postroom.operation o WHERE o.name = n.name AND next_at IS NOT NULL ORDER BY next_at LIMIT 1)"))

func (r *statusReader) operations(s *session) (err error) {
	r.Operations, err = all[OperationStatus](s, operationsSQL)
	for _, o := range r.Operations {
		r.NeedsPerson += o.NeedsPerson + o.Conflicts
		r.noteCap(o.Received, o.Processing, o.RetryableFailed, o.Unknown, o.NeedsPerson, o.Conflicts)
	}
	return err
}

var budgetsSQL = `
SELECT name, burst, greatest(least(burst, balance + per_second * ` + secondsSince("settled_at") + `), 0) AS remaining
FROM postroom.budget ORDER BY name LIMIT 1000`

func (r *statusReader) rest(s *session) (err error) {
	if r.Budgets, err = all[BudgetStatus](s, budgetsSQL); err != nil {
		return err
	}
	if r.Replays, err = replays(s, "state IN ('pending', 'running')", 100); err != nil {
		return err
	}
	if err := s.get(&r.floods, `SELECT count(*) FROM postroom.inbox_flood WHERE decision IS NULL`); err != nil {
		return err
	}
	err = s.get(&r.gaps, `SELECT count(*) FROM postroom.inbox_gap`)
	r.NeedsPerson += r.floods + r.gaps
	return err
}
