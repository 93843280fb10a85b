package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
)

const (
	// longPoll is how long a broker holds a fetch when there is nothing new. A record ends the wait.
	longPoll = 500 * time.Millisecond
	// shortPoll is the shortest hold, used when a partition that was left out may want in soon.
	shortPoll = 5 * time.Millisecond

	// The bounds of one partition's share of the buffer, and of one answer.
	minShare, maxShare = 32 << 10, 1 << 20
	maxFetchBytes      = 8 << 20
)

// A fetcher fills a generation's feeds, with one request in flight to each leader for all of its
// partitions. It queues batches as they came; each feed's worker unpacks its own.
type fetcher struct {
	ctx       context.Context
	g         *generation
	share     int           // a feed with this many bytes queued is left out of requests
	doubt     chan struct{} // asks for a new layout
	seeking   chan struct{} // lets one feed at a time look up offsets
	lanesDone sync.WaitGroup

	mu     sync.Mutex // also guards the feeds' shared fields
	feeds  map[topicPartition]*feed
	lanes  map[string]chan struct{} // wakes the goroutine for a leader's address
	layout *layout
	queued int
	turn   uint64
}

func newFetcher(ctx context.Context, g *generation) *fetcher {
	return &fetcher{
		ctx: ctx, g: g,
		share:   min(max(g.source.cfg.MaxBufferedBytes/max(1, len(g.assigned)), minShare), maxShare),
		doubt:   make(chan struct{}, 1),
		seeking: make(chan struct{}, 1),
		feeds:   map[topicPartition]*feed{},
		lanes:   map[string]chan struct{}{},
	}
}

func (x *fetcher) add(starts offsets) []*feed {
	x.mu.Lock()
	defer x.mu.Unlock()
	var added []*feed
	for tp, from := range starts {
		f := newFeed(x, tp, from)
		x.feeds[tp] = f
		x.routeFeed(f)
		added = append(added, f)
	}
	return added
}

func (x *fetcher) remove(f *feed) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.feeds, f.tp)
	f.dropQueue()
	x.g.health.set(f.concern(rankFetch), nil)
	x.g.health.set(f.concern(rankUnpack), nil)
}

// route points each feed at its partition's leader.
func (x *fetcher) route(l *layout) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.layout = l
	for _, f := range x.feeds {
		x.routeFeed(f)
	}
}

func (x *fetcher) routeFeed(f *feed) {
	if x.layout == nil {
		return
	}
	addr, err := x.layout.leader(f.tp.topic, f.tp.number)
	if err != nil {
		f.fail(err)
	}
	if addr == f.leader {
		return
	}
	nudge(x.lanes[f.leader])
	f.leader, f.notBefore = addr, time.Time{}
	if addr != "" && x.lanes[addr] == nil {
		wake := make(chan struct{}, 1)
		x.lanes[addr] = wake
		x.lanesDone.Go(func() { x.lane(addr, wake) })
	}
	nudge(x.lanes[addr])
}

// lane fetches from one broker for as long as it leads any of our partitions.
func (x *fetcher) lane(addr string, wake <-chan struct{}) {
	req := fetchRequest{maxBytes: min(max(x.g.source.cfg.MaxBufferedBytes/4, maxShare), maxFetchBytes)}
	var res fetchResponse
	var asked []*feed
	failing, fruitless := newBackoff(), wait.Backoff{Min: time.Millisecond, Max: longPoll}
	for x.ctx.Err() == nil {
		var leads bool
		if asked, leads = x.plan(addr, &req, asked[:0]); !leads {
			return
		}
		if len(asked) == 0 {
			select {
			case <-x.ctx.Done():
			case <-wake:
			case <-time.After(req.wait):
			}
			continue
		}
		sent := time.Now()
		err := x.g.pool.fetch(x.ctx, addr, &req, &res)
		if x.ctx.Err() != nil {
			return
		}
		if err != nil {
			x.g.health.set(concern{rankBroker, addr}, fmt.Errorf("fetch: %w", err))
			nudge(x.doubt)
			failing.Sleep(x.ctx)
			continue
		}
		failing.Reset()
		x.g.health.set(concern{rankBroker, addr}, nil)
		if x.deliver(addr, asked, &req, &res) || time.Since(sent) > req.wait/2 {
			fruitless.Reset()
		} else {
			fruitless.Sleep(x.ctx) // a broker that answers at once with nothing must not make us spin
		}
		if res.throttle > 0 {
			wait.Sleep(x.ctx, min(res.throttle, time.Minute))
		}
	}
}

// plan fills req for the feeds that have room. If addr leads none at all, it ends the lane.
func (x *fetcher) plan(addr string, req *fetchRequest, asked []*feed) (_ []*feed, leads bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	req.wait, req.wants = longPoll, req.wants[:0]
	oldest := map[string]uint64{} // by topic
	for _, f := range x.feeds {
		if f.leader != addr {
			continue
		}
		leads = true
		switch {
		case now.Before(f.notBefore):
			req.wait = min(req.wait, max(f.notBefore.Sub(now), shortPoll))
		case !f.hasRoom():
			// A request in flight cannot take it in. The longer it has been full, the less a wait matters.
			if f.fullSince.IsZero() {
				f.fullSince = now
			}
			req.wait = min(req.wait, max(now.Sub(f.fullSince)/4, shortPoll))
		default:
			f.fullSince = time.Time{}
			asked = append(asked, f)
			if turn, ok := oldest[f.tp.topic]; !ok || f.served < turn {
				oldest[f.tp.topic] = f.served
			}
		}
	}
	if !leads {
		delete(x.lanes, addr)
		x.g.health.set(concern{rankBroker, addr}, nil)
	}
	// The broker fills its answer in order, so whoever has gone without for longest comes first.
	slices.SortFunc(asked, func(a, b *feed) int {
		if a.tp.topic == b.tp.topic {
			return cmp.Compare(a.served, b.served)
		}
		return cmp.Or(cmp.Compare(oldest[a.tp.topic], oldest[b.tp.topic]), a.tp.compare(b.tp))
	})
	for _, f := range asked {
		req.wants = append(req.wants, fetchWant{f.tp, f.fetchAt, x.share})
	}
	return asked, leads
}

// deliver queues an answer's batches, and reports whether there were any.
func (x *fetcher) deliver(addr string, asked []*feed, req *fetchRequest, res *fetchResponse) (progress bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.turn++
	for i, f := range asked {
		// While the request was out, the feed may have moved, been rewound, or been served by another leader.
		if f.leader == addr && f.fetchAt == req.wants[i].offset && !f.halted {
			f.answerable = x.turn
		}
	}
	for i := range res.parts {
		part := &res.parts[i]
		f := x.feeds[part.tp]
		if f == nil || f.answerable != x.turn {
			continue
		}
		switch {
		case errors.Is(part.err, kafka.OffsetOutOfRange):
			f.halted, f.outOfRange = true, true
			nudge(f.ready)
		case part.err != nil:
			f.fail(part.err)
			f.notBefore = time.Now().Add(f.failing.Next())
		default:
			progress = f.accept(part) || progress
		}
	}
	clear(res.parts) // or an idle lane would hold the batches in memory
	return progress
}
