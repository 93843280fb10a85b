package admin

import (
	"context"
	"slices"

	"github.com/postroom/postroom/admin/internal/account"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

type verifiedConsumer struct {
	account.Consumer
	db   *verifiedDatabase
	name string
	// shard is zero unless it is one.
	shard inboxadmin.Shard
	// These are of the messages that it was last judged by.
	outcomes []account.Outcome
	progress *account.Progress
	applied  []inboxadmin.Applied
	// err is why it was not asked about the rest of the messages.
	err error
}

// judge finds what a consumer did with some messages.
func (v *verifier) judge(ctx context.Context, c *verifiedConsumer, messages []account.Message) {
	var (
		claims   = slices.Repeat([]account.Claim{account.NoClaim}, len(messages))
		progress *account.Progress
	)
	if c.err == nil {
		c.err = c.db.step(ctx, "read the claims in database "+c.db.name, func(tx *session.Tx) error {
			err := v.findClaims(tx, c, messages, claims, func(m account.Message) string { return m.ID })
			if err != nil || !slices.Contains(claims, account.NoClaim) && !slices.Contains(claims, account.OtherClaim) {
				return err
			}
			if progress, err = v.readProgress(tx, c, messages); err != nil {
				return err
			}
			// The consumer's extractor may have found no id.
			return v.findClaims(tx, c, messages, claims, func(m account.Message) string {
				if m.ID == "" || m.Format == account.NoID || progress.Ahead(m) {
					return ""
				}
				return placeID(v.Topic, m)
			})
		})
	}
	if c.progress = progress; c.err != nil {
		c.outcomes = slices.Repeat([]account.Outcome{account.Unchecked}, len(messages))
		return
	}
	c.outcomes = c.Outcomes(messages, claims, progress)
}

// findClaims looks up the messages that have no claim yet, and to which idOf gives an id.
func (v *verifier) findClaims(tx *session.Tx, c *verifiedConsumer, messages []account.Message, claims []account.Claim, idOf func(account.Message) string) error {
	var (
		asked   []int
		ids     []string
		digests []int64
	)
	for i, m := range messages {
		if claims[i] != account.NoClaim {
			continue
		}
		if id := idOf(m); id != "" {
			if m.Format > account.Header || id != m.ID {
				m.Digest = 0 // what the consumer took for its key and type is not known
			}
			asked, ids, digests, claims[i] = append(asked, i), append(ids, id), append(digests, m.Digest), account.AppliedClaim
		}
	}
	if len(ids) == 0 {
		return nil
	}
	exceptions, err := inboxadmin.Exceptions(tx, c.name, v.Topic, ids, digests)
	for _, e := range exceptions {
		claims[asked[e.Index]] = account.Claim(e.Claim)
	}
	return err
}

var notedOutcomes = map[string]account.Outcome{"ignored": account.Ignored, "replay": account.Pending, "gap": account.Missing}

func (v *verifier) readProgress(tx *session.Tx, c *verifiedConsumer, messages []account.Message) (*account.Progress, error) {
	p := &account.Progress{Ranges: map[int][]account.Noted{}, PurgedThrough: map[string]int64{}}
	positions, err := inboxadmin.Positions(tx, c.name, v.Topic, v.topic.ClusterID)
	if err != nil {
		return nil, err
	}
	if len(positions) > 0 {
		p.Positions = map[int]account.Position{}
	}
	for _, at := range positions {
		if at.TopicID == v.topic.ID || at.TopicID == "" || v.topic.ID == "" { // else it has yet to notice that the topic is a new one
			p.Positions[at.Partition] = account.Position{Next: at.Next, Floor: at.Floor, Chosen: at.Chosen, Epoch: at.Epoch}
		}
		p.Renames = at.Renames
	}
	partitions := slices.Compact(convert(messages, func(m account.Message) int64 { return int64(m.Partition) }))
	ranges, err := inboxadmin.NotedRanges(tx, c.name, v.Topic, partitions, v.From)
	if err != nil {
		return nil, err
	}
	for _, r := range ranges {
		noted := account.Noted{From: r.From, To: r.To, Type: account.AnyType, Outcome: notedOutcomes[r.Kind]}
		if r.Type != nil {
			if noted.Type = *r.Type; noted.Type == inboxstore.OtherTypes {
				noted.Type = account.Unhandled
			}
		}
		p.Ranges[r.Partition] = append(p.Ranges[r.Partition], noted)
	}
	handlings, err := inboxadmin.Handlings(tx, c.name, v.Topic)
	if err != nil {
		return nil, err
	}
	for _, h := range handlings {
		if h.Routed {
			p.Types = append(p.Types, h.Type)
		}
		p.PurgedThrough[h.Type], p.PurgedUndated = max(p.PurgedThrough[h.Type], h.PurgedThrough), p.PurgedUndated || h.PurgedUndated
	}
	if c.shard.Name != "" {
		if err := v.readPassed(tx, c, messages, p); err != nil {
			return nil, err
		}
	}
	running, err := inboxadmin.HasReplica(tx, c.name)
	p.Stopped = !running
	return p, err
}
