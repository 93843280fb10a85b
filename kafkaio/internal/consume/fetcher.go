package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/kafkaio/internal/broker"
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

// A fetcher fills the queues of a generation's partitions, with one request in flight to each leader for all
// of its partitions. It queues batches as they came; each partition's worker decodes its own.
type fetcher struct {
	ctx       context.Context
	cfg       *Config
	pool      *broker.Pool
	committer *committer
	log       *slog.Logger
	faults    *faultReporter
	decoding  slots

	share   int         // a partition with this many bytes queued is left out of requests
	refresh wait.Signal // asks for new metadata
	seeking slots       // lets one partition at a time look up offsets
	running sync.WaitGroup

	mu         sync.Mutex // also guards the partitions' shared fields
	partitions map[broker.TopicPartition]*partition
	brokers    map[string]wait.Signal // wakes the goroutine for a leader's address
	metadata   *broker.Metadata
	queued     int
	answers    uint64 // counts the brokers' answers
}

func newFetcher(ctx context.Context, m *member, c *committer, assigned int) *fetcher {
	return &fetcher{
		ctx: ctx, cfg: m.cfg, pool: m.pool, committer: c, log: m.log, faults: m.faults, decoding: m.decoding,
		share:      min(max(m.cfg.MaxBufferedBytes/max(1, assigned), minShare), maxShare),
		refresh:    wait.NewSignal(),
		seeking:    make(slots, 1),
		partitions: map[broker.TopicPartition]*partition{},
		brokers:    map[string]wait.Signal{},
	}
}

func (f *fetcher) add(starts broker.Offsets) []*partition {
	f.mu.Lock()
	defer f.mu.Unlock()
	var added []*partition
	for tp, from := range starts {
		p := newPartition(f, tp, from)
		f.partitions[tp] = p
		f.routePartition(p)
		added = append(added, p)
	}
	return added
}

func (f *fetcher) remove(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.partitions, p.tp)
	p.dropQueue()
	f.faults.set(p.faultPart(rankFetch), nil)
	f.faults.set(p.faultPart(rankDecode), nil)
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
	if f.metadata == nil {
		return
	}
	addr, err := f.metadata.Leader(p.tp)
	if err != nil {
		p.fail(err)
	}
	if addr == p.leader {
		return
	}
	f.brokers[p.leader].Wake()
	p.leader, p.notBefore = addr, time.Time{}
	if addr != "" && f.brokers[addr] == nil {
		wake := wait.NewSignal()
		f.brokers[addr] = wake
		f.running.Go(func() { f.fetchFrom(addr, wake) })
	}
	f.brokers[addr].Wake()
}

// fetchFrom fetches from one broker for as long as it leads any of our partitions.
func (f *fetcher) fetchFrom(addr string, wake wait.Signal) {
	req := fetchRequest{maxBytes: min(max(f.cfg.MaxBufferedBytes/4, maxShare), maxFetchBytes)}
	var res fetchResponse
	var asked []*partition
	failing, idle := broker.NewBackoff(), wait.Backoff{Min: time.Millisecond, Max: longPoll}
	for f.ctx.Err() == nil {
		var leads bool
		if asked, leads = f.plan(addr, &req, asked[:0]); !leads {
			return
		}
		if len(asked) == 0 {
			wake.Wait(f.ctx, req.wait)
			continue
		}
		sent := time.Now()
		err := fetch(f.ctx, f.pool, addr, &req, &res)
		if f.ctx.Err() != nil {
			return
		}
		if err != nil {
			f.faults.set(part(rankBroker, addr), fmt.Errorf("fetch: %w", err))
			f.refresh.Wake()
			failing.Sleep(f.ctx)
			continue
		}
		failing.Reset()
		f.faults.set(part(rankBroker, addr), nil)
		if f.deliver(addr, asked, &req, &res) || time.Since(sent) > req.wait/2 {
			idle.Reset()
		} else {
			idle.Sleep(f.ctx) // a broker that answers at once with nothing must not make us spin
		}
		if res.throttle > 0 {
			wait.Sleep(f.ctx, min(res.throttle, time.Minute))
		}
	}
}

// plan fills req for the partitions that have room. If addr leads none at all, it forgets the broker.
func (f *fetcher) plan(addr string, req *fetchRequest, asked []*partition) (_ []*partition, leads bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	req.wait, req.wants = longPoll, req.wants[:0]
	oldest := map[string]uint64{} // by topic
	for _, p := range f.partitions {
		if p.leader != addr {
			continue
		}
		leads = true
		switch {
		case now.Before(p.notBefore):
			req.wait = min(req.wait, max(p.notBefore.Sub(now), shortPoll))
		case !p.hasRoom():
			// A request in flight cannot take it in. The longer it has been full, the less a wait matters.
			if p.fullSince.IsZero() {
				p.fullSince = now
			}
			req.wait = min(req.wait, max(now.Sub(p.fullSince)/4, shortPoll))
		default:
			p.fullSince = time.Time{}
			asked = append(asked, p)
			if served, ok := oldest[p.tp.Topic]; !ok || p.served < served {
				oldest[p.tp.Topic] = p.served
			}
		}
	}
	if !leads {
		delete(f.brokers, addr)
		f.faults.set(part(rankBroker, addr), nil)
	}
	// The broker fills its answer in order, so whoever has gone without for longest comes first.
	slices.SortFunc(asked, func(a, b *partition) int {
		if a.tp.Topic == b.tp.Topic {
			return cmp.Compare(a.served, b.served)
		}
		return cmp.Or(cmp.Compare(oldest[a.tp.Topic], oldest[b.tp.Topic]), a.tp.Compare(b.tp))
	})
	for _, p := range asked {
		req.wants = append(req.wants, fetchWant{p.tp, p.fetchAt, f.share})
	}
	return asked, leads
}

// deliver queues an answer's batches, and reports whether there were any.
func (f *fetcher) deliver(addr string, asked []*partition, req *fetchRequest, res *fetchResponse) (progress bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answers++
	for i, p := range asked {
		// While the request was out, the partition may have moved, been rewound, or been served by another leader.
		if p.leader == addr && p.fetchAt == req.wants[i].offset && !p.halted {
			p.answerable = f.answers
		}
	}
	for i := range res.results {
		got := &res.results[i]
		p := f.partitions[got.tp]
		if p == nil || p.answerable != f.answers {
			continue
		}
		switch {
		case errors.Is(got.err, kafka.OffsetOutOfRange):
			p.halted, p.outOfRange = true, true
			p.ready.Wake()
		case got.err != nil:
			p.fail(got.err)
			p.notBefore = time.Now().Add(p.failing.Next())
		default:
			progress = p.accept(got) || progress
		}
	}
	clear(res.results) // or an idle goroutine would hold the batches in memory
	return progress
}
