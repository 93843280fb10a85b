package daemon

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestRelayCommand_ExportsMetricsAndSpans(t *testing.T) {
	t.Parallel()
	db, topic, got := testenv.DB(t), testenv.Topic(t, 1), make(chan string, 10)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- r.URL.Path + string(body)
	}))
	t.Cleanup(collector.Close)
	sh := newShell(t).On(db)
	sh.Env["POSTROOM_BROKERS"], sh.Env["OTEL_EXPORTER_OTLP_ENDPOINT"] = strings.Join(testenv.Brokers(t), ","), collector.URL
	db.Do(`SELECT postroom.enqueue($1, 'p', headers => '{"traceparent": "00-41414141414141414141414141414141-4242424242424242-01"}')`, topic)
	await, stop := serve(sh, "relay")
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

func TestRelayCommand(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	sh, topic := newShell(t).On(db), testenv.Name("made")
	sh.Run(2, "no brokers", "relay")
	sh.Env["POSTROOM_BROKERS"] = strings.Join(testenv.Brokers(t), ",")
	sh.Run(2, "lz4 or zstd", "relay", "--compression", "rar")
	sh.Run(2, "or sarama", "relay", "--partitioner", "t=md5")
	sh.Run(2, "need --create-topics", "relay", "--topic-partitions", "3")
	sh.Run(2, "Lease", "relay", "--lease", "1ms")
	sh.Run(2, "host:port", "relay", "--listen", "8080")
	const direct = "postgres://app@127.0.0.1:1/shop"
	sh.Run(2, "--direct-database-url: ", "relay", "--direct-database-url", "mysql://127.0.0.1:1")
	sh.Run(2, "no --database-url does", "relay", "--direct-database-url", "other="+direct)
	sh.Run(2, "give one", "relay", "--direct-database-url", direct, "--direct-database-url", direct)
	sh.Env["POSTROOM_DIRECT_DATABASE_URL"] = direct
	sh.Run(2, "only for notifications", "relay", "--no-doorbell")
	delete(sh.Env, "POSTROOM_DIRECT_DATABASE_URL")

	port, err := devserver.FreePort()
	testenv.Must(t, err)
	sh.Env["POSTROOM_LISTEN"] = devserver.Loopback(port)
	db.Do(`SELECT postroom.enqueue($1, 'p', n::text::bytea) FROM generate_series(1, 20) n`, topic)
	stop := testenv.Go(t, func(ctx context.Context) error {
		args := []string{"relay", "--create-topics", "--topic-partitions", "5", "--partitioner", "sarama," + topic + "=librdkafka"}
		if code := sh.Exec(ctx, args, io.Discard, t.Output()); code != 0 {
			return fmt.Errorf("exit %d", code)
		}
		return nil
	})
	testenv.Eventually(t, "all is published", func() bool {
		return db.Int(`SELECT (SELECT count(*) FROM postroom.outbox) + (SELECT count(*) FROM postroom.held)`) == 0
	})
	for _, r := range testenv.Read(t, testenv.Brokers(t), topic, func(rs []*kgo.Record) bool { return len(rs) >= 20 }) {
		if want := crc32.ChecksumIEEE(r.Key) % 5; uint32(r.Partition) != want {
			t.Errorf("key %s is in partition %d, want %d", r.Key, r.Partition, want)
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		testenv.Eventually(t, path+" passes", func() bool {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+devserver.Loopback(port)+path, nil)
			testenv.Must(t, err)
			res, err := http.DefaultClient.Do(req)
			testenv.Must(t, err)
			defer res.Body.Close()
			return res.StatusCode == http.StatusOK
		})
	}
	sh.Run(1, "--listen", "relay")
	stop()
	if db.Int(`SELECT count(*) FROM postroom.relay_lease WHERE expires_at > now()`) != 0 {
		t.Error("the relay stopped without giving up the lease")
	}
}
