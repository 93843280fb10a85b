//go:build faults

package faults

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A fault strikes, lasts for up to its span, and is healed. Two faults overlap only if their targets differ.
type fault struct {
	name, target string
	span         time.Duration
	strike       func() (heal func())
}

func (w *world) killFaults() []fault {
	kill := func(m *member) func() {
		m.process.Kill()
		return m.start
	}
	return []fault{
		{"SIGKILL of the active relay", "relay", time.Second, func() func() { return kill(w.activeRelay()) }},
		{"SIGKILL of a consumer", "consumer", time.Second, func() func() { return kill(w.consumers[w.rng.IntN(2)]) }},
	}
}

// processFaults adds graceful stops, which make rebalances and handovers, and freezes that outlast a lease or a session.
func (w *world) processFaults() []fault {
	stop := func(m *member) func() {
		m.terminate()
		return m.start
	}
	freeze := func(m *member, until string) func() {
		m.process.Signal(syscall.SIGSTOP)
		return func() {
			w.recover(until) // so it wakes only after its successor has written
			m.process.Signal(syscall.SIGCONT)
		}
	}
	return append(w.killFaults(),
		fault{"SIGTERM of the active relay", "relay", time.Second, func() func() { return stop(w.activeRelay()) }},
		fault{"SIGTERM of a consumer", "consumer", 2 * time.Second, func() func() { return stop(w.consumers[w.rng.IntN(2)]) }},
		fault{"SIGSTOP of the active relay", "relay", time.Second, func() func() { return freeze(w.activeRelay(), "a relay that stays frozen") }},
		fault{"SIGSTOP of a consumer", "consumer", 12 * time.Second, func() func() {
			m := w.consumers[w.rng.IntN(2)]
			m.process.Signal(syscall.SIGSTOP)
			return func() { m.process.Signal(syscall.SIGCONT) }
		}})
}

// activeRelay falls back on the first relay while there is no lease, or no database to ask.
func (w *world) activeRelay() *member { return cmp.Or(w.holderOf(w.source), w.relays[0]) }

// holderOf returns the relay that has an outbox's lease, or nil.
func (w *world) holderOf(db *testenv.Database) *member {
	var name string
	_ = w.peek(db, &name, `SELECT i.name FROM postroom.relay_lease l JOIN postroom.relay_instance i ON i.id = l.holder`)
	for _, m := range w.relays {
		if strings.HasSuffix(name, fmt.Sprint(m.process.Pid())) {
			return m
		}
	}
	return nil
}

// afterRecovery returns a healing that puts heal off until the bank has recovered from the other faults of its hand.
func (w *world) afterRecovery(heal func()) func() {
	return func() { w.lateHeals = append(w.lateHeals, heal) }
}

// inflict deals faults from shuffled decks, so that each kind comes up, up to overlap at a time,
// until there have been enough faults and messages. It returns how many there were of each.
// The costly kinds take longer as the data grows, so they are only in decks 1, 2, 4, 8 and so on.
func (w *world) inflict(kinds, costly []fault, overlap, faults, messages int) map[string]int {
	dealt, total, decks := map[string]int{}, 0, 0
	for deck := []fault(nil); total < faults || int(w.writers.committed.Load()) < messages; {
		if len(deck) == 0 {
			deck = slices.Clone(kinds)
			if decks++; decks&(decks-1) == 0 {
				deck = append(deck, costly...)
			}
			w.rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		var hand []fault
		hand, deck = deal(deck, 1+min(w.rng.IntN(2*overlap), overlap-1))
		total += len(hand)
		// A broker's fault can take long to set up, and needs traffic meanwhile.
		slices.SortStableFunc(hand, func(a, b fault) int { return boolInt(b.target == "Kafka") - boolInt(a.target == "Kafka") })

		if w.hasty { // its writers have rested, and a fault must meet messages on their way
			w.awaitTraffic()
		}
		var (
			names []string
			heals []func()
			span  time.Duration
		)
		for _, f := range hand {
			dealt[f.name]++
			names, span = append(names, f.name), max(span, f.span)
			if heal := f.strike(); f.target == "relay" { // a frozen relay's healing waits for a recovery, so it comes last
				heals = slices.Insert(heals, 0, heal)
			} else {
				heals = append(heals, heal)
			}
		}
		time.Sleep(time.Duration((0.2 + 0.8*w.rng.Float64()) * float64(span))) // the fault's length; nothing waits on it
		for _, heal := range slices.Backward(heals) {
			heal()
		}
		w.recover(strings.Join(names, " and "))
		for _, heal := range w.lateHeals {
			heal()
		}
		w.lateHeals = nil
	}
	return dealt
}

func (w *world) awaitTraffic() {
	enough := w.writers.committed.Load() + int64(w.rate/3)
	testenv.Eventually(w.t, "more messages are committed", func() bool { return w.writers.committed.Load() >= enough })
}

// deal takes n faults that have different targets. It prefers the targets with the most faults left, so that a deck takes few hands.
func deal(deck []fault, n int) (hand, rest []fault) {
	left := map[string]int{}
	for _, f := range deck {
		left[f.target]++
	}
	slices.SortStableFunc(deck, func(a, b fault) int { return left[b.target] - left[a.target] })
	for _, f := range deck {
		if len(hand) < n && !slices.ContainsFunc(hand, func(g fault) bool { return g.target == f.target }) {
			hand = append(hand, f)
		} else {
			rest = append(rest, f)
		}
	}
	return hand, rest
}

func boolInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// recoveryPatience tells a stall from a slow recovery. At worst the default timeouts follow one another:
// a transaction cut off from its client keeps its claims for 42s, a consumer drains for 10s, waits 40s for
// a silent coordinator's answer to its join and 18s for its assignment, and a fetch is silent for 10s.
// That is two minutes; as much again is for the backlog on a busy machine.
const recoveryPatience = 4 * time.Minute

// recover measures how long new keys, enough to cover every partition, take to have their effects.
// Meanwhile one transaction is open and one key is dead, so this is also the test of NoStall.
// With a fleet, each tenant must have published a new message too.
func (w *world) recover(after string) {
	// Beside other tests a steady rate feeds on itself: the slower a recovery, the longer the next one's backlog.
	w.writers.resting.Store(w.hasty)
	defer w.writers.resting.Store(false)
	w.dropIdleConnections()
	start := time.Now()
	probes := make([]posting.Posting, 6*w.partitions)
	for i := range probes {
		probes[i] = posting.Posting{Account: fmt.Sprint("probe-", w.writers.next.Add(1)), Delta: 1}
	}
	ids := pq.StringArray(w.writers.mustPost(probes...))
	tenantsPublished := func() bool { return true }
	if w.fleet != nil {
		tenantsPublished = w.fleet.probe()
	}
	r := judge.Recovery{Faults: after}
	for !r.Complete && time.Since(start) < recoveryPatience {
		time.Sleep(50 * time.Millisecond)
		if w.recoveryLimit > 0 && time.Since(start) > w.recoveryLimit { // it is too slow already, and must not slow the next ones
			w.writers.resting.Store(true)
		}
		for _, m := range w.members() {
			m.requireAlive()
		}
		var n int
		err := w.peek(w.sink, &n, `SELECT count(DISTINCT id) FROM postroom.bank_effect WHERE account LIKE 'probe%' AND id = ANY ($1)`, ids)
		r.Complete = err == nil && n >= len(probes) && tenantsPublished()
	}
	r.Took = time.Since(start).Round(100 * time.Millisecond)
	w.recoveries = append(w.recoveries, r)
	w.t.Logf("%s %7d messages; %5v to recover from %s", time.Now().Format(time.TimeOnly), w.writers.committed.Load(), r.Took, after)
	if !r.Complete && os.Getenv("POSTROOM_FAULT_LOGS") != "" {
		for _, m := range w.members() {
			m.process.Signal(syscall.SIGQUIT) // for the goroutines' stacks
			_ = m.process.Wait()
		}
	}
	if !r.Complete {
		w.t.Fatal(judge.Judge(judge.Evidence{Recoveries: w.recoveries}))
	}
}

// dropIdleConnections keeps the test's own black-holed connections, each worth a timeout, out of a recovery's time.
func (w *world) dropIdleConnections() {
	dbs := []*testenv.Database{w.source, w.sink}
	if w.fleet != nil {
		for _, t := range w.fleet.tenants {
			dbs = append(dbs, t.db)
		}
	}
	for _, db := range dbs {
		db.SetMaxIdleConns(0)
		db.SetMaxIdleConns(2 * writerCount)
	}
}
