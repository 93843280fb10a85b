package relay

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"

	"github.com/postroom/postroom/internal/transport"
)

// limits bound what a core keeps in memory and how long it waits.
type limits struct {
	// window bounds the bytes of pages in memory, and unwritten the rows read but not yet deleted.
	// At either, reading waits.
	window, unwritten   int
	pageRows, pageBytes int
	// laneBytes is the batch that each lane should gather from a backlog. For that, many lanes widen the
	// window up to wide: a broker spends as long on a batch as on fifty messages.
	laneBytes, wide int
	// unwrittenBytes bounds the pages that are freed and whose rows are not yet deleted or moved,
	// so that one write stays short with large messages too.
	unwrittenBytes int
	// maxTopics bounds the topics that are remembered with no message in memory. Beyond it, see shelve.
	maxTopics int
	// probeRows is the first page of a queue whose messages failed last time.
	probeRows int
	// refused bounds a topic's refused messages. At it, the whole topic is held.
	refused int
	// holdAfter is how long a partition may fail before its messages make room for others.
	holdAfter time.Duration
	// retryHeld is the pause before held messages are tried again.
	retryHeld time.Duration
}

var defaultLimits = limits{
	window: 10 << 20, unwritten: 1 << 16, pageRows: 4096, pageBytes: 2 << 20, probeRows: 16,
	laneBytes: 64 << 10, wide: 18 << 20, unwrittenBytes: 64 << 20, maxTopics: 10_000,
	refused: 10_000, holdAfter: 2 * time.Second, retryHeld: time.Second,
}

// A core decides what is sent, held and released. It does no I/O and reads no clock.
//
// A message passes three gates (its topic's, its partition's, its key's) and then joins its partition's
// lane. A gate that is shut, or that has a queue, sends it to the end of that queue in the table held.
// Invariant KeyOrder: of two messages of one key, the earlier is never at an earlier gate, in memory
// or in the table.
type core struct {
	limits
	topics map[string]*topic
	paused map[string]bool
	// ready lists the lanes that have rows, and sending counts requests in flight.
	ready   []*lane
	sending map[channel]int
	// queues are in the order in which they get their turn; turn is the next.
	queues []*queue
	turn   int
	// fetch is the one read of a queue that is under way.
	fetch *fetch
	// taken are the queues that the table says may have rows in memory, which keeps a person from discarding those.
	taken []*queue
	// work is what the next write will do.
	work work

	// spare is freed pages of a backlog, whose memory the reader uses again. spareReceipts is the same for work.
	spare         []*page
	spareReceipts []relaystore.Receipt

	bytes, unremoved int
	// arriving is about the bytes of a page that has been read and is not yet admitted.
	arriving int
	// freed is the bytes of pages that await a write's end.
	freed int
	pages int // read so far; keyless messages change lane with each
	// admitted is the bytes read from the outbox so far, and backlog means that more are there.
	admitted int64
	backlog  bool
	// newestHeld, until the outbox has been read that far, keeps queues from release: an
	// earlier message of their key may have been in flight when the last term ended.
	newestHeld int64
	// reachedAt is when the last lookup was asked, or zero if it failed.
	reachedAt time.Time
	// unknown means that a topic awaits its first route, and doubt that a route may be stale.
	unknown, doubt bool
	// shelved means that a topic that is not in memory may have a queue at its gate.
	shelved  bool
	draining bool
}

// A row is a message in memory.
type row struct {
	transport.Message
	seq  int64
	page *page
	from *queue // nil for the outbox
}

// A page is rows that share memory, which is freed with the last of them.
type page struct {
	rows        []row
	data        []byte
	bytes, left int
	number      int // in order of reading
	end         relaystore.End
}

type topic struct {
	name  string
	known bool // a lookup has answered
	route transport.Route
	// problem is the route's error.
	problem problem
	paused  bool
	// unrouted wait in memory for the first lookup.
	unrouted []*row
	// lanes has one for each partition that the topic ever had in this term.
	lanes      []*lane
	whole      *queue
	partitions map[int64]*queue
	keys       map[int64]*queue
	blocked    int // key queues with a refused message

	keyless     *lane
	keylessPage int
	usedAt      time.Time
}

type problem struct {
	reason Reason
	err    error
	since  time.Time
}

func newCore(l limits, queues []relaystore.Queue, shelved bool, newestHeld int64) *core {
	c := &core{limits: l, topics: map[string]*topic{}, sending: map[channel]int{}, shelved: shelved, newestHeld: newestHeld}
	for _, id := range queues {
		q := c.queue(c.topic(id.Topic), id.Gate, id.Slot)
		q.stored, q.next = true, minSeq
		q.block(id.Gate == relaystore.KeyGate) // until sawShut says otherwise
	}
	return c
}

func (c *core) topic(name string) *topic {
	t := c.topics[name]
	if t == nil {
		t = &topic{name: name, paused: c.paused[name], partitions: map[int64]*queue{}, keys: map[int64]*queue{}}
		c.topics[name], c.unknown = t, true
		if c.shelved {
			q := c.queue(t, relaystore.TopicGate, 0)
			q.stored, q.next = true, minSeq
		}
	}
	return t
}

// hasRoom reports whether another page of the outbox may be read.
func (c *core) hasRoom() bool {
	return c.bytes+c.arriving < c.room() && c.unremoved < c.unwritten && c.freed < c.unwrittenBytes
}

func (c *core) room() int { return max(c.window, c.gather()) }

// gather is how much of a backlog is read before a row is sent.
func (c *core) gather() int { return min(len(c.ready)*c.laneBytes, c.wide) }

// admit takes a page of the outbox.
func (c *core) admit(p *page, now time.Time) {
	if n := len(p.rows); p.end == relaystore.AtEnd || n > 0 && p.rows[n-1].seq >= c.newestHeld {
		c.newestHeld = 0
	}
	if c.backlog = p.end == relaystore.AtLimit; !c.backlog {
		c.spare = nil
	}
	c.keep(p)
	c.arriving, c.unremoved = 0, c.unremoved+len(p.rows)
	var t *topic
	for i := range p.rows {
		r := &p.rows[i]
		if t == nil || t.name != r.Topic {
			t = c.topic(r.Topic)
			t.usedAt = now
		}
		c.enter(t, r)
	}
	c.admitted += int64(p.bytes)
}

func (c *core) keep(p *page) {
	if p.left = len(p.rows); p.left > 0 {
		c.bytes += p.bytes
		c.pages++
		p.number = c.pages
	}
}

// maxSpare is small, since the collector has to scan the rows of spare pages too.
const maxSpare = 2

// free lets a row go from memory, once its fate is in c.work.
func (c *core) free(r *row) {
	if r.page.left--; r.page.left == 0 {
		c.bytes -= r.page.bytes
		if r.from == nil {
			c.freed += r.page.bytes
			c.work.freed += r.page.bytes
		}
		if r.from == nil && r.page.end == relaystore.AtLimit && len(c.spare) < maxSpare {
			c.spare = append(c.spare, r.page)
		}
	}
	if r.from != nil {
		r.from.out--
	}
}

// takeSpare returns a page that nothing refers to any more, or an empty one.
func (c *core) takeSpare() *page {
	n := len(c.spare) - 1
	if n < 0 {
		return &page{}
	}
	p := c.spare[n]
	c.spare = slices.Delete(c.spare, n, n+1)
	return p
}

// shut returns why none of a topic's messages may be sent, or "".
func (t *topic) shut() Reason {
	if t.paused {
		return Paused
	}
	return t.problem.reason
}

func (c *core) flooded(t *topic) bool { return t.blocked >= c.refused }

// enter brings a row to its topic's gate.
func (c *core) enter(t *topic, r *row) {
	switch reason := t.shut(); {
	case !t.known:
		t.unrouted = append(t.unrouted, r)
	case reason != "":
		c.hold(r, c.queue(t, relaystore.TopicGate, 0), reason)
	case c.flooded(t):
		c.hold(r, c.queue(t, relaystore.TopicGate, 0), Flood)
	case !c.stops(t.whole, r):
		c.pass(t, r, relaystore.TopicGate)
	}
}

// pass takes a row through the gates after the one that it has passed.
func (c *core) pass(t *topic, r *row, passed relaystore.Gate) {
	l := c.laneFor(t, r)
	if passed == relaystore.TopicGate && len(t.partitions) > 0 && c.stops(t.partitions[int64(l.partition)], r) {
		return
	}
	if passed != relaystore.KeyGate && len(t.keys) > 0 && r.Key != nil && c.stops(t.keys[slotOf(r)], r) {
		return
	}
	l.rows = append(l.rows, r)
	if !l.listed {
		l.listed, l.listedAt, c.ready = true, c.admitted, append(c.ready, l)
	}
}

// stops reports whether r has to wait behind q's messages, and if so makes it.
func (c *core) stops(q *queue, r *row) bool {
	switch {
	case q == nil || !q.stored:
		return false
	case c.fetch != nil && c.fetch.queue == q && !c.fetch.spoiled:
		// The fetch may find the queue's end. If every newcomer went to the table it never would.
		c.fetch.tail = append(c.fetch.tail, r)
	default:
		c.hold(r, q, q.reason)
	}
	return true
}

func (c *core) laneFor(t *topic, r *row) *lane {
	n := len(t.route.Leaders)
	if r.Key != nil {
		return t.lanes[t.route.Partition(r.Key)]
	}
	if t.keyless != nil && t.keylessPage == r.page.number && t.keyless.partition < n {
		return t.keyless
	}
	next := c.pages
	if t.keyless != nil {
		next = t.keyless.partition + 1
	}
	for i := range n {
		t.keyless = t.lanes[(next+i)%n]
		if l := t.keyless; l.leader() != "" && l.problem.err == nil && t.partitions[int64(l.partition)] == nil {
			break
		}
	}
	t.keylessPage = r.page.number
	return t.keyless
}

// slotOf names the queue of a row's key. A row without a key has one to itself.
func slotOf(r *row) int64 {
	key := r.Key
	if key == nil {
		key = fmt.Appendf(nil, "\x00%d %d %s", r.seq, r.Time.UnixMicro(), r.ID)
	}
	sum := sha256.Sum256(key)
	return int64(binary.BigEndian.Uint64(sum[:]))
}
