package plan

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// StartLookup returns the topics whose routes to ask for. Report the answer to [Planner.Routed] or [Planner.Unreachable].
func (p *Planner) StartLookup(now time.Time) []string {
	p.newTopics, p.staleRoutes = false, false
	p.forgetTopics(now)
	p.trim()
	return slices.Sorted(maps.Keys(p.topics))
}

// LookupDelay returns the time from one lookup to the next: none for a new topic, little after a failure, and else usual.
func (p *Planner) LookupDelay(usual time.Duration) time.Duration {
	switch {
	case p.newTopics:
		return 0
	case p.staleRoutes && p.reachedAt.IsZero():
		return p.limits.HoldAfter / 5
	case p.staleRoutes:
		return p.limits.HoldAfter / 20
	}
	return usual
}

// AwaitsRoutes reports whether messages wait for a route to change.
func (p *Planner) AwaitsRoutes() bool {
	for _, t := range p.topics {
		if t.failure.err != nil && !t.unused() || len(t.partitionQueues) > 0 {
			return true
		}
	}
	return false
}

// Unreachable takes a lookup that failed.
func (p *Planner) Unreachable() { p.reachedAt, p.staleRoutes = time.Time{}, true }

var errNoPartitions = errors.New("the topic has no partitions yet")

// Routed takes the answer to a lookup that was made at asked, and returns the surveys that are to follow it.
func (p *Planner) Routed(names []string, routes []transport.Route, asked, now time.Time) (surveys []Survey) {
	reconnected := p.reachedAt.IsZero()
	p.reachedAt = asked
	for i, name := range names {
		t, route := p.topics[name], routes[i]
		if route.Err == nil && len(route.Leaders) == 0 {
			route.Err = errNoPartitions
		}
		var survey *Survey
		if route.Err == nil {
			route, survey = p.reviewRoute(t, route, now)
		}
		if survey != nil {
			surveys = append(surveys, *survey)
		}
		if t.known || survey == nil || route.Err == nil { // else its first rows wait in memory for the survey
			p.useRoute(t, route, reconnected, now)
		}
	}
	return surveys
}

func (p *Planner) useRoute(t *topic, route transport.Route, reconnected bool, now time.Time) {
	was := t.route.Leaders
	t.setRoute(route, now)
	for _, part := range t.partitions {
		newLeader := part.leader() != "" && (part.number >= len(was) || was[part.number] != part.leader())
		p.reviewFailure(part, reconnected || newLeader, now)
	}
	for _, r := range t.unrouted {
		p.place(t, r)
	}
	t.unrouted = nil
}

func (t *topic) setRoute(route transport.Route, now time.Time) {
	t.known = true
	if route.Err != nil {
		if t.failure.err == nil {
			t.failure.since = now
		}
		t.route, t.failure.reason, t.failure.err = transport.Route{}, reasonOf(route.Err), route.Err
		return
	}
	t.route, t.failure = route, failure{}
	for len(t.partitions) < len(route.Leaders) {
		t.partitions = append(t.partitions, &partition{topic: t, number: len(t.partitions)})
	}
}

// reviewFailure clears a partition's failure if its route has changed or nothing waits for it. Otherwise it may hold its rows.
func (p *Planner) reviewFailure(part *partition, changed bool, now time.Time) {
	t := part.topic
	gone := part.number >= len(t.route.Leaders) && t.failure.err == nil
	switch {
	case changed, len(part.rows) == 0 && (gone || part.queue() == nil):
		part.clearFailure()
	case !now.Before(t.quotaUntil): // until then it cannot show that it has recovered
		p.holdIfStuck(part, now)
	}
}
