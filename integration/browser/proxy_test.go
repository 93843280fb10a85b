package browser

import (
	"context"
	"crypto/sha1"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// manualProxy finds the manual's configuration of nginx, and the command that follows it.
var manualProxy = regexp.MustCompile("(?s)```nginx\n(.*?)```.*?```sh\npostroom (.*?)```")

const nginxFrame = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
%s}`

// startProxied runs the command and nginx as the manual has them, on loopback. Each user's password is "secret".
// It returns nginx's address, a client that trusts its certificate, and the console's process.
func startProxied(t *testing.T, r *rig.Rig, users ...string) (addr string, _ *http.Client, _ *devserver.Process) {
	dir, err := devserver.ServerDir("", "postroom-nginx-")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	program := filepath.Join(dir, "postroom")
	if out, err := exec.CommandContext(t.Context(), "go", "-C", "../..", "build", "-ldflags=-w", "-o", program, "./cmd/postroom").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var addrs [2]string
	for i := range addrs {
		port, err := devserver.FreePort()
		testenv.Must(t, err)
		addrs[i] = devserver.Loopback(port)
	}
	manual, err := os.ReadFile("../../docs/console.md")
	testenv.Must(t, err)
	blocks := manualProxy.FindStringSubmatch(strings.NewReplacer("listen 443", "listen "+addrs[0], "127.0.0.1:8081", addrs[1], "/etc/nginx", dir, "\\\n", "").Replace(string(manual)))

	certified := httptest.NewTLSServer(nil)
	t.Cleanup(certified.Close)
	key, err := x509.MarshalPKCS8PrivateKey(certified.TLS.Certificates[0].PrivateKey)
	testenv.Must(t, err)
	sum := sha1.Sum([]byte("secret"))
	line := ":{SHA}" + base64.StdEncoding.EncodeToString(sum[:]) + "\n"
	for name, content := range map[string][]byte{
		"nginx.conf":        fmt.Appendf(nil, nginxFrame, blocks[1]),
		"ops.pem":           pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}),
		"ops.key":           pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"postroom.htpasswd": []byte(strings.Join(users, line) + line),
	} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	nginx, err := exec.LookPath("nginx")
	if err != nil {
		nginx = "/usr/sbin/nginx"
	}
	start := func(addr, program string, args ...string) *devserver.Process {
		p, err := devserver.StartServer(t.Context(), devserver.ServerCommand(context.Background(), dir, program, args...), syscall.SIGKILL, func(ctx context.Context) error {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err == nil {
				err = conn.Close()
			}
			return err
		})
		testenv.Must(t, err)
		t.Cleanup(p.Kill)
		return p
	}
	console := start(addrs[1], program, append(strings.Fields(blocks[2]), "--database-url", r.URLAs("operator"), "--schema", r.Schema)...)
	start(addrs[0], nginx, "-p", dir, "-e", "stderr", "-c", "nginx.conf")
	return addrs[0], certified.Client(), console
}

func TestSignIn_ThroughNginxAsTheManualHasIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Millisecond).Start()
	r.Send("m1", "k", "poison 1")
	addr, client, console := startProxied(t, r, "oncall", "support")
	r.Await(1, "parked WHERE state = 'dead'")

	const discard = `{"action": "discard", "why": "x", "filter": {"all": true}}`
	for _, c := range []struct {
		user, password string
		want           int
	}{{"", "", 401}, {"oncall", "wrong", 401}, {"support", "secret", 403}} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+addr+"/postroom/api/changes", strings.NewReader(discard))
		testenv.Must(t, err)
		req.Header.Set("Content-Type", "application/json")
		if req.Header.Set("X-Forwarded-User", "oncall"); c.user != "" { // nginx must replace it
			req.SetBasicAuth(c.user, c.password)
		}
		resp, err := client.Do(req)
		testenv.Must(t, err)
		if _ = resp.Body.Close(); resp.StatusCode != c.want {
			t.Errorf("%+v got %d", c, resp.StatusCode)
		}
	}

	viewer := startBrowser(t)
	viewer.open("https://support:secret@" + addr + "/postroom/list")
	viewer.sees(".who", "support", "Read-only")
	viewer.lacks("main", "Redrive")
	viewer.isLegible("viewer")

	b := startBrowser(t)
	b.expectsFailedRequests.Store(true)
	b.open("https://oncall:secret@" + addr + "/postroom/message?id=m1")
	b.click("Correct")
	b.setPayload("mended")
	b.confirm()
	b.awaits("#result.good", "Correct by oncall", "Now: 1 applied")

	console.Kill()
	b.awaits("#stale", "proxy answers 502")
}
