package kafkaio_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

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
