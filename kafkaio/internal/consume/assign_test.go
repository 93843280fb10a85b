package consume

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

func FuzzGroupMetadata(f *testing.F) {
	f.Add(must(encodeSubscription([]string{"a", "b"})))
	f.Add(must(encodeAssignment([]broker.TopicPartition{{Topic: "a"}, {Topic: "a", Number: 2}, {Topic: "b", Number: 1}})))
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"a"}, UserData: []byte("x"), Generation: 4}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if topics, err := decodeSubscription(data); err == nil {
			if again, err := decodeSubscription(must(encodeSubscription(topics))); err != nil || !slices.Equal(again, topics) {
				t.Fatalf("%q came back as %q, %v", topics, again, err)
			}
		}
		if partitions, _, err := decodeAssignment(data); err == nil {
			if again, setsStarts, err := decodeAssignment(must(encodeAssignment(partitions))); err != nil || !setsStarts || !slices.Equal(again, partitions) {
				t.Fatalf("%v came back as %v, %v", partitions, again, err)
			}
		}
	})
}

func TestDistribute_SpreadsSmallTopicsAndHeedsSubscriptions(t *testing.T) {
	got := distribute(
		map[string][]string{"m1": {"a", "b", "missing"}, "m2": {"a", "b", "c"}, "m3": nil},
		map[string]int{"a": 1, "b": 1, "c": 2},
	)
	if want := "map[m1:[a/0] m2:[b/0 c/0 c/1] m3:[]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func must(encoded []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return encoded
}

func TestGroupMetadata_IsWhatOtherClientsWrite(t *testing.T) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"a", "b"}}
	if got, want := must(encodeSubscription(subscription.Topics)), subscription.AppendTo(nil); !bytes.Equal(got, want) {
		t.Errorf("the subscription is %x, want %x", got, want)
	}
	assignment := kmsg.ConsumerMemberAssignment{UserData: []byte("postroom:pins")}
	if got, want := must(encodeAssignment(nil)), assignment.AppendTo(nil); !bytes.Equal(got, want) {
		t.Errorf("the empty assignment is %x, want %x", got, want)
	}
	assignment.Topics = []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: []int32{0, 1}}, {Topic: "b", Partitions: []int32{0}}}
	partitions := slices.Concat(broker.PartitionsOf("a", 2), broker.PartitionsOf("b", 1))
	if got, want := must(encodeAssignment(partitions)), assignment.AppendTo(nil); !bytes.Equal(got, want) {
		t.Errorf("the assignment is %x, want %x", got, want)
	}
}

func TestGroupMetadata_WrongLengthIsAnError(t *testing.T) {
	data := []byte{0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 1, 'a'}
	if topics, err := decodeSubscription(data); err == nil {
		t.Errorf("the subscription has %d topics", len(topics))
	}
	if partitions, _, err := decodeAssignment(data); err == nil {
		t.Errorf("the assignment has %d partitions", len(partitions))
	}
}
