package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestRelayCommand(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	sh, topic := newShell(t, db), testenv.Name("made")
	sh.run(2, "no brokers", "relay")
	sh.env["POSTROOM_BROKERS"] = strings.Join(testenv.Brokers(t), ",")
	sh.run(2, "lz4 or zstd", "relay", "--compression", "rar")
	sh.run(2, "or sarama", "relay", "--partitioner", "t=md5")
	sh.run(2, "need --create-topics", "relay", "--topic-partitions", "3")
	sh.run(2, "Lease", "relay", "--lease", "1ms")
	sh.run(2, "host:port", "relay", "--listen", "8080")

	port, err := devserver.FreePort()
	testenv.Must(t, err)
	sh.env["POSTROOM_LISTEN"] = devserver.Loopback(port)
	db.Do(`SELECT postroom.enqueue($1, 'p', n::text::bytea) FROM generate_series(1, 20) n`, topic)
	stop := testenv.Go(t, func(ctx context.Context) error {
		args := []string{"relay", "--create-topics", "--topic-partitions", "5", "--partitioner", "sarama," + topic + "=librdkafka"}
		if code := run(ctx, args, func(name string) string { return sh.env[name] }, io.Discard, t.Output()); code != 0 {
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
	sh.run(1, "--listen", "relay")
	stop()
	if db.Int(`SELECT count(*) FROM postroom.relay_lease WHERE expires_at > now()`) != 0 {
		t.Error("the relay stopped without giving up the lease")
	}
}
