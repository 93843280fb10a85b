// Package judge checks Postroom's guarantees against the evidence that a fault run left.
// It imports none of Postroom, so that the two cannot share a mistake.
package judge

import (
	"fmt"
	"maps"
	"slices"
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

// Evidence is all that a run left.
type Evidence struct {
	Told   map[string]Outcome
	Ledger []Entry
	// Log and Effects are in order for each account.
	Log, Effects []Sighting
	Balances     map[string]int
	// Payouts counts the provider's payments by entry id.
	Payouts    map[string]int
	Failures   []Failure
	Recoveries []Recovery
	// Resent are brief entries that were produced again after the inbox had forgotten them.
	Resent []string
	// Reported is how many dead letters `postroom status` showed at the end.
	Reported int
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
	c := court{Evidence: e, v: Verdict{}, ledger: make(map[string]Entry, len(e.Ledger)), logged: count(e.Log), applied: count(e.Effects), failures: map[string]Failure{}}
	for _, entry := range e.Ledger {
		c.ledger[entry.ID] = entry
	}
	for _, f := range e.Failures {
		c.failures[f.ID] = f
	}
	c.atomic()
	c.delivery()
	c.order("appears in Kafka", e.Log)
	c.order("took effect", e.Effects)
	c.lastWord()
	c.balances()
	c.attention()
	return c.v
}

type court struct {
	Evidence
	v               Verdict
	ledger          map[string]Entry
	logged, applied map[string]int
	failures        map[string]Failure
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
	for _, seen := range []map[string]int{c.logged, c.applied} {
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
		case c.logged[e.ID] == 0:
			c.v.add("AtLeastOnce", "%s committed and is not in Kafka", e.ID)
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

// order looks at first sightings only, since Kafka may hold repeats.
func (c *court) order(verb string, sightings []Sighting) {
	seen, newest := make(map[string]bool, len(sightings)), map[string]int{}
	for _, s := range sightings {
		e, kept := c.ledger[s.ID]
		if !kept || seen[s.ID] {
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
func (c *court) lastWord() {
	last, newest := map[string]int{}, map[string]int{}
	for _, s := range c.Log {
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
		}
	}
}
