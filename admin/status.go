package admin

import (
	"context"
	"time"

	budgetstore "github.com/postroom/postroom/internal/store/budget"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/store/verification"
)

// Status is how one database stands.
type Status struct {
	Database string    `json:"database"`
	At       time.Time `json:"at"`
	// NeedsPerson counts the cases that need one.
	NeedsPerson int64 `json:"needs_person"`
	// Problems are what is stuck, faults first. It is empty when all is well.
	Problems []Finding `json:"problems"`

	History HistoryStatus `json:"history"`
	Outbox  OutboxStatus  `json:"outbox"`
	// Relays are those that have been seen lately, the active one first.
	Relays     []RelayStatus     `json:"relays"`
	Topics     []TopicStatus     `json:"topics"`
	Consumers  []ConsumerStatus  `json:"consumers"`
	Operations []OperationStatus `json:"operations"`
	Budgets    []BudgetStatus    `json:"budgets"`
	// Replays are those that have not finished.
	Replays []Replay `json:"replays"`
	// Capped is whether some count stopped at CountLimit, so that Status stays quick. Blocked keys are counted for all consumers together.
	Capped     bool  `json:"capped"`
	CountLimit int64 `json:"count_limit"`
}

// OutboxStatus is what has yet to be published.
type OutboxStatus struct {
	// Backlog counts the rows of the outbox. Over 100,000, or 20,000 in a brief status, it is Estimated from their numbers, and may be too high.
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

// TopicStatus is a topic that a relay has known, or that is paused.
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
	// TopicLags has the lag on each topic, if Kafka gave it.
	TopicLags map[string]int64 `json:"topic_lags"`
	// These count parked messages by state.
	DeadLetters int64 `json:"dead_letters"`
	Retrying    int64 `json:"retrying"`
	Waiting     int64 `json:"waiting"`
	Queued      int64 `json:"queued"`
	BlockedKeys int64 `json:"blocked_keys"`
	// OverdueSeconds is how long ago the first parked message should have run, or 0.
	OverdueSeconds float64  `json:"overdue_seconds"`
	Faults         []string `json:"faults"`
	// CatchingUp counts the offsets yet to be read of those that there were when a loss was detected.
	CatchingUp int64         `json:"catching_up"`
	Ignored    []IgnoredType `json:"ignored"`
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

// Where each count stops. Until a table is vacuumed, each row that is counted can cost a page of it.
const maxCounted, maxCountedBriefly = 200_000, 2_000

// Status reads how the database stands. With Kafka it waits up to 2 seconds for the lag; a Kafka that
// does not answer is one of the Problems, and is left alone for the next 10 seconds.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	r, err := a.status(ctx, maxCounted)
	return r.Status, err
}

// BriefStatus is [Admin.Status] for a page that is drawn often. Its counts stop at 2,000, and not at 200,000.
func (a *Admin) BriefStatus(ctx context.Context) (Status, error) {
	r, err := a.status(ctx, maxCountedBriefly)
	return r.Status, err
}

func (a *Admin) status(ctx context.Context, limit int64) (statusReader, error) {
	r := statusReader{Status: Status{Database: a.name, Problems: []Finding{}, CountLimit: limit}}
	err := a.read(ctx, "read the status", func(tx *session.Tx) error {
		if r.At = tx.Now; limit == maxCountedBriefly {
			if err := session.StopEarly(tx); err != nil {
				return err
			}
		}
		return each(tx, r.readHistory, r.readOutbox, r.readRelays, r.readTopics, r.readConsumers, r.readPositions, r.readOperations, r.readBudgets, r.readVerifications)
	})
	if err != nil {
		return statusReader{}, err
	}
	r.lagErr = a.addLag(ctx, r.Consumers)
	r.diagnose()
	r.Problems = convert(r.Problems, a.addressed)
	return r, nil
}

type statusReader struct {
	Status
	floods, gaps, ignored int64
	verifications         []verification.Result
	// hadRelay and ranLately tell what has stopped from what never ran. routed is whether the active relay knows a topic.
	hadRelay, routed bool
	ranLately        []string
	lagErr           error
	outage           kafkaOutage
}

// counted is [plural] for a count that may have stopped at the limit.
func (r *statusReader) counted(n int64, noun string) string {
	if r.Capped && n >= r.CountLimit {
		return "at least " + plural(n, noun)
	}
	return plural(n, noun)
}

func (r *statusReader) noteCap(counts ...int64) {
	for _, n := range counts {
		r.Capped = r.Capped || n >= r.CountLimit
	}
}

func (r *statusReader) readOutbox(tx *session.Tx) error {
	o, err := relayadmin.ReadOutbox(tx, int(r.CountLimit))
	r.Outbox = OutboxStatus{Backlog: o.Backlog, Estimated: o.Estimated, OldestAgeSeconds: o.OldestAgeSeconds, Scheduled: o.Scheduled, OverdueSeconds: o.OverdueSeconds}
	r.noteCap(o.Scheduled)
	r.hadRelay = o.HadRelay
	return err
}

func (r *statusReader) readRelays(tx *session.Tx) error {
	relays, err := relayadmin.Relays(tx)
	r.Relays = convert(relays, func(relay relayadmin.Relay) RelayStatus { return RelayStatus(relay) })
	if len(relays) > 0 && relays[0].State == relayadmin.Active {
		r.Outbox.ActiveRelay = relays[0].Name
	}
	return err
}

func (r *statusReader) readTopics(tx *session.Tx) error {
	topics, err := relayadmin.Topics(tx, int(r.CountLimit))
	r.Topics = convert(topics, func(t relayadmin.Topic) TopicStatus {
		return TopicStatus{Name: t.Name, Paused: t.Paused, Partitions: t.Partitions, Held: t.Held, Refused: t.Refused, Reason: t.Reason, Error: t.Error}
	})
	for _, t := range topics {
		r.Outbox.Held += t.Held
		r.Outbox.Refused += t.Refused
		r.noteCap(t.Held)
		r.routed = r.routed || t.Routed
	}
	r.NeedsPerson += r.Outbox.Refused
	return err
}

// readConsumers also reads their replays, floods and gaps.
func (r *statusReader) readConsumers(tx *session.Tx) error {
	consumers, err := inboxadmin.Consumers(tx, int(r.CountLimit))
	if err != nil {
		return err
	}
	r.Consumers = convert(consumers, func(c inboxadmin.Consumer) ConsumerStatus {
		return ConsumerStatus{
			Name: c.Name, Paused: c.Paused, Running: c.Running, Silent: c.Silent, Owner: c.Owner, Group: c.Group, Lag: c.Lag,
			DeadLetters: c.DeadLetters, Retrying: c.Retrying, Waiting: c.Waiting, Queued: c.Queued, BlockedKeys: c.BlockedKeys,
			OverdueSeconds: c.OverdueSeconds, Topics: append([]string{}, c.Topics...), Faults: append([]string{}, c.Faults...),
			TopicLags: map[string]int64{},
		}
	})
	var blocked int64
	for _, c := range consumers {
		r.NeedsPerson += c.DeadLetters
		blocked += c.BlockedKeys
		if c.RanLately {
			r.ranLately = append(r.ranLately, c.Name)
		}
		r.noteCap(c.DeadLetters, c.Retrying, c.Waiting, c.Queued, blocked)
		if err := r.reportBusyKeys(tx, c); err != nil {
			return err
		}
	}
	replays, err := inboxadmin.UnfinishedReplays(tx)
	if r.Replays = convert(replays, replayOf); err != nil {
		return err
	}
	needsPerson := cases.Filter{NeedsPerson: true}
	if r.floods, err = floods.All().Where(needsPerson).Count(tx); err != nil {
		return err
	}
	r.gaps, err = gaps.All().Where(needsPerson).Count(tx)
	r.NeedsPerson += r.floods + r.gaps
	return err
}

func (r *statusReader) readOperations(tx *session.Tx) error {
	statuses, err := onceadmin.Statuses(tx, int(r.CountLimit))
	r.Operations = convert(statuses, func(o onceadmin.Status) OperationStatus { return OperationStatus(o) })
	for _, o := range statuses {
		r.NeedsPerson += o.NeedsPerson + o.Conflicts
		r.noteCap(o.Received, o.Processing, o.RetryableFailed, o.Unknown, o.NeedsPerson, o.Conflicts)
	}
	return err
}

func (r *statusReader) readBudgets(tx *session.Tx) error {
	budgets, err := budgetstore.Statuses(tx)
	r.Budgets = convert(budgets, func(b budgetstore.Status) BudgetStatus { return BudgetStatus(b) })
	return err
}
