package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
)

// serve runs a command that listens, and returns a function that waits until a path's answer contains want.
func (s shell) serve(args ...string) (await func(path, want string), stop func()) {
	port, err := devserver.FreePort()
	testenv.Must(s.t, err)
	stop = testenv.Go(s.t, func(ctx context.Context) error {
		if code := run(ctx, append(args, "--listen", devserver.Loopback(port)), func(name string) string { return s.env[name] }, io.Discard, s.t.Output()); code != 0 {
			return fmt.Errorf("exit %d", code)
		}
		return nil
	})
	return func(path, want string) {
		testenv.Eventually(s.t, path+" has "+want, func() bool {
			req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "http://"+devserver.Loopback(port)+path, nil)
			testenv.Must(s.t, err)
			res, err := http.DefaultClient.Do(req)
			if err != nil {
				return false
			}
			defer res.Body.Close()
			body, _ := io.ReadAll(res.Body)
			return strings.Contains(string(body), want)
		})
	}, stop
}

func TestAlertsCommand_OneBrokenDatabaseHidesNoOther(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 0, 5, 2, 'growth')`)
	key, file := "whsec_"+base64.StdEncoding.EncodeToString(make([]byte, 32)), filepath.Join(t.TempDir(), "secret")
	verify, err := oncehttp.StandardWebhooks(key)
	testenv.Must(t, err)
	got := make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, err := verify(r.Header, body)
		got <- fmt.Sprint(err, string(body))
	}))
	t.Cleanup(receiver.Close)

	sh := shell{t, map[string]string{"POSTROOM_DATABASE_URL": "shop:" + db.Schema + "=" + db.URL + " bare:unmigrated=" + db.URL}}
	sh.run(2, "--webhook-url", "alerts")
	sh.env["POSTROOM_WEBHOOK_URL"], sh.env["POSTROOM_WEBHOOK_SECRET_FILE"] = receiver.URL, file
	sh.run(2, "secret", "alerts")
	testenv.Must(t, os.WriteFile(file, []byte(key+"\n"), 0o600))
	sh.run(2, "console's URL", "alerts", "--console-url", "https://u:hunter2@ops.test")
	sh.run(2, "QuietTime", "alerts", "--quiet-time", "-1s")

	await, _ := sh.serve("alerts", "--console-url", "https://ops.test")
	alert := testenv.Receive(t, "an alert", got)
	for _, want := range []string{"<nil>", `"database":"shop"`, `"owner":"growth"`, `"ref":"gap:mail@orders@0@5"`, "https://ops.test/item?"} {
		if !strings.Contains(alert, want) {
			t.Errorf("%s lacks %s", alert, want)
		}
	}
	await("/metrics", `postroom_needs_person_cases{database="shop",kind="gap"} 1`)
	await("/metrics", `postroom_database_up{database="bare"} 0`)
	await("/readyz", "bare: gather new cases")
	await("/healthz", "ok")
}

func TestRelayCommand_ExportsMetricsAndSpans(t *testing.T) {
	t.Parallel()
	db, topic, got := testenv.DB(t), testenv.Topic(t, 1), make(chan string, 10)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- r.URL.Path + string(body)
	}))
	t.Cleanup(collector.Close)
	sh := newShell(t, db)
	sh.env["POSTROOM_BROKERS"], sh.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = strings.Join(testenv.Brokers(t), ","), collector.URL
	db.Do(`SELECT postroom.enqueue($1, 'p', headers => '{"traceparent": "00-41414141414141414141414141414141-4242424242424242-01"}')`, topic)
	await, stop := sh.serve("relay")
	await("/metrics", `postroom_relay_published_messages_total{topic="`+topic+`"} 1`)
	await("/metrics", `postroom_outbox_backlog_messages{database="default"}`)
	await("/metrics", "postroom_relay_active 1")
	stop()
	spans := testenv.Receive(t, "spans", got)
	for _, want := range []string{"/v1/traces", "postroom-relay", "send " + topic, "AAAAAAAAAAAAAAAA", "BBBBBBBB"} {
		if !strings.Contains(spans, want) {
			t.Errorf("%q lacks %q", spans, want)
		}
	}
}
