package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/kafkaio"
)

// maxTopicsChecked is how many of the topics that the database knows of are checked.
const maxTopicsChecked = 1000

const keysMove = "Keys move to other partitions. An inbox's Run keeps their order, if it and the relay are of this release. " +
	"Check what any other consumer took around then; for those, pause the topic and wait for no lag first."

func (d *doctor) gatherTopics(tx *session.Tx) error {
	published, err := relayadmin.TopicsInUse(tx, maxTopicsChecked)
	if err != nil {
		return err
	}
	consumed, err := inboxadmin.TopicsInUse(tx, maxTopicsChecked)
	if err != nil {
		return err
	}
	known := slices.Compact(slices.Sorted(slices.Values(append(published, consumed...))))
	d.Topics = slices.Concat(d.Topics, known[:min(len(known), maxTopicsChecked)])
	if d.sizes, err = relayadmin.TopicSizes(tx); err != nil {
		return err
	}
	for _, t := range d.sizes {
		if t.ChangedAt != nil {
			d.add("partitions", Warning, t.Topic, keysMove, "Topic %s went from %d to %d partitions, as a relay saw at %s.",
				t.Topic, t.Previous, t.Partitions, t.ChangedAt.Format(time.RFC3339))
		}
	}
	d.retentions, err = inboxadmin.Retentions(tx)
	return err
}

func (d *doctor) checkKafka() {
	if d.kafka == nil {
		d.add("brokers", Skipped, "", "Give --brokers.", "Without Kafka, brokers, topics, replication and retention are not checked.")
		return
	}
	ctx, cancel := context.WithTimeout(d.ctx, time.Minute)
	defer cancel()
	brokers, err := d.brokers(ctx)
	if err != nil {
		d.add("brokers", Fault, "", "Check the addresses, TLS and SASL, and that the brokers are up.", "Kafka does not answer: %v", err)
		return
	}
	from := len(d.findings)
	for _, b := range brokers {
		if b.Err != nil {
			d.add("brokers", Fault, b.Addr, "Start it, or set its advertised.listeners to an address that clients can reach.",
				"Broker %d does not answer at %s, the address that it advertises: %v", b.ID, b.Addr, b.Err)
		}
	}
	d.passed(from, "brokers", "Kafka answers, with %s.", plural(int64(len(brokers)), "broker"))

	// A topic that was once used may have been retired, so it is checked only if it exists.
	inUse, names := d.Topics, slices.Clone(d.Topics)
	for _, t := range d.sizes {
		names = append(names, t.Topic)
	}
	for _, r := range d.retentions {
		names = append(names, r.Topic)
	}
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return checkTopic(name) != nil })
	if len(names) == 0 {
		d.add("topics", Skipped, "", "Name some with --topic.", "No topic is known yet.")
		return
	}
	topics, err := d.kafka.Topics(ctx, names...)
	if err != nil {
		d.add("topics", Fault, "", "Run doctor again; if this stays, read the brokers' logs.", "Kafka did not describe the topics: %v", err)
		return
	}
	from = len(d.findings)
	for _, t := range topics {
		switch {
		case !t.Exists && t.Err != nil:
			d.add("topics", Fault, t.Name, "Give this Kafka user the Describe permission on the topic.", "Topic %s cannot be seen: %v", t.Name, t.Err)
		case !t.Exists && slices.Contains(inUse, t.Name):
			d.add("topics", Fault, t.Name, fmt.Sprintf("Create it:\nkafka-topics.sh --bootstrap-server %s --create --topic %s", brokers[0].Addr, t.Name),
				"Topic %s does not exist.", t.Name)
		case t.Exists:
			d.checkTopic(t)
		}
	}
	d.passed(from, "topics", "Replication, partition counts and retention are sound for %s.", plural(int64(len(topics)), "topic"))
}

// brokers spares most of a fleet's outboxes the wait for a Kafka that is down.
func (d *doctor) brokers(ctx context.Context) ([]kafkaio.Broker, error) {
	if err := d.brokersDown.recent(); err != nil {
		return nil, err
	}
	brokers, err := d.kafka.Brokers(ctx)
	if err != nil && d.ctx.Err() == nil {
		d.brokersDown.remember(err)
	}
	return brokers, err
}

func (d *doctor) checkTopic(t kafkaio.Topic) {
	for _, size := range d.sizes {
		if size.Topic == t.Name && size.Partitions != t.Partitions {
			d.add("partitions", Warning, t.Name, keysMove, "Topic %s has %d partitions, and had %d when a relay last looked.", t.Name, t.Partitions, size.Partitions)
		}
	}
	if t.Leaderless > 0 {
		d.add("replication", Fault, t.Name, "Start the brokers that hold their replicas.", "Topic %s has %s without a leader.", t.Name, plural(int64(t.Leaderless), "partition"))
	}
	if t.Err != nil {
		d.add("replication", Skipped, t.Name, "Give this Kafka user the DescribeConfigs permission on the topic.", "The settings of topic %s cannot be read: %v", t.Name, t.Err)
		return
	}
	if t.UncleanElection {
		d.add("replication", Fault, t.Name, "Set unclean.leader.election.enable=false.", "Topic %s may elect a leader that lacks acknowledged records, which loses them.", t.Name)
	}
	switch {
	case t.InSync < min(t.MinInSync, t.Replication):
		d.add("replication", Fault, t.Name, "Start the brokers that are down, and let them catch up.",
			"A partition of topic %s has %d in-sync replicas and needs %d, so it takes no writes.", t.Name, t.InSync, t.MinInSync)
	case t.Replication < 3 || t.MinInSync < 2:
		d.add("replication", Warning, t.Name, "Use a replication factor of 3 and min.insync.replicas=2.",
			"Topic %s has a replication factor of %d and min.insync.replicas=%d, so losing one broker can lose records or stop writes.", t.Name, t.Replication, t.MinInSync)
	case t.MinInSync >= t.Replication:
		d.add("replication", Warning, t.Name, "Set min.insync.replicas to one below the replication factor.",
			"Topic %s needs %d in-sync replicas of its %d, so restarting one broker stops writes.", t.Name, t.MinInSync, t.Replication)
	}
	for _, r := range d.retentions {
		if r.Topic != t.Name || t.Retention >= 0 && r.Seconds >= t.Retention.Seconds() {
			continue
		}
		kept := "ever"
		if t.Retention >= 0 {
			kept = days(t.Retention)
		}
		d.add("retention", Warning, r.Consumer, "Make the inbox's Retention at least the topic's, or shorten the topic's retention.ms.",
			"Consumer %s remembers messages for %s, and topic %s keeps them for %s. An older one that is read again needs a person.",
			r.Consumer, days(seconds(r.Seconds)), t.Name, kept)
	}
}

func days(d time.Duration) string {
	const day = 24 * time.Hour
	if d < day || d%day != 0 {
		return d.String()
	}
	return plural(int64(d/day), "day")
}
