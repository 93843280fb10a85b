package pgtx_test

import (
	"context"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestNoStall_StepCutOffBeforeItsCommitFreesItsLocks(t *testing.T) {
	db := testenv.DB(t)
	db.Do(`CREATE TABLE postroom.counter AS SELECT 0 AS n`)
	cut, proxy := db.Proxied()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	err := pgtx.Step(ctx, cut, time.Second, func(tx *sqlx.Tx) error {
		tx.MustExec(db.SQL(`UPDATE postroom.counter SET n = 100`))
		proxy.Mute()
		giveUp()
		return nil
	})
	if err == nil {
		t.Fatal("a commit that never arrived succeeded")
	}
	if n := db.Int(`SET LOCAL lock_timeout = '30s'; UPDATE postroom.counter SET n = n + 1 RETURNING n`); n != 1 {
		t.Errorf("the counter is %d, want 1", n)
	}
}
