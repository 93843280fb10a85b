package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

type scheduler = schedule.Scheduler[*delivery]

// A dispatcher gives the scheduler a lock and a clock, and carries out what it decides. It has no loop:
// whoever changes something starts the turns that follow, and a worker goes straight on to one of them.
type dispatcher struct {
	routes    *routes
	faults    *faults
	tickEvery time.Duration
	poolStats func() sql.DBStats

	mu         sync.Mutex
	scheduler  *scheduler
	partitions map[*schedule.Partition[*delivery]]*partition
	followers  map[*turn]follower
	ticking    bool

	showing sync.Mutex
	// shown ends the fault of each open breaker.
	shown map[schedule.Flow]func()
}

func newDispatcher(cfg *Config, routes *routes, faults *faults, held *heldKeys, poolStats func() sql.DBStats) *dispatcher {
	limits := schedule.Limits{Workers: cfg.Workers, MaxBufferedBytes: cfg.MaxBufferedBytes, BreakerKeys: cfg.BreakerKeys}
	x := &dispatcher{routes: routes, faults: faults, poolStats: poolStats, tickEvery: min(cfg.PollInterval, 100*time.Millisecond),
		scheduler:  schedule.New[*delivery](limits, held.has),
		partitions: map[*schedule.Partition[*delivery]]*partition{}, followers: map[*turn]follower{}, shown: map[schedule.Flow]func(){}}
	x.scheduler.SetConnections(poolStats().MaxOpenConnections)
	return x
}

// A turn is a worker's hold on some messages.
type turn struct {
	*schedule.Turn[*delivery]
	// abort cancels its present transaction.
	abort       atomic.Pointer[context.CancelCauseFunc]
	interrupted atomic.Bool

	// These belong to its worker, and follow.go explains them. ahead has its own claim, and claimedNext its follower's.
	mayBeFollowed      bool
	ahead, claimedNext *inboxstore.Ahead
	// waiting has the keys that have met an outage in this turn. It belongs to its worker too.
	waiting map[schedule.KeyID]bool
}

// errTurnOver gives messages back to the scheduler, at no cost to them.
var errTurnOver = errors.New("the turn is over")

func (t *turn) err() error {
	if t.interrupted.Load() {
		return errTurnOver
	}
	return nil
}

// endsTurn reports whether a worker must be given up for err. One is not kept through an outage, or a wait for a person.
func endsTurn(err error) bool {
	f, ok := errors.AsType[*fault](err)
	return ok && (f.lasts != nil || f.outage) || errors.Is(err, errTurnOver)
}

// change lets do change the scheduler, and starts what may then start.
func (x *dispatcher) change(do func(*scheduler)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	do(x.scheduler)
	x.dispatch(time.Now(), false)
}

// dispatch needs the lock. With keep it returns a partition's turn, if there is one, for the caller to work.
func (x *dispatcher) dispatch(now time.Time, keep bool) (kept *turn) {
	s := x.scheduler
	for next := s.Next(now); next != nil; next = s.Next(now) {
		t, first := &turn{Turn: next}, next.Messages[0]
		if first.turn = t; first.partition == nil {
			first.granted <- t
			continue
		}
		if first.partition.running.Add(1); keep && kept == nil {
			kept = t
		} else {
			go x.work(t)
		}
	}
	for p, limit := s.NextFetch(); p != nil; p, limit = s.NextFetch() {
		x.partitions[p].room <- limit
	}
	if !x.ticking && !s.Idle() {
		x.ticking = true
		time.AfterFunc(x.tickEvery, x.tick)
	}
	return kept
}

// work takes partitions' turns for as long as one follows another.
func (x *dispatcher) work(t *turn) {
	for t != nil {
		p := t.Messages[0].partition
		t.mayBeFollowed = t.isPlain()
		err := p.work(t)
		now := time.Now()

		x.mu.Lock()
		next := x.takeFollower(t)
		x.scheduler.Finish(t.Turn, now)
		p.noteOffset()
		if err != nil {
			p.queue.Suspend()
			p.running.Go(func() { x.resumeAfter(p, err) })
		}
		kept := x.dispatch(now, next == nil)
		x.mu.Unlock()

		if p.all.store.RollBack(p.job.stop, t.takeAhead()); next != nil {
			next.ahead = t.claimedNext
		} else {
			p.all.store.RollBack(p.job.stop, t.claimedNext)
		}
		p.running.Done()
		t = cmp.Or(next, kept)
	}
}

func (x *dispatcher) resumeAfter(p *partition, fault error) {
	if x.faults.outlast(p.job.stop, fault); p.job.stop.Err() == nil {
		x.change(func(*scheduler) { p.queue.Resume() })
	}
}

var errOnlyProbes = errors.New("nearly every message is failing, so only probes are let through")

// do waits for the turn of a message that comes from no partition, and calls work in it.
func (x *dispatcher) do(j *job, w schedule.Work, d *delivery, work func(*job) error) error {
	var withdraw func() bool
	d.granted = make(chan *turn, 1)
	x.change(func(s *scheduler) { withdraw = s.Request(d.Topic, w, d) })
	giveUp := func() (gone bool) {
		x.change(func(*scheduler) { gone = withdraw() })
		return gone
	}
	if j.failFast && w == schedule.Run && x.isTripped(d) && giveUp() {
		return errOnlyProbes
	}
	own := *j
	select {
	case own.turn = <-d.granted:
	case <-j.stop.Done():
		if giveUp() {
			return j.stop.Err()
		}
		own.turn = <-d.granted
	}
	defer x.change(func(s *scheduler) { s.Finish(own.turn.Turn, time.Now()) })
	return work(&own)
}

func (x *dispatcher) tick() {
	var hot *partition
	connections := x.poolStats().MaxOpenConnections
	x.change(func(s *scheduler) {
		x.ticking = false
		s.SetConnections(connections)
		x.dropLateFollowers(time.Now())
		if d, found := s.Hot(time.Now()); found {
			hot = d.partition
		}
		for _, inTheWay := range s.Tick(time.Now()) {
			t := inTheWay.Messages[0].turn
			t.interrupted.Store(true)
			if abort := t.abort.Load(); abort != nil {
				(*abort)(errTurnOver)
			}
		}
	})
	x.showBreakers()
	if hot != nil {
		x.faults.showFor(&fault{part: "a hot key", text: fmt.Sprintf("topic %s, partition %d has a hot key, whose backlog only one worker can run; "+
			"it drains by itself, in order, and a quicker handler or finer keys would help", hot.source.Topic(), hot.source.Number())}, 50*x.tickEvery)
	}
}

func (x *dispatcher) failed(d *delivery, stalled bool) {
	x.change(func(s *scheduler) { s.Failed(d.flow(), d.entry.Key, stalled, time.Now()) })
}

func (x *dispatcher) stillStalled(d *delivery) {
	x.change(func(s *scheduler) { s.StillStalled(d.flow()) })
}

func (x *dispatcher) tripped() []schedule.Flow {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.scheduler.Tripped()
}

func (x *dispatcher) isTripped(d *delivery) bool { return slices.Contains(x.tripped(), d.flow()) }

func (x *dispatcher) closeBreakers() {
	x.change((*scheduler).CloseBreakers)
	x.showBreakers()
}

// showBreakers keeps a fault for each breaker that is open.
func (x *dispatcher) showBreakers() {
	x.showing.Lock()
	defer x.showing.Unlock()
	tripped := x.tripped()
	for flow, end := range x.shown {
		if !slices.Contains(tripped, flow) {
			end()
			delete(x.shown, flow)
		}
	}
	for _, flow := range tripped {
		if x.shown[flow] == nil {
			name := x.routes.describe(flow)
			x.shown[flow] = x.faults.hold(&fault{part: "failures on " + name, text: "nearly every message of " + name +
				" is failing, so only probes are let through; fix the cause, and redrive or discard the dead letters"})
		}
	}
}
