package kafkaio_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/retry"
)

// The hanging handler's topic comes first, and the hot key's messages are more than the buffer holds.
func TestNoStall_BesideATopicThatHangsAndBehindAHotKey(t *testing.T) {
	t.Parallel()
	s, db := kafkatest.SharedSite(t), testenv.DB(t)
	hanging, busy := s.Topic(1), s.Topic(1)
	send := func(topic, name string, n, keys int) {
		var records []*kgo.Record
		for i := range n {
			records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, name, i%keys), Value: make([]byte, 20_000),
				Headers: []kgo.RecordHeader{{Key: "message_id", Value: fmt.Append(nil, name, i)}}})
		}
		for batch := range slices.Chunk(records, 5) { // one batch of them all would fill the buffer, and be in the way
			s.Send(s.Witness, batch...)
		}
	}
	in, err := inbox.New(db.DB, busy, inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t), Timeout: time.Hour,
		MaxBufferedBytes: 1 << 20, DrainTimeout: time.Millisecond})
	testenv.Must(t, err)
	var hung, applied atomic.Int64
	in.Handle(inbox.Route{Topic: hanging}, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
		hung.Add(1)
		<-ctx.Done()
		return ctx.Err()
	})
	in.Handle(inbox.Route{Topic: busy}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if string(m.Key) == "hot0" {
			time.Sleep(500 * time.Millisecond)
		} else {
			applied.Add(1)
		}
		return nil
	})
	source := s.Client.Source(kafkaio.SourceConfig{})
	testenv.Go(t, func(ctx context.Context) error { return in.Run(ctx, source) })
	send(busy, "first", 1, 1)
	testenv.Eventually(t, "the busy topic to have its share", func() bool { return applied.Load() == 1 })
	send(hanging, "hangs", 100, 100)
	testenv.Eventually(t, "every worker to hang", func() bool { return hung.Load() >= 8 })
	send(busy, "hot", 300, 1)
	send(busy, "good", 20, 20)
	testenv.Eventually(t, "the healthy keys", func() bool { return applied.Load() == 21 })
	if n := db.Int(`SELECT count(*) FROM postroom.parked WHERE topic = $1`, hanging); n > 0 {
		t.Errorf("%d messages were parked that were in nobody's way", n)
	}
}

func TestEffectOnce_ProcessAroundAPlainReader(t *testing.T) {
	t.Parallel()
	s, db := kafkatest.SharedSite(t), testenv.DB(t)
	topic := s.Topic(1)
	for _, id := range []string{"a", "b", "a", "b", "c"} {
		s.Send(s.Witness, &kgo.Record{Topic: topic, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "message_id", Value: []byte(id)}}})
	}
	db.Do(`CREATE TABLE postroom.effect (n serial, id text)`)
	in, err := inbox.New(db.DB, "billing", inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t), Retry: retry.Policy{BaseWait: 50 * time.Millisecond}})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.ID == "b" && m.Attempt == 1 {
			return errors.New("not yet")
		}
		_, err := tx.ExecContext(ctx, db.SQL(`INSERT INTO postroom.effect (id) VALUES ($1)`), m.ID)
		return err
	})
	reader := plainReader(s, topic)
	testenv.Go(t, in.Work)
	testenv.Go(t, func(ctx context.Context) error {
		if err := readLoop(ctx, reader, in); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
	testenv.Eventually(t, "the last effect", func() bool { return db.Int(`SELECT count(*) FROM postroom.effect WHERE id = 'c'`) > 0 })
	if got := testenv.All[string](db, `SELECT id FROM postroom.effect ORDER BY n`); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("the effects are %v", got)
	}
}
