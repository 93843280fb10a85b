package consume

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// audit looks at the whole group, on every member, since its leader may be another client or not know that it leads.
// It finds rivals, and partitions that nobody reads.
func (m *member) audit(ctx context.Context) {
	rivals := rivalWatch{patience: m.cfg.SessionTimeout + m.cfg.RefreshInterval}
	orphans := orphanWatch{patience: m.cfg.RefreshInterval, pace: wait.Backoff{Min: rebalanceTimeout, Max: 20 * rebalanceTimeout}}
	for wait.Sleep(ctx, m.cfg.RefreshInterval) {
		as, md := m.membership(), m.fetcher.lastMetadata()
		if as.joining || md == nil {
			continue
		}
		m.checkCoordinator(md)
		members, stable, err := m.coordinator.describe(ctx)
		if err != nil || !stable { // the heartbeat reports an absent coordinator
			continue
		}
		if lasting, changed := rivals.update(rivalries(members, m.sub.Party, m.sub.Topics), time.Now()); changed {
			m.reportRivals(lasting)
		}
		if tp, due := orphans.update(as, members, md, m.sub.Topics, time.Now()); due && m.membership() == as {
			m.log.Info("no member of the group has this partition; asking for a rebalance", "topic", tp.Topic, "partition", tp.Number)
			m.requestRebalance(as)
		}
	}
}

// checkCoordinator gives up a coordinator that the cluster has dropped. Cut off from its controller, such a broker
// goes on answering heartbeats, and calls itself the coordinator, while the group lives on elsewhere.
func (m *member) checkCoordinator(md *broker.Metadata) {
	addr := m.coordinator.addr.Load()
	for _, live := range md.Brokers {
		if addr == nil || *addr == live {
			return
		}
	}
	m.coordinator.addr.CompareAndSwap(addr, nil)
}

func (m *member) reportRivals(lasting []rivalry) {
	var fault error
	var rivals []transport.Rival
	for _, r := range lasting {
		if rivals = append(rivals, r.Rival); fault == nil {
			fault = r.fault(m.coordinator.group)
		}
	}
	m.faults.set(part(rankRival, ""), fault)
	if m.sub.Rivals != nil {
		m.sub.Rivals(rivals)
	}
}

// A rivalWatch passes over rivalries that end by themselves: after its database restarts, a consumer's
// replicas change their party one by one, and one that was killed stays in the group for a session timeout.
type rivalWatch struct {
	patience time.Duration
	since    map[string]time.Time // by party
	lasting  []rivalry
}

func (w *rivalWatch) update(found []rivalry, now time.Time) (lasting []rivalry, changed bool) {
	since := make(map[string]time.Time, len(found))
	for _, r := range found {
		if since[r.ID] = w.since[r.ID]; since[r.ID].IsZero() {
			since[r.ID] = now
		}
		if now.Sub(since[r.ID]) > w.patience {
			lasting = append(lasting, r)
		}
	}
	changed = !slices.Equal(lasting, w.lasting)
	w.since, w.lasting = since, lasting
	return lasting, changed
}

// An orphanWatch says when to rebalance for a partition that no member has.
type orphanWatch struct {
	patience time.Duration
	// pace spaces out rebalances that do not help, as when the leader may not see the topic.
	pace      wait.Backoff
	notBefore time.Time

	seenAs membership
	since  time.Time
}

func (w *orphanWatch) update(as membership, members []groupMember, md *broker.Metadata, topics []string, now time.Time) (orphan broker.TopicPartition, due bool) {
	assigned, claimed := map[broker.TopicPartition]bool{}, map[broker.TopicPartition]bool{}
	for _, m := range members {
		for _, tp := range m.assigned {
			assigned[tp] = true
		}
		for _, tp := range m.owned {
			claimed[tp] = true
		}
	}
	patience := w.patience
	for _, topic := range topics {
		for _, tp := range broker.PartitionsOf(topic, len(md.Topics[topic].Partitions)) {
			if assigned[tp] {
				continue
			}
			if orphan = tp; claimed[tp] { // its last owner is draining it, and will start the rebalance
				patience = rebalanceTimeout
			}
		}
	}
	switch {
	case orphan.Topic == "":
		w.seenAs, w.notBefore = membership{}, time.Time{}
		w.pace.Reset()
	case w.seenAs != as:
		w.seenAs, w.since = as, now
	case now.Sub(w.since) >= patience && now.After(w.notBefore):
		w.notBefore, due = now.Add(w.pace.Next()), true
	}
	return orphan, due
}
