package admin

import (
	"context"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
)

// TraceReading is TraceAll with another bound on the records that it reads.
func TraceReading(ctx context.Context, text string, records int, databases ...*Admin) (Trace, error) {
	return traceAll(ctx, Search{Text: text}, readLimit{records, quickRead.bytes, time.Minute}, databases), nil
}

func TestNoSilence_AConsumerWithoutARecordHasAReason(t *testing.T) {
	now := time.Now()
	s := surroundings{
		progress: []inboxadmin.Progress{{Consumer: "c", Topic: "t", Floor: 10, Next: 50}, {Consumer: "c", Topic: "t", Partition: 1, Flooded: true}},
		horizons: []inboxadmin.Horizon{{Consumer: "c", Topic: "t", Type: "placed", Through: now.Add(-time.Hour)}},
		ignored:  []inboxadmin.IgnoredRange{{Consumer: "c", Topic: "t", Type: "placed", From: 20, To: 30}},
	}
	type sub = inboxadmin.Subscription
	running, old := sub{Running: true}, now.Add(-2*time.Hour)
	for _, c := range []struct {
		want string
		sub  sub
		p    passage
	}{
		{"lagging", running, passage{location: &Location{0, 50}}},
		{"lagging", running, passage{location: &Location{0, 60}, at: &old}},
		{"stopped", sub{}, passage{location: &Location{0, 50}}},
		{"stopped", sub{}, passage{}},
		{"paused", sub{Paused: true}, passage{location: &Location{0, 50}}},
		{"fault", sub{Running: true, Faulty: true}, passage{location: &Location{0, 50}}},
		{"fault", running, passage{location: &Location{1, 0}}},
		{"before_start", running, passage{location: &Location{0, 9}}},
		{"ignored", sub{}, passage{location: &Location{0, 29}}},
		{"expired", running, passage{location: &Location{0, 30}, at: &old}},
		{"expired", sub{}, passage{at: &old}},
		{"no_handler", sub{Types: []string{"viewed"}}, passage{location: &Location{0, 50}}},
		{"lagging", sub{Running: true, Types: []string{""}}, passage{location: &Location{0, 50}}},
		{"unpublished", running, passage{unpublished: true, at: &old}},
		{"not_known", sub{Paused: true}, passage{location: &Location{0, 49}, at: &now}},
		{"not_known", running, passage{location: &Location{2, 0}}},
		{"not_known", running, passage{location: &Location{0, -1}}},
		{"not_known", running, passage{}},
	} {
		c.sub.Consumer, c.p.topic, c.p.eventType = "c", "t", "placed"
		if got := s.explainUnseen(c.sub, c.p); got.Reason != c.want || got.Summary == "" {
			t.Errorf("%+v and %+v at %v: got %s (%s), want %s", c.sub, c.p, c.p.location, got.Reason, got.Summary, c.want)
		}
	}
}
