package inbox_test

import (
	"testing"
	"time"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestNoSilentExpiry_IDThatIsFoundOnlyAtARedrive(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	// Its own time is in a header that only the mended extractor reads.
	mended := inbox.Config{Extract: func(m *inbox.Message) (err error) {
		m.ID = m.Header("their_id")
		m.Time, err = time.Parse(time.RFC3339Nano, m.Header("their_time"))
		return err
	}}
	r := record("", "k", "x", "their_id", "u1", "their_time", ago(20*day))
	w.log.send(r)
	stop := w.run(w.inbox(mended, nil))
	w.drain()
	stop()
	w.age(14*day + time.Hour)
	stop = w.work(w.inbox(mended, nil))
	w.await(0, `SELECT count(*) FROM postroom.inbox`)
	stop()

	r.Timestamp = time.Now()
	w.log.send(r, r)
	stop = w.run(w.inbox(inbox.Config{}, nil))
	w.drain()
	stop()
	copies := testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE reason = 'no_id' ORDER BY id`)
	if len(copies) != 2 {
		t.Fatalf("%d dead letters lack an id, want 2", len(copies))
	}
	w.act(w.store.Redrive, copies...)
	w.work(w.inbox(mended, nil))
	w.await(0, `SELECT count(*) FROM postroom.parked WHERE state = 'retrying'`)
	w.wantEffects("u1")
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE id = $1 AND state = 'dead' AND reason = 'too_old' AND last_error LIKE '%"u1"%'`, copies[0])

	// A person who redrives it again has decided. Its id is then remembered, so the copy is a duplicate.
	w.act(w.store.Redrive, copies...)
	w.nothingParked()
	w.wantEffects("u1", "u1")
}
