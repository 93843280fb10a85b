package admin_test

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func (d desk) trace(text string) (s admin.Story, sightings []string) {
	d.t.Helper()
	s = must(d.reader.Trace(d.t.Context(), admin.Search{Text: text}))(d.t)
	for _, m := range s.Messages {
		sightings = append(sightings, strings.Replace(m.Name, d.Topic, m.Place, 1)+" "+m.State)
	}
	return s, sightings
}

func TestTraceFollowsAMessageFromOutboxToOperation(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const id = rig.Type + ":ORD-1"
	later := d.Message("reminder", "ORD-2", "later")
	later.DeliverAt = time.Now().Add(time.Hour)
	d.Enqueue(d.Message("warm", "other", "up"), later)
	stopRelay, stopMail := d.StartRelay(), d.StartConsumer("mail", inbox.Config{})
	d.AwaitEffects("up")
	stopMail()
	stopRelay()

	d.Send(id, "ORD-1", "pay order:1 5")
	_, seen := d.trace("ORD-1")
	equal(t, "before the relay", seen, []string{"outbox enqueued", "mail unseen"})
	_, seen = d.trace("ORD-2")
	equal(t, "scheduled", seen[0], "outbox scheduled")
	d.awaitProblem(admin.Fault, "No relay is active, with 1 message")

	d.Start()
	d.Await(3, "effect")
	d.Await(0, "outbox")
	for _, text := range []string{id, "ORD-1", "order:1", "ch_order:1"} {
		s, seen := d.trace(text)
		equal(t, text, []any{seen, s.Cases[0].Ref}, []any{"[relay published billing applied mail unseen]", "operation:charge@order:1"})
		if steps := story(s.Timeline); !strings.HasPrefix(steps, "enqueued") || !strings.Contains(steps, "succeeded") || !strings.Contains(steps, "applied") {
			t.Errorf("%s: the timeline is %s", text, steps)
		}
	}
	for _, text := range []string{"ORD", "%", "\xff\x00", "' OR true --"} {
		if s, _ := d.trace(text); s.Found() {
			t.Errorf("%q found %+v", text, s)
		}
	}
}

func TestAHugeBacklogIsEstimatedAndSearchedAtItsEnds(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Do(`INSERT INTO postroom.outbox (topic, message_id) SELECT 't', n::text FROM generate_series(1, 100010) n`)
	o := d.status().Outbox
	equal(t, "backlog", []any{o.Backlog, o.Estimated}, []any{100010, true})
	for text, found := range map[string]bool{"1": true, "50005": false, "100010": true} {
		s, _ := d.trace(text)
		equal(t, text, []any{s.Found(), len(s.Notes)}, []any{found, 2}) // one is that Kafka was not searched
	}
	s := must(d.reader.Trace(t.Context(), admin.Search{Text: "50005", Thorough: true}))(t)
	equal(t, "thorough", []any{s.Found(), len(s.Notes)}, []any{true, 1})
}

func TestCountsKeepFailuresApart(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	stopRelay, stopConsumer := d.StartRelay(), d.StartConsumer(rig.Consumer, inbox.Config{})
	d.Enqueue(d.Message("m1", "a", "flaky"), d.Message("m2", "b", "poison"), d.Message("m3", "c", "fine"))
	d.Await(2, "parked")
	d.AwaitEffects("fine")
	defer stopRelay()
	defer stopConsumer()
	sum := func(period admin.Period) (total admin.Count, n int) {
		counts := must(d.reader.Counts(t.Context(), period))(t)
		for _, c := range counts {
			total.Published += c.Published
			total.FirstSuccess += c.FirstSuccess
			total.FirstFailure += c.FirstFailure
			total.DeadLetter += c.DeadLetter
		}
		return total, len(counts)
	}
	testenv.Eventually(t, "the counts are stored", func() bool {
		total, _ := sum(admin.Period{})
		return total == admin.Count{Published: 3, FirstSuccess: 1, FirstFailure: 2, DeadLetter: 1}
	})
	total, n := sum(admin.Period{Last: 365 * 24 * time.Hour, Step: time.Second, Kind: "topic"})
	equal(t, "a week of the relay", []any{total, n}, []any{admin.Count{Published: 3}, 480})
}
