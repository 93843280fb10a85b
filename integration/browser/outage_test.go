package browser

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestLive_APageFollowsPostgreSQLDownAndUp(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, nil)
	w, b := startWorldOn(t, testenv.DBAt(t, pg.URL()), sharedKafka(t), testenv.Name("orders")), startBrowser(t)
	b.expectsFailedRequests.Store(true)
	idle := testenv.DB(t)
	mail, err := admin.New(idle.DB, admin.Config{Name: "mail", Schema: idle.Schema})
	testenv.Must(t, err)
	both := serve(t, w.admin, mail)

	// Neither the focus nor an open table holds the page still, and both outlast a refresh.
	b.open(w.url)
	b.sees("#fresh", "Live")
	b.awaits(".numbers", "The same as a table")
	b.do(chromedp.Click(chromedp.CSS(".numbers summary")))
	b.tabTo("Pause consumer billing")
	w.place(order{"ORD-1060", "customer-9", 100, "SEK"})
	b.awaits(".tiles", "Needs a person 3")
	b.sees(":focus", "Pause")
	b.sees(".numbers[open]", "Succeeded at once")

	pg.Stop()
	b.awaits("main", "Database shop did not answer", "Check that PostgreSQL is up", "tries again by itself")
	b.sees("#fresh", "Retrying")
	b.lacks("body", "The console does not answer", "running")
	b.isLegible("database-down")

	b.open(both.URL + prefix)
	b.sees("main", "Database shop did not answer. This page lacks what shop has.", "--database shop", "Needs a person 0+", "Activity (without shop)")
	b.lacks("main", "The outbox is empty", "Nothing to fix")
	b.isLegible("database-missing")

	b.do(chromedp.Navigate(w.url + "queue"))
	b.sees("main", "Database shop did not answer", "Check that PostgreSQL is up")
	testenv.Must(t, pg.Start(t.Context()))
	b.awaits("main", "Needs a person", "Every attempt failed")
	b.sees("#fresh", "Live")

	b.click("The outcome is unknown")
	b.sees("#fresh", "Not live")
	b.open(both.URL + prefix + "queue")
	b.click("List and filter")
	b.sees("main", "In shop", "order.placed:ORD-1042")
	b.isLegible("list-of-all")

	b.open(both.URL + prefix)
	both.Close()
	b.awaits("#stale", "The console does not answer", "out of date")
	b.sees("#fresh", "Not live")
	if filter := run(b, chromedp.Evaluate[string](`getComputedStyle(document.querySelector("main")).filter`)); filter != "grayscale(1)" {
		t.Errorf("a page that is out of date keeps its colours: %s", filter)
	}
	b.isLegible("console-down")
}

func TestLive_APageSaysWhyItsRefreshIsRefused(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	shop, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	var refusal atomic.Int64
	pages := serve(t, shop).Config.Handler
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := int(refusal.Load()); status != 0 {
			http.Error(w, "Not the console", status)
			return
		}
		pages.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	b := startBrowser(t)
	b.expectsFailedRequests.Store(true)
	b.open(proxy.URL + prefix)
	for status, want := range map[int64]string{200: "You are signed out", 401: "You are signed out", 403: "You are signed out", 429: "proxy answers 429"} {
		refusal.Store(status)
		b.awaits("#stale", want, "out of date")
		b.sees("#fresh", "Not live")
		refusal.Store(0)
		b.awaits("#fresh", "Live")
	}
}

func TestNoSilence_AFrozenKafkaIsOneProblem(t *testing.T) {
	t.Parallel()
	site, proxy := kafkatest.ProxiedSite(t, 2*time.Second)
	w, b := startWorldOn(t, testenv.DB(t), site.Client, "store.orders"), startBrowser(t)
	w.await("1", `SELECT count(*) FROM postroom.topic_size`)
	withKafka, err := admin.New(w.db.DB, admin.Config{Name: "shop", Schema: w.db.Schema, Kafka: site.Client})
	testenv.Must(t, err)
	b.open(serve(t, withKafka).URL + prefix)
	b.awaits("main", "1 running", "Active", "Flowing")

	proxy.Mute()
	w.place(order{"ORD-1060", "customer-9", 100, "EUR"})
	w.await("2", `SELECT (SELECT count(*) FROM postroom.relay_instance WHERE fault <> '') + count(*) FROM postroom.inbox_worker WHERE fault <> ''`)
	b.awaits("main", "Kafka does not answer.", "Check that the brokers are up", "without Kafka", "Fault", "Cannot work")
	b.lacks("main", "Flowing", "did not answer", "kafkaio")
	if n := run(b, chromedp.Evaluate[int](`document.querySelectorAll(".notice").length`)); n != 1 {
		t.Errorf("one outage has %d notices:\n%s", n, b.text("main"))
	}
	b.do(chromedp.Click(chromedp.CSS(".notice summary")))
	b.sees(".notice", "Relay", "cannot work", "Consumer billing reports")
	b.isLegible("kafka-frozen")

	proxy.Up()
	testenv.Eventually(t, "the console without Kafka sees the outage end", func() bool {
		b.open(w.url)
		return !strings.Contains(b.text("main"), "Kafka does not answer") && strings.Contains(b.text("main"), "Flowing")
	})
}
