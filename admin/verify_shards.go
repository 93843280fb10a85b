package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin/internal/account"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// verifiedShards are the shards of one consumer, in the databases that answered.
type verifiedShards struct {
	account.Shards
	members []*verifiedConsumer
	// absent names the others.
	absent []string
}

func groupShards(consumers []*verifiedConsumer) (groups []*verifiedShards) {
	for _, c := range consumers {
		if c.shard.Name == "" {
			continue
		}
		i := slices.IndexFunc(groups, func(g *verifiedShards) bool { return g.members[0].name == c.name })
		if i < 0 {
			i, groups = len(groups), append(groups, new(verifiedShards))
		}
		groups[i].members = append(groups[i].members, c)
	}
	for _, g := range groups {
		seen := setOf(g.names())
		for _, c := range g.members {
			for _, name := range c.shard.All {
				if !seen[name] {
					g.absent, seen[name] = append(g.absent, name), true
				}
			}
		}
		g.Whole = len(g.absent) == 0
	}
	return groups
}

func (g *verifiedShards) names() []string {
	return convert(g.members, func(c *verifiedConsumer) string { return c.shard.Name })
}

// readPassed adds to p which of some messages a shard has passed over.
func (v *verifier) readPassed(tx *session.Tx, c *verifiedConsumer, messages []account.Message, p *account.Progress) error {
	var partitions, blocks []int64
	for i, m := range messages {
		if block := inboxstore.BlockOf(m.Offset); i == 0 || m.Partition != messages[i-1].Partition || block != blocks[len(blocks)-1] {
			partitions, blocks = append(partitions, int64(m.Partition)), append(blocks, block)
		}
	}
	passed, err := inboxadmin.PassedOver(tx, c.name, v.Topic, partitions, blocks)
	p.Passed = func(m account.Message) bool { return passed.Offsets[m.Partition].Has(m.Offset) }
	p.PurgedThrough[account.AnyType] = max(p.PurgedThrough[account.AnyType], passed.PurgedThrough)
	p.PurgedUndated = p.PurgedUndated || passed.PurgedThrough > 0
	return err
}

// reconcile compares what the shards did with the messages that they were last judged by.
func (g *verifiedShards) reconcile(ctx context.Context, messages []account.Message) {
	several := g.Reconcile(messages, convert(g.members, func(c *verifiedConsumer) []account.Outcome { return c.outcomes }))
	if len(several) == 0 {
		return
	}
	ids := convert(several, func(i int) string { return messages[i].ID })
	inParallel(g.members, func(c *verifiedConsumer) {
		if c.applied = nil; c.err != nil {
			return
		}
		if c.err = c.db.step(ctx, "read the claims in database "+c.db.name, func(tx *session.Tx) (err error) {
			c.applied, err = inboxadmin.AppliedAt(tx, c.name, ids)
			return err
		}); c.err != nil {
			clear(c.outcomes)
		}
	})
	times := convert(several, func(int) map[int64]bool { return map[int64]bool{} })
	for _, c := range g.members {
		for _, a := range c.applied {
			if c.outcomes[several[a.Index]] == account.Applied {
				times[a.Index][a.At] = true
			}
		}
	}
	for k, i := range several {
		g.Compare(messages[i], times[k])
	}
}

func (g *verifiedShards) report() ShardsAccount {
	return ShardsAccount{Consumer: g.members[0].name, Checked: g.names(), Absent: append([]string{}, g.absent...),
		Untaken: g.Untaken, Repeated: g.Repeated, UntakenMessages: convert(g.UntakenMessages, placed), RepeatedMessages: convert(g.RepeatedMessages, placed)}
}

// faults are sentences for a summary.
func (s ShardsAccount) faults() (faults []string) {
	if s.Untaken > 0 {
		faults = append(faults, fmt.Sprintf("No shard of consumer %s took %s.", s.Consumer, plural(s.Untaken, "message")))
	}
	if s.Repeated > 0 {
		faults = append(faults, fmt.Sprintf("Several shards of consumer %s applied %s.", s.Consumer, plural(s.Repeated, "message")))
	}
	return faults
}

// caveat starts with a space, or is empty.
func (s ShardsAccount) caveat() string {
	if len(s.Absent) == 0 {
		return ""
	}
	names := strings.Join(s.Absent[:min(len(s.Absent), 3)], ", ")
	if len(s.Absent) > 3 {
		names += ", …"
	}
	return fmt.Sprintf(" That leaves out %s of consumer %s (%s).", plural(int64(len(s.Absent)), "shard"), s.Consumer, names)
}
