package console_test

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire/tag"
)

func TestSearchNamesWhatMayBelong(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention, origin) VALUES ('charge', '<order>', 'succeeded', '', '1 day', '')`)
	db.Do(`INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
		VALUES ('charge', '<order>', 0, $1, 0, 0, false, '', '')`, int64(tag.ID("m1")))
	page := open(t, console.Config{Auth: as(console.User{Name: "viewer"})}, database(t, db, "")).get("/search?q=m1").Body.String()
	for _, want := range []string{"May belong", "&lt;order&gt;", "without its causes"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}
}

func TestSearchTellsOneStoryAndMarksWhatItLacks(t *testing.T) {
	t.Parallel()
	r, billing := rig.New(t, time.Millisecond), testenv.DB(t)
	billing.Do(`INSERT INTO postroom.inbox_route (consumer, route) VALUES ('invoices', $1 || '/')`, r.Topic)
	r.StartRelay()
	r.Send(rig.Type+":ORD-1", "secret-key", "secret-payload")
	r.Await(0, "outbox")
	shop, err := admin.New(r.As("reader"), admin.Config{Name: "shop", Schema: r.Schema, Kafka: r.Kafka})
	testenv.Must(t, err)
	gone, err := admin.New(billing.DB, admin.Config{Name: "gone", Schema: "never_migrated"})
	testenv.Must(t, err)

	s := open(t, console.Config{Auth: as(console.User{HidePayloads: true})}, shop, database(t, billing, "billing"))
	s.get("/search?q=ORD-1").want(200, "Committed", "Published", "Consumer invoices in billing Waiting: stopped").lacks("secret", "Partial")
	s.get("/search?q=ORD-2").want(200, "Postroom has no record of it", "nor in the 1 Kafka record read from 1 topic").lacks("Partial")
	if trace := decode[admin.Trace](s.get("/api/story?q=ORD-1").lacks("secret")); trace.Partial || trace.Journeys[0].Steps[2].Reason != "stopped" {
		t.Errorf("the API tells %+v", trace)
	}
	for _, query := range []string{"", "q=a&database=shop", "q=a&key=b"} {
		s.get("/api/story?" + query).want(400)
	}

	s = open(t, console.Config{}, shop, gone)
	s.get("/search?q=ORD-1").want(200, "Partial answer", "Database gone was not searched", "Published")
	s.get("/search?q=ORD-2").want(200, "Not in what could be searched")
	if trace := decode[admin.Trace](s.get("/api/story?q=ORD-1")); !trace.Partial || trace.Errors[0].Database != "gone" {
		t.Errorf("the API tells %+v", trace)
	}
	open(t, console.Config{}, gone).get("/api/story?q=ORD-1").want(503)
}

func TestSearchNamesACommandThatWorksAsShown(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.outbox (topic, message_id) SELECT 't', n::text FROM generate_series(1, 50000) n`)
	open(t, console.Config{}, database(t, db, "")).get("/search?q=-a+b").want(200, "postroom trace --key '-a b' --schema "+db.Schema)
}
