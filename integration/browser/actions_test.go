package browser

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

// consoleOf serves a rig's console with only an operator's privileges, and returns its address.
func consoleOf(t *testing.T, r *rig.Rig) string {
	shop, err := admin.New(r.As("operator"), admin.Config{Name: "shop", Schema: r.Schema})
	testenv.Must(t, err)
	return serve(t, shop).URL + prefix
}

// confirm sends the form that is open.
func (b *browser) confirm() {
	b.t.Helper()
	b.fill("why", "a test")
	b.load(chromedp.Click(chromedp.CSS("#confirm")))
}

func (b *browser) setPayload(text string) {
	b.t.Helper()
	run(b, chromedp.Evaluate[int](fmt.Sprintf(`(document.querySelector("[name=payload]").value = %q).length`, text)))
}

func (b *browser) act(label string) { b.t.Helper(); b.click(label); b.confirm() }

func TestLive_AnActionIsFollowedToItsOutcome(t *testing.T) {
	t.Parallel()
	r, b := rig.New(t, time.Millisecond).Start(), startBrowser(t)
	url := consoleOf(t, r)
	r.Enqueue(r.Message("m1", "k", "poison 1"), r.Message("m2", "k", "ship"), r.Message("m3", "k", "poison 3"), r.Message("m4", "k", "pay order:4 lost"))
	r.Await(4, "parked")

	b.open(url + "message?id=m1")
	b.act("Redrive")
	b.awaits("#result", "Failed again: m1.", "Now: 1 dead letter", "Messages behind: 3 queued")
	b.awaits("#fresh", "Not live")
	b.lacks("body", "Redriven", "does not answer")
	b.isLegible("failed-again")

	b.click("Correct")
	b.setPayload("poison again")
	b.confirm()
	b.awaits("#result", "Failed again: m1.", "Correct by oncall")

	b.open(url)
	b.act("Pause consumer")
	b.open(url + "message?id=m1")
	b.click("Correct")
	b.sees("main", "Consumer billing is paused")
	b.setPayload("mended")
	b.confirm()
	b.sees("main", "Not through yet", "Consumer billing is paused", "postroom resume consumer billing --why REASON")
	b.isLegible("paused")
	following := run(b, chromedp.Location())
	b.open(url)
	b.act("Resume consumer")
	b.open(following)
	b.awaits("#result", "A message behind it has failed since", "Now: 1 applied", "Messages behind: 1 applied 1 dead letter 1 queued")
	b.isLegible("follower-failed")

	b.click("Open m3")
	b.act("Discard")
	b.awaits("#result", "Discarded: m3. Not through yet", "Messages behind: 1 waiting")

	r.Await(1, "operation WHERE attention = 'unknown' AND quiet_at < now()")
	b.open(url + "operation?name=charge&key=order:4")
	b.click("Resolve")
	b.click("Resend instead")
	b.confirm()
	b.awaits("#result", "Failed again: order:4.", "Now: 1 unknown")

	r.Await(1, "operation WHERE attention = 'unknown' AND quiet_at < now()")
	r.Fixed.Store(true)
	b.open(url + "operation?name=charge&key=order:4")
	b.act("Resend")
	b.awaits("#result.good", "Now: 1 succeeded", "Messages behind: 1 applied")
	r.AwaitEffects("mended", "ship", "paid order:4 ok")
}

func TestNoSilence_AGapAndAFloodAreSettledInTheConsole(t *testing.T) {
	t.Parallel()
	r, b := rig.New(t, time.Millisecond), startBrowser(t)
	url, kafka := consoleOf(t, r), testenv.Kafka(t)
	stopRelay := r.StartRelay()
	start := func() (stop func()) {
		return r.StartConsumer(rig.Consumer, inbox.Config{
			Retention: 100 * time.Millisecond, TooOldLimit: 2, Retry: retry.Policy{MaxAttempts: 1, MaxElapsed: 100 * time.Millisecond, BaseWait: time.Millisecond, MaxWait: time.Millisecond},
		})
	}
	send := func(from, to int) {
		for i := from; i < to; i++ {
			r.Send(fmt.Sprint("m", i), fmt.Sprint("k", i), "ship")
		}
		r.Await(0, "outbox")
	}
	stop := start()
	send(0, 8)
	r.Await(1, "inbox_position WHERE next_offset = 8")
	applied := testenv.Read(t, testenv.Brokers(t), r.Topic, func(records []*kgo.Record) bool { return len(records) >= 8 })
	stop()

	// Kafka drops three records while the consumer is stopped.
	send(8, 11)
	r.Await(1, "topic_size")
	stopRelay()
	b.open(url)
	b.sees("main", "No relay is active.", "Consumer billing is not running.", "Stopped", "None running", r.Topic, "No relay", "Pause")
	b.isLegible("stopped")
	deleted, err := kadm.NewClient(kafka).DeleteRecords(t.Context(), kadm.Offsets{r.Topic: {0: {Topic: r.Topic, At: 11}}})
	testenv.Must(t, errors.Join(err, deleted.Error()))
	r.StartRelay()
	start()
	b.open(url + "queue")
	b.awaits("main", "Kafka removed unread records")
	b.click("Kafka removed")
	b.sees("main", "Lost records", "removed records before the consumer read them")
	b.isLegible("gap")
	b.act("Dismiss")
	b.sees("main", "Dismissed", "Nothing needs a person")

	// A mirror sends the first eight again, which the inbox has forgotten.
	r.Await(0, "inbox")
	for _, record := range applied {
		testenv.Must(t, kafka.ProduceSync(t.Context(), &kgo.Record{Topic: r.Topic, Key: record.Key, Value: record.Value, Headers: record.Headers, Timestamp: record.Timestamp}).FirstErr())
	}
	b.open(url)
	b.awaits("main", "have paused 1 partition", "Fault")
	b.lacks("main", "Consumer billing reports")
	b.isLegible("flood-overview")
	b.click("Open it here")
	b.click("A partition is paused")
	b.isLegible("flood")
	b.act("Skip the messages")
	b.sees("#result", "Set to be skipped")
	r.Send("last", "k", "last")
	r.Await(1, "effect WHERE what = 'last'")
	r.Await(9, "effect")
	b.click("Needs a person")
	b.awaits("main", "Nothing needs a person")
}
