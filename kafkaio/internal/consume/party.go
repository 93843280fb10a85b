package consume

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A member names its party in the client id of its connections to the coordinator. Kafka shows that to all members,
// whoever leads, and it is in no other client's way. User data in an assignment would shut out KIP-848 members.
var partyInClientID = regexp.MustCompile(`~party=([\w.:-]{1,200})~rank=([\w.:-]{0,200})$`)

func clientIDOf(base string, party transport.Party) string {
	if party.ID == "" {
		return base
	}
	return base + "~party=" + party.ID + "~rank=" + party.Rank
}

// partyOf returns the zero party for another client, or a member that names none.
func partyOf(clientID string) transport.Party {
	if found := partyInClientID.FindStringSubmatch(clientID); found != nil {
		return transport.Party{ID: found[1], Rank: found[2]}
	}
	return transport.Party{}
}

// instanceOf returns the instance id that Kafka sees. A static member takes over its predecessor's partitions without
// a rebalance, so a stranger whose replicas have the same names must not pass for one.
func instanceOf(instanceID string, party transport.Party) string {
	if instanceID == "" || party.ID == "" {
		return instanceID
	}
	return fmt.Sprintf("%s.%08x", instanceID, crc32.ChecksumIEEE([]byte(party.ID)))
}

// A groupMember is any member of the group, as far as the coordinator tells.
type groupMember struct {
	id, host string
	party    transport.Party
	subscription
	assigned []broker.TopicPartition
}

// bySeniority returns the members' parties, the senior first.
func bySeniority(members []groupMember) []transport.Party {
	var all, parties []transport.Party
	for _, m := range members {
		all = append(all, m.party)
	}
	slices.SortFunc(all, func(a, b transport.Party) int {
		return cmp.Or(strings.Compare(a.Rank, b.Rank), strings.Compare(a.ID, b.ID))
	})
	for _, p := range all {
		if p.ID != "" && seniority(parties, p) < 0 {
			parties = append(parties, p)
		}
	}
	return parties
}

func seniority(parties []transport.Party, of transport.Party) int {
	return slices.IndexFunc(parties, func(p transport.Party) bool { return p.ID == of.ID })
}

// A rivalry is another party that wants a topic of ours.
type rivalry struct {
	transport.Rival
	topic string
	// split means that the junior of the two has some of the topic's partitions.
	split bool
}

// rivalries returns one for each such party, the senior first.
func rivalries(members []groupMember, ours transport.Party, topics []string) (found []rivalry) {
	parties := bySeniority(members)
	us := seniority(parties, ours)
	for them, party := range parties {
		if us < 0 || them == us {
			continue
		}
		r, contested := rivalry{Rival: transport.Rival{Party: party, Senior: them < us}}, map[string]bool{}
		for _, m := range members {
			for _, topic := range m.topics {
				if m.party.ID == party.ID && slices.Contains(topics, topic) {
					contested[topic] = true
					r.topic, r.Host = min(cmp.Or(r.topic, topic), topic), min(cmp.Or(r.Host, m.host), m.host)
				}
			}
		}
		r.split = slices.ContainsFunc(members, func(m groupMember) bool {
			return m.party.ID == parties[max(us, them)].ID &&
				slices.ContainsFunc(m.assigned, func(tp broker.TopicPartition) bool { return contested[tp.Topic] })
		})
		if len(contested) > 0 {
			found = append(found, r)
		}
	}
	return found
}

func (r rivalry) fault(group string) error {
	outcome := "it came later, and gets none of the partitions"
	switch {
	case r.split:
		outcome = "the group's leader does not tell the two apart, so each misses the messages that the other gets"
	case r.Senior:
		outcome = "it came first, so this consumer gets none of the partitions"
	}
	return errors.New("another consumer or database (" + r.ID + ", at " + r.Host + ") reads topic " + r.topic + " in group " + group +
		"; " + outcome + "; stop the one that does not belong there, or give it a group of its own")
}
