package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/bench/internal/report"
)

// A suite measures once, and writes figures and targets on a sheet.
type suite struct {
	name, title string
	run         func(context.Context, *rig, *report.Sheet) error
}

// The suites that write the most come last.
var suites = []suite{
	{"drain", "Draining a backlog", drainSuite},
	{"latency", "Latency from enqueue to a consumer", latencySuite},
	{"idle", "An idle relay", idleSuite},
	{"enqueue", "Enqueuing with 16 writers", enqueueSuite},
	{"inbox", "From Kafka to a committed effect", inboxSuite},
	{"operations", "Calls to another system", operationsSuite},
	{"path", "The whole path", pathSuite},
	{"snapshot", "Draining beside an open snapshot", snapshotSuite},
	{"delay", "Draining with 5 ms added to each round trip", delaySuite},
	{"shapes", "Draining other payloads, keys and topics", shapesSuite},
	{"backlog", "Draining ten times the backlog", backlogSuite},
	{"fleet", "One relay for many outboxes", fleetSuite},
	{"stored", "An inbox full of ids, while it purges", storedSuite},
}

func chooseSuites(names []string) ([]suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var chosen []suite
	for _, name := range names {
		i := slices.IndexFunc(suites, func(s suite) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no suite %q; flags come first, and the suites are\n%s", name, suiteList())
		}
		chosen = append(chosen, suites[i])
	}
	return chosen, nil
}

func suiteList() string {
	var list strings.Builder
	for _, s := range suites {
		fmt.Fprintf(&list, "  %-9s %s\n", s.name, s.title)
	}
	return list.String()
}

// A scale says how much and how long the suites measure.
type scale struct {
	short bool
	// Numbers of messages: in an outbox, in a topic, parked, as operations, in the inbox's table, and through a JVM before it counts as warm.
	backlog, records, followers, operations, storedIDs, jvmWarmUp int
	// A fleet has shards databases, and tenantsEach outboxes in each. Its backlog is in flooded outboxes, which divides the keys.
	shards, tenantsEach, flooded int

	slowDrain                time.Duration // cuts off a slow peer's drain
	leadIn                   time.Duration // goes before a measurement
	jitSpan                  time.Duration // the same, where single messages take paths that the JVMs have not compiled
	slowLatency, fastLatency time.Duration
	idle, enqueueSpan        time.Duration
	turn                     time.Duration // of one consumer
}

var (
	fullScale = scale{
		backlog: 400_000, records: 300_000, followers: 6000, operations: 15_000, storedIDs: 10_000_000, jvmWarmUp: 300_000,
		shards: 20, tenantsEach: 25, flooded: 50,
		slowDrain: 4 * time.Second, leadIn: time.Second, jitSpan: 6 * time.Second, slowLatency: 10 * time.Second, fastLatency: 5 * time.Second,
		idle: 10 * time.Second, enqueueSpan: 12 * time.Second, turn: 800 * time.Millisecond,
	}
	shortScale = scale{
		short: true, backlog: 10_000, records: 40_000, followers: 500, operations: 3000, storedIDs: 100_000, jvmWarmUp: 2000,
		shards: 2, tenantsEach: 3, flooded: 4,
		slowDrain: 400 * time.Millisecond, leadIn: 200 * time.Millisecond, jitSpan: 200 * time.Millisecond, slowLatency: 500 * time.Millisecond, fastLatency: 400 * time.Millisecond,
		idle: time.Second, enqueueSpan: 200 * time.Millisecond, turn: 100 * time.Millisecond,
	}
)

// A choice is the value of a flag that names some contenders or settings. Empty means all.
type choice []string

func (c *choice) has(name string) bool { return len(*c) == 0 || slices.Contains(*c, name) }

// flag defines a flag that takes some of the known names.
func (c *choice) flag(flags *flag.FlagSet, name, what string, known ...string) {
	list := strings.Join(known, ", ")
	flags.Func(name, "measure only "+what+" with these comma-separated `names`: "+list, func(value string) error {
		for word := range strings.SplitSeq(value, ",") {
			if !slices.Contains(known, word) {
				return fmt.Errorf("%q is none of %s", word, list)
			}
			*c = append(*c, word)
		}
		return nil
	})
}
