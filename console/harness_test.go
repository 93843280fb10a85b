package console_test

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var oncall = console.User{Name: "oncall", Role: console.Operator}

func as(user console.User) console.Auth {
	return func(http.ResponseWriter, *http.Request) (console.User, bool) { return user, true }
}

// filled returns a database with, among much else, rows/100 dead letters and rows/1000 unknown operations.
func filled(t testing.TB, name string, rows int) (*testenv.Database, *admin.Admin) {
	db := testenv.DB(t)
	testenv.Must(t, filler.Fill(t.Context(), db.DB, db.Name, rows))
	return db, database(t, db, name)
}

func database(t testing.TB, db *testenv.Database, name string) *admin.Admin {
	a, err := admin.New(db.DB, admin.Config{Name: name, Schema: db.Schema})
	testenv.Must(t, err)
	return a
}

// A site is a console and a client that calls it directly.
type site struct {
	t       testing.TB
	handler http.Handler
}

func open(t testing.TB, cfg console.Config, databases ...*admin.Admin) site {
	if cfg.Auth == nil {
		cfg.Auth = as(oncall)
	}
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(t)
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = testenv.Patience
	}
	h, err := console.New(cfg, databases...)
	testenv.Must(t, err)
	return site{t, h}
}

type reply struct {
	*httptest.ResponseRecorder
	site
	url *url.URL
}

func request(method, target string, body io.Reader, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, body)
	r.Host, r.RemoteAddr = "localhost:8081", "127.0.0.1:50000"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func (s site) do(r *http.Request) reply {
	w, asked := httptest.NewRecorder(), *r.URL
	s.handler.ServeHTTP(w, r)
	return reply{w, s, &asked}
}

func (s site) get(target string) reply { return s.do(request(http.MethodGet, target, nil)) }

func (s site) post(target string, form url.Values, headers ...string) reply {
	return s.do(request(http.MethodPost, target, strings.NewReader(form.Encode()), append(headers, "Content-Type", "application/x-www-form-urlencoded")...))
}

func (s site) change(body string, headers ...string) reply {
	return s.do(request(http.MethodPost, "/api/changes", strings.NewReader(body), append([]string{"Content-Type", "application/json"}, headers...)...))
}

var (
	tags     = regexp.MustCompile(`<[^>]*>`)
	anchors  = regexp.MustCompile(`(?s)<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>`)
	hiddenIn = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)">`)
)

// words returns markup as a reader sees it.
func words(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
}

func (r reply) text() string { return words(r.Body.String()) }

func (r reply) want(status int, phrases ...string) reply {
	r.t.Helper()
	if r.Code != status {
		r.t.Fatalf("%s: status %d, want %d: %.1500s", r.url, r.Code, status, r.text())
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.text(), phrase) {
			r.t.Fatalf("%s lacks %q: %.3000s", r.url, phrase, r.text())
		}
	}
	return r
}

func (r reply) lacks(phrases ...string) reply {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(r.text(), phrase) || strings.Contains(r.Body.String(), phrase) {
			r.t.Errorf("%s holds %q", r.url, phrase)
		}
	}
	return r
}

func (r reply) resolve(href string) string {
	r.t.Helper()
	u, err := r.url.Parse(href)
	testenv.Must(r.t, err)
	return u.RequestURI()
}

// follow goes where a redirect leads, if this is one.
func (r reply) follow() reply {
	if r.Code != http.StatusSeeOther {
		return r
	}
	return r.get(r.resolve(r.Header().Get("Location"))).follow()
}

// click follows the first link whose text begins with label.
func (r reply) click(label string) reply {
	r.t.Helper()
	for _, m := range anchors.FindAllStringSubmatch(r.Body.String(), -1) {
		if strings.HasPrefix(words(m[2]), label) {
			return r.get(r.resolve(html.UnescapeString(m[1]))).follow()
		}
	}
	r.t.Fatalf("%s has no link %q: %.3000s", r.url, label, r.text())
	return r
}

// form returns the page's hidden fields, and pairs as if typed.
func (r reply) form(pairs ...string) url.Values {
	form := url.Values{}
	for _, m := range hiddenIn.FindAllStringSubmatch(r.Body.String(), -1) {
		form.Add(m[1], html.UnescapeString(m[2]))
	}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return form
}

func (r reply) submit(pairs ...string) reply {
	return r.post(r.resolve("confirm"), r.form(pairs...)).follow()
}

func decode[T any](r reply) (v T) {
	r.t.Helper()
	testenv.Must(r.t, json.Unmarshal(r.want(http.StatusOK).Body.Bytes(), &v))
	return v
}

// crawl visits each sort of link that can be reached from start, a few of each.
func (s site) crawl(start string, visit func(reply)) (visited int) {
	queue, sorts, seen := []string{start}, map[string]int{}, map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		r := s.get(queue[0]).follow()
		visit(r)
		visited++
		for _, m := range anchors.FindAllStringSubmatch(r.Body.String(), -1) {
			target := r.resolve(html.UnescapeString(m[1]))
			u, _ := url.Parse(target)
			q := u.Query()
			kind, _, _ := strings.Cut(q.Get("ref")+q.Get("group"), ":")
			kind, _, _ = strings.Cut(kind, "-")
			sort := u.Path + kind + q.Get("action") + q.Get("as") + q.Get("part")
			if !seen[target] && sorts[sort] < 2 {
				seen[target], queue = true, append(queue, target)
				sorts[sort]++
			}
		}
	}
	return visited
}
