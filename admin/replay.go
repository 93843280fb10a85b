package admin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/kafkaio"
)

// A ReplayRequest asks a consumer to read old records again. Ranges include their start and not their end.
type ReplayRequest struct {
	Consumer string
	// Topic may be empty if the consumer reads only one.
	Topic string
	// From and To bound the records' timestamps.
	From, To time.Time
	// Partition, unless nil, is the only one to read. Offsets need it.
	Partition            *int
	FromOffset, ToOffset *int64
	// Type, unless empty, and Key, unless nil, pick among the records.
	Type string
	Key  []byte
	// All must be set to read the whole topic, with no range, type or key.
	All bool
	// Again also runs the messages that were applied before, so their effects are repeated, except
	// for operations, whose keys stay in force. Otherwise only what the consumer missed is run.
	Again bool
}

// A Replay is a request and its progress.
type Replay struct {
	// ID is 0 in a dry run.
	ID       int64  `json:"id"`
	Consumer string `json:"consumer"`
	Topic    string `json:"topic"`
	// A nil bound is open.
	Partition  *int       `json:"partition"`
	From       *time.Time `json:"from"`
	To         *time.Time `json:"to"`
	FromOffset *int64     `json:"from_offset"`
	ToOffset   *int64     `json:"to_offset"`
	Type       string     `json:"type"`
	// ByKey is whether it picks one key, of which only a hash is kept.
	ByKey bool `json:"by_key"`
	Again bool `json:"again"`
	// State is pending, running, done or cancelled. Fault says why it is not getting on.
	State       string     `json:"state"`
	Fault       string     `json:"fault"`
	RequestedAt time.Time  `json:"requested_at"`
	FinishedAt  *time.Time `json:"finished_at"`
	// Read of Total offsets have been read. Total is nil until the consumer starts, unless a dry run asked Kafka.
	Read  int64  `json:"read"`
	Total *int64 `json:"total"`
	// Handled counts the messages that were applied or parked.
	Handled int64 `json:"handled"`
}

// A ReplayOutcome is the outcome of asking for a replay.
type ReplayOutcome struct {
	Outcome
	// Replay is the new one, or else the same one, asked for earlier and not yet finished.
	Replay Replay `json:"replay"`
}

const replaysSQL = `
SELECT r.id, consumer, topic, partition, from_time AS "from", to_time AS "to", from_offset, to_offset, coalesce(type, '') AS type,
    key_hash IS NOT NULL AS by_key, again, state, fault, requested_at, finished_at, p.*
FROM (SELECT * FROM postroom.replay WHERE %s ORDER BY id DESC LIMIT %d) r, LATERAL (
    SELECT coalesce(sum(next_offset - from_offset), 0)::bigint AS read, sum(to_offset - from_offset)::bigint AS total,
        coalesce(sum(handled), 0)::bigint AS handled
    FROM postroom.replay_span WHERE replay_id = r.id) p
ORDER BY r.id DESC`

func replays(s *session, condition string, limit int, args ...any) ([]Replay, error) {
	return all[Replay](s, fmt.Sprintf(replaysSQL, condition, limit), args...)
}

// A ReplayList is a page of replays.
type ReplayList struct {
	Replays []Replay `json:"replays"`
	// Next is the [Page.After] for the page that follows, or empty on the last.
	Next string `json:"next"`
}

// Replays lists replays, the newest first. The page after ID+1 starts with the replay of that ID.
func (a *Admin) Replays(ctx context.Context, p Page) (ReplayList, error) {
	list, before, limit := ReplayList{Replays: []Replay{}}, int64(math.MaxInt64), p.limit()
	if p.After != "" {
		var err error
		if before, err = strconv.ParseInt(p.After, 10, 64); err != nil {
			return list, invalidf("%q is not a place in the list of replays", p.After)
		}
	}
	err := a.read(ctx, "list replays", func(s *session) (err error) {
		list.Replays, err = replays(s, "id < $1::bigint", limit+1, before)
		return err
	})
	if len(list.Replays) > limit {
		list.Replays, list.Next = list.Replays[:limit], strconv.FormatInt(list.Replays[limit-1].ID, 10)
	}
	return list, err
}

func (r ReplayRequest) validate() error {
	byOffset := r.FromOffset != nil || r.ToOffset != nil
	byTime := !r.From.IsZero() || !r.To.IsZero()
	from := *cmp.Or(r.FromOffset, new(int64(0)))
	switch {
	case r.Consumer == "":
		return invalidf("name the consumer to replay")
	case !byOffset && !byTime && r.Partition == nil && r.Type == "" && r.Key == nil && !r.All:
		return invalidf("no range, type or key is given, which never means all; give one, or ask for all outright")
	case byOffset && r.Partition == nil:
		return invalidf("offsets belong to a partition; name it")
	case byOffset && byTime:
		return invalidf("give a range of times or of offsets, not both")
	case from < 0 || r.Partition != nil && (*r.Partition < 0 || *r.Partition > math.MaxInt32):
		return invalidf("the partition or the offset is out of range")
	case r.ToOffset != nil && *r.ToOffset <= from, !r.To.IsZero() && !r.From.Before(r.To):
		return invalidf("the range is empty: its start must come before its end, which is not included")
	case r.From.Year() > 9999 || r.To.Year() > 9999:
		return invalidf("the range is past the year 9999")
	}
	return requireText(r.Consumer, r.Topic, r.Type)
}

func (r ReplayRequest) planned(now time.Time) Replay {
	p := Replay{Consumer: r.Consumer, Topic: r.Topic, Partition: r.Partition, FromOffset: r.FromOffset, ToOffset: r.ToOffset,
		Type: r.Type, ByKey: r.Key != nil, Again: r.Again, State: "pending", RequestedAt: now}
	if !r.From.IsZero() {
		p.From = new(r.From.UTC())
	}
	if !r.To.IsZero() {
		p.To = new(r.To.UTC())
	}
	return p
}

const (
	consumerTopicsSQL = `
SELECT topic FROM postroom.inbox_scope WHERE topic <> '' AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)
UNION SELECT unnest(topics) FROM postroom.inbox_worker WHERE consumer = $1 ORDER BY 1`

	sameReplaySQL = `state IN ('pending', 'running') AND consumer = $1 AND (topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again)
    IS NOT DISTINCT FROM ($2, $3::integer, $4::timestamptz, $5::timestamptz, $6::bigint, $7::bigint, nullif($8, ''), $9::bytea, $10::boolean)`
)

// Replay records a request, which a running consumer carries out beside its normal work. Handlers can
// tell a replayed message. Asking again while the same replay is unfinished changes nothing.
func (a *Admin) Replay(ctx context.Context, r ReplayRequest, in Intent) (ReplayOutcome, error) {
	out := ReplayOutcome{Outcome: a.outcome(actionReplay, in)}
	err := r.validate()
	if err != nil {
		return out, err
	}
	var earlier bool
	out.Outcome, err = a.changeOne(ctx, actionReplay, in, func(s *session) (string, record, error) {
		if err := r.settleTopic(s); err != nil {
			return "", record{}, err
		}
		if !in.DryRun { // two who ask at once take turns
			if err := s.exec(`SELECT FROM postroom.consumer WHERE name = $1 FOR NO KEY UPDATE`, r.Consumer); err != nil {
				return "", record{}, err
			}
		}
		same, err := replays(s, sameReplaySQL, 1, r.Consumer, r.Topic, r.Partition, optional(r.From), optional(r.To), r.FromOffset, r.ToOffset, r.Type, inboxstore.KeyHash(r.Key), r.Again)
		if earlier = len(same) > 0; earlier {
			out.Replay = same[0]
			return fmt.Sprintf("replay %d is the same, and has not finished", same[0].ID), record{}, nil
		}
		if out.Replay = r.planned(s.now); err == nil && !in.DryRun {
			out.Replay.ID, err = out.Replay.request(s, r.Key)
		}
		return "", out.Replay.record(), err
	})
	if out.Changed == 0 && !earlier {
		out.Replay.ID = 0 // its request was rolled back, or is not known to have committed
	}
	if err == nil && in.DryRun && a.kafka != nil && out.Replay.Total == nil {
		out.Replay.Total, err = a.measure(ctx, r)
	}
	return out, err
}

func (r *ReplayRequest) settleTopic(s *session) error {
	if _, err := consumerPaused(s, r.Consumer); err != nil {
		return err
	}
	topics, err := all[string](s, consumerTopicsSQL, r.Consumer)
	switch {
	case err != nil:
		return err
	case r.Topic == "" && len(topics) == 1:
		r.Topic = topics[0]
	case len(topics) == 0:
		return invalidf("consumer %s has read no topic yet; start it first", r.Consumer)
	case !slices.Contains(topics, r.Topic):
		return invalidf("name a topic that consumer %s reads: %s", r.Consumer, strings.Join(topics, ", "))
	}
	return nil
}

func (p Replay) request(s *session, key []byte) (int64, error) {
	r := inboxstore.ReplayRequest{Consumer: p.Consumer, Topic: p.Topic, Partition: p.Partition, FromTime: p.From, ToTime: p.To,
		FromOffset: p.FromOffset, ToOffset: p.ToOffset, Key: key, Again: p.Again}
	if p.Type != "" {
		r.Type = &p.Type
	}
	id, err := s.inbox().RequestReplay(s.ctx, s.tx, r)
	return int64(id), err
}

func (p Replay) record() record {
	r := record{kind: "consumer", name: p.Consumer, detail: map[string]string{
		"replay": strconv.FormatInt(p.ID, 10), "topic": p.Topic, "again": strconv.FormatBool(p.Again),
	}}
	for name, at := range map[string]*time.Time{"from": p.From, "to": p.To} {
		if at != nil {
			r.detail[name] = at.Format(time.RFC3339Nano)
		}
	}
	for name, offset := range map[string]*int64{"from_offset": p.FromOffset, "to_offset": p.ToOffset} {
		if offset != nil {
			r.detail[name] = strconv.FormatInt(*offset, 10)
		}
	}
	if p.Partition != nil {
		r.detail["partition"] = strconv.Itoa(*p.Partition)
	}
	if p.Type != "" {
		r.detail["type"] = p.Type
	}
	if p.ByKey {
		r.detail["by_key"] = "true"
	}
	return r
}

// measure asks Kafka how many offsets a replay would read.
func (a *Admin) measure(ctx context.Context, r ReplayRequest) (*int64, error) {
	spans, err := a.kafka.Source(kafkaio.SourceConfig{}).Bounds(ctx, r.Topic, r.From, r.To)
	if err != nil {
		return nil, fmt.Errorf("measure the replay: %w", err)
	}
	var total int64
	for _, span := range spans {
		if r.Partition == nil || *r.Partition == span.Partition {
			total += max(0, min(span.To, *cmp.Or(r.ToOffset, &span.To))-max(span.From, *cmp.Or(r.FromOffset, &span.From)))
		}
	}
	return &total, nil
}

// CancelReplay stops a replay. What it has applied or parked stays so.
func (a *Admin) CancelReplay(ctx context.Context, id int64, in Intent) (Outcome, error) {
	return a.changeOne(ctx, actionCancel, in, func(s *session) (string, record, error) {
		found, err := replays(s, "id = $1::bigint", 1, id)
		switch {
		case err != nil:
			return "", record{}, err
		case len(found) == 0:
			return "", record{}, notFoundf("there is no replay %d", id)
		}
		open := found[0].State == "pending" || found[0].State == "running"
		if open && !in.DryRun {
			open, err = s.inbox().CancelReplay(s.ctx, s.tx, int32(id))
		}
		if !open {
			return "it has finished, or was cancelled", record{}, err
		}
		return "", found[0].record(), err
	})
}
