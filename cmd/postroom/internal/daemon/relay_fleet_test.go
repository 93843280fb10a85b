package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestTheDaemonsFollowTheirFile(t *testing.T) {
	t.Parallel()
	first, second, topic := testenv.DB(t), testenv.DB(t), testenv.Topic(t, 1)
	down, proxy := first.Proxied()
	proxy.Down()
	file := filepath.Join(t.TempDir(), "list")
	save := func(content string) {
		testenv.Must(t, os.WriteFile(file+".new", []byte(content), 0o600))
		testenv.Must(t, os.Rename(file+".new", file))
	}
	published := func(db *testenv.Database, n int) {
		db.Do(`SELECT postroom.enqueue($1, 'p')`, topic)
		testenv.Read(t, testenv.Brokers(t), topic, func(rs []*kgo.Record) bool { return len(rs) >= n })
	}
	list := "eu:" + first.Schema + "*=" + first.URL + "\nbare:unmigrated=" + first.URL + "\nfar:a=" + down.URL + "\nfar2:b=" + down.URL + "\n"
	save(list)
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_FILE": file, "POSTROOM_BROKERS": strings.Join(testenv.Brokers(t), ",")})
	relay, _ := serve(sh, "relay")
	gauges, _ := serve(sh, "alerts", "--metrics-only")
	console, _ := serve(sh, "console")
	published(first, 1)
	relay("/metrics", `postroom_relay_outbox_faults{cause="down",database="far",outbox=""} 2`)
	relay("/metrics", `postroom_relay_outbox_faults{cause="schema",database="eu",outbox="bare"} 1`)
	relay("/readyz", "ok")
	gauges("/metrics", `postroom_database_up{database="far"} 0`)
	console("/api/databases", "eu."+first.Schema)

	save(list + "us=mysql://127.0.0.1:1\n")
	relay("/metrics", "postroom_database_file_refused 1")
	gauges("/metrics", "postroom_database_file_refused 1")
	published(first, 2)

	save(list + "us:" + second.Schema + "=" + strings.Replace(second.URL, "://", "+us://", 1) + "\n") // by another URL, so it is another database
	published(second, 3)
	relay("/metrics", "postroom_database_file_refused 0")
	gauges("/metrics", `postroom_database_up{database="us"} 1`)
	console("/api/databases", `"us"`)
}
