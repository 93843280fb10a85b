package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// When a topic gains partitions, keys move. The planner stops sending the topic, waits for its requests in flight, and
// has the old partitions' ends looked up. Every message that was acknowledged lies before those, and any other is sent
// again. From then on a record whose key has moved names those ends, and an inbox waits for them.
//
// Invariant KeyOrder: a layout is stored before any message that was placed by it is deleted. So a term that finds an
// older layout still has those messages to send, and the ends that it looks up are right.

const (
	// maxGrowths bounds the growths of a topic that are remembered. At it, the oldest is forgotten.
	maxGrowths = 16
	// surveyEvery is how often a topic that has grown is checked for earlier records that have expired.
	surveyEvery = 5 * time.Minute
)

var (
	errResizing   = errors.New("the topic's partition count has changed, and its requests in flight must finish first")
	errStaleRoute = errors.New("a broker has yet to learn of the topic's added partitions")
)

// MissingLayouts returns those of the topics whose stored layouts the planner has yet to be given.
func (p *Planner) MissingLayouts(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return p.topics[name].layoutRead })
}

// SetLayouts takes what is stored of those topics. It must come before [Planner.Routed].
func (p *Planner) SetLayouts(names []string, stored map[string]relaydata.Layout) {
	for _, name := range names {
		t := p.topics[name]
		t.layout, t.layoutRead = stored[name], true
	}
}

// A Survey is a lookup of the extents of a topic's first partitions. Report it to [Planner.Surveyed] before the next lookup.
type Survey struct {
	Topic      string
	Partitions int
	// From and To are the partition counts before and after. They are equal if the survey is only for what has expired.
	From, To int

	route  transport.Route
	remade bool
}

// reviewRoute compares a good route with the topic's layout. It returns the route to go by for now, and perhaps a survey.
func (p *Planner) reviewRoute(t *topic, route transport.Route, now time.Time) (transport.Route, *Survey) {
	was, n := t.layout.Partitions, len(route.Leaders)
	remade := n < was
	if t.layout.TopicID != "" && route.TopicID != "" {
		remade = t.layout.TopicID != route.TopicID
	}
	switch {
	case was == 0, n == was && remade:
		p.setLayout(t, relaydata.Layout{TopicID: route.TopicID, Partitions: n})
	case n == was && (t.layout.Unconfirmed || t.layout.TopicID == "" && route.TopicID != ""):
		p.setLayout(t, relaydata.Layout{TopicID: route.TopicID, Partitions: n, Growths: t.layout.Growths})
	case n == was:
	case n < was && !remade:
		if p.staleRoutes = true; t.known && t.failure.err == nil {
			return t.route, nil
		}
		return transport.Route{Err: errStaleRoute}, nil
	case slices.ContainsFunc(t.partitions, func(part *partition) bool { return part.inFlight }):
		p.staleRoutes = true
		return transport.Route{Err: errResizing}, nil
	default:
		// A topic that was made anew may have been sent messages by the old count, so it is surveyed too.
		s := &Survey{Topic: t.name, Partitions: n, From: was, To: n, route: route, remade: remade}
		if !t.layout.Unconfirmed {
			s.Partitions = min(was, n)
		}
		return transport.Route{Err: cmp.Or(t.failure.err, errResizing)}, s
	}
	if len(t.layout.Growths) == 0 || now.Sub(t.surveyedAt) < surveyEvery {
		return route, nil
	}
	return route, &Survey{Topic: t.name, Partitions: n, From: n, To: n}
}

// Surveyed takes the result of a survey.
func (p *Planner) Surveyed(s Survey, extents []transport.Extent, err error, now time.Time) {
	t := p.topics[s.Topic]
	switch t.surveyedAt = now; {
	case s.From == s.To:
		sameEnds := func(a, b relaydata.Growth) bool { return slices.Equal(a.Ends, b.Ends) }
		if left := stillInLog(t.layout.Growths, extents); err == nil && !slices.EqualFunc(left, t.layout.Growths, sameEnds) {
			p.setLayout(t, relaydata.Layout{TopicID: t.layout.TopicID, Partitions: s.To, Growths: left})
		}
	case err != nil:
		p.staleRoutes = true
		p.useRoute(t, transport.Route{Err: fmt.Errorf("the topic's partition count has changed, and the old partitions' ends are not known yet: %w", err)}, false, now)
	default:
		g, earlier := relaydata.Growth{From: s.From, To: s.To, Unseen: t.layout.Unconfirmed, Time: now.UnixMilli()}, slices.Clip(t.layout.Growths)
		for _, e := range extents {
			g.Ends = append(g.Ends, e.End)
		}
		if s.remade {
			earlier = nil
		}
		p.unplace(t)
		p.setLayout(t, relaydata.Layout{TopicID: s.route.TopicID, Partitions: s.To, Growths: stillInLog(append(earlier, g), extents)})
		p.useRoute(t, s.route, true, now)
	}
}

// stillInLog returns the growths before which some partition has records, with zero for the ends of the others.
func stillInLog(growths []relaydata.Growth, extents []transport.Extent) (left []relaydata.Growth) {
	for _, g := range growths {
		g.Ends = slices.Clone(g.Ends)
		for i := range min(len(g.Ends), len(extents)) {
			if g.Ends[i] = min(g.Ends[i], extents[i].End); g.Ends[i] <= extents[i].Start {
				g.Ends[i] = 0
			}
		}
		if slices.ContainsFunc(g.Ends, func(end int64) bool { return end > 0 }) {
			left = append(left, g)
		}
	}
	return left[max(len(left)-maxGrowths, 0):]
}

// setLayout has the next write store a layout.
func (p *Planner) setLayout(t *topic, layout relaydata.Layout) {
	t.layout, t.afterHeaders = layout, nil
	if p.write.Layouts == nil {
		p.write.Layouts = map[string]relaydata.Layout{}
	}
	p.write.Layouts[t.name] = layout
}

// unplace takes back the messages that were given a partition under another count. They join the topic's queue,
// or a key's later messages would pass them on the way to its new partition. None may be in flight.
func (p *Planner) unplace(t *topic) {
	if p.fetch != nil && p.fetch.queue.topic == t {
		p.invalidateFetch()
	}
	for _, part := range t.partitions {
		for _, r := range part.rows {
			q := r.from
			if q == nil || q.Level != relaydata.KeyLevel {
				q = p.queue(t, relaydata.TopicLevel, 0)
			}
			p.hold(r, q, state.HeldUnavailable)
		}
		part.rows = nil
		part.clearFailure()
	}
	if len(t.partitionQueues) == 0 {
		return
	}
	for _, q := range t.partitionQueues {
		q.stored, q.next = false, maxSeq
	}
	q := p.queue(t, relaydata.TopicLevel, 0)
	q.stored, q.next = true, minSeq
	p.write.mergeQueues(t.name)
}
