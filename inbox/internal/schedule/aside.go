package schedule

import (
	"maps"
	"slices"
	"time"
)

// A partition is read in order, so a backlog that fills its memory keeps every later message waiting. The way out is
// to park the backlog. That copies it into the database, so it is done only for a message that has been seen further
// on and would run at once. An ordinary backlog, or one with nothing healthy behind it, stays in Kafka.

const (
	// patience is how long a backlog may keep a partition from fetching before it moves aside.
	patience = time.Second
	// Once one has, the next needs no patience for so long.
	movingTime = 5 * time.Second
	// A backlog of a handler is in the way if each message takes slowPace, and slowerBy times as long as the one behind it.
	slowPace = 10 * time.Millisecond
	slowerBy = 4
	// stopped is the pace of a handler that gets no workers.
	stopped = time.Hour
)

// pace is how long each of f's messages is likely to take.
func (f *flow[M]) pace() time.Duration {
	switch {
	case f.breaker.open, f.route.leftBehind >= MaxLeftBehind:
		return stopped
	case f.slow > 0 && 2*f.slow >= f.running, f.route.slow > 0 && f.perTurn == 0 && f.backlogged():
		return SlowAfter
	}
	return f.perMessage
}

// A backlog is what keeps a partition from fetching, and could move aside.
type backlog[M Message] struct {
	queues []*queue[M]
	// running are keys that workers have, with their turns.
	running map[*key[M]]*Turn[M]
}

// inTheWay returns the backlog that keeps p from fetching a message of the given pace, or nil.
// hot says whether single keys count, beside whole handlers.
func (s *Scheduler[M]) inTheWay(p *Partition[M], pace time.Duration, hot bool) *backlog[M] {
	lack, held := s.lack(p)
	if lack == hasRoom {
		return nil
	}
	holds := func(other *Partition[M]) bool {
		return other.suspended == 0 && (other == p || lack == budgetFull || lack == topicFull && other.topic == p.topic)
	}
	tooSlow := func(f *flow[M]) bool {
		return f.pace() >= max(slowPace, slowerBy*pace) && (p.topic.routes > 1 || f.Topic != p.topic.name)
	}
	var (
		b     backlog[M]
		bytes int
	)
	take := func(q *queue[M]) {
		if q != nil && q.place != nil && holds(q.partition) {
			b.queues, bytes = append(b.queues, q), bytes+q.bytes
		}
	}
	for _, f := range s.backlogged {
		for _, w := range [...]Work{Run, Park} {
			switch {
			case w == Run && !tooSlow(f), w == Park && !f.breaker.holdsBack(Park):
			case lack == partitionFull:
				if f.Topic == p.topic.name {
					take(p.queues[queueID{f.Route, w}])
				}
			default:
				for place := f.queues[w].Front(); place != nil; place = place.Next() {
					take(place.Value.(*queue[M]))
				}
			}
		}
	}
	// One message can hold the offset back, however little memory it takes.
	holdsOffset := p.offsets.tracked >= MaxTracked
	if bytes > 0 && 2*bytes >= held && !holdsOffset {
		return &b
	}
	for _, t := range s.turns {
		if t.Work != Run || t.requested() || !holds(t.partition) {
			continue
		}
		for _, h := range t.heads {
			if !h.aside && (tooSlow(t.flow) && (t.slow || len(h.msgs) > h.n) || hot && t.isHot(h)) {
				if b.running == nil {
					b.running = map[*key[M]]*Turn[M]{}
				}
				b.running[h.key], bytes = t, bytes+h.bytes
			}
		}
	}
	if bytes > 0 && (2*bytes >= held || holdsOffset) {
		return &b
	}
	return nil
}

// isHot reports whether h's key will take long, while its handler could run other keys beside it.
func (t *Turn[M]) isHot(h head[M]) bool {
	if len(h.msgs) == h.n {
		return t.slow && t.flow.queues[Run].Len() == 0
	}
	pace := t.flow.perMessage
	return !t.partition.waiting(t.flow.Route) && (t.slow || pace >= slowPace || pace*time.Duration(len(h.msgs)) >= SlowAfter)
}

// Of the messages that were seen ahead, each route's last is remembered, and its last of a key with no backlog.
type (
	sampleID struct {
		route  int
		newKey bool
	}
	sample struct {
		key    KeyID
		offset int64
	}
)

// Saw takes note of messages that p has yet to fetch.
func (s *Scheduler[M]) Saw(p *Partition[M], ahead []M) {
	for _, m := range ahead {
		if e := m.Entry(); e.Route != NoRoute && !e.Park && !s.held(e.Key) {
			p.ahead[sampleID{e.Route, p.keys[e.Key] == nil}] = sample{e.Key, e.Offset}
		}
	}
}

// MakeRoom moves a backlog aside if it has kept p from fetching for long enough, and would keep a message that was seen
// ahead from running. Call it several times a second while p waits for room. It reports whether to read further ahead.
func (s *Scheduler[M]) MakeRoom(p *Partition[M], now time.Time) (readAhead bool) {
	if p.suspended > 0 || s.inTheWay(p, 0, true) == nil {
		return false
	}
	if now.Sub(p.crowdedAt) > patience/2 { // a moment's room changes nothing
		p.crowdedSince = now
	}
	if p.crowdedAt = now; now.Sub(p.crowdedSince) < patience && !p.Moving(now) {
		return false
	}
	for _, id := range slices.SortedFunc(maps.Keys(p.ahead), func(a, b sampleID) int { return a.route - b.route }) {
		m, f := p.ahead[id], s.flow(p.topic, id.route)
		if m.offset < p.fetched || s.held(m.key) || !f.mayWork(s.limits.Workers) {
			continue
		}
		if b := s.inTheWay(p, f.pace(), !p.waiting(id.route)); b != nil && !b.has(p.keys[m.key]) {
			s.moveAside(p, b, now)
			return false
		}
	}
	return true
}

// Moving reports whether a backlog has lately moved aside for p, so that another is likely to follow.
func (p *Partition[M]) Moving(now time.Time) bool { return now.Sub(p.movedAt) < movingTime }

// mayWork reports whether another message of f is worth a try. A fault of the deployment that more keys have
// met than there are workers is likely to meet it too.
func (f *flow[M]) mayWork(workers int) bool {
	return f.pace() < stopped && (f.breaker.stalled == 0 || f.breaker.score <= workers)
}

func (b *backlog[M]) has(k *key[M]) bool {
	return k != nil && (k.aside || b.running[k] != nil || slices.Contains(b.queues, k.queue))
}

// MakeRoomUnseen stands in for reading ahead where that cannot be done. It moves only what hangs or has stopped.
func (s *Scheduler[M]) MakeRoomUnseen(p *Partition[M], now time.Time) {
	if b := s.inTheWay(p, SlowAfter/slowerBy, false); b != nil {
		s.moveAside(p, b, now)
	}
}

func (s *Scheduler[M]) moveAside(p *Partition[M], b *backlog[M], now time.Time) {
	for _, q := range b.queues {
		for q.place != nil {
			k := q.byOffset[0]
			s.dequeue(k)
			k.aside = true
			s.wait(k, now)
		}
	}
	for k, t := range b.running {
		k.aside, t.inTheWay = true, true
	}
	p.movedAt = now
}
