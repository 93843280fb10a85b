package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

const (
	// rebalanceTimeout is how long the group waits for members to give up their partitions.
	// It covers the 20 seconds that inbox.Source allows them.
	rebalanceTimeout = 30 * time.Second
	// leaveTimeout bounds the request to leave the group. If that fails, the partitions move after the session timeout.
	leaveTimeout = time.Second
)

// A member is one call of Consume.
//
// It speaks the classic group protocol itself because kafka.ConsumerGroup stops its heartbeats
// while partitions drain, takes any broken connection for a rebalance, asks brokers to create
// missing topics, and cannot be interrupted while it joins.
type member struct {
	cfg *Config
	// sub has the source's own topics too, sorted.
	sub  transport.Subscription
	work func(context.Context, transport.Assigned)

	pool        *broker.Pool
	coordinator *coordinator
	log         *slog.Logger
	faults      *faultReporter

	topics    *topicWatch
	offsets   *offsetFinder
	starter   *starter
	committer *committer
	fetcher   *fetcher
	held      *holdings

	stopping <-chan struct{}         // closed when Consume is to return
	fail     context.CancelCauseFunc // makes Consume return a fatal error
	rejoin   wait.Signal

	mu      sync.Mutex
	current membership
	// abandonJoin breaks the latest attempt to join.
	abandonJoin context.CancelCauseFunc
	// planned is nil except on the group's leader. It has the partition count that was shared out
	// for each topic of any member, zero for a missing one. It is replaced, never changed.
	planned map[string]int
}

// A membership is how the coordinator knows us.
type membership struct {
	id         string
	generation int32
	// joining lasts from a request to join until there is an assignment. The generation may be outdated meanwhile.
	joining bool
	// placed is false until a join succeeds, and again once the group has moved on without us.
	placed bool
}

// A fatal error is one that no further try can mend.
type fatal struct{ error }

func (m *member) run(ctx context.Context, decoding wait.Slots) error {
	// Heartbeats and commits go on while the workers drain, or the partitions would move too soon.
	background := newTasks(context.WithoutCancel(ctx))
	ctx, m.fail = context.WithCancelCause(ctx)
	defer m.fail(nil)
	m.stopping, m.rejoin, m.current = ctx.Done(), wait.NewSignal(), membership{generation: -1, joining: true}
	m.topics = newTopicWatch(m, background)
	m.offsets = newOffsetFinder(m, background)
	m.starter = newStarter(m, background)
	m.committer = newCommitter(m, background)
	m.fetcher = newFetcher(m, background, decoding)
	m.held = newHoldings(ctx, m.consume)

	background.start(m.heartbeat)
	background.start(func(draining context.Context) { m.rebalance(ctx, draining) })
	background.start(func(context.Context) { m.topics.watch(ctx) })
	background.start(func(context.Context) { m.audit(ctx) })
	<-ctx.Done()
	m.faults.stop()
	m.held.tasks.stop()
	background.stop()

	if id := m.current.id; id != "" && m.coordinator.instance == "" { // a static member's partitions wait for its successor
		m.leave(context.WithoutCancel(ctx), id, "")
	}
	err, _ := errors.AsType[fatal](context.Cause(ctx))
	return err.error
}

func (m *member) leave(ctx context.Context, id, instance string) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if err := m.coordinator.leave(ctx, id, instance); err != nil {
		m.log.Warn("could not leave the group; its partitions move after the session timeout", "error", err)
	}
}

func (m *member) membership() membership {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

func (m *member) update(change func(*membership)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.current)
}

// heed acts on the answer to a request that was sent as the given member, unless a join has overtaken it.
// It reports whether our partitions may have gone to others.
func (m *member) heed(as membership, err error) (lost bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	remedy := broker.RemedyFor(err)
	switch {
	case as != m.current || as.joining:
	case remedy == broker.Yield:
		m.fail(m.fenced(err))
		return true
	case remedy == broker.Rejoin:
		if lost = expelled(err); lost {
			m.current.placed = false
			m.held.revokeExcept(nil)
		}
		m.rejoin.Wake()
	}
	return lost
}

// requestRebalance starts one, unless that has happened since the member was as given.
func (m *member) requestRebalance(as membership) { m.heed(as, kafka.RebalanceInProgress) }

// expelled reports whether err says that the group has moved on without us.
func expelled(err error) bool {
	return broker.RemedyFor(err) == broker.Rejoin && !errors.Is(err, kafka.RebalanceInProgress) && !errors.Is(err, kafka.MemberIDRequired)
}

func (m *member) fenced(err error) fatal {
	return fatal{fmt.Errorf("another process has joined with the InstanceID %q: %w", m.cfg.InstanceID, broker.Advise(err))}
}

// heartbeat keeps our place in the group. A broken connection or an absent coordinator does not stop the
// partitions: the group may well outlast it, and the inbox is safe if two owners overlap.
func (m *member) heartbeat(ctx context.Context) {
	session := m.cfg.SessionTimeout
	every := min(session/8, m.cfg.RefreshInterval)
	limit := min(max(session/3, time.Second), m.pool.Timeout()) // leaves time to try a new connection
	backoff := broker.NewBackoff()
	var join joinWatch
	var err error
	for next := every; wait.Sleep(ctx, next); {
		m.mu.Lock()
		as, abandon := m.current, m.abandonJoin
		m.mu.Unlock()
		// The limit covers a new connection too, but not twice in a row, or a slow login could never finish.
		overall := limit
		if errors.Is(err, context.DeadlineExceeded) {
			overall = 2 * m.pool.Timeout()
		}
		bounded, cancel := context.WithTimeout(ctx, overall)
		err = m.coordinator.heartbeat(bounded, as, limit)
		cancel()
		if join.hopeless(as, err, time.Now()) && abandon != nil && m.membership() == as {
			abandon(fmt.Errorf("no answer came, and a heartbeat failed: %w", err))
		}
		if next = every; as.joining {
			continue
		}
		if m.heed(as, err); err == nil || broker.RemedyFor(err) == broker.Rejoin {
			err = nil
			backoff.Reset()
		} else {
			err, next = fmt.Errorf("heartbeat to group %q: %w", m.coordinator.group, broker.Advise(err)), min(every, backoff.Next())
		}
		if m.membership() == as {
			m.faults.set(part(rankGroup, ""), err)
		}
	}
}

// A joinWatch tells a join that waits for other members from one whose answer is lost, by the heartbeats beside it.
type joinWatch struct {
	as           membership
	failingSince time.Time
}

// lateAnswer is how long an answer to a join may trail the heartbeat that shows that it has been sent.
const lateAnswer = 2 * time.Second

func (w *joinWatch) hopeless(as membership, heartbeat error, now time.Time) bool {
	_, answered := errors.AsType[kafka.Error](heartbeat)
	failing := as.joining && heartbeat != nil && (!answered || as.placed && expelled(heartbeat))
	if !failing || as != w.as || w.failingSince.IsZero() {
		if w.as, w.failingSince = as, (time.Time{}); failing {
			w.failingSince = now
		}
		return false
	}
	if now.Sub(w.failingSince) < lateAnswer {
		return false
	}
	w.failingSince = time.Time{}
	return true
}
