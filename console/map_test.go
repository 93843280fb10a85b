package console_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

var (
	mapSection = regexp.MustCompile(`(?s)<section class="card" id="map".*?</section>`)
	rates      = regexp.MustCompile(`[\d.]+k?/(s|min)`)
)

// theMap returns the overview's map alone, with each rate as N/t.
func (r reply) theMap() reply {
	drawn := rates.ReplaceAllString(mapSection.FindString(r.want(200).Body.String()), "N/t")
	r.Body.Reset()
	r.Body.WriteString(drawn)
	return r
}

func TestMapIsDrawnFromWhatRuns(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Millisecond)
	r.StartWorker()
	stopRelay, stopConsumer := r.StartRelay(), r.StartConsumer(rig.Consumer, inbox.Config{})
	r.Enqueue(r.Message("m1", "a", "pay order:1 5"), r.Message("m2", "b", "poison"), r.Message("m3", "b", "fine"))
	r.AwaitEffects("paid order:1 ok")
	r.Await(2, "parked WHERE state IN ('dead', 'queued')")
	r.Await(1, "consumer WHERE (SELECT count(DISTINCT kind) FROM postroom.stat WHERE metric = 'published' OR metric LIKE 'topic:%') = 2")
	stopConsumer()
	stopRelay()
	r.Enqueue(r.Message("m4", "a", ""), r.Message("m5", "a", ""), outbox.Message{Topic: "unrouted", Type: rig.Type})
	a, err := admin.New(r.As("reader"), admin.Config{Name: "shop", Schema: r.Schema})
	testenv.Must(t, err)

	m := open(t, console.Config{}, a).get("/").theMap().want(200, "shop No relay", r.Topic, "from shop N/t 2 in outbox", "unrouted Partitions not known from shop idle 1 in outbox",
		"billing Stopped from "+r.Topic+" N/t lag ? 1 parked 1 dead", "charge 1 running from billing").lacks("Partial")
	m.click("1 dead").want(200, "1 case")
	m.click("charge").want(200, "Activity of operation charge")
	flow, err := a.Flow(t.Context())
	if err != nil || len(flow.Subscriptions) != 1 || flow.Subscriptions[0].Applied <= 0 || flow.Subscriptions[0].DeadLetters != 1 {
		t.Errorf("the flow is %+v: %v", flow, err)
	}
}

func TestMapCountsBothEndsOfALongOutbox(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.outbox (topic, message_id) SELECT CASE WHEN n > 2495 THEN 'late' ELSE 'early' END, n::text FROM generate_series(1, 2500) n`)
	open(t, console.Config{}, database(t, db, "shop")).get("/").theMap().want(200, "2.5k in its outbox", "early", "2k+ in outbox", "late", "5+ in outbox")
}

func TestMapOfFiftyTopics(t *testing.T) {
	t.Parallel()
	var (
		databases []*admin.Admin
		last      *testenv.Database
	)
	for _, service := range filler.Services {
		last = testenv.DB(t)
		testenv.Must(t, filler.FillService(t.Context(), last.DB, last.Name, service))
		databases = append(databases, database(t, last, service))
	}
	s := open(t, console.Config{}, databases...)

	m := s.get("/").theMap().want(200, "shop.* 15 topics", "billing.payouts Paused", "partner.feed No known writer",
		"from shop.orders.placed N/t 14 dead", "from shop.searches N/t lag 48k", "restocking Silent", "from invoicing N/t 2 unknown 2 to decide")
	if n := strings.Count(m.Body.String(), `class="map-box`); n != 3+12+6+3 {
		t.Errorf("the map has %d nodes", n)
	}
	whole := m.lacks("shop.wishlists").click("and 11 more").theMap().want(200, "Show fewer topics").lacks(" more</bdi>")
	if n := strings.Count(whole.Body.String(), "of=topic"); n != 49 {
		t.Errorf("%d of the 49 topics that services write have a link", n)
	}

	gone, err := admin.New(last.DB, admin.Config{Name: "gone", Schema: "never_migrated"})
	testenv.Must(t, err)
	open(t, console.Config{}, databases[0], gone).get("/").theMap().want(200, "Partial", "gone Not read", "Database gone could not be read")

	// Of the overview's reads, only the flow's needs this column.
	last.Do(`ALTER TABLE postroom.operation RENAME consumer TO other`)
	defer last.Do(`ALTER TABLE postroom.operation RENAME other TO consumer`)
	s.get("/").theMap().want(200, "Partial", "The rates of warehouse could not be read", "from warehouse rate ?", "from shop N/t")
}
