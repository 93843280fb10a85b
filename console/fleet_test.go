package console_test

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

func openFleet(t *testing.T, entries ...admin.FleetEntry) (site, *admin.Fleet) {
	fleet, err := admin.NewFleet(entries, admin.FleetConfig{Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	fleet.Search(t.Context())
	h, err := console.NewFleet(console.Config{Auth: as(oncall), Logger: testenv.Logger(t), Timeout: 4 * testenv.Patience}, fleet)
	testenv.Must(t, err)
	return site{t, h}, fleet
}

// aliases are n outboxes that are really one schema, which costs less than migrating n.
func aliases(db *testenv.Database, prefix string, n int) (entries []admin.FleetEntry) {
	for i := range n {
		entries = append(entries, admin.FleetEntry{Name: fmt.Sprintf("%s%02d", prefix, i), Schema: db.Schema, DB: db.DB})
	}
	return entries
}

func closedDatabase(t *testing.T, like *testenv.Database) *testenv.Database {
	db, err := pgio.Open(like.URL, pgio.Config{})
	testenv.Must(t, err)
	testenv.Must(t, db.Close())
	return &testenv.Database{DB: db, Schema: like.Schema}
}

func (r reply) rows() (names []string) {
	for _, m := range regexp.MustCompile(`<tr id="outbox-([^"]*)"`).FindAllStringSubmatch(r.Body.String(), -1) {
		names = append(names, m[1])
	}
	return names
}

const addGap = `INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 2, 9, 4, '')`

func TestFleet_IsSummarised(t *testing.T) {
	t.Parallel()
	quiet, busy := testenv.DB(t), testenv.DB(t)
	busy.Do(addGap)
	busy.Do(`INSERT INTO postroom.audit (at, who, action, kind, name, why) SELECT now() - (70 - n) * interval '1 minute', 'x', 'pause', 'topic', 't', 'entry-' || n FROM generate_series(1, 60) n`)
	up := slices.Concat(aliases(quiet, "calm", 28), aliases(busy, "stuck", 1))
	s, fleet := openFleet(t, slices.Concat(up, aliases(closedDatabase(t, quiet), "away", 5))...)

	first := s.get("/").want(200, "34 outboxes", "This page lacks what away00 has", "Needs a person 1+", "away00 5 outboxes Down", "Not read 5", "1 to 25 of 30").
		lacks("The outbox is empty", "Services", "away01")
	if got := first.rows(); len(got) != 25 || got[0] != "away00" || got[1] != "stuck00" {
		t.Errorf("the rows are %q", got)
	}
	if got := first.click("Next").rows(); len(got) != 5 || got[4] != "calm27" {
		t.Errorf("the next rows are %q", got)
	}
	for query, want := range map[string]string{"find=CALM27": "calm27", "find=away03": "away00", "show=person&page=9": "stuck00", "find=<none>": ""} {
		if got := strings.Join(s.get("/?"+query).want(200).rows(), " "); got != want {
			t.Errorf("%s has the rows %q", query, got)
		}
	}
	s.get("/?show=all").want(400, "person, problems, unread or ok")
	s.get("/?database=calm03").want(200, "Relay in calm03", "Find an outbox").lacks("calm04", "lacks")
	s.get("/list").want(200, "In stuck00", "lacks what away00 has").lacks("calm")
	s.get("/checks").want(200, "Schema OK 29 outboxes", "(without away00)")
	s.get("/search?q=nothing").want(200, "Partial answer", "Database away00 was not searched").lacks("away01")
	gone, leave := context.WithCancel(t.Context())
	leave()
	s.do(request("GET", "/search?q=later+", nil).WithContext(gone)).want(200, "Searching 34 outboxes").lacks("no record")
	s.get("/search?q=later+").want(200, "Not in what could be searched")
	s.get("/history").want(400, "calm00, calm01, calm02 and 31 more")
	s.get("/audit").want(200, "entry-60 ", "entry-11 ").lacks("entry-10 ").click("Older entries").want(200, "entry-10 ").lacks("entry-11 ", "Older entries")

	// A change shows at once, though the others' answers are kept.
	s.get("/queue").want(200, "1 case with 1 cause (without away00)", "stuck00")
	s.change(`{"database": "stuck00", "action": "dismiss", "filter": {"all": true}, "why": "sent again"}`).want(200)
	s.get("/queue").want(200, "Nothing needs a person in the databases that answered")
	testenv.Must(t, fleet.Set(up))
	s.get("/queue").want(200, "Nothing needs a person").lacks("that answered")
	s.get("/").want(200, "29 outboxes").lacks("away00", "0+")
}

func TestFleet_ViewersShareOneReading(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	var (
		reads   atomic.Int64
		release = make(chan struct{})
	)
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte(".stat")) && bytes.Contains(request, []byte("sum(")) {
			reads.Add(1)
			<-release
		}
		return netfault.Pass
	})
	const n = 9
	fleet, err := admin.NewFleet(aliases(db, "t", n), admin.FleetConfig{})
	testenv.Must(t, err)
	h, err := console.NewFleet(console.Config{Auth: as(oncall), Logger: testenv.Logger(t), Timeout: testenv.Patience}, fleet)
	testenv.Must(t, err)
	s := site{t, h}

	// Viewers that stop waiting get a page that says so, and the reading goes on.
	gone, leave := context.WithCancel(t.Context())
	var viewers sync.WaitGroup
	pages := make([]reply, 5)
	for i := range pages {
		viewers.Go(func() { pages[i] = s.do(request("GET", "/", nil).WithContext(gone)) })
	}
	testenv.Eventually(t, "the reading has begun", func() bool { return reads.Load() > 0 })
	leave()
	viewers.Wait()
	for _, page := range pages {
		page.want(200, "no answer yet from 9 outboxes", "Needs a person 0+").lacks("Nothing to fix", "OK")
	}
	close(release)
	s.get("/").want(200, "Nothing to fix", "OK 9")
	if got := reads.Load(); got < n || got >= 2*n+1 { // on a slow machine, the first answers may be due again
		t.Errorf("six viewers read %d outboxes %d times", n, got)
	}
}

func TestFleet_FollowsItsList(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	s, fleet := openFleet(t)
	for _, page := range []string{"/", "/queue", "/list", "/audit", "/checks", "/history", "/verify", "/search?q=x", "/api/status", "/api/story?q=x"} {
		s.get(page).want(503, "match no schema yet")
	}
	s.get("/api/databases").want(200, `"databases": []`)

	eu, us := admin.FleetEntry{Name: "eu", Schema: db.Schema + "*", DB: db.DB}, admin.FleetEntry{Name: "us", Schema: "t_*", DB: closedDatabase(t, db).DB}
	testenv.Must(t, fleet.Set([]admin.FleetEntry{eu, us}))
	fleet.Search(t.Context())
	name := "eu." + db.Schema
	if got := fmt.Sprint(decode[map[string][]string](s.get("/api/databases"))); got != "map[databases:["+name+"] unsearched:[us]]" {
		t.Errorf("the databases are %s", got)
	}
	s.get("/").want(200, "Database us did not answer", "Needs a person 0+")
	s.get("/?database=eu").want(200, "Nothing to fix").lacks("did not answer")
	s.get("/api/status?database=" + name).want(200)
	s.get("/api/status").want(400, "Name a database")
	s.get("/api/status?database=eu").want(400, "Name an outbox of eu")
	s.get("/api/status?database=us.t_1").want(503, "did not answer")
	if story := decode[admin.Trace](s.get("/api/story?q=x")); !story.Partial || len(story.Errors) != 1 || story.Errors[0].Database != "us" {
		t.Errorf("the story has the errors %+v", story.Errors)
	}
	s.get("/search?q=x&database=eu").want(200, "Only eu was searched").click("Search all databases").want(200, "Database us was not searched")

	testenv.Must(t, fleet.Set([]admin.FleetEntry{us}))
	s.get("/").want(503, "Database us did not answer")
}
