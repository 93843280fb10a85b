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

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/kafkaio"
)

// A ReplayRequest asks a consumer to read old records again. Ranges include their start and not their end.
type ReplayRequest struct {
	Consumer string
	// Topic may be empty if the consumer reads only one.
	Topic string
	// From and To bound the records' timestamps.
	From, To time.Time
	// FromAgo and ToAgo, unless nil, replace them with so long ago, counted back from [Intent.Seen].
	FromAgo, ToAgo *time.Duration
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
	// With [Intent.Seen] and no ToOffset, the range then ends at that time, or before.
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

func replayOf(r inboxadmin.Replay) Replay { return Replay(r) }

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
	err := a.read(ctx, "list replays", func(tx *session.Tx) error {
		replays, err := inboxadmin.Replays(tx, before, limit+1)
		list.Replays = convert(replays, replayOf)
		return err
	})
	if len(list.Replays) > limit {
		list.Replays, list.Next = list.Replays[:limit], strconv.FormatInt(list.Replays[limit-1].ID, 10)
	}
	return list, err
}

// asOf returns r with its range of time fixed.
func (r ReplayRequest) asOf(now time.Time) ReplayRequest {
	if r.FromAgo != nil {
		r.From = now.Add(-*r.FromAgo)
	}
	if r.ToAgo != nil {
		r.To = now.Add(-*r.ToAgo)
	}
	return r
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
		Type: r.Type, ByKey: r.Key != nil, Again: r.Again, State: inboxadmin.ReplayPending, RequestedAt: now}
	if !r.From.IsZero() {
		p.From = new(r.From.UTC())
	}
	if !r.To.IsZero() {
		p.To = new(r.To.UTC())
	}
	return p
}

// Replay records a request, which a running consumer carries out beside its normal work. Handlers can
// tell a replayed message. Asking again while the same replay is unfinished changes nothing.
func (a *Admin) Replay(ctx context.Context, r ReplayRequest, in Intent) (ReplayOutcome, error) {
	out := ReplayOutcome{Outcome: a.outcome(state.Replay, in)}
	err := r.asOf(time.Now()).validate()
	if err != nil {
		return out, err
	}
	var earlier bool
	out.Outcome, err = a.changeOne(ctx, state.Replay, in, func(tx *session.Tx, seen time.Time) (singleResult, error) {
		r = r.asOf(seen)
		if err := r.chooseTopic(tx); err != nil {
			return singleResult{}, err
		}
		if !in.DryRun {
			if err := inboxadmin.LockReplays(tx, r.Consumer); err != nil {
				return singleResult{}, err
			}
		}
		out.Replay = r.planned(tx.Now)
		same, err := inboxadmin.SameReplay(tx, inboxadmin.Replay(out.Replay), r.Key)
		if earlier = same != nil; earlier {
			out.Replay = replayOf(*same)
			return singleResult{obstacle: fmt.Sprintf("replay %d is the same, and has not finished", same.ID)}, nil
		}
		// AsPreviewed: running a later record again would repeat an effect that the dry run did not count.
		if r.Again && !in.Seen.IsZero() && r.ToOffset == nil && (r.To.IsZero() || r.To.After(seen)) {
			r.To = seen
			out.Replay = r.planned(tx.Now)
		}
		if err == nil && !in.DryRun {
			out.Replay.ID, err = inboxadmin.RequestReplay(tx, inboxadmin.Replay(out.Replay), r.Key)
		}
		return singleResult{record: out.Replay.record()}, err
	})
	if out.Changed == 0 && !earlier {
		out.Replay.ID = 0 // its request was rolled back, or is not known to have committed
	}
	if err == nil && in.DryRun && a.kafka != nil && out.Replay.Total == nil {
		out.Replay.Total, err = a.countOffsets(ctx, r)
	}
	return out, err
}

// chooseTopic checks the topic, or fills it in if the consumer reads only one.
func (r *ReplayRequest) chooseTopic(tx *session.Tx) error {
	if _, err := consumerPaused(tx, r.Consumer); err != nil {
		return err
	}
	topics, err := inboxadmin.ConsumerTopics(tx, r.Consumer)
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

func (p Replay) record() audit.Record {
	r := audit.Record{Kind: "consumer", Name: p.Consumer, Detail: map[string]string{
		"replay": strconv.FormatInt(p.ID, 10), "topic": p.Topic, "again": strconv.FormatBool(p.Again),
	}}
	for name, at := range map[string]*time.Time{"from": p.From, "to": p.To} {
		if at != nil {
			r.Detail[name] = at.Format(time.RFC3339Nano)
		}
	}
	for name, offset := range map[string]*int64{"from_offset": p.FromOffset, "to_offset": p.ToOffset} {
		if offset != nil {
			r.Detail[name] = strconv.FormatInt(*offset, 10)
		}
	}
	if p.Partition != nil {
		r.Detail["partition"] = strconv.Itoa(*p.Partition)
	}
	if p.Type != "" {
		r.Detail["type"] = p.Type
	}
	if p.ByKey {
		r.Detail["by_key"] = "true"
	}
	return r
}

// countOffsets asks Kafka how many offsets a replay would read.
func (a *Admin) countOffsets(ctx context.Context, r ReplayRequest) (*int64, error) {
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
	return a.changeOne(ctx, state.CancelReplay, in, func(tx *session.Tx, _ time.Time) (singleResult, error) {
		found, err := inboxadmin.ReplayByID(tx, id)
		switch {
		case err != nil:
			return singleResult{}, err
		case found == nil:
			return singleResult{}, notFoundf("there is no replay %d", id)
		}
		open := found.Unfinished()
		if open && !in.DryRun {
			open, err = inboxstore.New(tx.Schema).CancelReplay(tx.Ctx, tx.SQL, int32(id))
		}
		if !open {
			return singleResult{obstacle: "it has finished, or was cancelled"}, err
		}
		return singleResult{record: replayOf(*found).record()}, err
	})
}
