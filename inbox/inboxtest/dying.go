package inboxtest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

var errBeforeCommit = errors.New("the process is made to fail before its commit")

// A dyingDB acts out a process that dies between a handler and its commit: it rolls back instead, and calls stop.
type dyingDB struct {
	pgtx.DB
	stop context.CancelCauseFunc
}

func (db dyingDB) Begin(ctx context.Context) (pgtx.Tx, error) {
	tx, err := db.DB.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &dyingTx{Tx: tx, stop: db.stop}, nil
}

// BeginFolded does not fold, so that every commit goes through [dyingTx.Commit].
func (db dyingDB) BeginFolded(ctx context.Context) (pgtx.Tx, error) { return db.Begin(ctx) }

type dyingTx struct {
	pgtx.Tx
	stop       context.CancelCauseFunc
	hadHandler atomic.Bool
}

func (tx *dyingTx) Lend(fn func(any) error) error {
	tx.hadHandler.Store(true)
	return tx.Tx.Lend(fn)
}

func (tx *dyingTx) Commit(ctx context.Context) error {
	if !tx.hadHandler.Load() {
		return tx.Tx.Commit(ctx)
	}
	_ = tx.Rollback()
	tx.stop(errBeforeCommit)
	return errBeforeCommit
}
