package consume

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

func must(encoded []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return encoded
}

func FuzzGroupMetadata(f *testing.F) {
	f.Add(must(subscription{topics: []string{"a", "b"}, owned: broker.PartitionsOf("a", 2), generation: 3}.encode()))
	f.Add(must(encodeAssignment([]broker.TopicPartition{{Topic: "a"}, {Topic: "a", Number: 2}, {Topic: "b", Number: 1}})))
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"a"}, UserData: []byte("x"), Generation: 4}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := decodeSubscription(data); err == nil {
			if again, err := decodeSubscription(must(s.encode())); err != nil || !reflect.DeepEqual(again, s) {
				t.Fatalf("%v came back as %v, %v", s, again, err)
			}
		}
		if partitions, err := decodeAssignment(data); err == nil {
			if again, err := decodeAssignment(must(encodeAssignment(partitions))); err != nil || !slices.Equal(again, partitions) {
				t.Fatalf("%v came back as %v, %v", partitions, again, err)
			}
		}
	})
}

func TestGroupMetadata_IsWhatOtherClientsWrite(t *testing.T) {
	ours := subscription{topics: []string{"a", "b"}, owned: broker.PartitionsOf("a", 2), generation: 7}
	theirs := kmsg.ConsumerMemberMetadata{Version: 2, Topics: ours.topics, Generation: 7,
		OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: []int32{0, 1}}}}
	if got, want := must(ours.encode()), theirs.AppendTo(nil); !bytes.Equal(got, want) {
		t.Errorf("the subscription is %x, want %x", got, want)
	}
	var assignment kmsg.ConsumerMemberAssignment // with no user data, which would shut out KIP-848 members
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
	if s, err := decodeSubscription(data); err == nil {
		t.Errorf("the subscription has %d topics", len(s.topics))
	}
	if partitions, err := decodeAssignment(data); err == nil {
		t.Errorf("the assignment has %d partitions", len(partitions))
	}
}

func memberOf(id, party, rank string, topics ...string) groupMember {
	return groupMember{id: id, host: "/" + id, party: transport.Party{ID: party, Rank: rank}, subscription: subscription{topics: topics}}
}

func TestDistribute(t *testing.T) {
	owning := func(m groupMember, generation int32, count int) groupMember {
		m.owned, m.generation = broker.PartitionsOf("c", count), generation
		return m
	}
	for want, members := range map[string][]groupMember{
		"map[m1:[a/0 b/0] m2:[c/0 c/1] m3:[]]": {memberOf("m1", "", "", "a", "b", "missing"), memberOf("m2", "", "", "a", "b", "c"), memberOf("m3", "", "")},
		// The junior party keeps a topic that only it wants, and a member without a party counts as senior.
		"map[junior:[a/0] other:[c/0] senior:[c/1]]": {memberOf("junior", "j", "2", "a", "c"), memberOf("senior", "s", "1", "c"), memberOf("other", "", "", "c")},
		// A party has its best member's rank.
		"map[j:[] s1:[c/0] s2:[c/1]]": {memberOf("j", "j", "2", "c"), memberOf("s1", "s", "3", "c"), memberOf("s2", "s", "1", "c")},
		// The senior waits for the junior to drain.
		"map[junior:[] senior:[c/1]]": {owning(memberOf("junior", "j", "2", "c"), 1, 1), memberOf("senior", "s", "1", "c")},
		"map[new:[c/0] stale:[c/1]]":  {owning(memberOf("stale", "", "", "c"), 1, 2), owning(memberOf("new", "", "", "c"), 2, 1)},
	} {
		if got := distribute(members, map[string]int{"a": 1, "b": 1, "c": 2}); fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestKeyOrder_AssignmentsAreEvenStickyAndNeverOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for range 100 {
		counts, total := map[string]int{}, 0
		for i := range 1 + random.IntN(4) {
			counts[fmt.Sprint("t", i)] = 1 + random.IntN(20)
			total += counts[fmt.Sprint("t", i)]
		}
		var members []groupMember
		for step := range 12 {
			added := len(members) < 2 || random.IntN(3) > 0
			if added {
				members = append(members, memberOf(fmt.Sprint(random.Int(), step), "", "", slices.Collect(maps.Keys(counts))...))
			} else {
				at := random.IntN(len(members))
				members = slices.Delete(members, at, at+1)
			}
			var revoked [2]int
			for round := range revoked {
				owner := map[broker.TopicPartition]string{}
				for _, m := range members {
					for _, tp := range m.owned {
						owner[tp] = m.id
					}
				}
				revoked[round] = len(owner)
				shares := distribute(members, counts)
				for i, m := range members {
					for _, tp := range shares[m.id] {
						if owner[tp] == m.id {
							revoked[round]--
						} else if owner[tp] != "" {
							t.Fatalf("%s went to %s while %s had it", tp, m.id, owner[tp])
						}
						owner[tp] = m.id
					}
					members[i].owned = shares[m.id]
				}
			}
			sum, even := 0, total/len(members)
			for _, m := range members {
				if sum += len(m.owned); len(m.owned) < even || len(m.owned) > even+1 {
					t.Fatalf("one of %d members has %d of %d partitions", len(members), len(m.owned), total)
				}
			}
			if sum != total || revoked[1] > 0 || revoked[0] > even || !added && revoked[0] > 0 {
				t.Fatalf("%d of %d partitions are with %d members, and the two rounds revoked %v", sum, total, len(members), revoked)
			}
		}
	}
}

func TestNoSilence_RivalriesAreSeenFromBothSides(t *testing.T) {
	members := []groupMember{memberOf("prod", "p", "1", "a", "b"), memberOf("staging", "s", "2", "b"), memberOf("apart", "x", "0", "c"), memberOf("java", "", "", "b")}
	text := func(m groupMember) (all string) {
		for _, r := range rivalries(members, m.party, m.topics) {
			all += r.fault("g").Error()
		}
		return all
	}
	if !strings.Contains(text(members[0]), "(s, at /staging) reads topic b in group g; it came later") ||
		!strings.Contains(text(members[1]), "(p, at /prod) reads topic b in group g; it came first") || text(members[2])+text(members[3]) != "" {
		t.Errorf("the faults are %q, %q, %q and %q", text(members[0]), text(members[1]), text(members[2]), text(members[3]))
	}
	members[1].assigned = broker.PartitionsOf("b", 1)
	if !strings.Contains(text(members[0]), "each misses") || !strings.Contains(text(members[1]), "each misses") {
		t.Errorf("a split topic gives %q and %q", text(members[0]), text(members[1]))
	}

	found, w, at := rivalries(members, members[0].party, members[0].topics), rivalWatch{patience: 10 * time.Second}, time.Now()
	for i, step := range []struct {
		found   []rivalry
		lasting int
		changed bool
	}{{found, 0, false}, {found, 0, false}, {nil, 0, false}, {found, 0, false}, {found, 0, false}, {found, 1, true}, {found, 1, false}, {nil, 0, true}} {
		if lasting, changed := w.update(step.found, at.Add(time.Duration(i)*6*time.Second)); len(lasting) != step.lasting || changed != step.changed {
			t.Errorf("step %d gave %v, %v", i, lasting, changed)
		}
	}
}

func TestNoStall_JoinIsGivenUpOnlyWhenItsAnswerIsLost(t *testing.T) {
	for _, c := range []struct {
		as        membership
		heartbeat error
		want      bool
	}{
		{membership{joining: true, placed: true}, kafka.RebalanceInProgress, false},
		{membership{joining: true, placed: true}, kafka.IllegalGeneration, true},
		{membership{joining: true}, kafka.IllegalGeneration, false},
		{membership{joining: true}, errLeftOut, true},
		{membership{placed: true}, errLeftOut, false},
	} {
		var w joinWatch
		at := time.Now()
		if w.hopeless(c.as, c.heartbeat, at) || w.hopeless(c.as, c.heartbeat, at.Add(time.Second)) || w.hopeless(c.as, c.heartbeat, at.Add(lateAnswer)) != c.want {
			t.Errorf("%+v with the heartbeat %v is judged wrongly", c.as, c.heartbeat)
		}
	}
}
