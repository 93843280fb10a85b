package relay

import (
	"cmp"
	"context"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/relay/internal/plan"
)

// promoteRows bounds the scheduled messages that one statement moves.
const promoteRows = 2000

// A maintainer does the periodic work. It moves scheduled messages to the outbox, learns what operators
// decided, reloads evicted topics, and removes expired rows.
type maintainer struct {
	cfg        Config
	db         termDatabase
	dispatcher *dispatcher
	interval   time.Duration
	// reloadTopics is how many topics are reloaded at a time, and reloadedTo is the last of them.
	reloadTopics int
	reloadedTo   string

	blockedDue, expiryDue time.Time
}

func (m *maintainer) run(ctx context.Context) error {
	for {
		untilNext, err := m.promote(ctx)
		if err != nil {
			return err
		}
		if err := m.refreshBlocked(ctx); err != nil {
			return err
		}
		if err := m.reloadEvicted(ctx); err != nil {
			return err
		}
		m.removeExpired(ctx)
		if !wait.Sleep(ctx, min(untilNext, m.interval)) {
			return nil
		}
	}
}

// promote moves scheduled messages that are due, and returns how long it is until more are.
func (m *maintainer) promote(ctx context.Context) (time.Duration, error) {
	return ask(ctx, m.db.pool(), func(c relaystore.Conn) (time.Duration, error) { return m.db.store.Promote(ctx, c, promoteRows) })
}

func (m *maintainer) refreshBlocked(ctx context.Context) error {
	now := time.Now()
	if now.Before(m.blockedDue) {
		return nil
	}
	blocked, err := ask(ctx, m.db.pool(), func(c relaystore.Conn) ([]relaydata.Queue, error) { return m.db.store.Blocked(ctx, c) })
	if err != nil {
		return err
	}
	m.dispatcher.update(func(p *plan.Planner, _ time.Time) { p.SetBlocked(blocked) })
	m.blockedDue = now.Add(m.interval * time.Duration(2+len(blocked)/2000)) // a long list is costly
	return nil
}

// reloadEvicted brings back the next few topics that have held messages, and starts over after the last.
func (m *maintainer) reloadEvicted(ctx context.Context) error {
	var wanted bool
	m.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { wanted = p.WantsReload() })
	if !wanted {
		return nil
	}
	queues, err := ask(ctx, m.db.pool(), func(c relaystore.Conn) ([]relaydata.Queue, error) {
		return m.db.store.HeldTopics(ctx, c, m.reloadedTo, m.reloadTopics)
	})
	if err != nil {
		return err
	}
	m.dispatcher.update(func(p *plan.Planner, _ time.Time) { p.Reload(queues) })
	if m.reloadedTo = ""; len(queues) == m.reloadTopics {
		m.reloadedTo = queues[len(queues)-1].Topic
	}
	return nil
}

// removeExpired only logs a failure, since publishing does not depend on it.
func (m *maintainer) removeExpired(ctx context.Context) {
	now := time.Now()
	if now.Before(m.expiryDue) {
		return
	}
	err := m.db.pool().do(ctx, func(c *connection) error { return m.db.store.RemoveExpired(ctx, c, m.cfg.keepSent(), m.cfg.KeepAcks) })
	if err != nil && ctx.Err() == nil && !relaystore.TermEnded(err) {
		m.cfg.Logger.Warn("relay: expired rows stay for now", "error", err)
	}
	m.expiryDue = now.Add(m.cfg.expireEvery())
}

// keepSent is never zero, since the rows of a log that was turned off still expire.
func (c Config) keepSent() time.Duration { return cmp.Or(c.SentLog, 24*time.Hour) }

func (c Config) expireEvery() time.Duration { return min(c.keepSent()/16, c.KeepAcks/16, time.Minute) }
