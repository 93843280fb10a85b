package consume

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

const (
	// longPoll is how long a broker holds a fetch when there is nothing new. A record ends the wait.
	longPoll = 500 * time.Millisecond
	// shortPoll is the shortest hold, used when a partition that was left out may want in soon.
	shortPoll = 5 * time.Millisecond

	// The bounds of one partition's share of the buffer, and of one answer.
	minShare, maxShare           = 16 << 10, 1 << 20
	minFetchBytes, maxFetchBytes = 128 << 10, 8 << 20

	// evictAfter is how long unread batches may keep a waiting partition from being fetched.
	evictAfter = time.Second
	// quotaLingers is how long a quota stays reported after its last wait. Brokers let a client through in between.
	quotaLingers = 5 * time.Second
)

// A fetcher fills the queues of a member's partitions, with one request in flight to each leader for all
// of its partitions. It queues batches as they came; each partition's worker decodes its own.
//
// Half of MaxBufferedBytes is for the answers in flight, and no request is sent while the queues hold the other half.
// Only a quarter is read ahead, which leaves room for the partitions that the inbox waits for.
type fetcher struct {
	m        *member
	tasks    *tasks
	decoding wait.Slots

	mu         sync.Mutex // also guards the partitions' shared fields
	partitions map[broker.TopicPartition]*partition
	brokers    map[string]wait.Signal // wakes the goroutine for a leader's address
	metadata   *broker.Metadata
	queued     int
	takenAt    time.Time // when the inbox last took from any queue
	answers    uint64    // counts the brokers' answers
}

func newFetcher(m *member, t *tasks, decoding wait.Slots) *fetcher {
	return &fetcher{m: m, tasks: t, decoding: decoding, partitions: map[broker.TopicPartition]*partition{}, brokers: map[string]wait.Signal{}}
}

func (f *fetcher) add(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partitions[p.tp] = p
	f.routePartition(p)
}

func (f *fetcher) remove(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.partitions, p.tp)
	p.dequeue(len(p.queue))
	p.halted = true
	f.m.faults.set(p.faultPart(rankFetch), nil)
	f.m.faults.set(p.faultPart(rankDecode), nil)
	f.m.faults.set(part(rankCommit, p.tp.Topic), nil) // its other partitions report that again
}

// lastMetadata is nil before the first lookup.
func (f *fetcher) lastMetadata() *broker.Metadata {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.metadata
}

// route points each partition at its leader.
func (f *fetcher) route(md *broker.Metadata) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.metadata = md
	for _, p := range f.partitions {
		f.routePartition(p)
	}
}

func (f *fetcher) routePartition(p *partition) {
	if p.of.differs(identify(f.metadata, p.tp.Topic)) {
		p.logChanged("the topic was made anew, or is on another cluster")
		return
	}
	addr, err := f.metadata.Leader(p.tp)
	if err != nil {
		p.fail(err)
	}
	epoch := f.metadata.LeaderEpoch(p.tp)
	if addr == p.leader && epoch == p.leaderEpoch {
		return
	}
	f.brokers[p.leader].Wake()
	p.leader, p.leaderEpoch, p.notBefore = addr, epoch, time.Time{}
	if addr != "" && f.brokers[addr] == nil {
		wake := wait.NewSignal()
		f.brokers[addr] = wake
		f.tasks.start(func(ctx context.Context) { f.fetchFrom(ctx, addr, wake) })
	}
	f.brokers[addr].Wake()
	p.ready.Wake()
}

// fetchFrom fetches from one broker for as long as it leads any of our partitions.
func (f *fetcher) fetchFrom(ctx context.Context, addr string, wake wait.Signal) {
	m := f.m
	var req fetchRequest
	var res fetchResponse
	var asked []*partition
	var throttledUntil time.Time
	failing, idle := broker.NewBackoff(), wait.Backoff{Min: time.Millisecond, Max: longPoll}
	for ctx.Err() == nil {
		// The pool would wait too, but the partitions' leaders and offsets may change meanwhile.
		if left := m.pool.Throttled(addr, protocol.Fetch); left > 0 {
			throttledUntil = time.Now().Add(left)
			m.faults.set(part(rankQuota, addr), fmt.Errorf(
				"a quota of broker %s slows fetching; if the consumer falls behind, raise its consumer_byte_rate or request_percentage", addr))
			wait.Sleep(ctx, left)
		} else if !throttledUntil.IsZero() && time.Since(throttledUntil) > quotaLingers {
			throttledUntil = time.Time{}
			m.faults.set(part(rankQuota, addr), nil)
		}
		var leads bool
		if asked, leads = f.plan(addr, &req, asked[:0]); !leads {
			return
		}
		if len(asked) == 0 {
			wake.Wait(ctx, req.wait)
			continue
		}
		sent := time.Now()
		err := fetch(ctx, m.pool, addr, &req, &res)
		if err == nil && res.unverified(&req) {
			_, err = m.topics.lookUp(ctx) // which stops the partitions of a topic that was made anew
		}
		if err != nil {
			m.faults.set(part(rankBroker, addr), fmt.Errorf("fetch: %w", broker.Advise(err)))
			m.topics.refresh.Wake()
			failing.Sleep(ctx)
			continue
		}
		failing.Reset()
		m.faults.set(part(rankBroker, addr), nil)
		if f.deliver(addr, asked, &req, &res) || time.Since(sent) > req.wait/2 {
			idle.Reset()
		} else {
			idle.Sleep(ctx) // a broker that answers at once with nothing must not make us spin
		}
	}
}

// full needs mu.
func (f *fetcher) full() bool { return f.queued > f.m.cfg.MaxBufferedBytes/2 }

// plan fills req for the partitions that have room. If addr leads none at all, it forgets the broker.
func (f *fetcher) plan(addr string, req *fetchRequest, asked []*partition) (_ []*partition, leads bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, buffer := time.Now(), f.m.cfg.MaxBufferedBytes
	share := min(max(buffer/4/max(1, len(f.partitions)), minShare), maxShare)
	req.wait, req.wants = longPoll, req.wants[:0]
	req.maxBytes = min(max(buffer/2/len(f.brokers), minFetchBytes), maxFetchBytes)
	evicted := false
	for _, p := range f.partitions {
		if p.leader != addr {
			continue
		}
		if leads = true; p.waiting && f.full() && !evicted {
			f.evict(now)
			evicted = true
		}
		readAhead := !p.evicted && p.queued < share && f.queued <= buffer/4
		switch {
		case now.Before(p.notBefore):
			req.wait = min(req.wait, max(p.notBefore.Sub(now), shortPoll))
		case p.fetchable() && (readAhead || p.waiting && !f.full()):
			p.fullSince = time.Time{}
			asked = append(asked, p)
		default:
			// A request in flight cannot take it in. The longer it has been left out, the less a wait matters.
			if p.fullSince.IsZero() {
				p.fullSince = now
			}
			req.wait = min(req.wait, max(now.Sub(p.fullSince)/4, shortPoll))
		}
	}
	if !leads {
		delete(f.brokers, addr)
		f.m.faults.set(part(rankBroker, addr), nil)
		f.m.faults.set(part(rankQuota, addr), nil)
	}
	orderFairly(asked)
	for _, p := range asked {
		req.wants = append(req.wants, fetchWant{p.tp, p.of.topic, p.leaderEpoch, p.fetchAt, max(share, p.batchSize)})
	}
	return asked, leads
}

// orderFairly puts first the partition whose records have found no room for longest. A broker fills its answer in
// order, and only the first partition with records is sure of a batch that is over the limits (KIP-74).
func orderFairly(asked []*partition) {
	turn := func(p *partition) uint64 { return cmp.Or(p.starved, math.MaxUint64) }
	first := map[string]uint64{} // by topic, since a topic's partitions go side by side
	for _, p := range asked {
		first[p.tp.Topic] = min(turn(p), cmp.Or(first[p.tp.Topic], math.MaxUint64))
	}
	slices.SortFunc(asked, func(a, b *partition) int {
		if a.tp.Topic == b.tp.Topic {
			return cmp.Or(cmp.Compare(turn(a), turn(b)), a.tp.Compare(b.tp))
		}
		return cmp.Or(cmp.Compare(first[a.tp.Topic], first[b.tp.Topic]), a.tp.Compare(b.tp))
	})
}

// evict makes room by dropping queues that lie unread, the largest first. They are fetched again when they are awaited.
// What Await has announced stays for as long as the inbox is taking records, or its turn might never come.
func (f *fetcher) evict(now time.Time) {
	var unread []*partition
	for _, p := range f.partitions {
		if p.queued > 0 && !p.decoding && now.Sub(p.filledAt) > evictAfter && (!p.promised || now.Sub(f.takenAt) > evictAfter) {
			unread = append(unread, p)
		}
	}
	slices.SortFunc(unread, func(a, b *partition) int { return b.queued - a.queued })
	for _, p := range unread {
		if f.full() {
			p.resume(0)
			p.evicted = true
		}
	}
}

// deliver queues an answer's batches, and reports whether there were any.
func (f *fetcher) deliver(addr string, asked []*partition, req *fetchRequest, res *fetchResponse) (progress bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answers++
	room := req.maxBytes
	for _, got := range res.results {
		room -= len(got.batches)
	}
	for i, p := range asked {
		got, ok := res.results[p.tp]
		// While the request was out, the partition may have moved, been rewound, or been served by another leader.
		if p.leader != addr || p.fetchAt != req.wants[i].offset || p.halted || p.changed.Load() {
			continue
		}
		switch {
		case !ok: // a quota emptied the answer, or it was full
			p.starved = cmp.Or(p.starved, f.answers)
		case broker.RemedyFor(got.err) == broker.Reposition:
			p.halted, p.outOfRange = true, true
			p.ready.Wake()
		case got.err != nil:
			p.fail(got.err)
			p.notBefore, p.starved = time.Now().Add(p.failing.Next()), 0
		case p.accept(&got, req.wants[i].leaderEpoch):
			progress, p.starved = true, 0
		case i == 0 || got.lastStable <= p.fetchAt: // it has nothing, or it would have been sent
			p.starved = 0
		default:
			p.starved = cmp.Or(p.starved, f.answers)
			if limit := req.wants[i].maxBytes; room > limit { // so its next batch is over its own limit
				p.batchSize = min(2*limit, req.maxBytes)
			}
		}
	}
	clear(res.results) // or an idle goroutine would hold the batches in memory
	return progress
}
