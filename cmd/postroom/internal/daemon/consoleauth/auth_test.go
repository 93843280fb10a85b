package consoleauth

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroom/postroom/console"
)

func cheapHash(t testing.TB, password string) string {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	return string(hash)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func signIn(auth console.Auth, name, password string) (console.User, bool, *httptest.ResponseRecorder) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.SetBasicAuth(name, password)
	user, ok := auth(w, r)
	return user, ok, w
}

func TestUsersFile_GivesEachUserTheirRole(t *testing.T) {
	t.Parallel()
	made, err := Line(console.User{Name: "équipe", Role: console.Operator, HidePayloads: true}, "pass: wörd")
	if err != nil {
		t.Fatal(err)
	}
	long := strings.Repeat("x", maxPassword)
	path := filepath.Join(t.TempDir(), "users")
	write(t, path, "\ufeff# on call\r\n"+made+"\r\n\r\nbo:"+strings.Replace(cheapHash(t, long), "$2a$", "$2y$", 1)+"\n")
	var log bytes.Buffer
	auth, err := UsersFile(path, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	for range 2 { // the second time, from memory
		if user, ok, _ := signIn(auth, "équipe", "pass: wörd"); !ok || user != (console.User{Name: "équipe", Role: console.Operator, HidePayloads: true}) {
			t.Errorf("équipe is %+v, %v", user, ok)
		}
		if user, ok, _ := signIn(auth, "bo", long); !ok || user != (console.User{Name: "bo"}) {
			t.Errorf("a line of htpasswd gives %+v, %v; want a viewer", user, ok)
		}
	}
	for _, wrong := range [][2]string{{"bo", ""}, {"bo", "pass: wörd"}, {"bo", long + "y"}, {"nobody", long}, {"", ""}} {
		if _, ok, w := signIn(auth, wrong[0], wrong[1]); ok || !strings.HasPrefix(w.Header().Get("WWW-Authenticate"), "Basic ") {
			t.Errorf("%q: let in = %v, headers %v", wrong, ok, w.Header())
		}
	}
	if strings.Contains(log.String(), "wörd") || strings.Contains(log.String(), "nobody") {
		t.Errorf("the log holds what was typed:\n%s", &log)
	}
}

func TestUsersFile_ChangesApplyAtOnce(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "users")
	write(t, path, "al:"+cheapHash(t, "old")+":operator")
	auth, err := UsersFile(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	if _, ok, _ := signIn(auth, "al", "old"); !ok {
		t.Fatal("refused the right password")
	}
	if _, ok, _ := signIn(auth, "stranger", "old"); ok {
		t.Error("the only user's password works under another name")
	}
	write(t, path, "al:"+cheapHash(t, "new")+":viewer")
	if _, ok, _ := signIn(auth, "al", "old"); ok {
		t.Error("the old password still works")
	}
	if user, ok, _ := signIn(auth, "al", "new"); !ok || user.Role != console.Viewer {
		t.Errorf("got %+v, %v; want a viewer", user, ok)
	}
	write(t, path, "broken")
	if _, ok, w := signIn(auth, "al", "new"); ok || w.Code != http.StatusServiceUnavailable {
		t.Errorf("with a broken file: let in = %v, status %d", ok, w.Code)
	}
}

func TestUsersFile_NamesTheBadLineWithoutQuotingIt(t *testing.T) {
	t.Parallel()
	hash := cheapHash(t, "x")
	for source, want := range map[string]string{
		"":                                "no users",
		"# c\nal:hunter2":                 "line 2 is not",
		":" + hash:                        "line 1 is not",
		"al:" + hash + ":hunter2":         "viewer or operator",
		"al:" + hash + ":viewer:hunter2":  "hide-payloads",
		"al:" + hash + "\nal:" + hash:     "second time",
		"a\u202el:" + hash + ":operator ": "line 1 is not",
	} {
		if _, err := parseUsers(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
	}
	for _, name := range []string{"", "a:b", "#a", "a\nb", " a"} {
		if _, err := Line(console.User{Name: name}, "x"); err == nil {
			t.Errorf("made a line for %q", name)
		}
	}
}

func FuzzParseUsers(f *testing.F) {
	hash := cheapHash(f, "x")
	for _, seed := range []string{"", "a:" + hash, "a:" + hash + ":operator\n#b", "a:" + hash + "::hide-payloads", "a:$2y$"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		accounts, _ := parseUsers(source)
		for name, a := range accounts {
			if !validName(name) || a.user.Role == console.Operator && !strings.Contains(source, name+":"+a.hash+":operator") {
				t.Errorf("%q gives %+v", source, a.user)
			}
		}
	})
}

func TestProxy_BelievesOnlyTheProxy(t *testing.T) {
	t.Parallel()
	auth, err := Proxy(ProxyConfig{
		UserHeader: "x-user", GroupsHeader: "x-groups", Trusted: []string{"192.0.2.0/28", "::1"},
		Operators: []string{"al"}, OperatorGroups: []string{"on-call"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		from   string
		header http.Header
		status int
		want   console.User
	}{
		{"192.0.2.1:1", http.Header{"X-User": {"al"}}, 200, console.User{Name: "al", Role: console.Operator}},
		{"[::ffff:192.0.2.1]:1", http.Header{"X-User": {"bo"}, "X-Groups": {"on-call-not"}}, 200, console.User{Name: "bo"}},
		{"[::1]:1", http.Header{"X-User": {"bo"}, "X-Groups": {"dev, on-call"}}, 200, console.User{Name: "bo", Role: console.Operator}},
		{"192.0.2.16:1", http.Header{"X-User": {"al"}, "X-Forwarded-For": {"192.0.2.1"}}, 403, console.User{}},
		{"@", http.Header{"X-User": {"al"}}, 403, console.User{}},
		{"192.0.2.1:1", http.Header{}, 401, console.User{}},
		{"192.0.2.1:1", http.Header{"X-User": {""}}, 401, console.User{}},
		{"192.0.2.1:1", http.Header{"X-User": {"al", "bo"}}, 401, console.User{}},
	} {
		w := httptest.NewRecorder()
		user, ok := auth(w, &http.Request{RemoteAddr: c.from, Header: c.header})
		if user != c.want || ok != (c.status == 200) || w.Code != c.status {
			t.Errorf("%s %v: got %+v, %v, %d", c.from, c.header, user, ok, w.Code)
		}
	}
}

func TestProxy_RefusesUnsafeSettings(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]ProxyConfig{
		"--trusted-proxy":     {UserHeader: "X-User"},
		"anyone be any user":  {UserHeader: "X-User", Trusted: []string{"0.0.0.0/0"}},
		"neither an address":  {UserHeader: "X-User", Trusted: []string{"proxy.example"}},
		"go together":         {UserHeader: "X-User", Trusted: []string{"::1"}, OperatorGroups: []string{"a"}},
		"not a header's name": {UserHeader: "X-User: al", Trusted: []string{"::1"}},
	} {
		if _, err := Proxy(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", cfg, err, want)
		}
	}
}
