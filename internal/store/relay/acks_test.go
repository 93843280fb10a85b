package relaystore_test

import (
	"fmt"
	"testing"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/testenv"
)

var someID = []byte("0198c5de-7a10-7000-8000-5f2a9c1e4b77")

// acksOf has a batch of so many messages for each of six partitions of each topic.
func acksOf(topics, messages int) map[string]*relaydata.Acks {
	all := map[string]*relaydata.Acks{}
	for topic := range topics {
		acks := new(relaydata.Acks)
		for partition := range 6 {
			acks.Add(relaydata.Ack{TopicID: "0123456789012345678901", Partition: partition, Time: time.Now().UnixMilli(), Count: messages}, func(int) []byte { return someID })
		}
		all[fmt.Sprint("it's topic ", topic)] = acks
	}
	return all
}

func TestAccounted_AcksCommitWithTheirDeletesAndExpire(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`SELECT postroom.enqueue('t', '') FROM generate_series(1, 3)`)
	stale := begin(t, db)
	term := begin(t, db)
	write := func(term *relaystore.Term, seq int64) error {
		return term.Write(t.Context(), db, relaystore.Changes{Sent: []relaydata.Span{{Lo: seq, Hi: seq}}, Acks: acksOf(2, 1)})
	}
	expect := func(want string) {
		t.Helper()
		if got := testenv.One[string](db, `SELECT format('%s to send, %s rows, whole: %s', (SELECT count(*) FROM postroom.outbox),
			(SELECT count(*) FROM postroom.acknowledged), acknowledged_since IS NULL) FROM postroom.relay_lease`); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	if err := write(stale, 1); !relaystore.TermEnded(err) {
		t.Errorf("a term that has ended wrote, with %v", err)
	}
	expect("3 to send, 0 rows, whole: t")
	testenv.Must(t, write(term, 1))
	db.Do(`UPDATE postroom.acknowledged SET at = at - interval '2 hours'`)
	testenv.Must(t, write(term, 2))
	testenv.Must(t, term.RemoveExpired(t.Context(), db, time.Hour, 3*time.Hour))
	expect("1 to send, 2 rows, whole: t")
	testenv.Must(t, term.RemoveExpired(t.Context(), db, time.Hour, time.Hour))
	expect("1 to send, 1 rows, whole: f")

	data := testenv.One[[]byte](db, `SELECT batches[2] FROM postroom.acknowledged`)
	if acks, err := relaydata.ParseAcks(data); err != nil || len(acks) != 6 || acks[5].Partition != 5 || acks[5].Tag(0) != 0xdb95008 {
		t.Errorf("read back %+v, %v", acks, err)
	}
	if _, err := relaydata.ParseAcks(data[:len(data)-1]); err == nil {
		t.Error("a row that is cut short was read")
	}
}

// BenchmarkAcks times all that the acknowledgements add to one write of a backlog: encoding, sending and storing them.
func BenchmarkAcks(b *testing.B) {
	for _, topics := range []int{1, 200} {
		b.Run(fmt.Sprint(topics, "_topics"), func(b *testing.B) {
			db := testenv.DB(b)
			term, messages := begin(b, db), 8400/6/topics
			var added time.Duration
			for b.Loop() {
				start := time.Now()
				testenv.Must(b, term.Write(b.Context(), db, relaystore.Changes{}))
				without := time.Since(start)
				testenv.Must(b, term.Write(b.Context(), db, relaystore.Changes{Acks: acksOf(topics, messages)}))
				added += time.Since(start) - 2*without
			}
			b.ReportMetric(float64(added)/float64(b.N*8400), "ns/msg")
		})
	}
}
