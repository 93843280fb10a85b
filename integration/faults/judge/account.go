package judge

import (
	"fmt"
	"slices"
)

// An Account is what `postroom verify --json` printed for the whole run.
type Account struct {
	Verdict string
	Kafka   struct {
		Acknowledged, Present, Lost, Records, Duplicates, Foreign, Unrecorded int
		LostRanges                                                            []LostRange `json:"lost_ranges"`
	}
	Consumers []struct {
		Applied, Parked, Purged, Unknown, Missing int
		MissingMessages                           []struct{ ID string } `json:"missing_messages"`
	}
	Unchecked []struct{ Check, Text string }
}

// A LostRange is the offsets [From, To) of a partition.
type LostRange struct {
	Partition int32
	From, To  int64
}

// copiesKnown is how many records verify remembers. In a longer log, it may count a late copy as another message.
const copiesKnown = 200_000

// Disagreements compares verify's account, which is from Postroom's own records, with the evidence.
func Disagreements(e Evidence, broken Verdict, a Account) (list []string) {
	if len(a.Consumers) != 1 {
		return []string{fmt.Sprintf("it found %d consumers", len(a.Consumers))}
	}
	require := func(holds bool, format string, args ...any) {
		if !holds {
			list = append(list, fmt.Sprintf(format, args...))
		}
	}
	same := func(what string, got, want int, orMore bool) {
		require(got == want || got > want && orMore, "it counts %d %s, and the judge %d", got, what, want)
	}
	var (
		k, c            = a.Kafka, a.Consumers[0]
		applied, dead   = count(e.Effects), map[string]bool{}
		logged, ledger  = map[string]bool{}, map[string]bool{}
		gone, long      = e.gone(), len(e.Log) > copiesKnown
		uncommitted     int
		effects, parked int
		missing         = map[string]bool{}
	)
	for _, f := range e.Failures {
		dead[f.ID] = dead[f.ID] || f.Dead
	}
	for _, entry := range e.Ledger {
		ledger[entry.ID] = true
	}
	for _, r := range e.Log {
		if logged[r.ID] {
			continue
		}
		if logged[r.ID] = true; !ledger[r.ID] {
			uncommitted++
		}
		switch {
		case dead[r.ID]:
			parked++
		case applied[r.ID] > 0:
			effects++
		default:
			missing[r.ID] = true
		}
	}
	same("records", k.Records, len(e.Log), false)
	same("messages", k.Records-k.Duplicates, len(logged), long)
	same("other producers' messages", k.Foreign, 0, false)
	// Kafka may also have lost the one copy that was acknowledged.
	same("messages without an acknowledgement", k.Unrecorded, uncommitted, long || len(gone) > 0)
	same("acknowledged records", k.Acknowledged, k.Present+k.Lost, false)
	same("outcomes", c.Applied+c.Parked+c.Purged+c.Unknown+c.Missing, k.Records-k.Duplicates, false)
	same("parked messages", c.Parked, parked, long)
	same("applied messages", c.Applied+c.Purged+c.Unknown, effects, long)
	same("missing messages", c.Missing, len(missing), long && len(missing) > 0)
	for _, m := range c.MissingMessages {
		require(missing[m.ID], "it calls %s missing", m.ID)
	}

	// A record that Kafka lost before the relay had recorded it was sent again, so verify need not know of it.
	reported, named := 0, map[string]bool{}
	for r := range gone {
		if slices.ContainsFunc(k.LostRanges, func(l LostRange) bool { return l.Partition == r.Partition && l.From <= r.Offset && r.Offset < l.To }) {
			reported, named[r.ID] = reported+1, true
		}
	}
	unexcused := 0
	for id := range ledger {
		if !logged[id] && !named[id] {
			unexcused++
		}
	}
	if len(broken["AtLeastOnce"]) == 0 {
		require(unexcused == 0, "it overlooks %d messages that Kafka lost", unexcused)
		require(k.Lost <= reported, "it counts %d lost records, and the judge saw %d go from those offsets", k.Lost, reported)
	} else {
		require(k.Lost >= unexcused, "it counts %d lost records, and %d messages are not in Kafka", k.Lost, unexcused)
	}

	require((a.Verdict == "unaccounted") == (k.Lost+len(missing) > 0), "its verdict is %s", a.Verdict)
	for _, u := range a.Unchecked {
		// A variant that changes keys makes claims that are not its messages'.
		require(slices.Contains([]string{"history", "unrecorded", "purged"}, u.Check) || u.Check == "id_reused" && len(broken) > 0, "it says: %s", u.Text)
	}
	return list
}
