package relay

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

// A modelMessage is a message wherever it is.
type modelMessage struct {
	topic string
	key   []byte
	// queue is zero while it is in the outbox.
	queue        relaystore.Queue
	bad, refused bool
	// appeared means that the log has it, or that a person discarded it.
	appeared, read bool
}

// A model is the database, the log and an operator around a core. Each step is one random event.
type model struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	now    time.Time
	core   *core

	all     []*modelMessage // by number
	stored  map[int64]*modelMessage
	flying  []*request
	pending *work
	fetch   *fetch
	result  *page
	// off has the topics that are missing or paused, and the partitions that are down or leaderless.
	off map[string]bool
	// slow is an event that hardly happens for now, so that the others overtake it.
	slow int
}

var modelTopics = []string{"a", "b"}

const modelPartitions = 2

func (m *model) fatalf(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("seed %d: %s", m.seed, fmt.Sprintf(format, args...))
}

func (m *model) seqs() []int64 { return slices.Sorted(maps.Keys(m.stored)) }

func (m *model) crash() {
	var (
		queues []relaystore.Queue
		newest int64
	)
	for _, seq := range m.seqs() {
		s := m.stored[seq]
		if s.read = false; s.queue.Gate != "" {
			newest, queues = seq, append(queues, s.queue)
		}
	}
	m.flying, m.pending, m.fetch, m.result = nil, nil, nil, nil
	m.core = newCore(limits{
		window: 10 + int(m.seed%30), unwritten: 60, pageRows: 1 + int(m.seed%7), pageBytes: 8, probeRows: 2,
		laneBytes: int(m.seed % 4 * 5), wide: 45, unwrittenBytes: 50, maxTopics: int(m.seed % 3),
		refused: 3, holdAfter: 200 * time.Millisecond, retryHeld: 50 * time.Millisecond,
	}, queues, false, newest)
	m.survey()
}

func (m *model) survey() {
	var shut []relaystore.Queue
	for _, s := range m.stored {
		if s.refused {
			shut = append(shut, s.queue)
		}
	}
	for _, topic := range modelTopics {
		if m.off["paused "+topic] {
			shut = append(shut, relaystore.Queue{Topic: topic, Gate: relaystore.TopicGate})
		}
	}
	m.core.sawShut(shut)
	for _, seq := range m.seqs() {
		if q := m.stored[seq].queue; m.core.shelved && q.Gate != "" {
			m.core.recall([]relaystore.Queue{q})
		}
	}
}

func (m *model) enqueue() {
	s := &modelMessage{topic: modelTopics[m.random.IntN(5)/4], bad: m.random.IntN(15) == 0}
	if k := m.random.IntN(7); k > 0 {
		s.key = []byte{byte(k % 3)}
	}
	m.stored[int64(len(m.all))] = s
	m.all = append(m.all, s)
}

func (m *model) page(limit int, wanted func(int64, *modelMessage) bool) *page {
	p := &page{}
	for _, seq := range m.seqs() {
		s := m.stored[seq]
		if !wanted(seq, s) {
			continue
		}
		if len(p.rows) == limit {
			p.end = relaystore.AtLimit
			break
		}
		if s.refused {
			p.end = relaystore.AtRefused
			break
		}
		p.rows = append(p.rows, row{seq: seq, page: p, Message: transport.Message{Topic: s.topic, Key: s.key, Time: time.Unix(seq, 0)}})
	}
	p.bytes = len(p.rows)
	return p
}

func (m *model) read() {
	if !m.core.hasRoom() {
		return
	}
	p := m.page(m.core.pageRows, func(_ int64, s *modelMessage) bool { return s.queue.Gate == "" && !s.read })
	for _, r := range p.rows {
		m.stored[r.seq].read = true
	}
	m.core.admit(p, m.now)
}

func (m *model) route() {
	names := m.core.lookup(m.now)
	if m.off["cluster"] {
		m.core.unreachable()
		return
	}
	routes := make([]transport.Route, len(names))
	for i, name := range names {
		if m.off["missing "+name] {
			routes[i].Err = &transport.HoldError{Reason: state.HeldMissingTopic, Err: errors.New("missing")}
			continue
		}
		routes[i] = transport.Route{Leaders: make([]string, modelPartitions), Partition: func(key []byte) int { return int(key[0]) % modelPartitions }}
		for p := range modelPartitions {
			if !m.off[fmt.Sprint("leaderless ", name, p)] {
				routes[i].Leaders[p] = fmt.Sprint("broker", p)
			}
		}
	}
	m.core.routed(names, routes, m.now, m.now)
}

func (m *model) appear(msg *transport.Message) {
	seq := msg.Time.Unix()
	s := m.all[seq]
	if m.stored[seq] == nil {
		m.fatalf("message %d is sent after its delete", seq)
	}
	for earlier, e := range m.all[:seq] {
		if s.key != nil && e.key != nil && e.topic == s.topic && e.key[0] == s.key[0] && !e.appeared {
			m.fatalf("KeyOrder: message %d appears before %d, which is in %+v", seq, earlier, e.queue)
		}
	}
	s.appeared = true
}

func (m *model) answer() {
	if len(m.flying) == 0 {
		return
	}
	i := m.random.IntN(len(m.flying))
	req := m.flying[i]
	m.flying = slices.Delete(m.flying, i, i+1)
	for i := range req.batches {
		b := &req.batches[i]
		good := slices.IndexFunc(b.Messages, func(msg *transport.Message) bool { return m.all[msg.Time.Unix()].bad })
		if good < 0 {
			good = len(b.Messages)
		}
		n := m.random.IntN(good + 1)
		switch {
		case m.off["cluster"] || m.off["missing "+b.Topic] || m.off[fmt.Sprint("down ", b.Topic, b.Partition)]:
			b.Err = errors.New("timed out")
			n *= m.random.IntN(8) / 7 // it may have been stored
		case good == 0:
			b.Err = &transport.HoldError{Reason: state.HeldTooLarge, Err: errors.New("too large")}
		default:
			b.Sent = n
		}
		for _, msg := range b.Messages[:n] {
			m.appear(msg)
		}
	}
	m.core.answered(req, m.now)
}

// write takes the writer's next step: take work, commit it, read a queue, or hand that over.
func (m *model) write() {
	switch {
	case m.pending != nil:
		m.commit(m.pending)
		m.pending = nil
	case m.result != nil:
		m.core.fetched(m.result, m.now)
		m.fetch, m.result = nil, nil
	case m.fetch != nil:
		m.result = m.page(m.fetch.rows, func(seq int64, s *modelMessage) bool { return s.queue == m.fetch.queue.Queue && seq >= m.fetch.from })
	default:
		w, f := m.core.takeWork(m.now)
		m.pending, m.fetch = &w, f
	}
}

func (m *model) commit(w *work) {
	take := func(seqs []int64, held bool) (list []*modelMessage) {
		for _, seq := range seqs {
			s := m.stored[seq]
			if s == nil || (s.queue.Gate != "") != held {
				m.fatalf("message %d is not in the table that the write names", seq)
			}
			list = append(list, s)
		}
		return list
	}
	for i, seqs := range [][]int64{seqsOf(w.sent), seqsOf(w.sentHeld)} {
		for j, s := range take(seqs, i == 1) {
			if !s.appeared {
				m.fatalf("AtLeastOnce: message %d is deleted unsent", seqs[j])
			}
			delete(m.stored, seqs[j])
		}
	}
	for _, seq := range append(seqsOf(w.sent), seqsOf(w.sentHeld)...) {
		for earlier, e := range m.stored {
			if s := m.all[seq]; earlier < seq && s.key != nil && e.key != nil && e.topic == s.topic && e.key[0] == s.key[0] {
				m.fatalf("KeyOrder: message %d is deleted before %d", seq, earlier)
			}
		}
	}
	m.core.written(w)
	for _, move := range w.moves {
		for _, s := range append(take(move.Outbox, false), take(move.Held, true)...) {
			s.queue, s.refused = relaystore.Queue{Topic: s.topic, Gate: move.Gate, Slot: move.Slot}, move.Error != ""
		}
	}
}

func (m *model) operate() {
	for _, seq := range m.seqs() {
		if s := m.stored[seq]; s.refused && m.random.IntN(2) == 0 {
			switch s.refused = false; m.random.IntN(3) {
			case 0:
				s.bad = false
			case 1:
				s.appeared = true
				delete(m.stored, seq)
			}
		}
	}
}

func (m *model) disturb() {
	topic, p := modelTopics[m.random.IntN(5)/4], m.random.IntN(modelPartitions)
	down := fmt.Sprint("down ", topic, p)
	what := []string{"cluster", "missing " + topic, "paused " + topic, fmt.Sprint("leaderless ", topic, p), down, down, down}
	clear(m.off)
	m.off[what[m.random.IntN(len(what))]] = m.random.IntN(4) > 0
}

func (m *model) step(stormy bool) {
	if m.random.IntN(40) == 0 {
		m.slow = m.random.IntN(6)
	}
	unless := func(slow int, event func()) {
		if m.slow != slow || m.random.IntN(20) == 0 {
			event()
		}
	}
	switch n := m.random.IntN(100); {
	case n < 14:
		unless(0, m.read)
	case n < 32:
		unless(1, m.answer)
	case n < 62 && m.result != nil:
		unless(2, m.write)
	case n < 62:
		unless(3, m.write)
	case n < 68:
		m.route()
	case n < 73:
		m.survey()
	case n < 78:
		m.now = m.now.Add(time.Duration(m.random.IntN(150)) * time.Millisecond)
	case n < 81:
		m.operate()
	case !stormy:
	case n < 87:
		m.enqueue()
	case n < 89:
		m.disturb()
	case n < 90 && m.random.IntN(3) == 0:
		m.crash()
	}
	m.flying = append(m.flying, m.core.requests(m.now)...)
	if stormy {
		m.checkGates()
	}
}

// checkGates checks what a crash would leave: no held message is at a later gate than an earlier one
// of its key, the topic's gate and the outbox counting as one.
func (m *model) checkGates() {
	if m.pending != nil {
		return
	}
	depth, least := map[relaystore.Gate]int{relaystore.PartitionGate: 1, relaystore.KeyGate: 2}, map[[2]byte]int{}
	for seq, s := range m.all {
		if s.key == nil || m.stored[int64(seq)] == nil {
			continue
		}
		key := [2]byte{s.topic[0], s.key[0]}
		if d, ok := least[key]; ok && depth[s.queue.Gate] > d {
			m.fatalf("KeyOrder: message %d is stored at a later gate than an earlier one", seq)
		}
		least[key] = depth[s.queue.Gate]
	}
}

const modelRuns = 400

func TestKeyOrder_CoreModel(t *testing.T) {
	t.Parallel()
	first := testenv.Seed(t)
	for seed := first; seed < first+modelRuns; seed++ {
		m := &model{
			t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0),
			stored: map[int64]*modelMessage{}, off: map[string]bool{},
		}
		m.crash()
		for range 1500 {
			m.step(true)
		}
		clear(m.off)
		for steps := 0; len(m.stored) > 0 || m.fetch != nil || len(m.core.queues) > 0; steps++ {
			if m.step(false); steps > 50_000 {
				m.fatalf("NoStall: %d messages and %d queues stay after every fault has ended", len(m.stored), len(m.core.queues))
			}
		}
		if c := m.core; c.bytes != 0 || c.freed != 0 || c.unremoved != 0 || len(c.sending) > 0 {
			m.fatalf("the core still counts %d bytes, %d rows and the requests %v", c.bytes, c.unremoved, c.sending)
		}
	}
}

// A message waits in memory for its key's queue to be read, and its partition fails meanwhile.
// It must reach the table no later than those of its key that follow.
func TestKeyOrder_PartitionFailsDuringAFetch(t *testing.T) {
	t.Parallel()
	m := &model{t: t, seed: 29, random: rand.New(rand.NewPCG(1, 0)), now: time.Unix(1e9, 0), stored: map[int64]*modelMessage{}}
	arrive := func(key byte) {
		m.enqueue()
		*m.all[len(m.all)-1] = modelMessage{topic: "a", key: []byte{key}}
	}
	arrive(0)
	m.all[0].queue = relaystore.Queue{Topic: "a", Gate: relaystore.KeyGate, Slot: slotOf(&row{Message: transport.Message{Key: []byte{0}}})}
	m.off = map[string]bool{"leaderless a0": true}
	m.crash()
	m.route()
	m.write() // starts the fetch
	arrive(0)
	arrive(2)
	m.read()
	if m.fetch == nil || len(m.fetch.tail) != 1 {
		t.Fatal("the message does not wait for the fetch")
	}
	m.core.requests(m.now)
	m.now = m.now.Add(time.Second)
	m.route() // the lane makes way
	arrive(0)
	m.read()
	m.commit(&m.core.work)
	m.pending = nil
	m.checkGates()
}

// A broker's work is mostly by the batch, so a backlog over many partitions must not go in crumbs.
func TestBacklogOverManyPartitionsGoesInLargeBatches(t *testing.T) {
	t.Parallel()
	const partitions, pages, pageRows = 1200, 40, 3400
	now, c := time.Unix(1e9, 0), newCore(defaultLimits, nil, false, 0)
	c.topic("a").usedAt = now
	c.routed(c.lookup(now), []transport.Route{{
		Leaders:   slices.Repeat([]string{"broker"}, partitions),
		Partition: func(key []byte) int { return int(key[0])<<8 | int(key[1]) },
	}}, now, now)
	var (
		flying                    []*request
		read, sent, batches, runs int
	)
	for sent < pages*pageRows {
		switch {
		case read < pages*pageRows && c.hasRoom():
			p := &page{bytes: c.pageBytes, end: relaystore.AtLimit}
			for ; len(p.rows) < pageRows; read++ {
				key := []byte{byte(read % partitions >> 8), byte(read % partitions)}
				p.rows = append(p.rows, row{seq: int64(read), page: p, Message: transport.Message{Topic: "a", Key: key}})
			}
			if read == pages*pageRows {
				p.end = relaystore.AtEnd
			}
			if c.admit(p, now); c.bytes > c.wide+c.pageBytes {
				t.Fatalf("%d bytes are in memory", c.bytes)
			}
		case len(flying) == 0:
			t.Fatalf("NoStall: nothing happens after %d messages", sent)
		default:
			req := flying[0]
			for i := range req.batches {
				req.batches[i].Sent = len(req.batches[i].Messages)
			}
			flying, sent, batches = flying[1:], sent+req.rows, batches+len(req.batches)
			c.answered(req, now)
			w, _ := c.takeWork(now)
			runs += len(runsOf(seqsOf(w.sent)))
			c.written(&w)
		}
		flying = append(flying, c.requests(now)...)
	}
	if sent/batches < 20 || sent/runs < 20 || c.unremoved > 0 {
		t.Errorf("on average a batch has %d messages and a deleted run %d; %d stay", sent/batches, sent/runs, c.unremoved)
	}
}

// Holding frees a page at once. Were reading not to wait, one write would have gigabytes to move.
func TestNoStall_LargeMessagesAreHeldInBoundedWrites(t *testing.T) {
	t.Parallel()
	now, c := time.Unix(1e9, 0), newCore(defaultLimits, nil, false, 0)
	c.topic("a").usedAt = now
	c.routed(c.lookup(now), []transport.Route{{Err: errors.New("missing")}}, now, now)
	var megabytes int64
	for ; c.hasRoom(); megabytes++ {
		p := &page{bytes: 1 << 20, end: relaystore.AtLimit}
		p.rows = []row{{seq: megabytes, page: p, Message: transport.Message{Topic: "a"}}}
		c.admit(p, now)
	}
	w, _ := c.takeWork(now)
	if c.written(&w); megabytes > 100 || !c.hasRoom() {
		t.Errorf("one write moves %d MB, and then there is room: %t", megabytes, c.hasRoom())
	}
}

func TestKeylessPagesReadBeforeTheFirstLookupSpread(t *testing.T) {
	t.Parallel()
	const partitions, pageRows = 3, 5
	now, c := time.Unix(1e9, 0), newCore(defaultLimits, nil, false, 0)
	for n := range partitions {
		p := &page{bytes: 1, end: relaystore.AtEnd}
		for i := range pageRows {
			p.rows = append(p.rows, row{seq: int64(n*pageRows + i), page: p, Message: transport.Message{Topic: "a"}})
		}
		c.admit(p, now)
	}
	c.routed(c.lookup(now), []transport.Route{{Leaders: slices.Repeat([]string{"broker"}, partitions)}}, now, now)
	for _, l := range c.topics["a"].lanes {
		if len(l.rows) != pageRows {
			t.Errorf("partition %d got %d messages, want one page of %d", l.partition, len(l.rows), pageRows)
		}
	}
}
