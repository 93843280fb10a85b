package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestOverview_KeepsTheThreeSortsOfFailureApart(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	s := open(t, console.Config{}, database(t, db, "shop"))
	s.get("/").want(200, "Nothing to fix", "Dead letters 0")
	s.get("/queue").want(200, "Nothing needs a person")
	s.get("/audit").want(200, "No decisions yet")
	s.get("/search").want(200, "Follow a message")
	s.get("/checks").want(200, "Schema OK")

	db.Do(`INSERT INTO postroom.stat SELECT date_trunc('minute', now()) - ago * interval '1 minute', kind, name, metric, n FROM (VALUES
		(5, 'consumer', 'billing', 'first_failure', 1200), (6, 'operation', 'charge', 'first_failure', 34), (5, 'consumer', 'billing', 'retry_failure', 56),
		(5, 'consumer', 'billing', 'dead_letter', 7), (200, 'consumer', 'billing', 'dead_letter', 1), (5, 'topic', 'orders', 'published', 9000),
		(5, 'consumer', 'billing', 'first_success', 80), (5, 'consumer', 'billing', 'retry_success', 8)) v (ago, kind, name, metric, n)`)
	hour := s.get("/").want(200, "Published 9,000", "Succeeded 88", "First-attempt failures 1,234", "Failures after retry 56", "Dead letters 7")
	if !strings.Contains(hour.Body.String(), `role="img" aria-label="First-attempt failures: 1,234 in this period. The most was 1,200, in the 1 min from`) {
		t.Error("the chart has no text for a screen reader")
	}
	hour.click("6h").want(200, "Dead letters 8")
	s.get("/?of=operation:charge").want(200, "Activity of operation charge", "First-attempt failures 34", "Dead letters 0")
	open(t, console.Config{}, database(t, db, "a"), database(t, db, "b")).get("/").want(200, "First-attempt failures 2,468").
		click("b").want(200, "First-attempt failures 1,234")
}

func TestPages(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 6000)

	t.Run("NoSilence: the overview says what is stuck", func(t *testing.T) {
		open(t, console.Config{}, shop).get("/").want(200, "Needs a person 73", "No relay is active", "Start postroom relay", "Blocked keys 60",
			"30 messages queued", "Unknown outcomes 6", "billing", "charge", "images").
			click("Needs a person 73").want(200, "73 cases", "6 cases The outcome is unknown", "One key, two inputs", "has no row for order #")
	})

	t.Run("a message shows its history and what waits", func(t *testing.T) {
		open(t, console.Config{}, shop).get(deadPage).want(200, filler.DeadID, "Dead letter", "trying again would not help", "has no row for order 1", "Waiting behind it 30",
			"queued-1", "the first 20", `"order_id": "ORD-1"`, "Attempt 3 failed", "chose to wait 1 s", "Redrive by oncall", "ce_type order.placed", filler.DeadKey, "order:1").
			click("queued-2").want(200, "It waits for", filler.DeadID).lacks("action=redrive")
	})

	t.Run("an operation offers only what its state allows", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		s.get("/item?ref="+filler.OperationRef).want(200, "may have happened", "Resolve", "Resend", "Last response timeout").lacks("action=reopen", "action=discard")
		s.get("/item?ref=operation:charge@order:2").want(200, "Succeeded", "settled").lacks(`href="confirm`)
		db.Do(`UPDATE postroom.operation SET quiet_at = now() + interval '1 hour', sent = 1, dedup_until = now() + interval '1 day' WHERE key = 'order:51'`)
		db.Do(`UPDATE postroom.operation SET sent = 1, dedup_until = now() WHERE key = 'order:101'`)
		s.get("/item?ref=operation:charge@order:101").want(200, "A repeat may take effect again")
		s.get("/item?ref=operation:charge@order:51").want(200, "may be in flight until", "A repeat is dropped by the target", "Resolve").lacks("action=resend")
	})

	t.Run("a conflict shows both sides", func(t *testing.T) {
		db.Do(`UPDATE postroom.operation SET input = '{"order":3,"cents":100}' WHERE key = 'order:3'`)
		db.Do(`UPDATE postroom.operation_conflict SET input = '{"order":3,"cents":999}' WHERE id = 3`)
		r := open(t, console.Config{}, shop).get("/item?ref=conflict:3").want(200, "First input", "Second input", "Refuse the second input")
		var marked []string
		for _, m := range regexp.MustCompile(`<mark>(.*?)</mark>`).FindAllStringSubmatch(r.Body.String(), -1) {
			marked = append(marked, words(m[1]))
		}
		if got := strings.Join(marked, " | "); got != `"cents": 100 | "cents": 999` {
			t.Errorf("marked %s", got)
		}
	})

	t.Run("a payload shows in each form, within a bound", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		s.get(deadPage).click("Hex").want(200, "00000000 7b 22 6f").click("Text").want(200, `{"order_id" : "ORD-1"`)
		big := strings.Repeat("\xff\x00binary", 200_000)
		db.Do(`UPDATE postroom.parked SET payload = $1 WHERE id = 2`, []byte(big))
		r := s.get("/item?ref=parked:2").want(200, "1,600,000 bytes", "ff 00 62", "only the beginning")
		if r.Body.Len() > 100_000 || r.click("Download").Body.String() != big {
			t.Errorf("the page has %d bytes, or the download is not exact", r.Body.Len())
		}
		r.click("Correct").want(200, "would alter this payload").lacks("<textarea")
		db.Do(`UPDATE postroom.parked SET payload = CASE id WHEN 4 THEN ''::bytea END, erased_at = CASE id WHEN 5 THEN now() END WHERE id IN (3, 4, 5)`)
		for id, want := range map[int]string{3: "tombstone", 4: "Empty: 0 bytes", 5: "Payload Erased"} {
			s.get(fmt.Sprint("/item?ref=parked:", id)).want(200, want)
		}
		s.get(deadPage).click("Export").want(200, filler.DeadID)
	})

	t.Run("lists page and filter", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		first := s.get("/list?kind=parked").want(200, filler.DeadID).lacks("action=discard&amp;database")
		second := first.click("Next page").want(200).lacks(filler.DeadID, "Next page")
		if n := strings.Count(first.Body.String()+second.Body.String(), `name="ref"`); n != 60 {
			t.Errorf("two pages list %d of 60", n)
		}
		s.get("/list?error=ORDER+17").want(200, "order 17", "all that match").lacks(filler.DeadID)
		s.get("/list?reason=permanent").want(200, "Also filtered by reason permanent")
		s.get("/queue").click("Smaller causes").want(200, "73 cases", "Show the whole queue")
		s.get("/audit").click("and 59 more").want(200, "one change").click("Older entries").want(200, filler.DeadID)
		s.get("/audit?who=nobody").want(200, "No entries match")
	})

	t.Run("search and the alerts' links find a case", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		for _, q := range []string{filler.DeadID, " " + filler.DeadID + " ", filler.DeadKey, "order:1"} {
			s.get("/search?q="+url.QueryEscape(q)).want(200, filler.DeadID, "Dead letter", "Operation charge", "Timeline")
		}
		s.get("/search?q=%ff%00").want(200, "There is no record of it", "Kafka was not searched")
		for _, database := range []string{"database=shop&", "database=renamed&", ""} {
			s.get("/message?"+database+"id="+filler.DeadID).follow().want(200, "Waiting behind it")
			s.get("/operation?"+database+"name=charge&key=order:1").follow().want(200, "Resolve")
			s.get("/queue?"+database).want(200, "73 cases")
		}
		s.get("/message?id=00000000-0000-7000-8000-000000000fff").follow().want(200, "Applied")
		s.get("/operation?name=charge&key=gone").follow().want(200, "There is no record of it")
	})

	t.Run("it mounts under any prefix", func(t *testing.T) {
		h := open(t, console.Config{}, shop).handler
		mux := http.NewServeMux()
		mux.Handle("/ops/postroom/", h)
		mux.Handle("/api/", h)
		mux.Handle("/stripped/", http.StripPrefix("/stripped", h))
		mux.Handle("/stripped", http.StripPrefix("/stripped", h))
		mux.Handle("/bare/", http.StripPrefix("/bare/", h))
		s := site{t, mux}
		for _, prefix := range []string{"/ops/postroom/", "/api/", "/stripped/", "/bare/"} {
			r := s.get(prefix).click("Needs a person").click("The outcome is unknown").click("order:1").want(200, "Resolve").click("Audit log").want(200, "Every decision")
			sheet := regexp.MustCompile(`stylesheet" href="([^"]*)"`).FindStringSubmatch(r.Body.String())[1]
			if h := s.get(r.resolve(sheet)).want(200).Header(); !strings.HasPrefix(h.Get("Content-Type"), "text/css") || !strings.Contains(h.Get("Cache-Control"), "immutable") {
				t.Errorf("the style sheet under %s has %v", prefix, h)
			}
			s.get(prefix+"api/databases").want(200, "shop")
		}
		if r := s.get("/stripped?last=6h").follow().want(200, "Overview"); r.url.String() != "/stripped/?last=6h" {
			t.Errorf("without its slash, the prefix leads to %s", r.url)
		}
	})

	t.Run("NoSilence: a database that is away hides no other", func(t *testing.T) {
		closed := db.Connector.Open()
		testenv.Must(t, closed.Close())
		away := database(t, &testenv.Database{DB: closed, Schema: db.Schema}, "away")
		s := open(t, console.Config{}, away, shop)
		for target, want := range map[string]string{"/": "Needs a person 73+", "/queue": "73 cases", "/audit": "oncall", "/search?q=order:1": "Unknown"} {
			s.get(target).want(200, "Database away did not answer", want)
		}
		s.get("/queue?database=away").want(503, "database is closed")
		s.get("/api/status").want(400, "away, shop")
		s.get("/message?id="+filler.DeadID).follow().want(200, "Waiting behind it")
	})

	t.Run("a read that hangs times out", func(t *testing.T) {
		tx, err := db.BeginTxx(t.Context(), nil)
		testenv.Must(t, err)
		defer tx.Rollback()
		_, err = tx.Exec(db.SQL(`LOCK postroom.audit`))
		testenv.Must(t, err)
		open(t, console.Config{Timeout: 50 * time.Millisecond}, shop).get("/audit").want(504, "in time")
	})
}
