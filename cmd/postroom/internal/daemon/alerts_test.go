package daemon

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
)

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

	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": "shop:" + db.Schema + "=" + db.URL + " bare:unmigrated=" + db.URL})
	sh.Run(2, "--webhook-url", "alerts")
	sh.Env["POSTROOM_WEBHOOK_URL"], sh.Env["POSTROOM_WEBHOOK_SECRET_FILE"] = receiver.URL, file
	sh.Run(2, "secret", "alerts")
	testenv.Must(t, os.WriteFile(file, []byte(key+"\n"), 0o600))
	sh.Run(2, "console's URL", "alerts", "--console-url", "https://u:hunter2@ops.test")
	sh.Run(2, "QuietTime", "alerts", "--quiet-time", "-1s")

	await, _ := serve(sh, "alerts", "--console-url", "https://ops.test")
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
