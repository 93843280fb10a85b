package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/admin"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

var startWhen = flag.String("start-when", "", "after filling, wait until this `file` exists, so that the machine can be quietened")

const (
	benchPartitions = 6
	benchType       = "order.placed"
	// The consumer has skipped one message in benchSkipped, and parked one in benchParked.
	benchSkipped, benchParked = 100_000, 1000
)

var benchPayload = bytes.Repeat([]byte("x"), 100)

// BenchmarkVerify runs the command, in a process of its own, on as many messages as [filler.Variable] says.
func BenchmarkVerify(b *testing.B) {
	n, err := filler.Rows()
	testenv.Must(b, err)
	binary := filepath.Join(b.TempDir(), "postroom")
	testenv.Must(b, exec.CommandContext(b.Context(), "go", "build", "-o", binary, ".").Run())
	db, topic := testenv.DB(b), testenv.Topic(b, benchPartitions)
	fillClaims(db, fillTopic(b, db, topic, n), n)
	if *startWhen != "" {
		fmt.Println("filled")
		testenv.Within(b, time.Hour, *startWhen+" exists", func() bool { _, err := os.Stat(*startWhen); return err == nil })
	}
	peak := 0
	for b.Loop() {
		cmd := exec.CommandContext(b.Context(), binary, "verify", "--topic", topic, "--from", "1d", "--json",
			"--brokers", strings.Join(testenv.Brokers(b), ","), "--database-url", db.URL, "--schema", db.Schema)
		var out bytes.Buffer
		cmd.Stdout = &out
		peak = max(peak, runAndMeasure(b, cmd))
		var v admin.Verification
		testenv.Must(b, json.Unmarshal(out.Bytes(), &v))
		if c := v.Consumers[0]; v.Kafka.Present != int64(n) || c.Missing != int64(n/benchSkipped) || c.Applied+c.Parked+c.Missing != int64(n) || len(v.Unchecked) > 0 {
			b.Fatalf("%.3000s", &out)
		}
		b.ReportMetric(float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/float64(n), "cpu-ns/msg")
	}
	b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), "msg/s")
	b.ReportMetric(float64(peak)/1024, "peak-MiB")
}

// runAndMeasure returns the peak resident memory in KiB. The figure that a parent is given would include its own.
func runAndMeasure(b *testing.B, cmd *exec.Cmd) (peak int) {
	testenv.Must(b, cmd.Start())
	ended, highWater := make(chan error), regexp.MustCompile(`VmHWM:\s*(\d+)`)
	go func() { ended <- cmd.Wait() }()
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if m := highWater.FindSubmatch(status); m != nil {
			peak, _ = strconv.Atoi(string(m[1]))
		}
		select {
		case <-ended:
			return peak
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// fillTopic publishes messages 1 to n as a relay does, and records the acknowledgements.
func fillTopic(b *testing.B, db *testenv.Database, topic string, n int) kafkaio.Topic {
	client, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(b), Timeout: time.Minute})
	testenv.Must(b, err)
	publisher, err := client.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(b, err)
	session := publisher.Open()
	defer session.Close()
	_, err = session.ClusterID(b.Context())
	testenv.Must(b, err)
	_, err = session.BeginEpoch(b.Context(), topic)
	testenv.Must(b, err)
	routes, err := session.Routes(b.Context(), []string{topic})
	testenv.Must(b, err)
	for first := 1; first <= n; first += 1000 * benchPartitions {
		var acks relaydata.Acks
		for p := range min(benchPartitions, n-first+1) {
			batches, now := []transport.Batch{{Topic: topic, Partition: p}}, time.Now()
			for i := first + p; i <= min(n, first+1000*benchPartitions-1); i += benchPartitions {
				batches[0].Messages = append(batches[0].Messages, &transport.Message{Topic: topic, Time: now, Key: []byte{'0' + byte(p)},
					ID: fmt.Appendf(nil, "00000000-0000-7000-8000-%012x", i), Type: []byte(benchType), Payload: benchPayload})
			}
			testenv.Must(b, session.Send(b.Context(), routes[0].Leaders[p], batches))
			sent := batches[0]
			testenv.Must(b, sent.Err)
			acks.Add(relaydata.Ack{TopicID: routes[0].TopicID, Partition: p, Offset: sent.Offset, Time: sent.Time.UnixMilli(), Count: sent.Sent},
				func(i int) []byte { return sent.Messages[i].ID })
		}
		db.Do(`INSERT INTO postroom.acknowledged (topics, batches) VALUES (ARRAY[$1], ARRAY[$2::bytea])`, topic, acks.Data)
	}
	described, err := client.Topics(b.Context(), topic)
	testenv.Must(b, err)
	return described[0]
}

// fillClaims leaves the tables without statistics and unvacuumed.
func fillClaims(db *testenv.Database, topic kafkaio.Topic, n int) {
	var digests pq.Int64Array
	for p := range benchPartitions {
		digests = append(digests, inboxstore.Digest([]byte{'0' + byte(p)}, benchType, benchPayload))
	}
	db.Do(`ALTER TABLE postroom.inbox SET (autovacuum_enabled = off); DROP INDEX postroom.inbox_expiry`)
	db.Do(`SELECT postroom.inbox_scope_of(postroom.inbox_consumer('billing'), $1, $2, NULL)`, topic.Name, benchType)
	db.Do(`INSERT INTO postroom.inbox_position (consumer, topic, partition, group_id, cluster_id, partitions, next_offset, leader_epoch, topic_id,
			floor_offset, floor_chosen, serial, since, in_step, lease, incarnation, old_below, old_since)
		SELECT 'billing', $1, p, 'billing', $2, $3, $4, 0, $5, 0, true, 1, now(), true, 1, gen_random_uuid(), 0, now() FROM generate_series(0, $3::integer - 1) p`,
		topic.Name, topic.ClusterID, benchPartitions, n, topic.ID)
	for first := 1; first <= n; first += 250_000 {
		db.Do(`INSERT INTO postroom.inbox (handled_at, message_time, kept_from, digest, fingerprint, consumer_id, scope_id, replay_id, version, id)
			SELECT now(), now(), now(), ($1::bigint[])[1 + (i - 1) % $2], 2, 1, 1, 0, 1, '\x000000000000007000'::bytea || int8send(i | (1::bigint << 63))
			FROM generate_series($3::integer, $4::integer) i WHERE i % $5 <> 0`, digests, benchPartitions, first, min(n, first+249_999), benchSkipped)
	}
	db.Do(`INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, type, digest, scope_id, replay_id, lane, state, holds, reason,
			attempts, owner, trace_id, cause, last_error)
		SELECT 'billing', '00000000-0000-7000-8000-' || lpad(to_hex(i), 12, '0'), $1, (i - 1) % $2, (i - 1) / $2, $3, ($4::bigint[])[1 + (i - 1) % $2], 1, 0,
			gen_random_uuid(), 'dead', true, 'permanent', 1, '', '', '', '' FROM generate_series(1, $5::integer, $6::integer) i`,
		topic.Name, benchPartitions, benchType, digests, n, benchParked)
}
