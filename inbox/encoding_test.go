package inbox_test

import (
	"context"
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/outbox"
)

// latin1World has a schema in an encoding that only the first release would migrate.
func latin1World(t *testing.T) *world {
	url := testenv.Postgres(t, nil).URL()
	testenv.Open(t, url, "").MustExec(`CREATE DATABASE latin TEMPLATE template0 LOCALE 'C' ENCODING 'LATIN1'`)
	db := testenv.Open(t, strings.Replace(url, "/postgres?", "/latin?", 1), testenv.Name("test"))
	script, err := migrations.SQL(migrations.Config{Schema: db.Schema}, 0)
	testenv.Must(t, err)
	db.Do("CREATE SCHEMA " + db.Schema + ";" + script[strings.Index(script, "\n-- 0001"):strings.Index(script, "\n-- 0006")])
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema, Logger: testenv.Logger(t)}))
	return worldIn(t, db, 1)
}

func TestNoStall_IDsAndTypesThatTheEncodingLacks(t *testing.T) {
	t.Parallel()
	w := latin1World(t)
	long := strings.Repeat("x", 300)
	// The first release claimed this one, under a shortened id with an ellipsis.
	w.Do(`SELECT postroom.inbox_claim_bare($1, $2, '', NULL, $3, $4, 1, NULL)`,
		consumer, topic, hex.EncodeToString([]byte(inboxstore.Name(long+"old"))), inboxstore.Digest([]byte("k"), "", []byte{}))
	ids := []string{long + "new", `5 €\`, `#utf8:5 \342\202\254\\`, "López"}
	for range 2 {
		for _, id := range ids {
			w.log.send(record(id, id, "", "ce_type", "注文", "€", "€"))
		}
		w.log.send(record(long+"old", "k", ""))
	}

	box, err := outbox.New(outbox.Config{Schema: w.Schema})
	testenv.Must(t, err)
	var applied sync.Map
	in := w.bare(inbox.Config{Retry: once, DeadLetterTopic: "dead"})
	in.Handle(inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.Attempt == 1 {
			return errBoom
		}
		if _, again := applied.Swap(m.ID, true); again || m.Type != "注文" {
			t.Errorf("%q of type %q ran again: %v", m.ID, m.Type, again)
		}
		_, err := in.Newer(ctx, tx, m.ID, 1)
		return errors.Join(err, box.Enqueue(ctx, tx, outbox.Message{Topic: "next"})) // which carries the id
	})
	if n, err := in.Import(w.ctx, long+"old", long+"imported"); n != 1 || err != nil {
		t.Fatalf("imported %d, %v", n, err)
	}
	w.log.send(record(long+"imported", "k", ""))
	w.run(in)
	w.drain()
	w.want(len(ids), `SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND reason = 'attempts'`)
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE message_id = 'López'`)
	w.want(len(ids), `SELECT count(*) FROM postroom.outbox`)
	w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked`)...)
	w.nothingParked()
	for _, id := range ids {
		if _, ok := applied.Load(inboxstore.Name(id)); !ok {
			t.Errorf("%q was not applied under its own id", id)
		}
	}
	w.await(0, `SELECT count(*) FROM postroom.inbox_running`)
	w.age(30 * 24 * time.Hour)
	w.await(0, `SELECT count(*) FROM postroom.inbox`)

	in = w.bare(inbox.Config{})
	in.Handle(inbox.Route{Topic: topic, Type: "注文"}, w.handler(nil))
	ctx, cancel := context.WithTimeout(w.ctx, testenv.Patience)
	defer cancel()
	if err := in.Work(ctx); err == nil || !strings.Contains(err.Error(), "a route without a Type") {
		t.Errorf("a route that cannot be stored gives %v", err)
	}
}
