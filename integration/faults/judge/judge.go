// Package judge checks Postroom's guarantees against the evidence that a fault run left.
// It imports none of Postroom, so that the two cannot share a mistake.
package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An Entry is one line of the bank's ledger. It was enqueued in the transaction that wrote it.
type Entry struct {
	ID      string `db:"id"`
	Account string `db:"account"`
	// Version counts an account's entries in the order of their commits.
	Version int  `db:"version"`
	Delta   int  `db:"delta"`
	Payout  bool `db:"payout"`
	// Flawed entries fail in their handler on purpose.
	Flawed bool `db:"flawed"`
	// Brief entries are remembered by the inbox for only a few seconds.
	Brief bool `db:"brief"`
}

// An Outcome is what the writer was told of its transaction.
type Outcome int

// Exposed is a commit made while the replica that was then promoted was cut off.
const (
	InDoubt Outcome = iota
	Committed
	RolledBack
	Exposed
)

// A Sighting is a message in a topic, or its effect.
type Sighting struct {
	ID      string `db:"id"`
	Account string `db:"account"`
}

// A Record is a sighting in Kafka.
type Record struct {
	Sighting
	Partition int32
	Offset    int64
}

// A Failure is a message that the inbox charged with a failed attempt, or made a dead letter.
type Failure struct {
	ID     string `db:"id"`
	Reason string `db:"reason"`
	Dead   bool   `db:"dead"`
}

// A Recovery is how long fresh messages took to have their effect after some faults were healed.
type Recovery struct {
	Faults   string
	Took     time.Duration
	Complete bool
}

// A Publication is the evidence on outboxes whose messages no one consumes. Their ids and accounts all differ.
type Publication struct {
	Told   map[string]Outcome
	Ledger []Entry
	Log    []Record
}

// Evidence is all that a run left.
type Evidence struct {
	Told   map[string]Outcome
	Ledger []Entry
	// Log is in order for each partition.
	Log []Record
	// Deposed is what leaders held just before an unclean election. What Log lacks of it, Kafka has lost.
	Deposed []Record
	// Effects are in order for each account. So are Receipts, the effects of their follow-ups in a third service.
	Effects, Receipts []Sighting
	// FollowUps means that each effect has one, if its account's name ends in FollowUpSuffix.
	FollowUps      bool
	FollowUpSuffix string
	Balances       map[string]int
	// Strays counts what copies of the database did before anyone adopted them.
	Strays int
	// Payouts counts the provider's payments by entry id.
	Payouts    map[string]int
	Failures   []Failure
	Recoveries []Recovery
	// RecoveryLimit, unless zero, is how long a recovery may take.
	RecoveryLimit time.Duration
	// Resent are brief entries that were produced again after the inbox had forgotten them.
	Resent []string
	// Reported is how many dead letters `postroom status` showed at the end.
	Reported int
	// Tenants are the other outboxes that the same relays served.
	Tenants Publication
}

// A Verdict lists, for each guarantee that was broken, the first few proofs.
type Verdict map[string][]string

func (v Verdict) add(guarantee, format string, args ...any) {
	if len(v[guarantee]) < 5 {
		v[guarantee] = append(v[guarantee], fmt.Sprintf(format, args...))
	}
}

// Broken returns the names of the broken guarantees.
func (v Verdict) Broken() []string { return slices.Sorted(maps.Keys(v)) }

// Judge returns an empty verdict if every guarantee held.
func Judge(e Evidence) Verdict {
	v := Verdict{}
	c := newCourt(e, v)
	c.publication()
	c.delivery()
	c.order("took effect", e.Effects)
	c.order("took effect downstream", e.Receipts)
	c.followUps()
	c.balances()
	c.attention()
	newCourt(Evidence{Told: e.Tenants.Told, Ledger: e.Tenants.Ledger, Log: e.Tenants.Log}, v).publication()
	return v
}

func newCourt(e Evidence, v Verdict) *court {
	c := &court{Evidence: e, v: v, ledger: make(map[string]Entry, len(e.Ledger)), failures: map[string]Failure{},
		logged: map[string]int{}, applied: count(e.Effects), received: count(e.Receipts), lost: e.LostByKafka()}
	for _, r := range e.Log {
		c.logged[r.ID]++
	}
	for _, entry := range e.Ledger {
		c.ledger[entry.ID] = entry
	}
	for _, f := range e.Failures {
		c.failures[f.ID] = f
	}
	return c
}

// publication checks the way from the ledger to Kafka.
func (c *court) publication() {
	c.atomic()
	for _, e := range c.Ledger {
		if c.logged[e.ID] == 0 && !c.lost[e.ID] {
			c.v.add("AtLeastOnce", "%s committed and is not in Kafka", e.ID)
		}
	}
	for _, log := range c.partitions() {
		c.order("appears in Kafka", log)
		c.lastWord(log)
	}
}

type court struct {
	Evidence
	v                         Verdict
	ledger                    map[string]Entry
	logged, applied, received map[string]int
	lost                      map[string]bool
	failures                  map[string]Failure
}

// gone returns the records that a deposed leader held, and that are not in their place in the log.
func (e Evidence) gone() map[Record]bool {
	gone := map[Record]bool{}
	for _, r := range e.Deposed {
		gone[r] = true
	}
	for _, r := range e.Log {
		delete(gone, r)
	}
	return gone
}

// LostByKafka returns the ids of the records that are gone.
func (e Evidence) LostByKafka() map[string]bool {
	ids := map[string]bool{}
	for r := range e.gone() {
		ids[r.ID] = true
	}
	return ids
}

// partitions splits the log. It leaves out messages that were repeated in another partition after the topic grew,
// since nothing tells which copy came first. The order of their effects is still judged.
func (c *court) partitions() map[int32][]Sighting {
	const several = -1
	home := make(map[string]int32, len(c.Log))
	for _, r := range c.Log {
		if p, seen := home[r.ID]; seen && p != r.Partition {
			home[r.ID] = several
		} else {
			home[r.ID] = r.Partition
		}
	}
	logs := map[int32][]Sighting{}
	for _, r := range c.Log {
		if home[r.ID] != several {
			logs[r.Partition] = append(logs[r.Partition], r.Sighting)
		}
	}
	return logs
}

func count(sightings []Sighting) map[string]int {
	n := make(map[string]int, len(sightings))
	for _, s := range sightings {
		n[s.ID]++
	}
	return n
}

func (c *court) atomic() {
	for id, told := range c.Told {
		if _, kept := c.ledger[id]; kept && told == RolledBack || !kept && told == Committed {
			c.v.add("Setup", "the database itself lost or invented %s", id)
		}
	}
	for _, seen := range []map[string]int{c.logged, c.applied, c.received} {
		for id := range seen {
			if _, kept := c.ledger[id]; !kept && c.Told[id] != Exposed {
				c.v.add("Atomic", "%s was delivered, but its transaction did not commit", id)
			}
		}
	}
}

func (c *court) delivery() {
	for _, e := range c.Ledger {
		switch tooOld := e.Brief && c.failures[e.ID].Reason == "too_old"; {
		case c.logged[e.ID] == 0: // see publication
		case c.applied[e.ID] == 0 && !tooOld:
			c.v.add("EffectOnce", "%s is in Kafka and had no effect", e.ID)
		case e.Payout && c.Payouts[e.ID] == 0:
			c.v.add("NoBlindRetry", "%s was never paid out", e.ID)
		}
	}
	for id, n := range c.applied {
		if n > 1 && c.ledger[id].Brief {
			c.v.add("NoSilentExpiry", "%s had %d effects", id, n)
		} else if n > 1 {
			c.v.add("EffectOnce", "%s had %d effects", id, n)
		}
	}
	for id, n := range c.Payouts {
		if n > 1 {
			c.v.add("NoBlindRetry", "%s was paid out %d times", id, n)
		}
	}
	for _, id := range c.Resent {
		if f := c.failures[id]; !f.Dead || f.Reason != "too_old" {
			c.v.add("NoSilentExpiry", "%s came again after it was forgotten, and is not held for a person", id)
		}
	}
}

func (c *court) followUps() {
	for _, effect := range c.Effects {
		if c.FollowUps && strings.HasSuffix(effect.Account, c.FollowUpSuffix) && c.received[effect.ID] == 0 {
			c.v.add("AtLeastOnce", "%s had no effect downstream", effect.ID)
		}
	}
	for id, n := range c.received {
		if n > 1 {
			c.v.add("EffectOnce", "%s had %d effects downstream", id, n)
		}
	}
	if c.Strays > 0 {
		c.v.add("EffectOnce", "a copy of the database went to work unasked, and changed %d rows", c.Strays)
	}
}

// order looks at first sightings only, since Kafka may hold repeats. The repeat of a record that Kafka lost may be late.
func (c *court) order(verb string, sightings []Sighting) {
	seen, newest := make(map[string]bool, len(sightings)), map[string]int{}
	for _, s := range sightings {
		e, kept := c.ledger[s.ID]
		if !kept || seen[s.ID] || c.lost[s.ID] {
			continue
		}
		seen[s.ID] = true
		if s.Account != e.Account {
			c.v.add("KeyOrder", "%s of %s %s under the key %s", e.ID, e.Account, verb, s.Account)
		} else if e.Version < newest[e.Account] {
			c.v.add("KeyOrder", "version %d of %s %s after version %d", e.Version, e.Account, verb, newest[e.Account])
		}
		newest[e.Account] = max(newest[e.Account], e.Version)
	}
}

// lastWord checks what compaction would keep: a stale relay's copy must not have landed last.
func (c *court) lastWord(log []Sighting) {
	last, newest := map[string]int{}, map[string]int{}
	for _, s := range log {
		if e, kept := c.ledger[s.ID]; kept {
			last[e.Account], newest[e.Account] = e.Version, max(newest[e.Account], e.Version)
		}
	}
	for account, version := range last {
		if version != newest[account] {
			c.v.add("KeyOrder", "compaction would keep version %d of %s, not %d", version, account, newest[account])
		}
	}
}

func (c *court) balances() {
	want, tainted := map[string]int{}, map[string]bool{}
	for _, s := range c.Effects {
		e, kept := c.ledger[s.ID]
		want[s.Account] += e.Delta
		tainted[s.Account] = tainted[s.Account] || !kept // the amount of an entry lost in a failover is not known
	}
	for account, balance := range c.Balances {
		if balance != want[account] && !tainted[account] {
			c.v.add("EffectOnce", "%s holds %d, and its effects add up to %d", account, balance, want[account])
		}
	}
}

func (c *court) attention() {
	dead := 0
	for _, f := range c.Failures {
		if e, kept := c.ledger[f.ID]; kept && !e.Flawed && (!e.Brief || f.Reason != "too_old") {
			c.v.add("FreeOutages", "healthy %s was charged an attempt or made a dead letter (%s)", f.ID, f.Reason)
		}
		if f.Dead {
			dead++
		}
	}
	if dead != c.Reported {
		c.v.add("NoSilence", "there are %d dead letters, and status shows %d", dead, c.Reported)
	}
	for _, r := range c.Recoveries {
		if !r.Complete {
			c.v.add("NoStall", "fresh keys had no effect %v after %s", r.Took, r.Faults)
		} else if c.RecoveryLimit > 0 && r.Took > c.RecoveryLimit {
			c.v.add("NoStall", "fresh keys took %v after %s", r.Took, r.Faults)
		}
	}
}
