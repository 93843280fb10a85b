package integration_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

// A stream is a topic of numbered messages on six keys, and a group whose consumers write an effect for each.
type stream struct {
	*kafkatest.Site
	topic      string
	partitions int
	sent       int
	// headers go with each message.
	headers []kgo.RecordHeader
	source  kafkaio.SourceConfig
	// since has each message's task.Cause.Since, by its number.
	since sync.Map
}

func newStream(t *testing.T, site *kafkatest.Site, partitions int) *stream {
	t.Helper()
	return &stream{Site: site, topic: site.Topic(partitions), partitions: partitions,
		source: kafkaio.SourceConfig{Group: site.Group, RefreshInterval: 50 * time.Millisecond}}
}

func withEffects(db *testenv.Database) *testenv.Database {
	db.Do(`CREATE TABLE postroom.effect (n serial, key text NOT NULL, number integer NOT NULL)`)
	return db
}

func (s *stream) send(n int) {
	records := make([]*kgo.Record, n)
	for i := range records {
		key, number := s.sent%6, fmt.Appendf(nil, "%d", s.sent)
		records[i] = &kgo.Record{Topic: s.topic, Partition: int32(key % s.partitions), Key: fmt.Append(nil, key), Value: number,
			Headers: append([]kgo.RecordHeader{{Key: "message_id", Value: number}}, s.headers...)}
		s.sent++
	}
	s.Send(s.Witness, records...)
}

func (s *stream) inbox(db *testenv.Database, name string) *inbox.Inbox {
	in, err := inbox.New(db.DB, name, inbox.Config{Schema: db.Schema, PollInterval: 20 * time.Millisecond, Workers: 2, Logger: testenv.Logger(s.T)})
	testenv.Must(s.T, err)
	in.Handle(inbox.Route{Topic: s.topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		s.since.Store(m.ID, task.CauseOf(ctx).Since)
		_, err := tx.ExecContext(ctx, db.SQL(`INSERT INTO postroom.effect (key, number) VALUES ($1, $2)`), string(m.Key), m.ID)
		return err
	})
	return in
}

func (s *stream) consume(db *testenv.Database, name string) (stop func()) {
	in, source := s.inbox(db, name), s.Client.Source(s.source)
	return testenv.Go(s.T, func(ctx context.Context) error { return in.Run(ctx, source) })
}

// await waits for the effects of the messages from first on, and requires each once and in its key's order.
func (s *stream) await(db *testenv.Database, first int) {
	s.T.Helper()
	var want []int
	for n := first; n < s.sent; n++ {
		want = append(want, n)
	}
	s.awaitOnly(db, want)
}

func (s *stream) awaitOnly(db *testenv.Database, want []int) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprint(len(want), " effects"), func() bool {
		var n int
		return db.Get(&n, db.SQL(`SELECT count(*) FROM postroom.effect`)) == nil && n >= len(want)
	})
	if got := testenv.All[int](db, `SELECT number FROM postroom.effect ORDER BY number`); !slices.Equal(got, want) {
		s.T.Fatalf("the effects are %v, want %v", got, want)
	}
	if n := db.Int(`SELECT count(*) FROM postroom.effect a JOIN postroom.effect b ON a.key = b.key AND a.n < b.n AND a.number > b.number`); n > 0 {
		s.T.Fatalf("%d pairs of effects are out of order", n)
	}
}

// awaitCommits waits until the group's offsets add up to n.
func (s *stream) awaitCommits(n int64) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprint(n, " offsets to be committed"), func() bool {
		var sum int64
		for p := range s.partitions {
			sum += s.OffsetOf(s.topic, p)
		}
		return sum == n
	})
}

// awaitEnds waits until a topic's end offsets show a change. The controller answers before the brokers have applied it.
func awaitEnds(site *kafkatest.Site, topic string, changed func(map[int32]kadm.ListedOffset) bool) {
	site.T.Helper()
	testenv.Eventually(site.T, "the brokers know of the change to "+topic, func() bool {
		site.Witness.PurgeTopicsFromClient(topic)
		ends, err := kadm.NewClient(site.Witness).ListEndOffsets(site.T.Context(), topic)
		return err == nil && ends.Error() == nil && changed(ends[topic])
	})
}

func awaitRow(t *testing.T, db *testenv.Database, rows string) {
	t.Helper()
	testenv.Eventually(t, "a row in "+rows, func() bool {
		var found bool
		return db.Get(&found, db.SQL(`SELECT EXISTS (SELECT FROM postroom.`+rows+`)`)) == nil && found
	})
}

func adopt(t *testing.T, db *testenv.Database, as admin.As) {
	t.Helper()
	_, err := newAdmin(t, db).Adopt(t.Context(), admin.Adoption{As: as}, admin.Intent{Why: "a test"})
	testenv.Must(t, err)
}

func TestEffectOnce_RestoreUnderARunningConsumer(t *testing.T) {
	t.Parallel()
	s, db := newStream(t, kafkatest.SharedSite(t), 2), withEffects(testenv.OwnDB(t))
	s.consume(db, "billing")
	s.send(100)
	s.awaitCommits(100)
	dump := db.Dump()

	deadline := time.Now().Add(1500 * time.Millisecond)
	s.headers = []kgo.RecordHeader{{Key: "ce_deadline", Value: []byte(deadline.UTC().Format(time.RFC3339Nano))}}
	s.send(1)
	s.headers = nil
	s.send(99)
	s.awaitCommits(200)
	dump.RestoreInPlace()
	s.send(100)
	awaitRow(t, db, `inbox_worker WHERE fault LIKE '%postroom adopt%' AND partitions = '[]' AND now() > '`+deadline.UTC().Format(time.RFC3339Nano)+`'`)
	if n := db.Int(`SELECT count(*) FROM postroom.effect`); n != 100 {
		t.Fatalf("%d effects before the adoption, want the backup's 100", n)
	}
	db.Do(`UPDATE postroom.inbox SET kept_from = now() - interval '1 year'`)

	adopt(t, db, admin.AsRestored)
	s.await(db, 0)
	s.send(1)
	s.await(db, 0)
	detected := testenv.One[time.Time](db, `SELECT detected_at FROM postroom.history_loss`)
	for id, wantOld := range map[string]bool{"150": true, "299": true, "300": false} {
		if since, _ := s.since.Load(id); since.(time.Time).Before(detected) != wantOld {
			t.Errorf("message %s is known to have existed at %v, and the loss was detected at %v", id, since, detected)
		}
	}
	if n := db.Int(`SELECT sum((detail ->> 'from')::int - (detail ->> 'to')::int) FROM postroom.audit WHERE action = 'reposition'`); n != 100 {
		t.Errorf("the audit log has the consumer go back %d offsets, want 100", n)
	}
	if n := db.Int(`SELECT count(*) FROM postroom.inbox`); n != 301 {
		t.Errorf("%d claims are left of 301, so some were purged during the recovery", n)
	}
}

func TestEffectOnce_RestoreOfABackupWithoutPositions(t *testing.T) {
	t.Parallel()
	s, db := newStream(t, kafkatest.SharedSite(t), 1), withEffects(testenv.OwnDB(t))
	s.source.StartAtLatest = true
	s.send(10) // from before the consumer's time
	time.Sleep(2 * time.Millisecond)
	s.send(20)
	s.asPreviousRelease(db, 10, 20)
	dump := db.Dump()
	s.asPreviousRelease(db, 20, 30)
	stop := s.consume(db, "billing")
	s.send(10)
	s.await(db, 10)
	stop()

	restored := dump.Restore()
	adopt(t, restored, admin.AsRestored)
	s.consume(restored, "billing")
	s.await(restored, 10)
}

// asPreviousRelease applies offsets of partition 0 and commits them, with neither a position nor a mark.
func (s *stream) asPreviousRelease(db *testenv.Database, from, to int) {
	in := s.inbox(db, "billing")
	defer testenv.Go(s.T, in.Work)()
	for _, r := range testenv.Read(s.T, s.Brokers, s.topic, func(rs []*kgo.Record) bool { return len(rs) >= to })[from:to] {
		testenv.Must(s.T, in.Process(s.T.Context(), inbox.Record{Topic: s.topic, Offset: r.Offset, Key: r.Key, Payload: r.Value,
			Headers: []inbox.Header{{Name: "message_id", Value: r.Value}}, Timestamp: r.Timestamp}))
	}
	s.SetOffset(s.Group, s.topic, 0, int64(to))
}

func TestEffectOnce_OffsetsThatOthersSet(t *testing.T) {
	t.Parallel()
	s, db := newStream(t, kafkatest.SharedSite(t), 1), withEffects(testenv.DB(t))
	run := func(want ...int) {
		t.Helper()
		defer s.consume(db, "billing")()
		s.awaitCommits(int64(s.sent))
		s.awaitOnly(db, want)
	}
	s.send(2)
	run(0, 1)
	s.send(3)
	s.SetOffset(s.Group, s.topic, 0, 4) // as past a damaged batch
	run(0, 1, 4)
	s.SetOffset(s.Group, s.topic, 0, 2)
	db.Do(`DELETE FROM postroom.effect WHERE number = 4`) // its claim stays
	run(0, 1, 2, 3)

	// Kafka forgets an idle group, and the settings must not choose a start again.
	s.source.StartAtLatest = true
	var offsets kadm.TopicsSet
	offsets.Add(s.topic, 0)
	_, err := s.Admin.DeleteOffsets(t.Context(), s.Group, offsets)
	testenv.Must(t, err)
	s.send(1)
	run(0, 1, 2, 3, 5)
	if n := db.Int(`SELECT count(*) FROM postroom.history_loss`); n > 0 {
		t.Error("a reset was taken for a loss")
	}
}

func TestEffectOnce_TopicMadeAnewUnderARunningConsumer(t *testing.T) {
	t.Parallel()
	s, db := newStream(t, kafkatest.SharedSite(t), 1), withEffects(testenv.DB(t))
	s.source.StartAtLatest = true
	s.consume(db, "billing")
	s.awaitCommits(0)
	s.send(10)
	s.await(db, 0)
	_, err := s.Admin.DeleteTopic(t.Context(), s.topic)
	testenv.Must(t, err)
	s.Witness.PurgeTopicsFromClient(s.topic)
	s.Witness = s.Producer()
	testenv.CreateTopic(t, s.Witness, s.topic, 1, nil)
	awaitEnds(s.Site, s.topic, func(ends map[int32]kadm.ListedOffset) bool { return len(ends) == 1 && ends[0].Offset == 0 })
	s.Witness.PurgeTopicsFromClient(s.topic)
	s.send(30)
	s.await(db, 0)
	s.awaitCommits(30)
}

func TestEffectOnce_LostTailAfterStartFromGroup(t *testing.T) {
	t.Parallel()
	disk, older := t.TempDir(), t.TempDir()
	site, cluster := kafkatest.FakeSite(t, kfake.DataDir(disk))
	s, db := newStream(t, site, 1), withEffects(testenv.DB(t))
	restartOn := func(dir string) {
		s.Site, cluster = kafkatest.FakeSite(t, kfake.DataDir(dir))
		s.Group = s.source.Group
	}
	s.send(20)
	s.source.StartFromGroup = "old"
	s.SetOffset("old", s.topic, 0, 20)
	s.send(5)
	cluster.Close()
	testenv.Must(t, os.CopyFS(older, os.DirFS(disk)))

	restartOn(disk)
	stop := s.consume(db, "billing")
	s.send(15)
	s.awaitCommits(40)
	stop()
	cluster.Close()

	restartOn(older)
	s.send(5)
	s.consume(db, "billing")
	s.await(db, 20)
	s.awaitCommits(30)
}

func TestEffectOnce_StrangersInTheGroup(t *testing.T) {
	t.Parallel()
	for name, stranger := range map[string]func(*testing.T, *testenv.Database) (*testenv.Database, string){
		"a copy": func(t *testing.T, db *testenv.Database) (*testenv.Database, string) {
			staging := db.Dump().Restore()
			adopt(t, staging, admin.AsCopy)
			return staging, "billing"
		},
		"another consumer": func(t *testing.T, _ *testenv.Database) (*testenv.Database, string) {
			return withEffects(testenv.DB(t)), "mail"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site, cluster := kafkatest.FakeSite(t)
			s, db := newStream(t, site, 2), withEffects(testenv.OwnDB(t))
			// A rival is reported after a SessionTimeout. The broker goes by a longer one, or a stall would leave the stranger alone.
			s.source.SessionTimeout = time.Second
			cluster.ControlKey(kmsg.JoinGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				req.(*kmsg.JoinGroupRequest).SessionTimeoutMillis = 10_000
				return nil, nil, false
			})
			stop := s.consume(db, "billing")
			s.awaitCommits(0)
			other, consumer := stranger(t, db)
			s.consume(other, consumer)
			for _, side := range []*testenv.Database{db, other} {
				awaitRow(t, side, `inbox_worker WHERE fault LIKE '%group%' AND seen_at > now() - interval '1 second'`)
			}
			s.send(30)
			s.awaitCommits(30)
			s.await(db, 0)
			s.awaitOnly(other, nil)

			// During a deploy the stranger is alone. It takes nothing away, and leaves the group's offsets alone.
			stop()
			s.send(30)
			s.await(other, 0)
			awaitRow(t, other, `inbox_position HAVING sum(next_offset) = 60`)
			s.awaitCommits(30)
			s.consume(db, "billing")
			s.await(db, 0)
		})
	}
}

func TestNoSilence_OwnLoopsWaitForAdoption(t *testing.T) {
	t.Parallel()
	s, original := &stream{Site: &kafkatest.Site{T: t}, topic: "orders"}, withEffects(testenv.OwnDB(t))
	record := inbox.Record{Topic: s.topic, Key: []byte("k"), Headers: []inbox.Header{{Name: "message_id", Value: []byte("0")}}}
	testenv.Go(t, s.inbox(original, "billing").Work)
	awaitRow(t, original, `incarnation`)
	db := original.Dump().Restore()
	in := s.inbox(db, "billing")
	testenv.Go(t, in.Work)
	processed := make(chan error, 1)
	go func() { processed <- in.Process(t.Context(), record) }()

	awaitRow(t, db, `inbox_worker WHERE fault LIKE '%postroom adopt%'`)
	var claimErr error
	db.InTx(func(tx *sqlx.Tx) error {
		_, claimErr = in.Claim(t.Context(), tx, record)
		return nil
	})
	for _, err := range []error{claimErr, in.Deliver(t.Context(), outbox.Message{Topic: s.topic, ID: "1"})} {
		if err == nil || !strings.Contains(err.Error(), "postroom adopt") {
			t.Errorf("got %v, want an error that names the next step", err)
		}
	}
	s.awaitOnly(db, nil)
	adopt(t, db, admin.AsRestored)
	testenv.Must(t, testenv.Receive(t, "Process to return", processed))
	s.awaitOnly(db, []int{0})
	status, err := newAdmin(t, db).Status(t.Context())
	testenv.Must(t, err)
	if !slices.ContainsFunc(status.Problems, func(f admin.Finding) bool { return f.Check == "own_offsets" && f.Name == "billing" }) {
		t.Errorf("nothing tells the consumer to set its offsets back: %+v", status.Problems)
	}
}
