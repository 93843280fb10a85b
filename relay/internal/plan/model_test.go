package plan

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

// A modelMessage is a message wherever it is.
type modelMessage struct {
	topic string
	key   []byte
	// queue is zero while it is in the outbox.
	queue        relaydata.Queue
	bad, refused bool
	// appeared means that the log has it, or that a person discarded it.
	appeared, read bool
	discarded      bool
}

// A model is the database, the log and an operator around a planner. Each step is one random event.
type model struct {
	t       *testing.T
	seed    uint64
	random  *rand.Rand
	now     time.Time
	planner *Planner

	all      []*modelMessage // by number
	stored   map[int64]*modelMessage
	inFlight []*Request
	pending  *Write
	fetch    *Fetch
	result   *Page
	surveys  []Survey
	logs     map[string]*modelLog
	layouts  map[string]relaydata.Layout
	// off has the topics that are missing or paused, and the partitions that are down or leaderless.
	off map[string]bool
	// slow is an event that hardly happens for now, so that the others overtake it.
	slow int
}

var modelTopics = []string{"a", "b"}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0),
		stored: map[int64]*modelMessage{}, off: map[string]bool{}, logs: map[string]*modelLog{}, layouts: map[string]relaydata.Layout{},
	}
	for _, topic := range modelTopics {
		m.logs[topic] = newModelLog(topic, 2)
	}
	return m
}

func (m *model) fatalf(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("seed %d: %s", m.seed, fmt.Sprintf(format, args...))
}

func (m *model) seqs() []int64 { return slices.Sorted(maps.Keys(m.stored)) }

func (m *model) crash() {
	var (
		queues []relaydata.Queue
		newest int64
	)
	for _, seq := range m.seqs() {
		s := m.stored[seq]
		if s.read = false; s.queue.Level != "" {
			newest, queues = seq, append(queues, s.queue)
		}
	}
	m.inFlight, m.pending, m.fetch, m.result, m.surveys = nil, nil, nil, nil, nil
	m.planner = New(Limits{
		Window: 10 + int(m.seed%30), UnwrittenRows: 60, PageRows: 1 + int(m.seed%7), PageBytes: 8, ProbeRows: 2,
		BatchBytes: int(m.seed % 4 * 5), MaxWindow: 45, UnwrittenBytes: 50, MaxTopics: int(m.seed % 3),
		MaxRefused: 3, HoldAfter: 200 * time.Millisecond, RetryHeld: 50 * time.Millisecond,
	}, Held{Queues: queues, Newest: newest})
	m.maintain()
}

func (m *model) maintain() {
	var blocked []relaydata.Queue
	for _, s := range m.stored {
		if s.refused {
			blocked = append(blocked, s.queue)
		}
	}
	for _, topic := range modelTopics {
		if m.off["paused "+topic] {
			blocked = append(blocked, relaydata.Queue{Topic: topic, Level: relaydata.TopicLevel})
		}
	}
	m.planner.SetBlocked(blocked)
	for _, seq := range m.seqs() {
		if q := m.stored[seq].queue; m.planner.evicted && q.Level != "" {
			m.planner.Reload([]relaydata.Queue{q})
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

func (m *model) page(limit int, wanted func(int64, *modelMessage) bool) *Page {
	p := &Page{}
	for _, seq := range m.seqs() {
		s := m.stored[seq]
		if !wanted(seq, s) {
			continue
		}
		if len(p.Rows) == limit {
			p.End = relaydata.AtLimit
			break
		}
		if s.refused {
			p.End = relaydata.AtRefused
			break
		}
		p.Rows = append(p.Rows, Row{Seq: seq, Message: transport.Message{Topic: s.topic, Key: s.key, Time: time.Unix(seq, 0)}})
	}
	p.Bytes = len(p.Rows)
	return p
}

func (m *model) read() {
	if !m.planner.HasRoom() {
		return
	}
	p := m.page(m.planner.limits.PageRows, func(_ int64, s *modelMessage) bool { return s.queue.Level == "" && !s.read })
	for _, r := range p.Rows {
		m.stored[r.Seq].read = true
	}
	m.planner.Admit(p, m.now)
}

func (m *model) route() {
	if len(m.surveys) > 0 {
		m.survey()
		return
	}
	names := m.planner.StartLookup(m.now)
	m.planner.SetLayouts(m.planner.MissingLayouts(names), m.layouts)
	if m.off["cluster"] {
		m.planner.Unreachable()
		return
	}
	routes := make([]transport.Route, len(names))
	for i, name := range names {
		if m.off["missing "+name] {
			routes[i].Err = &transport.HoldError{Reason: state.HeldMissingTopic, Err: errors.New("missing")}
			continue
		}
		log, count := m.logs[name], len(m.logs[name].extents)
		if l := m.planner.topics[name].layout; m.off["stale "+name] && l.TopicID == log.id && l.Partitions == count {
			count = max(count-1, 1)
		}
		routes[i] = transport.Route{TopicID: log.id, Leaders: make([]string, count), Partition: modelPartition}
		for p := range count {
			if !m.off[fmt.Sprint("leaderless ", name, p)] {
				routes[i].Leaders[p] = fmt.Sprint("broker", p%2)
			}
		}
	}
	m.surveys = m.planner.Routed(names, routes, m.now, m.now)
}

func (m *model) appear(msg *transport.Message, partition int) {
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
	m.append(msg, partition)
}

func (m *model) answer() {
	if len(m.inFlight) == 0 {
		return
	}
	i := m.random.IntN(len(m.inFlight))
	req := m.inFlight[i]
	m.inFlight = slices.Delete(m.inFlight, i, i+1)
	for i := range req.Batches {
		b := &req.Batches[i]
		good := slices.IndexFunc(b.Messages, func(msg *transport.Message) bool { return m.all[msg.Time.Unix()].bad })
		if good < 0 {
			good = len(b.Messages)
		}
		n := m.random.IntN(good + 1)
		switch {
		case b.Partition >= len(m.logs[b.Topic].extents):
			b.Err, n = errors.New("no such partition"), 0
		case m.off["cluster"] || m.off["missing "+b.Topic] || m.off[fmt.Sprint("down ", b.Topic, b.Partition)]:
			b.Err = errors.New("timed out")
			n *= m.random.IntN(8) / 7 // it may have been stored
		case good == 0:
			b.Err = &transport.HoldError{Reason: state.HeldTooLarge, Err: errors.New("too large")}
		default:
			b.Sent = n
		}
		for _, msg := range b.Messages[:n] {
			m.appear(msg, b.Partition)
		}
	}
	m.planner.Answered(req, m.now)
}

// write takes the writer's next step: take work, commit it, read a queue, or hand that over.
func (m *model) write() {
	switch {
	case m.pending != nil && m.mergeOne(m.pending.Merged):
	case m.pending != nil && m.pending.Layouts != nil:
		m.saveLayouts()
	case m.pending != nil:
		m.commit(m.pending)
		m.pending = nil
	case m.result != nil:
		m.planner.Fetched(m.result, m.now)
		m.fetch, m.result = nil, nil
	case m.fetch != nil:
		m.result = m.page(m.fetch.Rows, func(seq int64, s *modelMessage) bool { return s.queue == m.fetch.Queue && seq >= m.fetch.From })
	default:
		w, f := m.planner.TakeWrite(m.now)
		m.pending, m.fetch = &w, f
	}
}

func (m *model) commit(w *Write) {
	take := func(seqs []int64, held bool) (list []*modelMessage) {
		for _, seq := range seqs {
			s := m.stored[seq]
			if s == nil || (s.queue.Level != "") != held {
				m.fatalf("message %d is not in the table that the write names", seq)
			}
			list = append(list, s)
		}
		return list
	}
	for i, seqs := range [][]int64{seqsOf(w.Sent), seqsOf(w.SentHeld)} {
		for j, s := range take(seqs, i == 1) {
			if !s.appeared {
				m.fatalf("AtLeastOnce: message %d is deleted unsent", seqs[j])
			}
			delete(m.stored, seqs[j])
		}
	}
	for _, seq := range append(seqsOf(w.Sent), seqsOf(w.SentHeld)...) {
		for earlier, e := range m.stored {
			if s := m.all[seq]; earlier < seq && s.key != nil && e.key != nil && e.topic == s.topic && e.key[0] == s.key[0] {
				m.fatalf("KeyOrder: message %d is deleted before %d", seq, earlier)
			}
		}
	}
	m.planner.Written(w)
	for _, move := range w.Moves {
		for _, s := range append(take(move.Outbox, false), take(move.Held, true)...) {
			s.queue, s.refused = relaydata.Queue{Topic: s.topic, Level: move.Level, Slot: move.Slot}, move.Error != ""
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
				s.appeared, s.discarded = true, true
				delete(m.stored, seq)
			}
		}
	}
}

func (m *model) disturb() {
	topic, p := modelTopics[m.random.IntN(5)/4], m.random.IntN(3)
	down := fmt.Sprint("down ", topic, p)
	what := []string{"cluster", "missing " + topic, "paused " + topic, "stale " + topic, fmt.Sprint("leaderless ", topic, p), down, down, down}
	clear(m.off)
	m.off[what[m.random.IntN(len(what))]] = m.random.IntN(4) > 0
}

func (m *model) step(faulty bool) {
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
		if m.maintain(); m.seed%3 == 0 { // as in a fleet
			m.planner.SetShare(4 + m.random.IntN(60))
		}
	case n < 78:
		m.now = m.now.Add(time.Duration(m.random.IntN(150)) * time.Millisecond)
	case n < 81:
		m.operate()
	case !faulty:
	case n < 87:
		m.enqueue()
	case n < 89:
		m.disturb()
	case n < 90 && m.random.IntN(3) == 0:
		m.crash()
	case n < 91 && m.seed%4 > 0:
		m.changeLog()
	}
	m.inFlight = append(m.inFlight, m.planner.Requests(m.now)...)
	if faulty {
		m.checkLevels()
	}
}

// checkLevels checks what a crash would leave: no held message is at a later level than an earlier one
// of its key, the topic's level and the outbox counting as one.
func (m *model) checkLevels() {
	if m.pending != nil {
		return
	}
	depth, least := map[relaydata.Level]int{relaydata.PartitionLevel: 1, relaydata.KeyLevel: 2}, map[[2]byte]int{}
	for seq, s := range m.all {
		if s.key == nil || m.stored[int64(seq)] == nil {
			continue
		}
		key := [2]byte{s.topic[0], s.key[0]}
		if d, ok := least[key]; ok && depth[s.queue.Level] > d {
			m.fatalf("KeyOrder: message %d is stored at a later level than an earlier one", seq)
		}
		least[key] = depth[s.queue.Level]
	}
}

const modelRuns = 400

func TestKeyOrder_PlannerModel(t *testing.T) {
	t.Parallel()
	first := testenv.Seed(t)
	for seed := first; seed < first+modelRuns; seed++ {
		m := newModel(t, seed)
		m.crash()
		for range 1500 {
			m.step(true)
		}
		clear(m.off)
		for steps := 0; len(m.stored) > 0 || m.fetch != nil || len(m.planner.queues) > 0; steps++ {
			if m.step(false); steps > 50_000 {
				m.fatalf("NoStall: %d messages and %d queues stay after every fault has ended", len(m.stored), len(m.planner.queues))
			}
		}
		if c := m.planner; c.bytes != 0 || c.unwrittenBytes != 0 || c.unwrittenRows != 0 || len(c.inFlight) > 0 {
			m.fatalf("the planner still counts %d bytes, %d rows and the requests %v", c.bytes, c.unwrittenRows, c.inFlight)
		}
	}
}

// A message waits in memory for its key's queue to be read, and its partition fails meanwhile.
// It must reach the table no later than those of its key that follow.
func TestKeyOrder_PartitionFailsDuringAFetch(t *testing.T) {
	t.Parallel()
	m := newModel(t, 29)
	arrive := func(key byte) {
		m.enqueue()
		*m.all[len(m.all)-1] = modelMessage{topic: "a", key: []byte{key}}
	}
	arrive(0)
	m.all[0].queue = relaydata.Queue{Topic: "a", Level: relaydata.KeyLevel, Slot: keySlot(&Row{Message: transport.Message{Key: []byte{0}}})}
	m.off = map[string]bool{"leaderless a0": true}
	m.crash()
	m.route()
	m.write() // starts the fetch
	arrive(0)
	arrive(2)
	m.read()
	if m.fetch == nil || len(m.fetch.arrived) != 1 {
		t.Fatal("the message does not wait for the fetch")
	}
	m.planner.Requests(m.now)
	m.now = m.now.Add(time.Second)
	m.route() // the partition's rows are held
	arrive(0)
	m.read()
	m.commit(&m.planner.write)
	m.pending = nil
	m.checkLevels()
}
