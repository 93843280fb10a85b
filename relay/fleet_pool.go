package relay

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// A lane is a kind of call. Each may use only some of the connections that the one before it may, so it cannot keep that one waiting.
type lane int

const (
	// tickLane has one caller, and so always has room.
	tickLane lane = iota
	// lightLane is for outboxes that keep up.
	lightLane
	// heavyLane is for backlogs, terms that begin and outboxes whose calls are slow.
	heavyLane
	// lockedLane is for calls that have met a lock.
	lockedLane
)

// A pool lends one database's connections, for one call each.
type pool struct {
	server *server
	slots  *slots
	// lanes has the room of each lane after the first.
	lanes [lockedLane + 1]wait.Slots
	// inLine lets one call at a time wait for the server, so its databases take turns, and each needs few connections.
	inLine wait.Slots
}

func newPool(s *server, size int, slots *slots) *pool {
	p, light := &pool{server: s, slots: slots, inLine: wait.NewSlots(1)}, size-1
	p.lanes[lightLane], p.lanes[heavyLane], p.lanes[lockedLane] = wait.NewSlots(light), wait.NewSlots(light-max(light/3, 1)), wait.NewSlots(1)
	return p
}

// take waits for a slot, first come first served within a lane.
func (p *pool) take(ctx context.Context, l lane) (taken *slot, giveBack func(), err error) {
	leave := func(from lane) {
		for ; from <= l; from++ {
			p.lanes[from].Release()
		}
	}
	for next := l; next > tickLane; next-- {
		if !p.lanes[next].Take(ctx) {
			leave(next + 1)
			return nil, nil, ctx.Err()
		}
	}
	endTurn := func() {}
	if l == heavyLane {
		if endTurn, err = p.serverTurn(ctx); err != nil {
			leave(lightLane)
			return nil, nil, err
		}
	}
	taken = p.slots.take(l)
	return taken, sync.OnceFunc(func() {
		p.slots.giveBack(taken)
		endTurn()
		leave(lightLane)
	}), nil
}

func (p *pool) serverTurn(ctx context.Context) (end func(), err error) {
	if !p.inLine.Take(ctx) {
		return nil, ctx.Err()
	}
	defer p.inLine.Release()
	return p.server.take(ctx)
}

// crowdedFor is how long a call waits for one of the pool's open connections, if the server allows no more.
const crowdedFor = 2 * time.Second

// do runs call once. It has a connection, and not a pool of database/sql, which would repeat a statement after an error.
func (p *pool) do(ctx context.Context, l lane, call func(*connection) error) error {
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for start := time.Now(); ; {
		err := p.try(ctx, l, call)
		if !relaystore.Crowded(err) || time.Since(start) > crowdedFor || !backoff.Sleep(ctx) {
			return err
		}
	}
}

func (p *pool) try(ctx context.Context, l lane, call func(*connection) error) (err error) {
	slot, giveBack, err := p.take(ctx, l)
	if err != nil {
		return err
	}
	defer giveBack()
	conn, err := slot.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() {
		// If the server or its pooler has gone, each idle connection would fail one more call, and so end one more term.
		if _ = conn.Close(); err != nil && ctx.Err() == nil && slot.db.Stats().OpenConnections == 0 {
			p.slots.closeIdle()
		}
	}()
	slot.Conn = conn
	return call(&slot.connection)
}

// transactions is a pool as the history and the counts use it.
type transactions struct{ pool *pool }

// transactionLockWait allows for another process's transaction in the same rows.
const transactionLockWait = 250 * time.Millisecond

func (t transactions) BeginAt(ctx context.Context, level sql.IsolationLevel) (pgtx.Tx, error) {
	slot, giveBack, err := t.pool.take(ctx, heavyLane)
	if err != nil {
		return nil, err
	}
	tx, err := pgtx.FromSQL(slot.db).BeginAt(ctx, level)
	if err != nil {
		giveBack()
		return nil, err
	}
	lent := lentTx{tx, giveBack}
	if err := (pgtx.Settings{Idle: 5 * time.Second, LockWait: transactionLockWait}).Apply(ctx, tx); err != nil {
		_ = lent.Rollback()
		return nil, fmt.Errorf("%s: %w", t.pool.slots.connector, err)
	}
	return lent, nil
}

func (t transactions) Begin(ctx context.Context) (pgtx.Tx, error) {
	return t.BeginAt(ctx, sql.LevelReadCommitted)
}
func (t transactions) BeginFolded(ctx context.Context) (pgtx.Tx, error) { return t.Begin(ctx) }
func (transactions) Stats() sql.DBStats                                 { return sql.DBStats{} }
func (transactions) Driver() pgtx.Driver                                { return pgtx.Driver{} }

// DropReadOnly has nothing to do, since package pgio replaces such connections.
func (transactions) DropReadOnly(context.Context, error) {}

type lentTx struct {
	pgtx.Tx
	giveBack func()
}

// Rollback also follows a commit, as in [pgtx.Transact].
func (t lentTx) Rollback() error {
	defer t.giveBack()
	return t.Tx.Rollback()
}
