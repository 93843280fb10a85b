package inbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// When a topic gains partitions, the record of a key that has moved names the offsets before which its earlier records lie.
//
// Invariant KeyOrder: it is neither run nor parked until this database has dealt with those, whichever replica has their
// partitions. One of them that was parked then holds the key as usual.
//
// Invariant NoStall: a record waits only for older ones. A partition that has lost its tail gives the same offsets to
// newer records, so a wait also ends at the partition's end, and at a record that was written after the same growth.

// A barrier is what the records with one [wire.AfterHeader] wait for.
type barrier struct {
	cursor *cursor
	since  time.Time
	// After has the ends that are yet to be reached. Once the barrier is added to movedKeys, only its loop uses them.
	wire.After
	open atomic.Bool
}

func (b *barrier) shut() bool { return !b.open.Load() }

// An oldPartition is one that barriers name.
type oldPartition struct {
	topic, topicID string
	number         int
}

func (b *barrier) partitionOf(e wire.End) oldPartition {
	return oldPartition{b.cursor.Topic(), b.cursor.kafka.TopicID, e.Partition}
}

// progress is how far an old partition has got.
type progress struct {
	next int64
	// askedAt is when next last moved, or Kafka was last asked. err is from that question.
	askedAt time.Time
	err     error
	// atEnd, and the growth after which the record at next was written, are what Kafka said in this round.
	atEnd  bool
	growth int64
}

func (p *progress) reached(e wire.End, growth int64) bool {
	return p.next >= e.Offset || p.atEnd || p.growth > 0 && p.growth >= growth
}

// movedKeys opens the barriers of all the process's partitions.
type movedKeys struct {
	positions *positions
	faults    *faults
	// opened tells the scheduler to look at the waiting keys again.
	opened func()
	poll   time.Duration
	added  wait.Signal

	mu    sync.Mutex
	fresh []*barrier
}

const (
	// These count polls. A partition that stands still is looked up in Kafka, and a long wait is shown as a fault.
	askKafkaAfter, longWait = 4, 40
	// maxBarriers bounds those that a partition keeps for its later records. At it, it starts again.
	maxBarriers = 4096
)

// hold makes those of c's new messages wait whose keys have moved.
func (mk *movedKeys) hold(c *cursor, ds []*delivery) {
	for _, d := range ds {
		header := headerOf(&d.raw, wire.AfterHeader)
		if header == nil || d.elsewhere() {
			continue
		}
		b := c.barriers[string(header)]
		if b == nil {
			b = mk.newBarrier(c, header)
		}
		if b.shut() {
			d.entry.Waits = b.shut
		}
	}
}

func (mk *movedKeys) newBarrier(c *cursor, header []byte) *barrier {
	b := &barrier{cursor: c, since: time.Now(), After: afterOf(header, c.kafka.TopicID)}
	if b.Ends = slices.DeleteFunc(b.Ends, func(e wire.End) bool { return e.Partition == c.Number() }); len(b.Ends) == 0 {
		b.open.Store(true)
		return b
	}
	if c.barriers == nil || len(c.barriers) >= maxBarriers {
		c.barriers = map[string]*barrier{}
	}
	c.barriers[string(header)] = b
	mk.mu.Lock()
	defer mk.mu.Unlock()
	mk.fresh = append(mk.fresh, b)
	mk.added.Wake()
	return b
}

// start runs the loop until stop is called.
func (mk *movedKeys) start(ctx context.Context, source Source) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	replayer, _ := source.(transport.Replayer)
	var loop sync.WaitGroup
	loop.Go(func() { mk.run(ctx, replayer) })
	return func() { cancel(); loop.Wait() }
}

// run polls while any barrier is shut, until ctx ends. replayer may be nil.
func (mk *movedKeys) run(ctx context.Context, replayer transport.Replayer) {
	var (
		shut     []*barrier
		old      map[oldPartition]*progress
		interval time.Duration
	)
	endFault := func() {}
	defer func() { endFault() }()
	for mk.added.Wait(ctx, interval) {
		mk.mu.Lock()
		shut, mk.fresh = append(shut, mk.fresh...), nil
		mk.mu.Unlock()
		shut = slices.DeleteFunc(shut, func(b *barrier) bool { return b.cursor.stopped() })

		old = mk.lookUp(ctx, replayer, shut, old)
		before := len(shut)
		shut = slices.DeleteFunc(shut, func(b *barrier) bool {
			b.Ends = slices.DeleteFunc(b.Ends, func(e wire.End) bool { return old[b.partitionOf(e)].reached(e, b.Time) })
			b.open.Store(len(b.Ends) == 0)
			return len(b.Ends) == 0
		})
		if len(shut) < before {
			mk.opened()
		}

		endPrevious := endFault
		if endFault, interval = func() {}, 0; len(shut) > 0 {
			interval = mk.poll
			if oldest := shut[0]; time.Since(oldest.since) > longWait*mk.poll {
				endFault = mk.faults.hold(oldest.fault(old))
			}
		}
		endPrevious()
	}
}

func (b *barrier) fault(old map[oldPartition]*progress) *fault {
	e := b.Ends[0]
	text := fmt.Sprintf("topic %s has gained partitions, and keys that moved wait until partition %d reaches offset %d; "+
		"if its lag does not fall, find what holds it up", b.cursor.Topic(), e.Partition, e.Offset)
	if err := old[b.partitionOf(e)].err; err != nil {
		text += ": " + err.Error()
	}
	return &fault{part: "moved keys", text: text}
}

// lookUp returns the progress of each partition that the barriers name, given the last round's.
func (mk *movedKeys) lookUp(ctx context.Context, replayer transport.Replayer, shut []*barrier, last map[oldPartition]*progress) map[oldPartition]*progress {
	all := map[oldPartition]*progress{}
	for _, b := range shut {
		for _, e := range b.Ends {
			key := b.partitionOf(e)
			if all[key] != nil {
				continue
			}
			p := last[key]
			if p == nil {
				p = &progress{next: -1, askedAt: time.Now()}
			}
			all[key] = p
			mk.update(ctx, replayer, b.cursor, key, p)
		}
	}
	return all
}

// update reads a partition's stored position. If that has stood still it asks Kafka too, since a replica of the
// previous release stores none.
func (mk *movedKeys) update(ctx context.Context, replayer transport.Replayer, c *cursor, key oldPartition, p *progress) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	p.atEnd, p.growth = false, 0
	log, stands := c.kafka, time.Since(p.askedAt) >= askKafkaAfter*mk.poll
	log.Commit, log.Chosen = nil, false
	if stands {
		defer func() { p.askedAt = time.Now() }()
		described, err := c.DescribeOther(ctx, key.number)
		if p.err, stands = err, err == nil; stands {
			log = described
		}
	}
	next, err := mk.positions.reached(ctx, key.topic, key.number, log)
	if err != nil {
		p.next, p.err = -1, err
		return
	}
	if next > p.next {
		p.askedAt = time.Now()
	}
	p.next, p.atEnd = next, stands && max(next, 0) >= log.End
	if stands && !p.atEnd && next >= 0 && replayer != nil {
		p.growth, p.err = key.growthAt(ctx, replayer, next)
	}
}

// askTimeout keeps one partition whose broker hangs from delaying the others for long.
const askTimeout = 5 * time.Second

// growthAt returns the time of the growth after which the record at an offset was written, or zero if it does not say.
func (p oldPartition) growthAt(ctx context.Context, replayer transport.Replayer, offset int64) (int64, error) {
	got, err := replayer.Read(ctx, transport.Span{Topic: p.topic, Partition: p.number, From: offset, To: offset + 1})
	if err != nil || len(got.Records) == 0 {
		return 0, err
	}
	return afterOf(headerOf((*Record)(&got.Records[0]), wire.AfterHeader), p.topicID).Time, nil
}

// afterOf returns the zero value for a header that no relay wrote for this topic, such as a copied or mirrored one.
func afterOf(header []byte, topicID string) wire.After {
	after, ok := wire.ParseAfter(string(header))
	if !ok || topicID != "" && after.TopicID != "" && after.TopicID != topicID {
		return wire.After{}
	}
	return after
}
