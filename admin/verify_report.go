package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/admin/internal/account"
	"github.com/postroom/postroom/internal/wire/text"
)

func (v *verifier) report() Verification {
	t := v.tally
	r := Verification{
		Topic: v.Topic, From: v.From, To: v.To, Outbox: OutboxAccount{Databases: []string{}}, Consumers: []ConsumerAccount{}, Unchecked: []Finding{},
		Kafka: KafkaAccount{
			Acknowledged: t.Acknowledged, Present: t.Present, Lost: t.Lost, Expired: t.Expired, Compacted: t.Compacted, Replaced: t.Replaced, Unread: t.Unread,
			Records: t.Records, Duplicates: t.Duplicates, Foreign: t.Foreign, Unrecorded: t.Unrecorded,
			LostRanges:   convert(t.LostRanges, func(r account.Range) OffsetRange { return OffsetRange(r) }),
			LostMessages: convert(t.LostMessages, placed),
		},
	}
	for _, d := range v.databases {
		v.reportDatabase(&r, d)
	}
	v.reportKafka(&r)
	for _, c := range v.consumers {
		v.reportConsumer(&r, c)
	}
	r.Shards = convert(v.shards, (*verifiedShards).report)
	if len(v.consumers) == 0 {
		r.unchecked("no_consumer", "", "Give the consumers' databases too.", "None of the databases that answered has a consumer of the topic, so no effect was checked.")
	}
	r.conclude()
	return r
}

func placed(m account.Message) PlacedMessage { return PlacedMessage{m.ID, m.Partition, m.Offset} }

func (r *Verification) unchecked(check, name, fix, format string, args ...any) {
	r.Unchecked = append(r.Unchecked, Finding{Check: check, Level: Skipped, Name: name, Text: fmt.Sprintf(format, args...), Fix: fix})
}

// uncheckedCount is for n things, if there are any. format takes them, with their noun, first.
func (r *Verification) uncheckedCount(n int64, noun, check, name, fix, format string, args ...any) {
	if n > 0 {
		r.unchecked(check, name, fix, format, append([]any{plural(n, noun)}, args...)...)
	}
}

const verifyAgain = "Mend that, and verify again."

func (v *verifier) reportDatabase(r *Verification, d *verifiedDatabase) {
	if d.err != nil {
		r.unchecked("database", d.name, verifyAgain, "Database %s is not accounted for: %v", d.name, d.err)
	}
	if !d.publishes() {
		return
	}
	r.Outbox.Databases = append(r.Outbox.Databases, d.name)
	r.Outbox.Waiting += d.Enqueued + d.Held
	r.Outbox.Discarded += d.Discarded
	if since := d.RecordedSince; since != nil && !since.Before(v.From) {
		r.unchecked("acks_expired", d.name, "Verify from a later time, or raise the relay's --keep-acks.",
			"Database %s has acknowledgements only since %s, so an earlier loss in Kafka would not show.", d.name, since.UTC().Format(time.RFC3339))
	}
	if d.Unrecorded {
		r.unchecked("old_relay", d.name, "Upgrade every relay.",
			"A relay of the previous release published from database %s. It records no acknowledgements, so a loss of its records would not show.", d.name)
	}
	if d.history.Unadopted != "" && d.history.LastPulse.Before(v.To) {
		r.unchecked("history", d.name, fmt.Sprintf("Run `%s` to see the choices.", d.history.Command("adopt")),
			"Database %s is not adopted, and knows of nothing after %s.", d.name, d.history.LastPulse.UTC().Format(time.RFC3339))
	}
	for _, l := range d.history.Losses {
		if l.RestorePoint.Before(v.To) && l.DetectedAt.After(v.From) {
			r.unchecked("history", d.name, "Compare that time with your own records.",
				"Database %s may have lost its commits between %s and %s, and with them messages and acknowledgements.",
				d.name, l.RestorePoint.UTC().Format(time.RFC3339), l.DetectedAt.UTC().Format(time.RFC3339))
		}
	}
}

func (v *verifier) reportKafka(r *Verification) {
	const sooner = "Verify sooner after publishing, as a schedule does."
	k := r.Kafka
	if len(r.Outbox.Databases) == 0 {
		r.unchecked("no_publisher", "", "Give the publisher's database too.", "None of the databases that answered publishes to the topic, so a loss in Kafka would not show.")
	} else {
		r.uncheckedCount(k.Unrecorded, "message", "unrecorded", "", "If another service publishes to the topic, give its database too.",
			"No database has an acknowledgement for %s that a relay wrote, so a loss of others like them would not show.")
	}
	for _, partition := range slices.Sorted(maps.Keys(v.unreadable)) {
		r.unchecked("kafka", "", verifyAgain, "Partition %d was not read to its end: %v", partition, v.unreadable[partition])
	}
	if len(v.unreadable) >= maxUnreadable {
		r.unchecked("kafka", "", verifyAgain, "After those failures, no partition was read any further.")
	}
	r.uncheckedCount(k.Unread, "acknowledged record", "unread", "", "Verify again. If that lasts, the brokers do not give offsets.", "%s could not be looked for.")
	r.uncheckedCount(k.Expired, "record", "expired", "", sooner, "The topic's retention has removed %s, so it is not known what consumers did with them.")
	r.uncheckedCount(k.Replaced, "record", "replaced", "", "Verify from when the topic was made.",
		"%s went to an earlier topic of this name, or to another cluster.")
	if v.topic.CleanupPolicy == "" {
		r.uncheckedCount(k.Compacted, "record", "compacted", "", "Allow DescribeConfigs on the topic.",
			"Kafka lacks %s between others, and the topic's settings do not show whether it is compacted.")
	} else {
		r.uncheckedCount(k.Compacted, "record", "compacted", "", sooner, "Compaction has removed %s, so it is not known what consumers did with them.")
	}
}

func (v *verifier) reportConsumer(r *Verification, c *verifiedConsumer) {
	n := c.Counts
	a := ConsumerAccount{
		Database: c.db.name, Name: c.name, Applied: n[account.Applied], Parked: n[account.Parked], Discarded: n[account.Discarded],
		Ignored: n[account.Ignored], BeforeStart: n[account.BeforeStart], Pending: n[account.Pending], Missing: n[account.Missing], Purged: n[account.Purged],
		Unknown: n[account.Unchecked] + n[account.Unplaced] + n[account.Unidentified] + n[account.Reused] + n[account.Expired],
		Shard:   c.shard.Name, OtherShards: n[account.OtherShard],
		MissingMessages: convert(c.Missed, placed), Replays: []Mend{},
	}
	slices.SortStableFunc(c.Replays, func(a, b account.Range) int { return a.Partition - b.Partition })
	for _, span := range c.Replays {
		words := fmt.Sprintf("replay start %s --topic %s --partition %d --from-offset %d --to-offset %d --why 'verify found messages missing'",
			text.Quote(c.name), v.Topic, span.Partition, span.From, span.To)
		if len(v.databases) > 1 {
			words += " --database " + text.Quote(c.db.name)
		}
		a.Replays = append(a.Replays, Mend{OffsetRange(span), c.db.history.Command(words)})
	}
	r.Consumers = append(r.Consumers, a)

	r.uncheckedCount(n[account.Unchecked], "message", "database", c.name, verifyAgain, "%s could not be looked up for consumer %s: %v", c.name, c.err)
	r.uncheckedCount(a.Purged, "message", "purged", c.name, "Verify within the consumer's Retention.",
		"Consumer %[2]s has no claim for %[1]s, and has purged its claims of that age.", c.name)
	r.uncheckedCount(n[account.Unplaced], "message", "no_position", c.name, "If it has read them, they are missing, and a replay would apply them.",
		"Consumer %[2]s has no claim for %[1]s, and no position that shows whether it has read them. It stores positions only under Run, since this release.", c.name)
	r.uncheckedCount(n[account.Unidentified], "message", "unidentified", c.name, "Have the headers message_id and ce_type carry the id and type that the consumer uses.",
		"Consumer %[2]s has no claim for %[1]s, and its extractor may give them other ids or types.", c.name)
	r.uncheckedCount(n[account.Reused], "message", "id_reused", c.name, "Give each message an id of its own.",
		"For the ids of %s, consumer %s has claims that were made for another topic, key or type.", c.name)
}

func (r *Verification) conclude() {
	var faults []string
	if r.Kafka.Lost > 0 {
		faults = append(faults, fmt.Sprintf("Kafka has lost %s.", plural(r.Kafka.Lost, "acknowledged record")))
	}
	var parked, pending int64
	for _, c := range r.Consumers {
		if parked, pending = parked+c.Parked, pending+c.Pending; c.Missing > 0 {
			name := c.Name
			if c.Shard != "" {
				name += " of shard " + c.Shard
			}
			faults = append(faults, fmt.Sprintf("Consumer %s is missing %s.", name, plural(c.Missing, "message")))
		}
	}
	for _, s := range r.Shards {
		faults = append(faults, s.faults()...)
	}
	switch {
	case len(faults) > 0:
		r.Verdict, r.Summary = Unaccounted, strings.Join(faults, " ")
	case len(r.Unchecked) > 0:
		r.Verdict, r.Summary = Incomplete, "Nothing was found missing, but not everything could be checked."
	case r.Kafka.Records == 0:
		r.Verdict, r.Summary = Accounted, "Nothing was published in that time."
	default:
		r.Verdict, r.Summary = Accounted, fmt.Sprintf("Nothing is missing of %s.", plural(r.Kafka.Records-r.Kafka.Duplicates, "message"))
	}
	for _, s := range r.Shards {
		r.Summary += s.caveat()
	}
	if r.Outbox.Waiting+pending+parked > 0 {
		r.Summary += fmt.Sprintf(" Yet to take effect: %d unpublished, %d not reached, %d parked.", r.Outbox.Waiting, pending, parked)
	}
}
