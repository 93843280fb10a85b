package relay_test

import (
	"testing"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestACopyPublishesOnlyToAnotherCluster(t *testing.T) {
	w := worldOf(t, testenv.OwnDB(t), testenv.Brokers(t))
	topic := w.topic(1)
	original := w.start()
	w.until(1, `history WHERE kafka_cluster <> ''`)
	original.stop()
	w.enqueue(msg(topic, "k", 0))

	w.Database = w.Dump().Restore()
	holder := uuid.NewString()
	_, err := w.Exec(w.SQL(`UPDATE postroom.relay_lease SET holder = '` + holder + `', expires_at = 'infinity';
		SELECT postroom.relay_begin('` + holder + `', gen_random_uuid())`))
	if sqlstate.Of(err) != "PR003" {
		t.Errorf("the previous release's term began with %v", err)
	}
	for _, r := range []*running{w.start(), w.start()} { // one of them stands by
		testenv.Eventually(t, "/readyz gives the command", r.failsWith("postroom adopt --schema "+w.Schema))
	}
	w.until(1, `outbox`)
	w.Do(`UPDATE postroom.history SET kafka_cluster = 'another'`)
	w.expect(topic, 1)
}

func TestACloneStopsItsRunningRelay(t *testing.T) {
	w := newWorld(t)
	topic := w.topic(1)
	r := w.start()
	w.enqueue(msg(topic, "k", 0))
	w.untilEmpty()
	w.Do(`UPDATE postroom.history SET clone = true; DELETE FROM postroom.history_token`)
	w.enqueue(msg(topic, "k", 1))
	testenv.Eventually(t, "the relay stops", r.failsWith("same schema id"))
	w.until(1, `outbox`)
}
