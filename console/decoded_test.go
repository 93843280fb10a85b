package console_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestEncodedPayloadIsShownAndCorrectedAsJSON(t *testing.T) {
	t.Parallel()
	db, fake := testenv.DB(t), srfake.New()
	defer fake.Close()
	fake.SeedSchema("orders-value", 1, 1, sr.Schema{Schema: `{"type": "record", "name": "Paid", "fields": [{"name": "payer", "type": "string"}]}`})
	fake.SeedSchema("orders-key", 1, 2, sr.Schema{Schema: `"long"`})
	const prefix = "\x00\x00\x00\x00\x01"
	in, err := inbox.New(db.DB, "billing", inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(context.Context, *sqlx.Tx, inbox.Message) error { return retry.Permanent(errors.New("no")) })
	it := inboxtest.New(t, in)
	m := outbox.Message{Topic: "orders", ID: "m1", Key: []byte("\x00\x00\x00\x00\x02\x80\x89\x7a"), Payload: []byte(prefix + "\x0c<b>Ann"),
		Headers: map[string]string{"span": "\x00\xff"}}
	it.Deliver(m)
	m.Payload = []byte(prefix + "\x04Bo")
	it.Deliver(m)
	fresh := func(cfg console.Config) site {
		client, err := registry.New(registry.Config{URL: fake.URL(), Timeout: testenv.Patience})
		testenv.Must(t, err)
		a, err := admin.New(db.DB, admin.Config{Schema: db.Schema, Registry: client})
		testenv.Must(t, err)
		return open(t, cfg, a)
	}
	wantStored := func(want string) {
		t.Helper()
		if got := testenv.One[string](db, `SELECT payload FROM postroom.parked WHERE id = 1`); got != want {
			t.Fatalf("the payload is %q, want %q", got, want)
		}
		it.Retry()
	}

	s := fresh(console.Config{})
	page := s.get("/item?ref=parked:1").want(http.StatusOK, `"payer": "`, "Ann", "Decoded key 1000000", `\x00\xff`)
	page.click("Hex").want(http.StatusOK, "00 00 00 00 01 0c").lacks(`"payer"`)
	s.get("/item?ref=parked:2").want(http.StatusOK, "Ann", `"payer": "Bo"`)
	hidden := fresh(console.Config{HidePayloads: true})
	hidden.get("/item?ref=parked:2").want(http.StatusOK).lacks("payer", "1000000")
	hidden.get("/api/case?ref=parked:2").want(http.StatusOK).lacks("payer", "1000000")

	form := page.click("Correct").want(http.StatusOK, "as JSON", `"payer": "`)
	form.submit("why", "a test", "payload", `{"payer": 5}`).want(http.StatusBadRequest, "Nothing was changed", `{"payer": 5}`)
	form.submit("why", "a test", "payload", "{\r\n\"payer\": \"Cy\"}").want(http.StatusOK, `"payer": "Cy"`, "Ann")
	wantStored(prefix + "\x04Cy")
	const change = `{"action": "correct", "why": "a test", "filter": {"refs": ["parked:1"]}, "payload": {"json": {"payer": "Di"}}}`
	s.change(change).want(http.StatusOK)
	wantStored(prefix + "\x04Di")

	form = s.get("/item?ref=parked:1").click("Correct")
	fake.Close()
	form.site = fresh(console.Config{})
	form.get("/item?ref=parked:1").want(http.StatusOK, "could not be decoded: the schema registry is unavailable", "00 00 00 00 01")
	form.submit("why", "a test", "payload", `{"payer": "Ed"}`).want(http.StatusServiceUnavailable, "try again later", `{"payer": "Ed"}`)
	form.change(change).want(http.StatusServiceUnavailable)
	wantStored(prefix + "\x04Di")
}
