package console_test

import (
	"net/http"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestARestoredDatabaseIsAdoptedFromTheOverview(t *testing.T) {
	db := testenv.DB(t)
	db.Do(`SELECT postroom.enqueue('orders', '', message_id => '<b>' || n, deliver_at => now() + interval '1 day') FROM generate_series(1, 2) n;
		UPDATE postroom.history SET system_id = 1, database_id = 1, table_id = 1, arrival = 'restart'`)
	one := database(t, db, "shop")
	viewer := open(t, console.Config{Auth: as(console.User{Name: "vic"})}, one)
	viewer.get("/history").want(http.StatusOK, "waits to be adopted").lacks("Preview as")
	viewer.get("/adopt?as=copy").want(http.StatusForbidden)

	s := open(t, console.Config{}, one)
	if out := decode[admin.AdoptOutcome](s.change(`{"action": "adopt", "as": "copy", "dry_run": true}`)); out.Stopped.Scheduled != 2 {
		t.Errorf("%+v", out)
	}
	s.change(`{"action": "adopt", "as": "copy", "why": "x", "topic": "orders"}`).want(http.StatusBadRequest)
	form := s.get("/").want(http.StatusOK, "not adopted", "postroom adopt").click("Open it here").click("Preview as restored").
		want(http.StatusOK, "<b>1", "count as lost").click("Hold them instead")
	done := s.post("/adopt", form.form("why", "restored to 09:30")).follow().want(http.StatusOK, "Adopted", "does not wait", "2 messages set aside", "adopted as restored")
	s.post("/adopt", form.form("why", "twice")).want(http.StatusConflict, "since you looked")

	s.change(`{"action": "discard", "why": "cancelled", "aside": {"id": "<b>1"}}`).want(http.StatusOK)
	if list := decode[admin.AsideList](s.get("/api/aside")); len(list.Messages) != 1 {
		t.Errorf("%+v", list)
	}
	done.click("Release all").want(http.StatusOK, "1 message").submit("why", "checked").follow().want(http.StatusOK, "Released").lacks("set aside")
}
