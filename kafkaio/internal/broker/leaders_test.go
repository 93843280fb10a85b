package broker

import (
	"reflect"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
)

func ledBy(id byte, leader string, epoch int32) TopicMetadata {
	return TopicMetadata{ID: TopicID{id}, Partitions: []PartitionMetadata{{Leader: leader, LeaderEpoch: epoch}}}
}

func viewOf(from string, t TopicMetadata, brokers ...string) view {
	v := view{from, &Metadata{Brokers: map[int32]string{}, Topics: map[string]TopicMetadata{"t": t}}}
	for i, addr := range brokers {
		v.Brokers[int32(i)] = addr
	}
	return v
}

var missing = TopicMetadata{Err: kafka.UnknownTopicOrPartition}

func TestBrokersThatDisagree(t *testing.T) {
	t.Parallel()
	grown := ledBy(1, "a", 4)
	grown.Partitions = append(grown.Partitions, PartitionMetadata{Leader: "b"})
	for name, c := range map[string]struct {
		a, b, want TopicMetadata
		aIsCutOff  bool
	}{
		"a later leader":            {a: ledBy(1, "a", 4), b: ledBy(1, "b", 5), want: ledBy(1, "b", 5)},
		"more partitions":           {a: ledBy(1, "a", 4), b: grown, want: grown},
		"just created":              {a: missing, b: ledBy(1, "b", 0), want: ledBy(1, "b", 0)},
		"just made again":           {a: ledBy(1, "a", 4), b: ledBy(2, "b", 0), want: TopicMetadata{Err: kafka.LeaderNotAvailable}},
		"cut off, and replaced":     {ledBy(1, "a", 4), ledBy(1, "b", 5), ledBy(1, "b", 5), true},
		"cut off, and leaderless":   {ledBy(1, "a", 4), ledBy(1, "", 5), ledBy(1, "", 5), true},
		"cut off, without epochs":   {ledBy(0, "a", -1), ledBy(0, "b", -1), ledBy(0, "b", -1), true},
		"cut off, and made again":   {ledBy(1, "a", 4), ledBy(2, "b", 0), ledBy(2, "b", 0), true},
		"cut off, and topic is new": {missing, ledBy(2, "b", 0), ledBy(2, "b", 0), true},
		"cut off, and topic gone":   {ledBy(1, "a", 4), missing, missing, true},
	} {
		for _, swapped := range []bool{false, true} {
			a, b := viewOf("a", c.a, "a", "b"), viewOf("b", c.b, "a", "b")
			if c.aIsCutOff {
				b = viewOf("b", c.b, "b")
			}
			if swapped {
				a, b = b, a
			}
			if got := reconcile(a, b); !reflect.DeepEqual(got.Topics["t"], c.want) || c.aIsCutOff && got.from != "b" {
				t.Errorf("%s, swapped %t: got %v from %s, want %v", name, swapped, got.Topics["t"], got.from, c.want)
			}
		}
	}
}

func TestLeaderEpochDoesNotGoBack(t *testing.T) {
	t.Parallel()
	memory, now := leaderMemory{}, time.Now()
	old, later := ledBy(1, "a", 4), ledBy(1, "b", 5)
	for i, step := range []struct {
		after      time.Duration
		confirmed  bool
		said, want TopicMetadata
	}{
		{0, true, later, later},
		{0, false, old, later},
		{10 * overruleAfter, false, old, later}, // one broker's word is never enough
		{0, false, missing, missing},
		{0, true, old, later},
		{overruleAfter / 2, true, later, later},
		{overruleAfter / 2, true, old, later},
		{overruleAfter, true, old, old}, // the cluster was restored
		{0, false, ledBy(2, "c", 0), ledBy(2, "c", 0)},
	} {
		now = now.Add(step.after)
		v := viewOf("a", step.said)
		if memory.advance(v.Metadata, step.confirmed, now); !reflect.DeepEqual(v.Topics["t"], step.want) {
			t.Fatalf("step %d gives %v, want %v", i, v.Topics["t"], step.want)
		}
	}
	if memory.advance(&Metadata{}, true, now.Add(2*rememberFor)); len(memory) > 0 {
		t.Error("a topic that nobody asks about is remembered")
	}
}
