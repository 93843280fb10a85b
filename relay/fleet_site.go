package relay

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A fleetSite borrows a connection for each call, and is woken by its database's listener and tick.
type fleetSite struct {
	member  *member
	timeout time.Duration
	account account
	bell    *bell
	// slow means that the last call was.
	slow atomic.Bool
	// chores carries the newest tick's findings to the maintainer.
	chores chan chores
}

// chores are what a tick found for a term.
type chores struct {
	relaystore.Look
	// blind means that the tick could not look, so the term has to. expire means the same for expired rows.
	blind, expire bool
}

func newFleetSite(m *member, timeout time.Duration) *fleetSite {
	s := &fleetSite{member: m, timeout: timeout, chores: make(chan chores, 1)}
	s.account.budget = m.db.fleet.budget
	s.account.set(0, true)
	return s
}

func (s *fleetSite) pool() link                        { return fleetLink{s} }
func (s *fleetSite) own(context.Context) (link, error) { return fleetLink{s}, nil }
func (s *fleetSite) memory() *account                  { return &s.account }

func (s *fleetSite) doorbell(store *relaystore.Term) doorbell {
	s.bell = s.member.db.listener.add(store.Table)
	return s.bell
}

func (s *fleetSite) close() {
	if s.account.set(0, false); s.bell != nil {
		s.member.db.listener.remove(s.bell)
	}
}

// A fleetLink keeps the order of a loop's calls, though each may have another connection. A call has ended on the server
// before the next is made, or else its error ends the term, and the next term's start waits for it or makes it fail.
type fleetLink struct{ site *fleetSite }

// slowCall is how long a call may take before its outbox's next goes in the heavy lane.
const slowCall = 100 * time.Millisecond

func (l fleetLink) do(ctx context.Context, call func(*connection) error) error {
	s, in := l.site, lightLane
	if s.account.behind.Load() || s.slow.Load() {
		in = heavyLane
	}
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for first := time.Now(); ; in = lockedLane {
		err := s.member.db.pool.do(ctx, in, func(c *connection) error {
			defer func(start time.Time) { s.slow.Store(time.Since(start) > slowCall) }(time.Now())
			return call(c)
		})
		if !relaystore.Locked(err) || time.Since(first) > s.timeout || !backoff.Sleep(ctx) {
			return err
		}
	}
}

func (fleetLink) close() {}

// give replaces the chores that the maintainer has not yet taken. Only the database's loop calls it.
func (s *fleetSite) give(c chores) {
	select {
	case old := <-s.chores:
		c.expire = c.expire || old.expire
	default:
	}
	s.chores <- c
}

// countsEvery is how often counts are stored, if there are any.
const countsEvery = 10 * time.Second

// maintain does only what the ticks find, so an idle term makes no call.
func (s *fleetSite) maintain(ctx context.Context, m *maintainer) error {
	var due <-chan time.Time
	countedAt := time.Now()
	promoteIn := func(d time.Duration) {
		if due = nil; d < 2*s.member.db.every { // or else a later tick says so
			due = time.After(d)
		}
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-due:
			untilNext, err := m.promote(ctx)
			if err != nil {
				return err
			}
			promoteIn(untilNext)
		case c := <-s.chores:
			if c.blind {
				promoteIn(0)
			} else if c.DueIn != nil {
				promoteIn(time.Duration(max(*c.DueIn, 0) * float64(time.Second)))
			}
			if err := c.do(ctx, m); err != nil {
				return err
			}
			if time.Since(countedAt) >= countsEvery {
				countedAt = time.Now()
				s.member.storeCounts(ctx, 5*time.Second)
			}
		}
	}
}

func (c chores) do(ctx context.Context, m *maintainer) error {
	if !c.blind && !c.Partial() {
		m.dispatcher.update(func(p *plan.Planner, _ time.Time) { p.SetBlocked(c.Blocked) })
	} else if err := m.refreshBlocked(ctx); err != nil {
		return err
	}
	if c.expire {
		m.removeExpired(ctx)
	}
	return m.reloadEvicted(ctx)
}
