package position

import (
	"testing"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// latest is a log of 300 records, one an hour, whose broker knows no epochs, for a consumer that starts at its end.
type latest struct{}

func (latest) FirstOffset() int64         { return 300 }
func (latest) OffsetAt(t time.Time) int64 { return min((t.Unix()+3599)/3600, 300) }
func (latest) Validate(p transport.Position) int64 {
	if p.Next > 300 {
		return 0
	}
	return p.Next
}

func TestDecide(t *testing.T) {
	log := transport.Log{ClusterID: "a", TopicID: "t", End: 300}
	row := func(next int64, inStep bool) *Stored {
		return &Stored{Position: at(next), TopicID: "t", Floor: 40, Serial: 5, Since: hour(60), InStep: inStep}
	}
	plain := func(next int64) *transport.Commit { return &transport.Commit{Position: at(next)} }
	marked := func(o Owner, on transport.Log, next int64) *transport.Commit {
		return &transport.Commit{Position: at(next), Mark: Mark(o, on, Stored{Position: at(next), Floor: 150, Serial: 9, Since: hour(1)})}
	}
	edited := marked(billing, log, 100)
	edited.Next = 120
	for name, c := range map[string]struct {
		facts       Facts
		commit      *transport.Commit
		next        int64
		reason      Reason
		loss, yield bool
	}{
		"a reset past a damaged batch":        {Facts{Stored: row(100, true)}, plain(120), 120, Followed, false, false},
		"a reset that kept the metadata":      {Facts{Stored: row(100, true)}, edited, 120, Followed, false, false},
		"a commit ahead in a new incarnation": {Facts{Stored: row(100, false)}, plain(120), 100, WentBack, false, false},
		"a reset backwards":                   {Facts{Stored: row(100, false)}, plain(10), 10, Followed, false, false},
		"an expired commit":                   {Facts{Stored: row(100, true)}, nil, 100, Resumed, false, false},
		"a lost tail without epochs":          {Facts{Stored: row(400, true)}, plain(400), 40, Truncated, false, false},
		"a renamed consumer":                  {Facts{}, marked(Owner{"production", "old"}, log, 200), 200, Inherited, false, true},
		"a stranger":                          {Facts{}, marked(Owner{"staging", "billing"}, log, 200), 300, First, false, true},
		"a mirror with offsets":               {Facts{ReadingSince: hour(60)}, marked(billing, transport.Log{}, 200), 200, Inherited, false, false},
		"a mirror without offsets":            {Facts{ReadingSince: hour(60)}, nil, 60, First, false, false},
		"an old backup with a heartbeat":      {Facts{Reached: new(int64(70))}, marked(billing, log, 200), 70, WentBack, true, false},
		"an old backup with claims":           {Facts{ClaimsFrom: hour(20)}, marked(billing, log, 200), 20, WentBack, true, false},
		"an old backup with neither":          {Facts{RestorePoint: hour(30)}, marked(billing, log, 200), 30, WentBack, true, false},
	} {
		f := c.facts
		f.Owner, f.Log, f.Now = billing, log, hour(300)
		f.Log.Commit = c.commit
		if s := Decide(f, latest{}); s.Next != c.next || s.Reason != c.reason || s.Loss != c.loss || s.Yield != c.yield {
			t.Errorf("%s: got %+v, want %+v", name, s, c)
		}
	}
}

func TestParty_Seniority(t *testing.T) {
	original := Standing{Owner: billing, Since: hour(5), Timeline: 1, Incarnation: "a", Started: hour(9)}
	adopted, promoted, snapshot, newcomer := original, original, original, original
	adopted.Adopted, adopted.Timeline = hour(20), 2
	promoted.Timeline, promoted.Started = 2, hour(1)
	snapshot.Started = hour(10)
	newcomer.Consumer, newcomer.Since, newcomer.Adopted = "mail", hour(6), hour(30)
	order := []Standing{adopted, original, snapshot, promoted, newcomer}
	for i, s := range order[1:] {
		if order[i].Party().Rank >= s.Party().Rank {
			t.Errorf("%+v does not outrank %+v", order[i], s)
		}
	}
	if !billing.IsClone(promoted.Party()) || billing.IsClone(newcomer.Party()) {
		t.Error("a clone is the same consumer with the same schema id, and no other")
	}
}
