//go:build faults

package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestEffectOnce_PromotionOfALaggingReplica(t *testing.T) {
	for _, pooled := range []bool{false, true} {
		t.Run(fmt.Sprint("pooled=", pooled), func(t *testing.T) {
			primary := testenv.Postgres(t, nil)
			s, db := newStream(t, kafkatest.SharedSite(t), 2), withEffects(testenv.DBAt(t, primary.URL()))
			if pooled {
				pooler, err := stack.StartPgBouncer(t.Context(), primary.Addr())
				testenv.Must(t, err)
				t.Cleanup(pooler.Close)
				db = testenv.Open(t, pooler.URL(), db.Schema)
			}
			link, err := netfault.Start(primary.Addr())
			testenv.Must(t, err)
			t.Cleanup(link.Close)
			replica, err := primary.StartReplica(t.Context(), link.Addr())
			testenv.Must(t, err)
			t.Cleanup(replica.Close)

			s.consume(db, "billing")
			s.consume(db, "billing")
			s.send(100)
			s.awaitCommits(100)
			awaitRow(t, testenv.Open(t, replica.URL(), db.Schema), `effect HAVING count(*) = 100`)
			link.Close()
			s.send(100)
			s.awaitCommits(200)
			testenv.Must(t, replica.Promote(t.Context()))
			s.send(50) // these are under way
			testenv.Must(t, replica.Replace(t.Context(), primary))
			s.send(50)
			s.await(db, 0)
			s.awaitCommits(300)
			awaitRow(t, db, `history_loss`)
		})
	}
}

func TestEffectOnce_SnapshotPutBackUnderAStoppedConsumer(t *testing.T) {
	server := testenv.Postgres(t, nil)
	s, db := newStream(t, kafkatest.SharedSite(t), 2), withEffects(testenv.DBAt(t, server.URL()))
	stop := s.consume(db, "billing")
	s.send(20)
	s.awaitCommits(20)
	server.Crash()
	testenv.Must(t, server.Start(t.Context()))
	s.send(20)
	s.await(db, 0)
	if n := db.Int(`SELECT count(*) FROM postroom.history_loss`); n > 0 {
		t.Fatal("a crash was taken for a loss")
	}
	backup, err := server.Backup(t.Context())
	testenv.Must(t, err)
	s.send(20)
	s.awaitCommits(60)
	stop()

	snapshot, err := backup.Start(t.Context())
	testenv.Must(t, err)
	t.Cleanup(snapshot.Close)
	db = testenv.Open(t, snapshot.URL(), db.Schema)
	s.consume(db, "billing")
	s.await(db, 0)
	awaitRow(t, db, `history_loss WHERE evidence = 'offset_ahead'`)
}

func TestEffectOnce_ACloneMeetsItsOriginal(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	site, _ := kafkatest.FakeSite(t)
	s, db := newStream(t, site, 2), withEffects(testenv.DBAt(t, server.URL()))
	s.source.SessionTimeout = 2 * time.Second
	s.consume(db, "billing")
	s.awaitCommits(0)
	backup, err := server.Backup(t.Context())
	testenv.Must(t, err)
	recovered, err := backup.Recover(t.Context(), "")
	testenv.Must(t, err)
	t.Cleanup(recovered.Close)
	clone := testenv.Open(t, recovered.URL(), db.Schema)
	s.consume(clone, "billing")
	awaitRow(t, clone, `inbox_worker WHERE fault LIKE '%postroom adopt%'`)
	s.send(30)
	s.await(db, 0)
	s.awaitOnly(clone, nil)
	awaitRow(t, db, `incarnation`)
}
