package relay

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A tick asks on each term's behalf whether it has anything to do. The answers are only hints, which wake the term's
// own loops. If the tick cannot ask, those loops do, and so they find and report the cause.

// readSteps returns the round's statements that may wait for another.
func (m *member) readSteps(r *round) (steps []step) {
	if m.leaving {
		return nil
	}
	if untried := !m.fit && m.writes.err == nil; untried || r.beating && r.now.Sub(m.fitAt) > time.Minute {
		steps = append(steps, m.versionStep())
	}
	t, runOut := m.term.Load(), !m.viewAt.IsZero() && !r.now.Before(m.viewAt)
	if runOut {
		m.viewAt = time.Time{}
	}
	switch {
	case t != nil && r.ticking:
		steps = append(steps, m.termSteps(t, r)...)
	case t == nil && m.holder.lease == nil && m.fit && m.announced && !r.beating && (r.ticking || runOut):
		steps = append(steps, step{sql: m.statements.View(), done: func(result *relaystore.Result) {
			if result == nil {
				return
			}
			if v, err := m.statements.ViewOf(*result); err == nil { // the heartbeat reports a failure
				m.standBy(m.ctx, v, r)
			}
		}})
	}
	if t == nil {
		m.reads.set(nil)
	}
	for i := range steps {
		steps[i].optional = true
	}
	return steps
}

func (m *member) versionStep() step {
	return step{sql: m.statements.Version(), done: func(result *relaystore.Result) {
		if result == nil || m.fit && (relaystore.Locked(result.Err) || relaystore.Overran(result.Err) || m.mayHaveGone()) {
			return
		}
		err := m.statements.Usable(*result)
		if err != nil || !m.fit {
			m.writes.set(err)
		}
		if err == nil && !m.fit {
			m.beatNow = true
			m.db.wake.Wake()
		}
		if m.fit, m.fitAt = err == nil, time.Now(); err != nil {
			m.fitAt = time.Time{}
		}
	}}
}

// lookAgainAfter is how long a term looks for itself, once the tick has found that too slow.
const lookAgainAfter = 30 * time.Second

func (m *member) termSteps(t *term, r *round) (steps []step) {
	site, store := t.site.(*fleetSite), t.reader.db.store
	if r.now.Before(m.lookAt) {
		site.bell.ring.Wake()
		site.give(chores{blind: true, expire: true})
		return nil
	}
	// An idle outbox is looked at only with its heartbeat, so that an idle database rests for the tick between.
	if !r.beating && r.now.Sub(m.quietAt) < m.db.every*3/2 && site.bell.asleep.Load() {
		return nil
	}
	m.quietAt = time.Time{}
	// A whole scan is made a little before the reader would make it, on a message's time.
	var (
		spans           plan.Spans
		fullScan, holes bool
	)
	if site.bell.asleep.Load() {
		t.dispatcher.locked(func(_ *plan.Planner, unread *plan.Unread) {
			fullScan = r.now.Sub(t.reader.fullScanAt) > m.intervals.fullScan/10*9
			spans, holes = unread.Next(fullScan), unread.Holes() > 0
		})
	}
	steps = append(steps, step{sql: store.Look(spans), done: func(result *relaystore.Result) {
		if result == nil {
			return
		}
		look, err := relaystore.LookOf(*result)
		if relaystore.Locked(err) || sqlstate.Unmigrated(err) { // the term would fare no better
			m.reads.set(fmt.Errorf("look at the outbox: %w", err))
			return
		}
		if m.reads.set(nil); relaystore.Overran(err) {
			m.lookAt = r.now.Add(lookAgainAfter)
		}
		if fullScan {
			t.dispatcher.locked(func(*plan.Planner, *plan.Unread) {
				if t.reader.fullScanAt = r.now; look.Unread || err != nil {
					t.reader.fullScanAt = time.Time{}
				}
			})
		}
		if look.Unread || holes || err != nil {
			site.bell.ring.Wake()
		} else if look.DueIn == nil && len(look.Blocked) == 0 {
			m.quietAt = r.now
		}
		if m.quietAt.IsZero() || !t.unhindered() || m.stats.Pending() {
			site.give(chores{Look: look, blind: err != nil})
		}
	}})
	if m.expireAt.IsZero() { // not at once, since hundreds of terms may be beginning
		m.putOffExpiry(r.now)
	} else if r.now.After(m.expireAt) {
		steps = append(steps, step{sql: store.Expire(m.cfg.keepSent(), m.cfg.KeepAcks), done: func(result *relaystore.Result) {
			if result == nil {
				return
			}
			m.putOffExpiry(r.now)
			if result.Err != nil && !relaystore.Locked(result.Err) && !sqlstate.Unmigrated(result.Err) {
				site.give(chores{blind: true, expire: true})
			}
		}})
	}
	return steps
}

// putOffExpiry draws the time, so that the outboxes' turns drift apart.
func (m *member) putOffExpiry(now time.Time) {
	every := m.cfg.expireEvery()
	m.expireAt = now.Add(every - rand.N(every/2))
}

func (t *term) unhindered() (is bool) {
	t.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) { is = p.Unhindered() })
	return is
}

// glanceSteps polls for a reader that sleeps, but would not be woken.
func (m *member) glanceSteps() []step {
	t := m.term.Load()
	if t == nil || m.reads.err != nil || time.Now().Before(m.lookAt) {
		return nil
	}
	bell := t.site.(*fleetSite).bell
	if !bell.needsPolling() {
		return nil
	}
	var spans plan.Spans
	t.dispatcher.locked(func(_ *plan.Planner, unread *plan.Unread) { spans = unread.Next(false) })
	return []step{{sql: t.reader.db.store.Glance(spans), optional: true, done: func(result *relaystore.Result) {
		if result == nil {
			return
		}
		if look, _ := relaystore.LookOf(*result); look.Unread { // the next tick deals with a failure
			bell.ring.Wake()
		}
	}}}
}
