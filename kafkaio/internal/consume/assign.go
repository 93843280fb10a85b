package consume

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// distribute returns each member's partitions, given each topic's count.
//
//   - A topic goes to the senior party that wants it, and to members that name no party.
//   - Shares are even over all topics together, and a partition moves only to make them so.
//   - A partition that is to move goes to nobody while its owner still has it. The owner finishes its work and
//     joins again, and the next assignment hands the partition on (KIP-429).
func distribute(members []groupMember, counts map[string]int) map[string][]broker.TopicPartition {
	members = slices.SortedFunc(slices.Values(members), func(a, b groupMember) int {
		return cmp.Or(cmp.Compare(b.generation, a.generation), strings.Compare(a.id, b.id))
	})
	// From here on, a member is its index.
	entitled := entitledMembers(members)
	owner := map[broker.TopicPartition]int{}
	for i, m := range slices.Backward(members) { // of two claims, that of the later generation stands
		for _, tp := range m.owned {
			owner[tp] = i
		}
	}

	target, load := map[broker.TopicPartition]int{}, make([]int, len(members))
	give := func(tp broker.TopicPartition, to int) { target[tp], load[to] = to, load[to]+1 }
	idlest := func(topic string) int {
		return slices.MinFunc(entitled[topic], func(a, b int) int { return load[a] - load[b] })
	}
	var kept, free []broker.TopicPartition
	for topic := range entitled {
		for _, tp := range broker.PartitionsOf(topic, counts[topic]) {
			if i, owned := owner[tp]; owned && slices.Contains(entitled[topic], i) {
				kept = append(kept, tp)
				give(tp, i)
			} else {
				free = append(free, tp)
			}
		}
	}
	// Both orders spread each topic, since one of them may have most of the traffic.
	slices.SortFunc(free, broker.TopicPartition.Compare)
	slices.SortFunc(kept, func(a, b broker.TopicPartition) int { return cmp.Or(cmp.Compare(b.Number, a.Number), a.Compare(b)) })
	for _, tp := range free {
		give(tp, idlest(tp.Topic))
	}
	all := slices.Concat(free, kept)
	movable := make([][]broker.TopicPartition, len(members)) // those that need no handover first
	for _, tp := range all {
		movable[target[tp]] = append(movable[target[tp]], tp)
	}
	// The busiest gives first, or a member could give a partition away and then be given another.
	for {
		from, at, least := -1, 0, make(map[string]int, len(entitled))
		for topic := range entitled {
			least[topic] = load[idlest(topic)]
		}
		for i, partitions := range movable {
			if from >= 0 && load[i] <= load[from] {
				continue
			}
			if n := slices.IndexFunc(partitions, func(tp broker.TopicPartition) bool { return least[tp.Topic] < load[i]-1 }); n >= 0 {
				from, at = i, n
			}
		}
		if from < 0 {
			break
		}
		tp := movable[from][at]
		to := idlest(tp.Topic)
		movable[from], movable[to] = slices.Delete(movable[from], at, at+1), slices.Insert(movable[to], 0, tp)
		load[from]--
		give(tp, to)
	}

	shares := make(map[string][]broker.TopicPartition, len(members))
	for _, m := range members {
		shares[m.id] = nil
	}
	slices.SortFunc(all, broker.TopicPartition.Compare)
	for _, tp := range all {
		if i, owned := owner[tp]; !owned || i == target[tp] {
			id := members[target[tp]].id
			shares[id] = append(shares[id], tp)
		}
	}
	return shares
}

// entitledMembers returns, for each topic, the indexes of the members that may have its partitions.
func entitledMembers(members []groupMember) map[string][]int {
	parties := bySeniority(members)
	entitled, senior := map[string][]int{}, map[string]string{}
	for _, party := range slices.Backward(parties) {
		for _, m := range members {
			if m.party.ID == party.ID {
				for _, topic := range m.topics {
					senior[topic] = party.ID
				}
			}
		}
	}
	for i, m := range members {
		for _, topic := range m.topics {
			if m.party.ID == "" || m.party.ID == senior[topic] {
				entitled[topic] = append(entitled[topic], i)
			}
		}
	}
	return entitled
}
