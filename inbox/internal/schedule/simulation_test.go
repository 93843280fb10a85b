package schedule

import (
	"container/heap"
	"slices"
	"testing"
	"time"
)

// A fate is what a handler does with a message.
type fate struct {
	takes time.Duration
	// fails is a failed attempt, stalls a fault of the deployment, and deaf a call that never returns.
	fails, stalls, deaf bool
}

const timeout = 30 * time.Second

// A record is a message in the simulation.
type record struct {
	entry Entry
	fate
	topic   string
	healthy bool
	// number is its place in its key.
	number    int
	ran, left bool
	fetchedAt time.Time
}

func (r *record) Entry() *Entry { return &r.entry }

type log struct {
	*Partition[*record]
	number  int
	records []*record
	// unfinished is the first record that is not done.
	fetched, scouted, unfinished int
	wants                        bool
}

// A sim is a consumer around a scheduler: its partitions, workers, parked table and retrier, on a clock of its own.
// It checks the bounds and the order after every event.
type sim struct {
	*Scheduler[*record]
	t      *testing.T
	now    time.Time
	events events
	logs   []*log
	byPart map[*Partition[*record]]*log
	cancel map[*Turn[*record]]func()

	sent, settled map[KeyID]int
	parked        map[KeyID][]*record
	due           map[Flow][]KeyID
	flows         []Flow
	leased        map[Flow]int
	leases        int

	handlers, parkers, bytes, largest int
	// copied counts the messages that were parked, and applied the healthy ones that took effect.
	copied, applied int
	// firstWait is how long the first healthy message waited once it was fetched.
	firstWait time.Duration
	started   bool
}

func newSim(t *testing.T, limits Limits) *sim {
	m := &sim{t: t, now: start, byPart: map[*Partition[*record]]*log{}, cancel: map[*Turn[*record]]func(){}, sent: map[KeyID]int{},
		settled: map[KeyID]int{}, parked: map[KeyID][]*record{}, due: map[Flow][]KeyID{}, leased: map[Flow]int{}}
	m.Scheduler = New[*record](limits, func(key KeyID) bool { return len(m.parked[key]) > 0 })
	m.tick()
	return m
}

func (m *sim) partition(topic string) *log {
	l := &log{Partition: m.Open(topic, 2), number: len(m.logs)}
	m.logs, m.byPart[l.Partition] = append(m.logs, l), l
	return l
}

func (m *sim) send(l *log, route, key, bytes int, f fate, healthy bool) {
	id := KeyID{byte(route), byte(key), byte(key >> 8), byte(key >> 16)}
	for i, at := 4, l.number; at > 0; i, at = i+1, at>>8 {
		id[i] = byte(at)
	}
	l.records = append(l.records, &record{entry: Entry{Key: id, Offset: int64(len(l.records)), Bytes: bytes, Route: route},
		fate: f, topic: l.topic.name, healthy: healthy, number: m.sent[id]})
	m.sent[id]++
	m.largest = max(m.largest, bytes)
	m.want(l)
}

func (m *sim) want(l *log) {
	if !l.wants && l.fetched < len(l.records) {
		l.wants = true
		m.Want(l.Partition, true)
	}
}

// run goes on until done says so, or for so long. It returns the time that has passed.
func (m *sim) run(most time.Duration, done func() bool) time.Duration {
	from := m.now
	for m.dispatch(); m.now.Sub(from) < most && (done == nil || !done()); m.dispatch() {
		e := heap.Pop(&m.events).(event)
		m.now = e.at
		e.do()
	}
	return m.now.Sub(from)
}

func (m *sim) after(d time.Duration, do func()) { heap.Push(&m.events, event{m.now.Add(d), do}) }

func (m *sim) dispatch() {
	for _, flow := range m.flows {
		for len(m.due[flow]) > 0 && Leases(m.limits.Workers, m.leased[flow], m.leases) > 0 {
			r := m.parked[m.due[flow][0]][0]
			m.due[flow] = m.due[flow][1:]
			m.leased[flow]++
			m.leases++
			m.Request(r.topic, map[bool]Work{false: Resume, true: Retry}[r.ran], r)
		}
	}
	for t := m.Next(m.now); t != nil; t = m.Next(m.now) {
		if t.Work == Park {
			m.parkAll(t)
		} else {
			m.handle(t)
		}
	}
	for p, limit := m.NextFetch(); p != nil; p, limit = m.NextFetch() {
		m.fetch(m.byPart[p], limit)
	}
	w := m.limits.Workers
	if m.handlers > min(3*w, m.most) || m.parkers > MaxParking(w) || m.leases > 4*w {
		m.t.Fatalf("%d handlers run, %d workers park and %d messages are leased", m.handlers, m.parkers, m.leases)
	}
	if most := m.limits.MaxBufferedBytes + MaxFetching*(maxFetchBytes+m.largest); m.bytes > most {
		m.t.Fatalf("%d bytes are in memory, want at most %d", m.bytes, most)
	}
}

func (m *sim) fetch(l *log, limit int) {
	from, bytes := l.fetched, 0
	for ; l.fetched < len(l.records) && bytes < limit; l.fetched++ {
		l.records[l.fetched].fetchedAt = m.now
		bytes += l.records[l.fetched].entry.Bytes
	}
	m.bytes += bytes
	m.after(100*time.Microsecond, func() {
		m.Fetched(l.Partition, bytes)
		m.Add(l.Partition, l.records[from:l.fetched], int64(l.fetched), m.now)
		l.wants = false
		m.want(l)
	})
}

func (m *sim) tick() {
	for _, t := range m.Tick(m.now) {
		m.cancel[t]()
	}
	pause := 100 * time.Millisecond
	for _, l := range m.logs {
		if l.wants && l.Moving(m.now) {
			pause = 20 * time.Millisecond
		}
		for l.scouted = max(l.scouted, l.fetched); l.wants && m.MakeRoom(l.Partition, m.now) && l.scouted < len(l.records); {
			end := min(l.scouted+500, len(l.records))
			m.Saw(l.Partition, l.records[l.scouted:end])
			l.scouted = end
		}
	}
	m.after(pause, m.tick)
}

func (m *sim) handle(t *Turn[*record]) {
	r, over := t.Messages[0], false
	switch key := r.entry.Key; {
	case r.number != m.settled[key]:
		m.t.Fatalf("KeyOrder: message %d of a key runs in place of %d", r.number, m.settled[key])
	case r.healthy && !m.started:
		m.started, m.firstWait = true, m.now.Sub(r.fetchedAt)
	}
	m.handlers++
	end := func(interrupted bool) {
		if over {
			return
		}
		over = true
		m.handlers--
		if r.deaf {
			r.left = true
			m.LeftBehind(r.entry.Route, 1)
		}
		if !interrupted {
			m.outcome(t, r)
		} else if t.Work != Run {
			m.leased[Flow{r.topic, r.entry.Route}]--
			m.leases--
			m.makeDue(r.entry.Key, time.Second)
		}
		m.finish(t)
	}
	m.cancel[t] = func() { end(true) }
	m.after(min(r.takes, timeout), func() { end(false) })
}

func (m *sim) outcome(t *Turn[*record], r *record) {
	key, flow := r.entry.Key, Flow{r.topic, r.entry.Route}
	if t.Work != Run {
		m.leased[flow]--
		m.leases--
	}
	if !r.fails && !r.stalls && r.takes < timeout {
		m.settled[key]++
		if r.entry.Applied = true; r.healthy {
			m.applied++
		}
		if t.Work == Run {
			m.done(r)
		} else if m.parked[key] = m.parked[key][1:]; len(m.parked[key]) > 0 {
			m.makeDue(key, 0)
		}
		return
	}
	if !r.ran {
		m.Failed(flow, key, r.stalls, m.now)
	}
	if r.ran = true; t.Work == Run {
		m.park(r, time.Second)
	} else {
		m.makeDue(key, 5*time.Second)
	}
}

func (m *sim) makeDue(key KeyID, wait time.Duration) {
	r := m.parked[key][0]
	if r.left {
		return
	}
	m.after(wait, func() {
		flow := Flow{r.topic, r.entry.Route}
		if !slices.Contains(m.flows, flow) {
			m.flows = append(m.flows, flow)
		}
		m.due[flow] = append(m.due[flow], key)
	})
}

func (m *sim) park(r *record, wait time.Duration) {
	key, stored := r.entry.Key, *r
	stored.entry = Entry{Key: key, Route: r.entry.Route}
	if m.parked[key] = append(m.parked[key], &stored); len(m.parked[key]) == 1 {
		m.makeDue(key, wait)
	}
	m.copied++
	m.done(r)
}

func (m *sim) parkAll(t *Turn[*record]) {
	m.parkers++
	m.after(time.Millisecond+time.Duration(len(t.Messages))*50*time.Microsecond, func() {
		for _, r := range t.Messages {
			if r.entry.Park || len(m.parked[r.entry.Key]) > 0 {
				m.park(r, 0)
			}
		}
		m.parkers--
		m.finish(t)
	})
}

func (m *sim) done(r *record) {
	r.entry.Done = true
	m.bytes -= r.entry.Bytes
}

func (m *sim) finish(t *Turn[*record]) {
	delete(m.cancel, t)
	m.Finish(t, m.now)
	if l := m.byPart[t.partition]; l != nil {
		for l.unfinished < len(l.records) && l.records[l.unfinished].entry.Done {
			l.unfinished++
		}
		if l.Next() != int64(l.unfinished) {
			m.t.Fatalf("EffectOnce: the offset is %d, and the first unfinished record is %d", l.Next(), l.unfinished)
		}
	}
}

type event struct {
	at time.Time
	do func()
}

type events []event

func (h events) Len() int           { return len(h) }
func (h events) Less(i, j int) bool { return h[i].at.Before(h[j].at) }
func (h events) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *events) Push(e any)        { *h = append(*h, e.(event)) }
func (h *events) Pop() (e any) {
	*h, e = (*h)[:len(*h)-1], (*h)[len(*h)-1]
	return e
}
