package console_test

import (
	"bytes"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

const (
	deadPage    = "/item?ref=" + filler.DeadRef
	discardJSON = `{"action": "discard", "why": "x", "filter": {"refs": ["` + filler.DeadRef + `"]}}`
)

var apiReads = []string{
	"/api/databases", "/api/status", "/api/counts", "/api/groups", "/api/cases?state=any", "/api/audit-log", "/api/replays", "/api/doctor",
	"/api/case?ref=" + filler.DeadRef, "/api/case?ref=" + filler.HeldRef, "/api/case?ref=" + filler.OperationRef,
	"/api/case?ref=" + filler.ConflictRef, "/api/trace?q=" + filler.DeadID,
}

// The guards share one database, in which none of them may change anything.
func TestGuards(t *testing.T) {
	t.Parallel()
	db, shop := filled(t, "shop", 1000)
	entries := db.Int(`SELECT count(*) FROM postroom.audit`)
	discard := open(t, console.Config{}, shop).get(deadPage).click("Discard").form("why", "x")

	t.Run("New refuses what is unsafe or unclear", func(t *testing.T) {
		auth := as(oncall)
		for want, c := range map[string]struct {
			cfg       console.Config
			databases []*admin.Admin
		}{
			"Config.Auth":       {console.Config{}, []*admin.Admin{shop}},
			"at least one":      {console.Config{Auth: auth}, nil},
			"none that is nil":  {console.Config{Auth: auth}, []*admin.Admin{nil}},
			`named "shop"`:      {console.Config{Auth: auth}, []*admin.Admin{shop, shop}},
			"negative":          {console.Config{Auth: auth, Timeout: -1}, []*admin.Admin{shop}},
			`"https://example"`: {console.Config{Auth: auth, Hosts: []string{"https://example"}}, []*admin.Admin{shop}},
			`"*.example"`:       {console.Config{Auth: auth, Hosts: []string{"*.example"}}, []*admin.Admin{shop}},
		} {
			if _, err := console.New(c.cfg, c.databases...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})

	t.Run("nothing answers without authentication", func(t *testing.T) {
		s := open(t, console.Config{Auth: func(w http.ResponseWriter, r *http.Request) (console.User, bool) {
			if r.URL.Query().Has("login") {
				http.Redirect(w, r, "/login", http.StatusFound)
			}
			w.Header().Set("WWW-Authenticate", "Bearer")
			return oncall, false
		}}, shop)
		for _, target := range append([]string{"/", "/queue", deadPage, "/console.css", "/nowhere"}, apiReads...) {
			if r := s.get(target).want(401, "Sign in").lacks("shop", "oncall"); r.Header().Get("WWW-Authenticate") != "Bearer" {
				t.Errorf("%s lost the hook's header", target)
			}
		}
		s.post("/confirm", discard).want(401)
		s.change(discardJSON).want(401)
		s.get("/?login").want(302).lacks("Sign in")
	})

	t.Run("Loopback serves only its own machine", func(t *testing.T) {
		s := open(t, console.Config{Auth: console.Loopback(oncall)}, shop)
		for from, status := range map[string]int{"127.0.0.1:1": 200, "[::1]:1": 200, "[::ffff:127.0.0.1]:1": 200, "192.0.2.1:1": 403, "@": 403, "": 403} {
			r := request("GET", "/api/databases", nil)
			r.RemoteAddr = from
			s.do(r).want(status)
		}
		for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"} {
			s.do(request("GET", "/api/databases", nil, header, "127.0.0.1")).want(403, "no proxy")
		}
	})

	t.Run("a rebound name is refused", func(t *testing.T) {
		s := open(t, console.Config{Hosts: []string{"Ops.Example:443"}}, shop)
		for host, status := range map[string]int{
			"localhost": 200, "127.0.0.1:9": 200, "[::1]:9": 200, "[::1]": 200, "192.0.2.1": 200, "ops.example": 200, "OPS.example.:8443": 200,
			"other.example": 421, "ops.example.other.example": 421, "localhost.example": 421, "127.0.0.1.example:9": 421, "": 421,
		} {
			r := request("GET", "/api/databases", nil, "X-Forwarded-Host", "localhost")
			r.Host = host
			s.do(r).want(status)
		}
		r := request("GET", "/api/databases", nil)
		r.Host = "other.example"
		open(t, console.Config{Hosts: []string{"*"}}, shop).do(r).want(200)
	})

	t.Run("another origin changes nothing", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		for _, headers := range [][]string{
			{"Origin", "https://other.example"}, {"Origin", "http://localhost:9999"}, {"Origin", "null"},
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site", "Origin", "http://localhost:8081"},
		} {
			s.post("/confirm", discard, headers...).want(403, "another origin")
			s.change(discardJSON, headers...).want(403, "another origin")
		}
		s.change(`{"action": "discard", "dry_run": true, "filter": {"all": true}}`, "Origin", "http://localhost:8081").want(200)
		s.change(discardJSON, "Content-Type", "text/plain").want(415)
		s.do(request("GET", "/confirm?"+discard.Encode(), nil, "Sec-Fetch-Site", "cross-site")).want(200, "Nothing has changed yet")
		s.get("/api/changes").want(405)
		s.do(request("DELETE", "/queue", nil)).want(405)
	})

	t.Run("a viewer is offered and allowed no change", func(t *testing.T) {
		for _, role := range []console.Role{console.Viewer, 7} {
			s := open(t, console.Config{Auth: as(console.User{Name: "vi", Role: role})}, shop)
			s.get("/confirm?" + discard.Encode()).want(403)
			s.post("/confirm", discard).want(403, "read-only")
			s.change(discardJSON).want(403, "read-only")
		}
		open(t, console.Config{Auth: as(console.User{})}, shop).crawl("/", func(r reply) {
			r.want(200).lacks(`href="confirm`, `name="action" value=`)
		})
	})

	t.Run("bodies are bounded", func(t *testing.T) {
		s, big := open(t, console.Config{}, shop), strings.Repeat("x", 16<<20)
		s.post("/confirm", url.Values{"why": {big}}).want(413)
		s.change(`{"why": "` + big + `"}`).want(413)
		s.do(upload(t, discard, []byte(big))).want(413)
	})

	t.Run("every answer has the strict headers", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		for _, target := range []string{"/", "/nowhere", "/api/status", "/console.js", "/download?part=payload&ref=" + filler.DeadRef} {
			h := s.get(target).Header()
			policy := h.Get("Content-Security-Policy")
			if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") ||
				h.Get("X-Content-Type-Options") != "nosniff" || h.Get("Cache-Control") != "no-store" {
				t.Errorf("%s: %v", target, h)
			}
		}
	})

	t.Run("bad input is named", func(t *testing.T) {
		s := open(t, console.Config{}, shop)
		for target, want := range map[string]string{
			"/?last=2h": "1h, 6h", "/list?kind=odd": `no kind "odd"`, "/list?from=yesterday": "must be a time", "/queue?after=x": "not a place",
			"/item?ref=parked:x": "does not name a case", "/item": "does not name a case", "/audit?part_of=x": "whole number", "/list?name=%00": "NUL",
			"/message": "message's id", "/operation?name=a": "name and key", "/?%zz": "malformed", "/api/counts?last=-1h": "negative",
			"/confirm?action=redrive": "No case is selected", "/confirm?action=erase&id=1": `no action "erase"`, "/confirm?action=pause": "topic or a consumer",
			"/confirm?action=correct&name=billing": "one message", "/confirm?action=discard&kind=parked": "never means all",
		} {
			s.get(target).want(400, want)
		}
		for _, target := range []string{"/nowhere", "/api/nowhere", "/item?ref=parked:999999", "/item?database=other&ref=parked:1", "/download?ref=parked:1&part=x"} {
			s.get(target).want(404)
		}
		s.post("/confirm", url.Values{"action": {"discard"}, "ref": {filler.DeadRef}, "why": {"x"}}).want(400, "preview")
	})

	if now := db.Int(`SELECT count(*) FROM postroom.audit`); now != entries {
		t.Errorf("%d changes got through", now-entries)
	}
}

func upload(t *testing.T, form url.Values, file []byte) *http.Request {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for name := range form {
		testenv.Must(t, w.WriteField(name, form.Get(name)))
	}
	part, err := w.CreateFormFile("file", "payload.bin")
	testenv.Must(t, err)
	_, err = io.Copy(part, bytes.NewReader(file))
	testenv.Must(t, err)
	testenv.Must(t, w.Close())
	return request("POST", "/confirm", &body, "Content-Type", w.FormDataContentType())
}

// setContent puts text into every column that holds users' content.
func setContent(db *testenv.Database, text string) {
	for _, stmt := range []string{
		`UPDATE postroom.parked SET cause = $1, last_error = $1, key = convert_to($1, 'UTF8'), payload = convert_to($1, 'UTF8'), corrected = id = 1,
			original_payload = convert_to($1 || '!', 'UTF8'), headers = jsonb_build_array(jsonb_build_object('name', 'eA==', 'value', translate(encode(convert_to($1, 'UTF8'), 'base64'), E'\n', '')))`,
		`UPDATE postroom.parked_attempt SET error = $1`,
		`UPDATE postroom.held SET error = $1, key = convert_to($1, 'UTF8'), payload = convert_to($1, 'UTF8'), headers = jsonb_build_object('x', $1::text)`,
		`UPDATE postroom.operation SET response = $1, input = convert_to($1, 'UTF8'), result = convert_to($1, 'UTF8')`,
		`UPDATE postroom.operation_event SET response = $1`,
		`UPDATE postroom.operation_conflict SET input = convert_to($1 || '!', 'UTF8')`,
	} {
		db.Do(stmt, text)
	}
}

func TestHidePayloads_NoPageOrJSONHasContent(t *testing.T) {
	t.Parallel()
	const secret = "4111-secret"
	db, shop := filled(t, "shop", 1000)
	setContent(db, secret)
	shown := open(t, console.Config{}, shop)
	for _, ref := range []string{filler.DeadRef, filler.HeldRef, filler.OperationRef, filler.ConflictRef} {
		shown.get("/item?ref="+ref).want(200, secret)
		shown.get("/api/case?ref="+ref).want(200, secret)
	}
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	everyone := open(t, console.Config{HidePayloads: true, Logger: logger}, shop)
	everyone.crawl("/", func(r reply) { r.want(200).lacks(secret, "34 31 31 31", "Correct and redrive") })
	one := open(t, console.Config{Auth: as(console.User{Role: console.Operator, HidePayloads: true}), Logger: logger}, shop)
	for _, s := range []site{everyone, one} {
		for _, target := range append([]string{deadPage + "&as=hex", "/queue", "/search?q=" + filler.DeadID}, apiReads...) {
			s.get(target).want(200).lacks(secret, "34 31 31 31")
		}
		for _, target := range []string{
			"/download?part=payload&ref=" + filler.DeadRef, "/fixture?ref=" + filler.DeadRef, "/confirm?action=correct&ref=" + filler.DeadRef,
			"/list?error=4111", "/queue?error=4111", "/api/cases?error=4111", "/confirm?action=redrive&error=4111",
		} {
			s.get(target).want(403, "hidden").lacks(secret)
		}
		s.change(`{"action": "redrive", "dry_run": true, "filter": {"error": "4111"}}`).want(403)
		s.change(`{"action": "redrive", "dry_run": true, "filter": {"all": true}}`).want(200, filler.DeadID).lacks(secret)
	}
	one.change(discardJSON).want(200).lacks(secret)
	if !strings.Contains(log.String(), "action=discard") || strings.Contains(log.String(), secret) {
		t.Errorf("the log should have the change, and no content:\n%s", &log)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const markup = `"'></textarea></pre></title><blink>&amp;{{.}}`
	const odd = markup + "\u202e\x1b[2J"
	db, shop := filled(t, markup, 1000)
	setContent(db, odd)
	for _, stmt := range []string{
		`UPDATE postroom.parked SET message_id = $1 || id, consumer = $1, topic = $1, type = $1, owner = $1, trace_id = $1`,
		`UPDATE postroom.consumer SET name = $1 WHERE name = 'billing'`,
		`UPDATE postroom.operation SET reference = $1, source = $1, cause = $1, owner = $1, consumer = $1, attention = $1 WHERE attention IS NOT NULL`,
		`UPDATE postroom.operation_event SET who = $1, cause = $1`,
		`UPDATE postroom.held SET message_id = $1, reason = $1`,
		`INSERT INTO postroom.audit (who, action, kind, name, subject, ref, why, detail) VALUES ($1, $1, $1, $1, $1 || 1, 'parked:1', $1, jsonb_build_object($1::text, $1::text))`,
	} {
		db.Do(stmt, odd)
	}
	s := open(t, console.Config{Auth: as(console.User{Name: odd, Role: console.Operator})}, shop, database(t, db, "twin"))
	check := func(r reply) {
		if r.want(200); r.url.Path == "/download" || r.url.Path == "/fixture" {
			if h := r.Header(); !strings.HasPrefix(h.Get("Content-Disposition"), "attachment") || strings.HasPrefix(h.Get("Content-Type"), "text/") {
				t.Errorf("%s could be displayed: %v", r.url, h)
			}
			return
		}
		body := r.Body.String()
		if strings.Contains(body, "<blink>") || strings.Contains(body, "ZgotmplZ") || strings.Contains(body, "://") || strings.Contains(body, " style=") {
			t.Errorf("%s has users' markup, a broken link, an inline style or an address elsewhere", r.url)
		}
		if text := r.text(); strings.ContainsAny(text, "\u202e\x1b") {
			t.Errorf("%s shows a character that steers the text: %q", r.url, text[max(0, strings.IndexAny(text, "\u202e\x1b")-150):][:160])
		}
	}
	if n := s.crawl("/", check); n < 30 {
		t.Errorf("the crawl reached only %d pages", n)
	}
	s.get("/item?database=twin&ref="+filler.DeadRef).want(200, markup+`\u202e\x1b[2J`)
}
