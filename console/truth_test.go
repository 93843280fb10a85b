package console_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
)

// await asks for the same page until it has phrases.
func (r reply) await(phrases ...string) reply {
	r.t.Helper()
	for end := time.Now().Add(testenv.Patience); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if r = r.get(r.url.String()).follow(); !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(r.text(), p) }) {
			break
		}
	}
	return r.want(200, phrases...)
}

func (r reply) has(markup string) reply {
	r.t.Helper()
	if !strings.Contains(r.Body.String(), markup) {
		r.t.Errorf("%s lacks %s", r.url, markup)
	}
	return r
}

func TestAnErrorNamesThePartThatFailed(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	const away = "did not answer"

	unmigrated := database(t, testenv.Open(t, db.URL, "absent"), "new")
	open(t, console.Config{}, unmigrated).get("/").want(503, "Database new lacks migrations", "postroom migrate up --schema absent").lacks(away).has("data-every")
	open(t, console.Config{}, unmigrated).get("/api/status").want(503, "lacks migrations").lacks(away)

	proxied, proxy := db.Proxied()
	proxy.Down()
	both := open(t, console.Config{}, database(t, proxied, "down"), unmigrated)
	both.get("/queue").want(503, "Database down "+away, "Database new lacks migrations", "migrate up --schema absent --database new")
	both.post("/confirm", map[string][]string{"database": {"down"}, "action": {"pause"}, "topic": {"t"}, "why": {"x"}, "seen": {"2020-01-01T00:00:00Z"}}).
		want(503, "Database down "+away, "Nothing was changed").lacks("data-every")

	if rig.Restricted() {
		role := testenv.Name("reader")
		reader := open(t, console.Config{}, database(t, testenv.Open(t, rig.NewRole(t, db, role, "reader"), db.Schema), "shop"))
		reader.get("/confirm?action=pause&topic=t").submit("why", "x").want(503, "denies role "+role, "postroom migrate grants "+role+" --for operator").lacks(away)
		db.Do(`REVOKE SELECT ON postroom.parked FROM ` + role)
		reader.get("/").want(503, "postroom migrate grants "+role+" --for reader").lacks(away)
	}

	site, kafka := kafkatest.ProxiedSite(t, time.Hour)
	kafka.Mute()
	hung, err := admin.New(db.DB, admin.Config{Schema: db.Schema, Kafka: site.Client})
	testenv.Must(t, err)
	slow := open(t, console.Config{Timeout: 3 * time.Second}, hung)
	testenv.Eventually(t, "the checks blame Kafka", func() bool {
		r := slow.get("/checks")
		return r.Code == 200 && strings.Contains(r.text(), "Brokers Fault Kafka does not answer") && strings.Contains(r.text(), "Schema OK")
	})
}

func TestSeveralDatabasesAreReadWhole(t *testing.T) {
	t.Parallel()
	quiet, busy := testenv.DB(t), testenv.DB(t)
	const entries = `INSERT INTO postroom.audit (at, who, action, kind, name, why) SELECT now() - ($2::int - n) * $3::interval, 'x', 'pause', 'topic', 't', $1 || n FROM generate_series(1, $2::int) n`
	quiet.Do(entries, "entry-q", 12, "7 minutes")
	busy.Do(entries, "entry-b", 31, "1 minute")
	busy.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 2, 9, 4, '')`)
	s := open(t, console.Config{}, database(t, quiet, "quiet"), database(t, busy, "busy"))

	s.get("/queue").click("List and filter").want(200, "In busy", "gap:mail").lacks("No cases match")
	s.get("/list?database=quiet").want(200, "No cases match").click("All databases").want(200, "gap:mail")

	var whys, times []string
	for r := s.get("/audit?limit=5"); ; r = r.click("Older entries") {
		whys = append(whys, regexp.MustCompile(`entry-\w+`).FindAllString(r.text(), -1)...)
		for _, m := range regexp.MustCompile(`<time datetime="[^"]*" title="([^"]*)"`).FindAllStringSubmatch(r.Body.String(), -1) {
			times = append(times, m[1])
		}
		if !strings.Contains(r.text(), "Older entries") {
			break
		}
	}
	if slices.Reverse(times); len(whys) != 43 || len(slices.Compact(slices.Sorted(slices.Values(whys)))) != 43 || !slices.IsSorted(times) {
		t.Errorf("the pages have %q", whys)
	}
}

func TestAPI_RefusesWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	s := open(t, console.Config{}, database(t, testenv.DB(t), "shop"))
	for _, target := range apiReads {
		s.get(target+map[bool]string{true: "&", false: "?"}[strings.Contains(target, "?")]+"consumers=billing").want(400, `no parameter \"consumers\"`)
	}
	s.get("/api/cases?consumer=billing").want(400, "only after, all, database")
	s.get("/api/cases?name=a&name=b").want(400, "only once")
	s.get("/list?consumer=billing").want(200, "ignores part of its address")
	s.get("/confirm?action=discard&all=true&consumer=billing").want(400, "does not pick cases")
	mux := http.NewServeMux()
	mux.Handle("/api/ops/", s.handler)
	for prefix, s := range map[string]site{"/": s, "/api/ops/": {t, mux}} {
		for _, target := range []string{"api", "api/", "api/queue", "api/audit", "api/search?q=x", "api/cases/", "api/v1/cases"} {
			if r := s.get(prefix+target).want(404, "no such route"); r.Header().Get("Content-Type") != "application/json" {
				t.Errorf("%s is not JSON", r.url)
			}
		}
	}
	s.do(request("GET", "/api/ops/queue", nil, "Accept", "text/html")).want(200, "Needs a person") // a router that does not tell its prefix
}

func TestOverview_MarksCountsThatStopped(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.held (id, slot, enqueued_at, refusals, refused, gate, reason, topic, message_id)
		SELECT n, 7, now(), 0, false, 'key', 'behind', 'images', n FROM generate_series(1, 2001) n; INSERT INTO postroom.paused_topic VALUES ('images')`)
	s := open(t, console.Config{}, database(t, db, "shop"))
	s.get("/").want(200, "Not yet published 2,000+", "with at least 2000 messages held", "Counts stop at 2,000", "Paused – 2,000+")
	if status := decode[admin.Status](s.get("/api/status")); status.Outbox.Held != 2001 || status.Capped {
		t.Errorf("the API has %+v", status.Outbox)
	}
}

func TestNoSilence_RelaysAreShownAsTheyAre(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Millisecond)
	s := open(t, console.Config{}, database(t, r.Database, "shop"))
	stop := r.StartRelay()
	r.Send("m1", "k", "one")
	r.Await(1, "topic_size")
	stop()
	stop = r.StartRelay()
	s.get("/").await("Active", r.Topic+" Flowing 1", "Pause topic "+r.Topic)
	stop()

	// To the database, a relay that is cut off is one that was killed.
	proxied, proxy := r.Proxied()
	publisher, err := r.Kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(t, err)
	doomed, err := relay.New(proxied.Connector, publisher, relay.Config{Schema: r.Schema, Lease: time.Second, Logger: r.Logger()})
	testenv.Must(t, err)
	testenv.Go(t, doomed.Run)
	s.get("/").await("Active", "Flowing")
	proxy.Down()
	s.get("/").await("No relay is active", "Silent").lacks("Standby", "Flowing")
}

func TestAChangeIsFollowedPastItsFirstFollowers(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Millisecond).Start()
	s := open(t, console.Config{}, database(t, r.Database, "shop"))
	r.Send("head", "k", "poison 0")
	for i := range 30 {
		r.Send(fmt.Sprint("m", i), "k", map[bool]string{true: "poison 25", false: "ship"}[i == 25])
	}
	r.Await(31, "parked")
	s.get("/message?id=head").follow().click("Discard").submit("why", "x").
		await("A message behind it has failed since", "20 applied 1 dead letter 1 queued", "there may be more", "Open m25")

	r.Enqueue(r.Message("big", "h", rig.TooLarge("a")), r.Message("small", "h", "ship"), r.Message("bigger", "h", rig.TooLarge("b")))
	r.Await(3, "held")
	r.Await(1, "held WHERE refused")
	s.get("/message?id=big").follow().click("Redrive").submit("why", "x").await("Failed again: big.", "1 refused by Kafka")
	s.get("/message?id=big").follow().click("Correct").submit("why", "x", "payload", "flaky").
		await("A message behind it has failed since", "Now: 1 published", "Messages behind: 1 published 1 refused by Kafka", "Open bigger")

	r.Await(1, "parked WHERE message_id = 'big' AND due_at > now() + interval '1 second' AND lease IS NULL AND attempts = 1")
	s.get("/list?id=big&state=retrying&open=one").follow().click("Redrive").submit("why", "x").await("Failed again: big.", "1 failed for now").has("data-every")
}

func TestConflictsAndCausesAreToldPlainly(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Millisecond)
	r.StartRelay()
	r.StartWorker()
	in := r.Inbox(rig.Consumer, inbox.Config{DeadLetterUnhandled: true})
	r.Consume(rig.Consumer, in)
	s := open(t, console.Config{}, database(t, r.Database, "shop"))
	conflict := func(id string) reply {
		r.Await(1, "parked WHERE reason = 'conflict' AND message_id = '"+id+"'")
		return s.get("/list?reason=conflict&open=one&id=" + id).follow().lacks("button primary")
	}

	r.Enqueue(r.Message("key", "a", "same"), r.Message("payload", "p", "one"), r.Message("parked", "c", "poison 1"))
	r.Await(3, "inbox")
	r.Enqueue(r.Message("key", "b", "same"), r.Message("payload", "p", "two"), r.Message("parked", "d", "poison 1"))
	conflict("key").want(200, "Type order.placed order.placed", "Key Differs Another").lacks("<mark>", "Differs in payload").
		click("Redrive").want(200, "second effect").has("button danger")
	conflict("payload").want(200, "Key p p", "Differs in payload", "Not kept")
	conflict("parked").want(200, "Key Differs c d", "Position partition 0, offset 2 partition 0, offset 5", "the payloads are equal").lacks("<mark>")

	// Kafka has what the inbox does not keep of a message that was applied at once.
	withKafka, err := admin.New(r.As("reader"), admin.Config{Schema: r.Schema, Kafka: r.Kafka})
	testenv.Must(t, err)
	r.Send("first", "secret-key", "secret-one")
	r.Await(1, "inbox WHERE id = 'first'")
	r.Send("first", "e", "two")
	conflict("first").want(200, "Give --brokers")
	const first = "/list?reason=conflict&open=one&id=first"
	open(t, console.Config{}, withKafka).get(first).follow().
		await("Key Differs secret-key e", "Position partition 0, offset 6 partition 0, offset 7", "secret-one").lacks("Not kept")
	viewer := open(t, console.Config{HidePayloads: true}, withKafka).get(first).follow().await("partition 0, offset 6").lacks("secret")
	viewer.get("/api/case?"+viewer.url.RawQuery).want(200, `"offset"`).lacks("secret")

	operator := database(t, r.Database, "shop")
	_, err = operator.Erase(t.Context(), admin.Subject{Key: []byte("c"), Discard: true}, admin.Intent{Who: "x", Why: "x"})
	testenv.Must(t, err)
	open(t, console.Config{}, withKafka).get("/list?reason=conflict&open=one&id=parked").follow().want(200, "not read for an erased message").lacks("Key Differs c d")

	long := strings.Repeat("the same words ", 20_000)
	testenv.Must(t, r.Submit("long", long+"for 100 cents"))
	_ = r.Submit("long", long+"for 999 cents")
	s.get("/list?kind=conflict&open=one").follow().want(200, "The start is the same", "for 100 cents", "for 999 cents").
		click("Hex").want(200, "000493e0")

	unknown := r.Message("new", "n", "x")
	unknown.Type = "order.refunded"
	r.Enqueue(unknown)
	s.get("/queue").await("It has no handler").lacks("cannot be read").click("It has no handler").want(200, "has a handler for its type").lacks("does not fit")

	testenv.Must(t, r.Submit("denied", "denied"))
	r.Await(1, "operation WHERE state = 'permanent_failed'")
	r.Do(`UPDATE postroom.operation SET cause = 'net:broken' WHERE key = 'denied'; UPDATE postroom.operation_event SET cause = 'net:broken' WHERE to_state = 'permanent_failed'`)
	s.get("/queue").want(200, "The connection broke")
	page := s.get("/operation?name=charge&key=denied").follow().want(200, "Failed for good (worker): the connection broke")
	if code := regexp.MustCompile(`\w+_failed|net:\w+`).FindString(page.text()); code != "" {
		t.Errorf("the page shows %s", code)
	}
}
