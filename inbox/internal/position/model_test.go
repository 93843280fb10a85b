package position

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

var billing = Owner{Schema: "production", Consumer: "billing"}

// A record's id is also the hour in which it was written.
type record struct {
	id    int
	epoch int32
}

func hour(n int) time.Time { return time.Unix(int64(n)*3600, 0) }

// A database is what a backup holds.
type database struct {
	applied     map[int]bool
	stored      *Stored
	incarnation int // that in which stored was in step
	takenAt     int
}

func (d database) clone() database {
	if d.applied = maps.Clone(d.applied); d.stored != nil {
		d.stored = new(*d.stored)
	}
	return d
}

// A world is one partition, one group and one database. The records before inherited are another consumer's.
type world struct {
	t   *testing.T
	rng *rand.Rand
	now int

	log       []record
	topicID   int
	epoch     int32
	commit    *transport.Commit
	inherited int

	db          database
	backups     []database
	incarnation int
	// restored is whether a restore has yet to be followed by a position, and markLost whether it took the commit's write.
	restored, markLost bool
	story              []string
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *world) require(ok bool, what string) {
	if !ok {
		w.t.Fatalf("%s, after:\n%q", what, w.story)
	}
}

func (w *world) FirstOffset() int64 { return w.OffsetAt(hour(w.inherited)) }

func (w *world) OffsetAt(t time.Time) int64 {
	n, _ := slices.BinarySearchFunc(w.log, t, func(r record, t time.Time) int { return hour(r.id).Compare(t) })
	return int64(n)
}

func (w *world) Validate(at transport.Position) int64 {
	if at.Epoch == transport.NoEpoch {
		if at.Next > int64(len(w.log)) {
			return 0
		}
		return at.Next
	}
	end, _ := slices.BinarySearchFunc(w.log, at.Epoch+1, func(r record, e int32) int { return int(r.epoch - e) })
	return min(at.Next, int64(end))
}

func (w *world) produce(n int) {
	for range n {
		w.log = append(w.log, record{w.now, w.epoch})
		w.now++
	}
}

func (w *world) describe() transport.Log {
	return transport.Log{TopicID: fmt.Sprint(w.topicID), End: int64(len(w.log)), Commit: w.commit}
}

func (w *world) facts() Facts {
	f := Facts{Owner: billing, Log: w.describe(), Now: hour(w.now)}
	if w.db.stored != nil {
		f.Stored = new(*w.db.stored)
		f.Stored.InStep = w.db.incarnation == w.incarnation
		return f
	}
	if w.restored {
		f.RestorePoint = hour(w.db.takenAt)
	}
	if len(w.db.applied) > 0 {
		f.ClaimsFrom = hour(slices.Min(slices.Collect(maps.Keys(w.db.applied))))
	}
	return f
}

func (w *world) apply(from int64, n int) int64 {
	to := min(from+int64(n), int64(len(w.log)))
	for _, r := range w.log[from:to] {
		w.require(r.id >= w.inherited, "it applied what the consumer before it had applied")
		w.db.applied[r.id] = true
	}
	return to
}

// consume owns the partition for so many steps, and then crashes.
func (w *world) consume(steps int) {
	f := w.facts()
	if w.db.stored != nil && w.Validate(w.db.stored.Position) == w.db.stored.Next {
		w.requireApplied(Reached(f), "Reached is past a record without its effect")
	}
	start := Decide(f, w)
	w.tell("start %+v for %d steps", start, steps)
	w.require(!start.Loss || w.restored, "it reported a loss without a restore")
	w.require(start.Loss || !w.markLost, "it missed a loss that the commit proves")
	s := start.Stored
	store := func() {
		if w.db.stored, w.db.incarnation = new(s), 0; s.InStep {
			w.db.incarnation = w.incarnation
		}
	}
	store()
	w.restored, w.markLost = false, false
	next := s.Next
	for step := range steps {
		switch step % 3 {
		case 0:
			w.commit = &transport.Commit{Position: s.Position, Mark: Mark(billing, w.describe(), s)}
			s.InStep = true
		case 1:
			next = w.apply(next, 1+w.rng.IntN(5))
		case 2:
			if s.Serial++; next > 0 {
				s.Position = transport.Position{Next: next, Epoch: w.log[next-1].epoch}
			}
			store()
		}
	}
}

func (w *world) requireApplied(before int64, what string) {
	for _, r := range w.log[:min(max(before, 0), int64(len(w.log)))] {
		w.require(r.id < w.inherited || w.db.applied[r.id], what)
	}
}

func (w *world) setCommit(c *transport.Commit) { w.commit, w.markLost = c, false }

func (w *world) restore(b database) {
	w.tell("restore to %d", b.takenAt)
	w.db, w.restored = b.clone(), true
	w.incarnation++
	w.backups = slices.DeleteFunc(w.backups, func(later database) bool { return later.takenAt > b.takenAt })
	m, marked := markOf(w.commit)
	w.markLost = marked && m.schema == hash(billing.Schema) && m.log == logHash(w.describe()) && (b.stored == nil || b.stored.Serial < m.serial)
}

// step does one thing. The previous release skips records after a lost tail or a stranger's commit, so a world has it or those.
func (w *world) step(released bool) {
	w.now++
	switch n := w.rng.IntN(12); {
	case n < 2:
		w.produce(1 + w.rng.IntN(8))
	case n < 5:
		w.consume(w.rng.IntN(10))
	case n == 5:
		w.db.takenAt = w.now
		w.backups = append(w.backups, w.db.clone())
	case n == 6:
		w.restore(w.backups[w.rng.IntN(len(w.backups))])
	case n == 7:
		w.tell("restart")
		w.incarnation++
	case n == 8 && w.commit != nil && w.rng.IntN(2) == 0:
		if low := w.FirstOffset(); w.db.stored != nil && low < w.commit.Next && w.commit.Next <= int64(len(w.log)) {
			w.setCommit(&transport.Commit{Position: at(low)})
			w.tell("reset to %d", low)
		}
	case n == 8 && w.db.stored != nil:
		w.tell("the commit expires")
		w.setCommit(nil)
	case released && w.commit != nil:
		w.setCommit(&transport.Commit{Position: at(w.apply(w.commit.Next, w.rng.IntN(6)))})
		w.tell("the previous release commits %d", w.commit.Next)
	case released:
	case n == 9:
		w.tell("a stranger commits the end")
		end := Stored{Position: at(int64(len(w.log)))}
		w.setCommit(&transport.Commit{Position: end.Position, Mark: Mark(Owner{"staging", "billing"}, w.describe(), end)})
	case n == 10:
		w.tell("the topic is made anew")
		w.log, w.topicID, w.epoch = nil, w.topicID+1, 0
		if w.markLost = false; w.db.stored == nil || w.rng.IntN(2) == 0 { // or else a late commit has landed on it
			w.commit = nil
		} else if _, marked := markOf(w.commit); !marked {
			w.commit = nil
		}
		w.backups = slices.DeleteFunc(w.backups, func(b database) bool { return b.stored == nil && w.commit != nil })
		w.backups = append(w.backups, w.db.clone())
	case n == 11 && w.everyPositionHasAnEpoch():
		w.log, w.epoch = w.log[:w.rng.IntN(len(w.log)+1)], w.epoch+1
		w.tell("the log is cut to %d", len(w.log))
		w.produce(w.rng.IntN(8))
	}
}

// Without an epoch, a log that has grown past a position again cannot be told from the old one.
func (w *world) everyPositionHasAnEpoch() bool {
	w.backups = append(slices.DeleteFunc(w.backups, func(b database) bool { return b.stored == nil || b.stored.Epoch == transport.NoEpoch }), w.db.clone())
	return w.db.stored != nil && w.db.stored.Epoch != transport.NoEpoch
}

func TestEffectOnce_WhateverHistoryDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for range 3000 {
		w := &world{t: t, rng: rng, now: 1, incarnation: 1, db: database{applied: map[int]bool{}}}
		w.produce(rng.IntN(10))
		w.now++
		w.inherited, w.db.takenAt = w.now, w.now
		w.backups = []database{w.db.clone()}
		released := rng.IntN(2) == 0
		if released { // it ran before the first backup
			w.produce(3)
			w.commit = &transport.Commit{Position: at(w.apply(w.FirstOffset(), 2))}
			w.backups[0] = w.db.clone()
		}
		for range 40 {
			w.step(released)
		}
		w.consume(3*len(w.log) + 3)
		w.requireApplied(int64(len(w.log)), "a record has no effect")
	}
}
