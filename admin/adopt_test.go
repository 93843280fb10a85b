package admin_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// displace makes the schema look as it does in another database. Package history tests real restores.
func (d desk) displace() {
	d.Do(`UPDATE postroom.history SET system_id = 1, database_id = 1, table_id = 1, arrival = 'restart'; DELETE FROM postroom.history_token`)
}

func (d desk) schedule(id, key, in string) {
	d.Do(`SELECT postroom.enqueue($1, convert_to($2, 'UTF8'), convert_to($3, 'UTF8'), $4, $2, NULL, now() + $5::interval)`, d.Topic, id, key, rig.Type, in)
}

func (d desk) adopt(how admin.Adoption, in admin.Intent) admin.AdoptOutcome {
	d.t.Helper()
	in.Why = "a test"
	return must(d.operator.Adopt(d.t.Context(), how, in))(d.t)
}

func TestAnUnadoptedDatabaseSaysSoEverywhereAndGoesOnAfterAdoption(t *testing.T) {
	d := newDesk(t)
	d.displace()
	d.Send("a", "k", "a")
	d.Start()
	command := "postroom adopt --schema " + d.Schema
	d.awaitProblem(admin.Fault, "cannot work: history: the database is not adopted")
	if f := find(must(d.reader.Doctor(t.Context(), admin.Checkup{}))(t).Findings, admin.Fault, "The database is not adopted"); f == nil || !strings.Contains(f.Fix, command) {
		t.Errorf("doctor: %+v", f)
	}
	gauges := map[string]float64{}
	testenv.Must(t, d.reader.Measure(t.Context(), func(name string, v float64, _ ...string) { gauges[name] = v }))
	equal(t, "the gauge", gauges["postroom_unadopted"], 1)
	alerts := make(chan admin.Alert, 10)
	sender, err := admin.New(d.As("alerter"), admin.Config{Schema: d.Schema})
	testenv.Must(t, err)
	alerter, err := admin.NewAlerter(sender, func(_ context.Context, a admin.Alert) error { alerts <- a; return nil },
		admin.AlertConfig{PollInterval: 10 * time.Millisecond, Logger: d.Logger()})
	testenv.Must(t, err)
	testenv.Go(t, alerter.Run)
	if a := testenv.Receive(t, "an alert", alerts); a.Reason != "unadopted" || !strings.Contains(a.Advice, command) {
		t.Errorf("alert: %+v", a)
	}
	equal(t, "the backlog", d.status().Outbox.Backlog, 1)

	restored := admin.Adoption{As: admin.AsRestored}
	if out := d.adopt(restored, admin.Intent{}); out.Changed != 1 || out.RestorePoint == nil || out.Found.Pending != 1 || out.Stopped != (admin.Work{}) {
		t.Errorf("%+v", out)
	}
	d.AwaitEffects("a")
	equal(t, "a second adoption", d.adopt(restored, admin.Intent{}).Changed, 0)
	equal(t, "losses", len(d.status().History.Losses), 1)
	equal(t, "the next alert", testenv.Receive(t, "an alert", alerts).Reason, "loss")
	equal(t, "audit entries", d.Int(`SELECT count(*) FROM postroom.audit WHERE action = 'adopt' AND detail->>'as' = 'restored'`), 1)
	testenv.Eventually(t, "a copy is refused", func() bool {
		return d.adopt(admin.Adoption{As: admin.AsCopy}, dryRun).Changed == 0
	})
}

func TestAsPreviewed_HoldingAfterARestoreKeepsKeyOrder(t *testing.T) {
	d := newDesk(t)
	d.Send("a1", "a", "a1")
	d.Send("a2", "a", "a2")
	d.Do(`SELECT postroom.enqueue($1, 'keyless', NULL, $2, 'keyless')`, d.Topic, rig.Type)
	d.schedule("cancelled", "s", "0")
	d.schedule("wanted", "s", "0")
	d.displace()
	hold := admin.Adoption{As: admin.AsRestored, Hold: true}
	preview := d.adopt(hold, dryRun)
	equal(t, "the preview", preview.Stopped, admin.Work{Pending: 3, Scheduled: 2})
	equal(t, "its messages", len(preview.Messages), 5)
	d.Send("a3", "a", "a3")
	d.schedule("b", "b", "0")
	equal(t, "the adoption", d.adopt(hold, admin.Intent{Seen: preview.At}).Stopped, preview.Stopped)
	hold.Force = true
	equal(t, "the same form again", d.adopt(hold, admin.Intent{Seen: preview.At}).Changed, 0)

	d.Start()
	d.AwaitEffects("b")
	d.act(3, admin.Redrive, admin.Filter{Reason: "restored"})
	d.Await(5, `effect`)
	equal(t, "key a", testenv.One[string](d.Database, `SELECT string_agg(what, ' ' ORDER BY n) FROM postroom.effect WHERE what LIKE 'a_'`), "a1 a2 a3")

	if _, err := d.operator.ReleaseAside(t.Context(), admin.AsideFilter{}, because); !errors.Is(err, admin.ErrInvalid) {
		t.Errorf("an empty filter: %v", err)
	}
	page := must(d.reader.Aside(t.Context(), admin.AsideFilter{}, admin.Page{Limit: 1}))(t)
	equal(t, "the second page", must(d.reader.Aside(t.Context(), admin.AsideFilter{}, admin.Page{After: page.Next}))(t).Messages[0].ID, "wanted")
	equal(t, "discarded", must(d.operator.DiscardAside(t.Context(), admin.AsideFilter{ID: "cancelled"}, because))(t).Changed, 1)
	equal(t, "released", must(d.operator.ReleaseAside(t.Context(), admin.AsideFilter{All: true}, because))(t).Changed, 1)
	d.Await(1, `effect WHERE what = 'wanted'`)
	equal(t, "effects", len(d.Effects()), 6)
}

func TestKeyOrder_AfterAMoveThatLeftSequencesBehind(t *testing.T) {
	d := newDesk(t)
	d.Do(`SELECT setval('postroom.outbox_seq_seq', 900); INSERT INTO postroom.audit (who, action, kind, name, why) VALUES ('', 'pause', '', '', '')`)
	d.Send("old", "k", "old")
	d.Do(`SELECT setval('postroom.outbox_seq_seq', 1, false), setval('postroom.audit_id_seq', 1, false)`)
	d.displace()
	d.Send("early", "k", "early")
	for _, dry := range []bool{true, false} {
		equal(t, "sequences", strings.Join(d.adopt(admin.Adoption{As: admin.AsMoved}, admin.Intent{DryRun: dry}).Sequences, " "), "audit outbox")
	}
	d.Send("late", "k", "late")
	d.Start()
	d.AwaitEffects("old", "early", "late")
	equal(t, "losses", len(d.status().History.Losses), 0)
}

func TestACopySetsTheOriginalsWorkAsideAndBlocksNoKey(t *testing.T) {
	d := newDesk(t)
	stopRelay, stopConsumer := d.StartRelay(), d.StartConsumer(rig.Consumer, inbox.Config{})
	d.Send("flaky", "k", "flaky")
	d.Send("queued", "k", "queued")
	d.Send("large", "h", rig.TooLarge("large"))
	d.Await(2, `parked`)
	d.Await(1, `held`)
	d.Await(0, `outbox`)
	stopRelay()
	stopConsumer()
	d.Send("pending", "k", "pending")
	d.schedule("scheduled", "k", "0")
	testenv.Must(t, d.Submit("order-1", "ok"))
	d.Do(`INSERT INTO postroom.replay (consumer, topic, again) VALUES ($1, $2, true)`, rig.Consumer, d.Topic)
	d.displace()
	original := d.status().History.SchemaID

	want := admin.Work{Pending: 2, Scheduled: 1, Parked: 2, Operations: 1, Replays: 1}
	preview := d.adopt(admin.Adoption{As: admin.AsCopy}, dryRun)
	equal(t, "the preview", preview.Stopped, want)
	equal(t, "the adoption", d.adopt(admin.Adoption{As: admin.AsCopy}, admin.Intent{Seen: preview.At}).Stopped, want)
	if h := d.status().History; h.SchemaID == original || h.SetAside != 3 || h.Unadopted != "" {
		t.Errorf("%+v", h)
	}
	d.await(3, admin.Filter{Reason: "copied"})

	d.Fixed.Store(true)
	d.Start()
	d.Send("own", "k", "own")
	d.AwaitEffects("own")
	testenv.Must(t, d.Submit("order-2", "ok"))
	d.Await(1, `operation WHERE state = 'succeeded'`)
	equal(t, "calls", d.Calls.Load(), 1)

	d.act(2, admin.Redrive, admin.Filter{Kind: admin.KindParked, Reason: "copied"})
	d.AwaitEffects("own", "flaky", "queued")
	d.act(1, admin.Resend, admin.Filter{Kind: admin.KindOperation, Reason: "copied"})
	d.Await(2, `operation WHERE state = 'succeeded'`)
}

func TestTheSettingAdoptsOnlyTheDatabaseThatItNames(t *testing.T) {
	d := newDesk(t)
	d.Send("original", "k", "original")
	d.displace()
	t.Setenv(history.CopyVariable, "another")
	stop := d.StartRelay()
	d.awaitProblem(admin.Fault, "cannot work: history")
	stop()
	t.Setenv(history.CopyVariable, testenv.One[string](d.Database, `SELECT current_database()::text`))
	d.Start()
	d.Await(1, `audit WHERE detail->>'as' = 'copy'`)
	d.Send("own", "k", "own")
	d.AwaitEffects("own")
	equal(t, "set aside", d.status().History.SetAside, 1)
}

// Neither waits: a snapshot looks like a crash, and the previous release recorded no location.
// The rig's worker is made before the setting, so it stands for a process that lacks it.
func TestTheSettingAdoptsASnapshotOrAnOldDump(t *testing.T) {
	for _, snapshot := range []bool{true, false} {
		d := newDesk(t)
		if snapshot {
			d.adopt(admin.Adoption{As: admin.AsMoved}, admin.Intent{})
			d.Do(`UPDATE postroom.history SET database_name = 'production'; DELETE FROM postroom.history_token`)
			d.StartWorker()
			d.Await(1, `history WHERE arrival = 'restart'`)
		}
		d.Send("original", "k", "original")
		t.Setenv(history.CopyVariable, testenv.One[string](d.Database, `SELECT current_database()::text`))
		d.StartRelay()
		d.StartConsumer(rig.Consumer, inbox.Config{})
		d.Await(1, `audit WHERE detail->>'as' = 'copy'`)
		d.Send("own", "k", "own")
		d.AwaitEffects("own")

		d.Do(`DELETE FROM postroom.history_token`) // a restart makes no new copy
		d.Await(1, `history WHERE arrival = 'restart'`)
		equal(t, "adoptions", d.Int(`SELECT count(*) FROM postroom.audit WHERE detail->>'as' = 'copy'`), 1)
		t.Setenv(history.CopyVariable, "")
	}
}

func TestAdoptionWaitsUntilTheRestoreHasEnded(t *testing.T) {
	d := newDesk(t)
	d.displace()
	d.Do(`ALTER TABLE postroom.scheduled DROP CONSTRAINT scheduled_pkey`) // pg_restore adds it after the rows
	if _, err := d.operator.Adopt(t.Context(), admin.Adoption{As: admin.AsCopy}, because); err == nil || !strings.Contains(err.Error(), "restore has not ended") {
		t.Errorf("got %v", err)
	}
}

func TestAdoptingTakesTheRightToChangeTheHistory(t *testing.T) {
	d := newDesk(t)
	d.adopt(admin.Adoption{As: admin.AsMoved}, admin.Intent{})
	if _, err := d.As("enqueue").Exec(d.SQL(`SELECT postroom.history_adopt(true, now(), '', '')`)); err == nil || !strings.Contains(err.Error(), "postroom adopt") {
		t.Errorf("a bare call: %v", err)
	}
	for _, want := range []int64{1, 0} {
		equal(t, "declared", must(d.operator.DeclareFailovers(t.Context(), true, because))(t).Changed, want)
	}
	equal(t, "lossless", d.status().History.Lossless, true)
}
