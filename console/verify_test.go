package console_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestAccounted_ThePageAndTheAPIFollowAVerification(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	stopRelay := r.StartRelay()
	stop := r.StartConsumer(rig.Consumer, inbox.Config{})
	r.Send("m1", "a", "one")
	r.Await(1, "inbox_position WHERE next_offset = 1")
	stop()
	r.Send("<b>m2", "a", "two")
	r.Await(0, "outbox")
	stopRelay()
	r.Do(`UPDATE postroom.inbox_position SET next_offset = 2`)
	shop, err := admin.New(r.As("reader"), admin.Config{Schema: r.Schema, Kafka: r.Kafka})
	testenv.Must(t, err)
	s := open(t, console.Config{Auth: as(console.User{Name: "auditor"})}, shop)
	start := func(query string) string {
		return "/" + s.get("/verify?topic="+query).want(http.StatusSeeOther).Header().Get("Location")
	}
	ended := func(run string) (page reply) {
		testenv.Eventually(t, "the verification has ended", func() bool {
			page = s.get(run)
			return !strings.Contains(page.text(), "no verdict yet")
		})
		return page
	}

	s.get("/verify").want(http.StatusOK, "It changes nothing")
	s.get("/verify?topic=x&from=soon").want(http.StatusBadRequest, "how long ago")
	s.get("/verify?run=none").want(http.StatusNotFound, "Start it again")
	s.get("/api/verification?topic=x&form=1h").want(http.StatusBadRequest, "no parameter")
	ended(start(testenv.Name("none"))).want(http.StatusNotFound, "Kafka has no topic")

	// A lock keeps them running.
	tx := r.MustBegin()
	defer tx.Rollback()
	tx.MustExec(r.SQL(`LOCK postroom.acknowledged`))
	first := start(r.Topic)
	if start(r.Topic) != first || start(r.Topic+"&from=2h") == first {
		t.Error("a run is not shared by exactly those who ask for the same")
	}
	s.get("/api/verification?from=3h&topic="+r.Topic).want(http.StatusTooManyRequests, "running 2 verifications already")
	s.get(first).want(http.StatusOK, "There is no verdict yet")
	testenv.Must(t, tx.Rollback())
	ended(first).want(http.StatusOK, "Unaccounted. Consumer billing is missing 1 message.", "<b>m2", "--from-offset 1 --to-offset 2")

	var v admin.Verification
	testenv.Must(t, json.Unmarshal(s.get("/api/verification?topic="+r.Topic).want(http.StatusOK).Body.Bytes(), &v))
	if v.Verdict != admin.Unaccounted || v.Kafka.Present != 2 {
		t.Errorf("the API gave %+v", v)
	}
}
