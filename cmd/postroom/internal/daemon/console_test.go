package daemon

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/testing/shell"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// console runs the command until the test ends, and returns its URL.
func startConsole(s shell.Shell, args ...string) string {
	output, stdout := io.Pipe()
	testenv.Go(s.T, func(ctx context.Context) error {
		defer stdout.Close()
		if code := s.Exec(ctx, append([]string{"console", "--listen", "127.0.0.1:0"}, args...), stdout, s.T.Output()); code != 0 {
			return fmt.Errorf("the console exited with %d", code)
		}
		return nil
	})
	line, err := bufio.NewReader(output).ReadString('\n')
	testenv.Must(s.T, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "The console is at "))
}

// askConsole sends a change if there is one, and else a GET.
func askConsole(t *testing.T, client *http.Client, url, change string, prepare func(*http.Request), status int, want string) {
	t.Helper()
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[change == ""]
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(change))
	testenv.Must(t, err)
	req.Header.Set("Content-Type", "application/json")
	if req.Close = true; prepare != nil {
		prepare(req)
	}
	resp, err := client.Do(req)
	testenv.Must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || !strings.Contains(string(body), want) {
		t.Errorf("%s %s: %s, %v; want %d with %q:\n%.500s", method, url, resp.Status, err, status, want, body)
	}
}

const pauseOrders = `{"action": "pause", "topic": "orders", "why": "a test"}`

func TestConsole_RefusesUnsafeSettingsBeforeItListens(t *testing.T) {
	t.Parallel()
	sh := newShell(t) // with no database, a call that got past these checks would stop at that
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0", "ops.example:0"} {
		sh.Run(2, "needs authentication", "console", "--listen", addr, "--read-only")
	}
	sh.Run(2, "host:port", "console", "--listen", "8081")
	sh.Run(2, "--trusted-proxy", "console", "--auth-header", "X-User")
	sh.Run(2, "need --auth-header", "console", "--operator", "oncall")
	sh.Run(2, "not both", "console", "--auth-header", "X-User", "--users-file", "users")
	sh.Run(2, "read the users file", "console", "--users-file", filepath.Join(t.TempDir(), "missing"))
	sh.Run(2, "go together", "console", "--tls-cert", "cert.pem")
	sh.Run(2, "viewer or operator", "console", "user", "oncall", "--role", "admin")
	sh.Env["POSTROOM_LISTEN"] = ":8080"
	sh.Run(2, "needs authentication", "console")
}

func TestConsole_ServesLoopbackAndAProxy(t *testing.T) {
	t.Parallel()
	db, client := testenv.DB(t), http.DefaultClient
	sh := newShell(t).On(db)
	url := startConsole(sh, "--read-only", "--hide-payloads", "--host", "ops.example", "--database-url", "orders="+db.URL, "--database-url", "billing="+db.URL)
	askConsole(t, client, url+"queue", "", func(r *http.Request) { r.Host = "ops.example" }, 200, "are hidden")
	askConsole(t, client, url+"queue", "", func(r *http.Request) { r.Host = "other.example" }, 421, "--host")
	askConsole(t, client, url+"api/databases", "", nil, 200, "billing")
	askConsole(t, client, url+"api/changes", pauseOrders, nil, 403, "read-only")

	as := func(name string) func(*http.Request) { return func(r *http.Request) { r.Header.Set("X-User", name) } }
	url = startConsole(sh, "--auth-header", "X-User", "--trusted-proxy", "127.0.0.1", "--operator", "oncall")
	askConsole(t, client, url+"readyz", "", nil, 200, "ok")
	askConsole(t, client, url, "", nil, 401, "X-User")
	askConsole(t, client, url+"api/changes", pauseOrders, as("bo"), 403, "read-only")
	askConsole(t, client, url+"api/changes", pauseOrders, as("oncall"), 200, `"changed": 1`)
	askConsole(t, client, url+"api/audit-log", "", as("bo"), 200, `"who": "oncall"`)
}

func TestConsole_ServesUsersOfAFileOverTLS(t *testing.T) {
	t.Parallel()
	var line strings.Builder
	root := (&cli.App{Stdout: &line, Stderr: t.Output(), Getenv: func(string) string { return "" }}).Root(Commands)
	root.SetIn(strings.NewReader("hunter2\r\n"))
	root.SetArgs([]string{"console", "user", "oncall", "--role", "operator"})
	testenv.Must(t, root.Execute())

	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1, and a client that trusts it
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	testenv.Must(t, err)
	var args []string
	for flag, content := range map[string][]byte{
		"users-file": []byte(line.String()),
		"tls-cert":   pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		"tls-key":    pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	} {
		path := filepath.Join(t.TempDir(), flag)
		testenv.Must(t, os.WriteFile(path, content, 0o600))
		args = append(args, "--"+flag, path)
	}
	url, client := startConsole(newShell(t).On(testenv.DB(t)), args...), lender.Client()
	with := func(password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth("oncall", password) }
	}
	askConsole(t, client, url, "", nil, 401, "Sign in")
	askConsole(t, client, url+"api/changes", pauseOrders, with("hunter3"), 401, "Sign in")
	askConsole(t, client, url+"api/changes", pauseOrders, with("hunter2"), 200, `"changed": 1`)
	askConsole(t, client, url+"api/audit-log", "", with("hunter2"), 200, `"who": "oncall"`)
}
