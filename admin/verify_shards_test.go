package admin_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestAccounted_Shards(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	west := rig.New(t, time.Hour)
	west.Topic = a.Topic
	westAdmin, err := admin.New(west.As("reader"), admin.Config{Name: "west", Schema: west.Schema})
	testenv.Must(t, err)

	// A key starts with its shard's letter. The two disagree on those that start with "none" and "both".
	var mended atomic.Bool
	start := func(r *rig.Rig, name, other string) (stop func()) {
		return r.StartConsumer(rig.Consumer, inbox.Config{Shard: inbox.Shard{Name: name, All: []string{"e", "w"}, Of: func(m inbox.Message) (string, error) {
			switch key := string(m.Key); {
			case key == "both", key == "none" && mended.Load() && name == "w":
				return name, nil
			case key == "none":
				return other, nil
			default:
				return key[:1], nil
			}
		}}})
	}
	stop := start(a.Rig, "e", "w")
	start(west, "w", "e")
	a.publish("e0", "w1", "e2", "w3", "w4")
	alone := a.expect("accounted present=5 billing: applied=2 other=3 absent=1")
	equal(t, "summary", alone.Summary, "Nothing is missing of 5 messages. That leaves out 1 shard of consumer billing (w).")
	a.Await(0, "inbox_ignored")

	// It tells its own missing message from those around it, without the other's database.
	a.Do(`CREATE TABLE postroom.kept AS SELECT * FROM postroom.inbox WHERE id = 'e2'; DELETE FROM postroom.inbox WHERE id = 'e2'`)
	lost := a.expect("unaccounted present=5 billing: applied=1 other=3 missing=1 absent=1")
	equal(t, "missing", lost.Consumers[0].MissingMessages, []admin.PlacedMessage{{ID: "e2", Offset: 2}})
	a.Do(`INSERT INTO postroom.inbox SELECT * FROM postroom.kept`)

	// Of what it skipped unread, only the other's database shows which is not its own.
	stop()
	a.publish("e5", "w6")
	a.skip(7)
	a.expect("unaccounted present=7 billing: applied=2 other=3 missing=2 absent=1")
	a.databases = append(a.databases, westAdmin)
	mend := a.expect("unaccounted present=7 billing: applied=2 other=4 missing=1 billing: applied=4 other=3").Consumers[0].Replays[0]
	equal(t, "the replay", mend.OffsetRange, admin.OffsetRange{From: 5, To: 6})
	must(a.operator.Replay(t.Context(), admin.ReplayRequest{Consumer: rig.Consumer, Partition: new(0), FromOffset: new(int64(5))}, because))(t)
	start(a.Rig, "e", "w")
	a.Await(1, "replay WHERE state = 'done'")

	a.publish("none", "both")
	v := a.expect("unaccounted present=9 billing: applied=4 other=5 billing: applied=5 other=4 untaken=1 repeated=1")
	equal(t, "summary", v.Summary, "No shard of consumer billing took 1 message. Several shards of consumer billing applied 1 message.")
	equal(t, "lists", fmt.Sprint(v.Shards[0].UntakenMessages, v.Shards[0].RepeatedMessages), "[{none 0 7}] [{both 0 8}]")

	trace := must(admin.TraceAll(t.Context(), admin.Search{Text: "w3"}, a.databases...))(t)
	if !strings.Contains(trace.Summary, "Every step that was found is done") {
		t.Errorf("the trace of the other shard's message says: %s", trace.Summary)
	}

	// A claim that was copied with its database is no second effect.
	west.Do(`UPDATE postroom.inbox SET handled_at = $1 WHERE id = 'both'`, testenv.One[time.Time](a.Database, `SELECT handled_at FROM postroom.inbox WHERE id = 'both'`))
	mended.Store(true)
	westOperator, err := admin.New(west.As("operator"), admin.Config{Schema: west.Schema})
	testenv.Must(t, err)
	must(westOperator.Replay(t.Context(), admin.ReplayRequest{Consumer: rig.Consumer, Partition: new(0), FromOffset: new(int64(7))}, because))(t)
	a.expect("accounted present=9 billing: applied=4 other=5 billing: applied=6 other=3")

	// What it has forgotten is not missing.
	a.databases = a.databases[:1]
	a.Do(`UPDATE postroom.inbox_shard SET keep = '0'`)
	a.expect("incomplete present=9 billing: applied=4 purged=5 absent=1 ?purged")
}
