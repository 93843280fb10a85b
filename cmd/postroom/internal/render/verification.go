package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/postroom/postroom/admin"
)

// shownItems bounds each list of a verification.
const shownItems = 20

// Verification writes a verification. several means that consumers need their databases' names.
func (p *Page) Verification(v admin.Verification, several bool) {
	k := v.Kafka
	p.Line("Topic %s, from %s to %s", v.Topic, Stamp(v.From), Stamp(v.To))
	p.table("", [][]string{
		{"Acknowledged", Number(k.Acknowledged), counts(share{k.Present, "in Kafka"}, share{k.Lost, "LOST"}, share{k.Expired, "expired"},
			share{k.Compacted, "compacted"}, share{k.Replaced, "in an earlier topic"}, share{k.Unread, "unread"})},
		{"Records in Kafka", Number(k.Records), counts(share{k.Duplicates, "duplicated"}, share{k.Foreign, "from other producers"}, share{k.Unrecorded, "unrecorded"})},
		{"Not published", Number(v.Outbox.Waiting + v.Outbox.Discarded), counts(share{v.Outbox.Waiting, "waiting"}, share{v.Outbox.Discarded, "discarded"})},
	})
	nameOf := func(c admin.ConsumerAccount) string { return When(several, c.Database+"/") + c.Name }
	var rows [][]string
	for _, c := range v.Consumers {
		rows = append(rows, []string{nameOf(c), Number(c.Applied), Number(c.Parked), Number(c.Discarded), Number(c.Ignored),
			When(c.Shard != "", Number(c.OtherShards)), When(c.BeforeStart > 0, Number(c.BeforeStart)), Number(c.Pending), When(c.Purged > 0, Number(c.Purged)), When(c.Unknown > 0, Number(c.Unknown)), Number(c.Missing)})
	}
	p.table("CONSUMER,APPLIED,PARKED,DISCARDED,IGNORED,OTHER SHARDS,BEFORE START,NOT REACHED,PURGED,UNKNOWN,MISSING", rows)
	if k.Lost > 0 {
		p.lost(k)
	}
	for _, c := range v.Consumers {
		if c.Missing > 0 {
			p.missing(nameOf(c), c)
		}
	}
	for _, s := range v.Shards {
		p.shards(s)
	}
	if len(v.Unchecked) > 0 {
		p.Gap()
		p.Line("Not checked:")
	}
	for _, f := range v.Unchecked {
		p.block("  ", f.Text)
		p.block("    ", f.Fix)
	}
	p.Gap()
	p.Line("%s: %s", strings.ToUpper(string(v.Verdict)), v.Summary)
}

type share struct {
	n    int64
	what string
}

// counts leaves out what is zero.
func counts(shares ...share) string {
	var parts []string
	for _, s := range shares {
		if s.n > 0 {
			parts = append(parts, fmt.Sprint(s.n, " ", s.what))
		}
	}
	return strings.Join(parts, ", ")
}

func (p *Page) lost(k admin.KafkaAccount) {
	p.Gap()
	p.Line("Kafka has lost:")
	for _, r := range k.LostRanges[:min(len(k.LostRanges), shownItems)] {
		p.Line("  partition %d, offsets %d to %d", r.Partition, r.From, r.To-1)
	}
	p.rest(int64(len(k.LostRanges)))
	if k.LostMessages[0].ID == "" {
		p.Line("Their ids are known only if the relay runs with --sent-log.")
	} else {
		p.placed(k.LostMessages, k.Lost)
	}
	p.Line("No replay can bring them back: enqueue them again, under the same ids.")
}

func (p *Page) missing(name string, c admin.ConsumerAccount) {
	p.Gap()
	p.Line("Consumer %s is missing:", name)
	if p.placed(c.MissingMessages, c.Missing); len(c.Replays) > 0 {
		p.Line("To apply them:")
	}
	for _, r := range c.Replays {
		p.Line("  %s", r.Command)
	}
}

func (p *Page) shards(s admin.ShardsAccount) {
	if s.Untaken > 0 {
		p.Gap()
		p.Line("No shard of consumer %s took:", s.Consumer)
		p.placed(s.UntakenMessages, s.Untaken)
		p.Line("Give every shard the same map, and replay those offsets in the shards that the messages belong to.")
	}
	if s.Repeated > 0 {
		p.Gap()
		p.Line("Several shards of consumer %s applied:", s.Consumer)
		p.placed(s.RepeatedMessages, s.Repeated)
		p.Line("`postroom trace ID` names the shards. Undo the effect in those that the message does not belong to.")
	}
}

func (p *Page) placed(messages []admin.PlacedMessage, total int64) {
	for _, m := range messages[:min(len(messages), shownItems)] {
		p.Line("  %s (partition %d, offset %d)", cmp.Or(m.ID, "a message that Kafka no longer has"), m.Partition, m.Offset)
	}
	p.rest(total)
}

func (p *Page) rest(total int64) {
	if total > shownItems {
		p.Line("  and %d more; --json lists the first 1000", total-shownItems)
	}
}
