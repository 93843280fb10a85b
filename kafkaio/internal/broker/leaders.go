package broker

import (
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
)

// A view is the metadata that one broker gave.
type view struct {
	from string
	*Metadata
}

// dropped reports whether other shows that the cluster has fenced v's broker, which v does not know yet.
func (v view) dropped(other view) bool {
	return slices.Contains(v.addrs(), v.from) && !slices.Contains(other.addrs(), v.from)
}

// reconcile returns the later of what two brokers say. It reuses their memory.
func reconcile(a, b view) view {
	if a.dropped(b) {
		a, b = b, a
	}
	stale := b.dropped(a)
	for name, ours := range a.Topics {
		switch theirs := b.Topics[name]; {
		case theirs.Err != nil:
		case ours.Err == nil && sameTopic(ours.ID, theirs.ID):
			ours.Partitions = laterLeaders(ours.Partitions, theirs.Partitions)
			a.Topics[name] = ours
		case stale:
		case ours.Err != nil:
			a.Topics[name] = theirs
		default: // the topic has just been made again, and ids have no order
			a.Topics[name] = TopicMetadata{Err: kafka.LeaderNotAvailable}
		}
	}
	return a
}

func sameTopic(a, b TopicID) bool { return a == b || a == TopicID{} || b == TopicID{} }

// laterLeaders returns a, with those partitions of b that it lacks or that have a later leader.
func laterLeaders(a, b []PartitionMetadata) []PartitionMetadata {
	later := slices.Clone(a)
	for i, p := range b {
		if i >= len(a) {
			later = append(later, p)
		} else if a[i].LeaderEpoch >= 0 && p.LeaderEpoch > a[i].LeaderEpoch {
			later[i] = p
		}
	}
	return later
}

const (
	// overruleAfter is how long the brokers must agree on an older leader before they are believed. Epochs do go back
	// when a whole cluster is restored, or a topic without an id is made again.
	overruleAfter = 30 * time.Second
	// rememberFor is how long a topic that nobody asks about is remembered.
	rememberFor = time.Hour
)

// A leaderMemory has the latest leaders that were seen, by topic (KIP-320).
type leaderMemory map[string]rememberedTopic

type rememberedTopic struct {
	TopicMetadata
	askedAt time.Time
	// disputedSince is since when confirmed metadata has been older, or zero.
	disputedSince time.Time
}

// advance replaces the leaders in md that are older than those remembered, and remembers the result.
// Metadata is confirmed if two brokers gave it, or the only one.
func (m leaderMemory) advance(md *Metadata, confirmed bool, now time.Time) {
	maps.DeleteFunc(m, func(_ string, t rememberedTopic) bool { return now.Sub(t.askedAt) > rememberFor })
	for name, t := range md.Topics {
		if t.Err != nil {
			if t.Missing() && confirmed {
				delete(m, name)
			}
			continue
		}
		old, since := m[name], time.Time{}
		if later := laterLeaders(t.Partitions, old.Partitions); sameTopic(t.ID, old.ID) && !slices.Equal(later, t.Partitions) {
			if since = old.disputedSince; confirmed && since.IsZero() {
				since = now
			}
			if confirmed && now.Sub(since) >= overruleAfter {
				since = time.Time{}
			} else {
				t.Partitions = later
			}
		}
		md.Topics[name], m[name] = t, rememberedTopic{t, now, since}
	}
}
