package console_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func expect(t *testing.T, db *testenv.Database, want, query string, args ...any) {
	t.Helper()
	if got := testenv.One[string](db, query, args...); got != want {
		t.Errorf("%s\ngives %q, want %q", query, got, want)
	}
}

const lastEntry = `SELECT concat_ws(' ', who, action, why) FROM postroom.audit ORDER BY id DESC LIMIT 1`

func TestBulk_ChangesWhatWasPreviewedAndNoMore(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 2000)
	db.Do(`UPDATE postroom.parked SET consumer = 'billing', reason = 'attempts', cause = CASE WHEN id <= 14 THEN 'no rate' ELSE 'other' END,
		dead_at = now() + CASE id WHEN 14 THEN interval '1 hour' ELSE '0' END WHERE state = 'dead'`)
	const dead = `SELECT string_agg(id::text, ' ' ORDER BY id) FROM postroom.parked WHERE state = 'dead'`
	s := open(t, console.Config{}, shop)

	preview := s.get("/queue").want(200, "14 cases Every attempt failed").click("Redrive").
		want(200, "Redrive: 13 cases", "the first 10 of 13", "1 case left alone", "under the name oncall")
	preview.submit("why", "  ").want(400, "Say why", "Redrive: 13 cases")
	expect(t, db, "20", `SELECT count(*) FROM postroom.parked WHERE state = 'dead'`)

	db.Do(`UPDATE postroom.parked SET cause = 'no rate', dead_at = now() WHERE id = 15`) // dies after the preview
	preview.submit("why", "rates are loaded").want(200, "Redriven: 13 of 15 cases", "changed since you looked").
		click("Audit log").want(200, "rates are loaded")
	expect(t, db, "14 15 16 17 18 19 20", dead)
	expect(t, db, "oncall redrive rates are loaded", lastEntry)

	s.get("/confirm?action=discard&ref=parked:16&ref=parked:18").want(200, "Discard: 2 cases", "cannot be undone").
		submit("why", "test orders").want(200, "Discarded: 2 cases.")
	expect(t, db, "14 15 17 19 20", dead)

	// A filtered queue's button acts on what its row counts.
	s.get("/queue?error=order+19").want(200, "1 case with 1 cause").click("Discard").submit("why", "x").want(200, "Discarded")
	expect(t, db, "14 15 17 20", dead)
}

func TestNoBlindRetry_AFormSentTwiceResendsOnce(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 1000)
	s := open(t, console.Config{}, shop)
	stale := s.get("/item?ref=" + filler.OperationRef)
	form := stale.click("Resend").want(200, "happens twice")
	form.submit("why", "not at the provider").want(200, "Set to be resent: order:1.")
	db.Do(`UPDATE postroom.operation SET state = 'unknown', attention = 'unknown', attention_at = now(), changed_at = now(), attempts = 2 WHERE key = 'order:1'`)
	form.submit("why", "not at the provider").want(409, "Nothing was changed", "changed since you looked")
	stale.click("Resend").want(200, "nothing to change").lacks(`method="post"`)
	expect(t, db, "1", `SELECT count(*) FROM postroom.audit WHERE action = 'resend'`)
}

func TestNoBlindRetry_ClearingALossCoversTheNamesChosen(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.history_loss (id, detected_at, restore_point, evidence) VALUES (gen_random_uuid(), now(), now(), 'restored')`)
	db.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention, attention, cause, in_doubt, attention_at, created_at, loss_at)
		SELECT name, 'k', 'unknown', '', '1 day', 'history_lost', 'history_lost', true, now(), restore_point, detected_at
		FROM postroom.history_loss, unnest('{charge,mail}'::text[]) name`)
	s := open(t, console.Config{}, database(t, db, "shop"))
	s.get("/item?ref=operation:mail@k").want(200, "lost commits").click("Clear the loss").want(200, "happens twice").submit("why", "harmless").want(200, "Cleared")
	expect(t, db, "{mail}", `SELECT cleared::text FROM postroom.history_loss`)
	s.get("/list?reason=history_lost").click("Clear the loss").submit("why", "none at the provider").want(200, "Cleared")
	expect(t, db, "{mail,*}", `SELECT cleared::text FROM postroom.history_loss`)
	expect(t, db, "received received", `SELECT string_agg(state, ' ') FROM postroom.operation`)
}

func TestForms(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 2000)

	t.Run("resolve", func(t *testing.T) {
		form := open(t, console.Config{}, shop).get("/item?ref=" + filler.OperationRef).click("Resolve")
		form.submit("why", "seen").want(400, "succeeded or failed")
		again := form.submit("why", "seen there", "as", "succeeded", "result", "{oops", "reference", "ch_1").want(400, "must be JSON", "{oops")
		if body := again.Body.String(); !strings.Contains(body, `value="seen there"`) || !strings.Contains(body, `value="ch_1"`) || again.form().Get("seen") != form.form().Get("seen") {
			t.Error("a mistake lost what was typed, or renewed the preview")
		}
		again.submit("why", "seen there", "as", "succeeded", "result", `{"id":1}`, "reference", "ch_1").want(200, "Resolved: order:1.", "Succeeded")
		expect(t, db, `succeeded ch_1 {"id":1}`, `SELECT concat_ws(' ', state, reference, convert_from(result, 'UTF8')) FROM postroom.operation WHERE key = 'order:1'`)
	})

	t.Run("correct", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		form := s.get(deadPage).click("Correct").want(200, "ORD-1")
		form.submit("why", "x", "payload", "").want(400, "Type the corrected payload")
		form.submit("why", "typo", "payload", "{\r\n\"a\": 1}").want(200, "Original payload", "ORD-1", "Corrected payload")
		expect(t, db, "{\n\"a\": 1}", `SELECT convert_from(payload, 'UTF8') FROM postroom.parked WHERE id = 1`)

		form = s.get("/item?ref=" + filler.HeldRef).click("Correct")
		s.do(upload(t, form.form("why", "smaller", "payload", "ignored"), []byte("\x00\r\n\xff"))).follow().want(200, "Corrected and redriven: image-1")
		expect(t, db, "000d0aff", `SELECT encode(payload, 'hex') FROM postroom.held WHERE id = 1`)
	})

	t.Run("pause and resume", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		for what, paused := range map[string]string{
			"consumer billing": `SELECT count(*) FROM postroom.consumer WHERE name = 'billing' AND paused_at IS NOT NULL`,
			"topic images":     `SELECT count(*) FROM postroom.paused_topic WHERE topic = 'images'`,
		} {
			overview := s.get("/").click("Pause "+what).submit("why", "deploy").want(200, "Paused: "+what, "is paused")
			expect(t, db, "1", paused)
			overview.click("Resume "+what).submit("why", "deployed").want(200, "Resumed: "+what).lacks("is paused")
			expect(t, db, "0", paused)
		}
	})

	t.Run("cancel a replay", func(t *testing.T) {
		_, err := shop.Replay(t.Context(), admin.ReplayRequest{Consumer: "mail", All: true}, admin.Intent{Why: "x"})
		testenv.Must(t, err)
		open(t, console.Config{}, shop).get("/").want(200, "Replay 1 mail on orders").click("Cancel replay 1").submit("why", "wrong range").want(200, "Cancelled")
		expect(t, db, "cancelled", `SELECT state FROM postroom.replay`)
	})

	t.Run("decide a conflict, a flood and a gap", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		db.Do(`INSERT INTO postroom.inbox_flood (consumer, topic, partition, record_offset, message_time, owner) VALUES ('mail', 'orders', 2, 5, now(), '')`)
		db.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 2, 9, 4, '')`)
		s.get("/item?ref="+filler.ConflictRef).click("Run the second").submit("why", "two orders").want(200, "Decided: run", "Runs as")
		s.get("/queue").click("A partition is paused").want(200, "paused at offset 5").click("Skip the").submit("why", "rewound").want(200, "Decided: skip")
		s.get("/queue").click("Kafka removed").click("Dismiss").submit("why", "sent again").want(200, "Dismissed").lacks("Kafka removed")
	})

	t.Run("a change outlasts its browser", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		form := s.get("/item?ref=parked:2").click("Discard").form("why", "tab closed")
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		s.do(request(http.MethodPost, "/confirm", strings.NewReader(form.Encode()), "Content-Type", "application/x-www-form-urlencoded").WithContext(gone)).want(303)
		expect(t, db, "oncall discard tab closed", lastEntry)
	})

	t.Run("a nameless user is the database's role", func(t *testing.T) {
		s := open(t, console.Config{Auth: console.Loopback(console.User{Role: console.Operator})}, shop)
		s.get("/item?ref=parked:3").click("Discard").submit("why", "x", "who", "impostor").want(200)
		expect(t, db, "true", `SELECT who = session_user FROM postroom.audit WHERE ref = 'parked:3' AND action = 'discard'`)
		s.get("/queue?done=999999").want(200).lacks("See it in the audit log")
	})
}

func TestAPI(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 1000)
	s := open(t, console.Config{}, shop)
	for _, target := range apiReads {
		decode[map[string]any](s.get(target))
	}
	if got := decode[admin.Status](s.get("/api/status?database=shop")); got.Database != "shop" || got.NeedsPerson != 13 {
		t.Errorf("status: %+v", got)
	}
	if got := decode[map[string][]admin.Count](s.get("/api/counts?last=2h&step=10m")); len(got["counts"]) != 12 {
		t.Errorf("counts: %+v", got)
	}
	first := decode[admin.CaseList](s.get("/api/cases?kind=parked&limit=7"))
	rest := decode[admin.CaseList](s.get("/api/cases?kind=parked&after=" + url.QueryEscape(first.Next)))
	if len(first.Cases) != 7 || len(rest.Cases) != 3 {
		t.Errorf("pages of %d and %d", len(first.Cases), len(rest.Cases))
	}

	for body, want := range map[string]string{
		`{"action": "discard", "why": "x"}`:                                                     "never means all",
		`{"action": "discard", "why": "x", "filter": {"name": "billing", "refs": []}}`:          "is empty",
		`{"action": "discard", "why": "x", "filter": {"all": true}, "dryrun": true}`:            "unknown field",
		`{"action": "discard", "why": "x", "filter": {"all": true}, "consumer": "mail"}`:        "do not pick cases",
		`{"action": "discard", "why": "x", "filter": {"all": true}, "who": "impostor"}`:         "unknown field",
		`{"action": "discard", "why": "x", "filter": {"all": true}} {"dry_run": true}`:          "follows the object",
		`{"action": "discard", "filter": {"all": true}}`:                                        "Say why",
		`{"action": "correct", "why": "x", "filter": {"refs": ["parked:1"]}}`:                   "needs",
		`{"action": "correct", "why": "x", "filter": {"refs": ["parked:1"]}, "payload": "raw"}`: "base64",
		`{"action": "resolve", "why": "x", "filter": {"all": true}, "as": "maybe"}`:             "succeeded or failed",
		`[]`: "not a change",
	} {
		s.change(body).want(400, want)
	}
	s.do(request("POST", "/api/changes?dry_run=true", strings.NewReader(discardJSON), "Content-Type", "application/json")).want(400, "in the body")
	if got := decode[admin.Outcome](s.change(`{"action": "redrive", "dry_run": true, "filter": {"name": "billing"}}`)); got.Changed != 3 || !got.DryRun {
		t.Errorf("dry run: %+v", got)
	}
	expect(t, db, "10", `SELECT count(*) FROM postroom.parked WHERE state = 'dead'`)

	for _, body := range []string{
		`{"action": "redrive", "filter": {"key": {"text": "account-3"}}`,
		`{"action": "correct", "filter": {"refs": ["parked:2"]}, "payload": null`,
		`{"action": "resolve", "filter": {"name": "charge", "id": "order:1"}, "as": "failed", "response": "declined"`,
		`{"action": "pause", "consumer": "mail", "database": "shop"`,
	} {
		out := decode[admin.Outcome](s.change(body + `, "why": "by script"}`))
		if out.Changed != 1 {
			t.Errorf("%s: %+v", body, out)
		}
		expect(t, db, "oncall "+string(out.Action)+" by script", lastEntry)
	}
	expect(t, db, "true", `SELECT payload IS NULL AND corrected FROM postroom.parked WHERE id = 2`)
	expect(t, db, "permanent_failed declined", `SELECT state || ' ' || response FROM postroom.operation WHERE key = 'order:1'`)
}

func TestAsPreviewed_AllowanceEndsWhileTheFormIsOpen(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention, attention, in_doubt, attention_at, quiet_at)
		SELECT 'charge', n, 'unknown', '', '1 day', 'unknown', true, now(), now() + (n / 3) * interval '1 hour' FROM generate_series(1, 5) n`)
	s := open(t, console.Config{}, database(t, db, "shop"))
	form := s.get("/confirm?action=resend&all=true").want(200, "2 cases")
	at := decode[admin.Outcome](s.change(`{"action": "resend", "filter": {"all": true}, "dry_run": true}`)).At
	db.DoUnstamped(`UPDATE postroom.operation SET quiet_at = now() WHERE quiet_at > now()`)

	form.submit("why", "not at the provider").want(200, "2 of 5 cases", "changed since you looked")
	s.change(`{"action": "resend", "filter": {"all": true}, "why": "the same", "seen": "` + at.Format(time.RFC3339Nano) + `"}`).want(200)
	expect(t, db, "1 2", `SELECT string_agg(key, ' ' ORDER BY key) FROM postroom.operation WHERE state = 'received'`)
}
