package judge

import (
	"slices"
	"testing"
	"time"
)

func logOf(partition int32, sightings ...Sighting) (log []Record) {
	for i, s := range sightings {
		log = append(log, Record{s, partition, int64(i)})
	}
	return log
}

func sound() Evidence {
	a1, a2, b := Sighting{"a1", "a"}, Sighting{"a2", "a"}, Sighting{"b1", "b"}
	return Evidence{
		Told: map[string]Outcome{"a1": Committed, "a2": InDoubt, "b1": Committed, "r": RolledBack, "x": Exposed},
		Ledger: []Entry{
			{ID: "a1", Account: "a", Version: 1, Delta: 5, Payout: true},
			{ID: "a2", Account: "a", Version: 2, Delta: 7},
			{ID: "b1", Account: "b", Version: 1, Brief: true},
			{ID: "d1", Account: "d", Version: 1, Payout: true},
		},
		Log:           logOf(0, a1, a2, b, a1, a2, Sighting{"x", "c"}, b),
		Deposed:       logOf(0, a1, a2, Sighting{"d1", "d"}),
		Receipts:      []Sighting{a1, a2, b, {"x", "c"}},
		FollowUps:     true,
		RecoveryLimit: time.Second,
		Effects:       []Sighting{a1, a2, b, {"x", "c"}},
		Balances:      map[string]int{"a": 12, "b": 0, "c": 9},
		Payouts:       map[string]int{"a1": 1},
		Failures:      []Failure{{"b1", "too_old", true}},
		Recoveries:    []Recovery{{Complete: true}},
		Resent:        []string{"b1"},
		Reported:      1,
		Tenants: Publication{
			Told:   map[string]Outcome{"t1": Committed, "t2": Committed, "t3": RolledBack},
			Ledger: []Entry{{ID: "t1", Account: "t", Version: 1}, {ID: "t2", Account: "t", Version: 2}},
			Log:    logOf(0, Sighting{"t1", "t"}, Sighting{"t2", "t"}),
		},
	}
}

func TestEachCheckCanFail(t *testing.T) {
	if v := Judge(sound()); len(v) > 0 {
		t.Fatalf("a sound run was judged %v", v)
	}
	for i, c := range []struct {
		guarantee string
		spoil     func(*Evidence)
	}{
		{"Setup", func(e *Evidence) { e.Told["r"] = Committed }},
		{"Atomic", func(e *Evidence) { e.Log = append(e.Log, logOf(1, Sighting{"r", "a"})...) }},
		{"AtLeastOnce", func(e *Evidence) { e.Log, e.Deposed = logOf(0, e.Effects[0], e.Effects[2]), e.Deposed[2:] }},
		{"AtLeastOnce", func(e *Evidence) { e.Deposed = nil }},
		{"AtLeastOnce", func(e *Evidence) { e.Receipts = e.Receipts[1:] }},
		{"EffectOnce", func(e *Evidence) { e.Receipts = append(e.Receipts, e.Receipts[0]) }},
		{"EffectOnce", func(e *Evidence) { e.Log = append(e.Log, logOf(1, Sighting{"d1", "d"})...) }},
		{"EffectOnce", func(e *Evidence) { e.Strays = 1 }},
		{"KeyOrder", func(e *Evidence) { e.Receipts[0], e.Receipts[1] = e.Receipts[1], e.Receipts[0] }},
		{"NoStall", func(e *Evidence) { e.Recoveries[0].Took = time.Minute }},
		{"KeyOrder", func(e *Evidence) { e.Log[0], e.Log[1] = e.Log[1], e.Log[0] }},
		{"KeyOrder", func(e *Evidence) { e.Log = append(e.Log, e.Log[0]) }},
		{"KeyOrder", func(e *Evidence) { e.Effects[0], e.Effects[1] = e.Effects[1], e.Effects[0] }},
		{"EffectOnce", func(e *Evidence) { e.Effects, e.Balances["a"] = e.Effects[1:], 7 }},
		{"EffectOnce", func(e *Evidence) { e.Effects, e.Balances["a"] = append(e.Effects, e.Effects[1]), 19 }},
		{"EffectOnce", func(e *Evidence) { e.Balances["a"]++ }},
		{"NoStall", func(e *Evidence) { e.Recoveries[0].Complete = false }},
		{"NoBlindRetry", func(e *Evidence) { e.Payouts["a1"] = 2 }},
		{"NoBlindRetry", func(e *Evidence) { clear(e.Payouts) }},
		{"NoSilentExpiry", func(e *Evidence) { e.Effects = append(e.Effects, e.Effects[2]) }},
		{"NoSilentExpiry", func(e *Evidence) { e.Failures, e.Reported = nil, 0 }},
		{"NoSilence", func(e *Evidence) { e.Reported = 0 }},
		{"Atomic", func(e *Evidence) { e.Tenants.Log = append(e.Tenants.Log, logOf(1, Sighting{"t3", "t"})...) }},
		{"AtLeastOnce", func(e *Evidence) { e.Tenants.Log = e.Tenants.Log[1:] }},
		{"KeyOrder", func(e *Evidence) { slices.Reverse(e.Tenants.Log) }},
		{"KeyOrder", func(e *Evidence) { e.Tenants.Log = append(e.Tenants.Log, e.Tenants.Log[0]) }},
		{"FreeOutages", func(e *Evidence) { e.Failures = append(e.Failures, Failure{ID: "a2"}) }},
	} {
		e := sound()
		c.spoil(&e)
		if v := Judge(e); !slices.Equal(v.Broken(), []string{c.guarantee}) {
			t.Errorf("case %d: got %v, want only %s broken", i, v, c.guarantee)
		}
	}
}
