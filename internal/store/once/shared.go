package oncestore

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A transaction costs several times what a row in it does. So the workers of an operation that want to take a row or
// to record a call while such a transaction runs all share the next. It waits for no lock, and does only the plain cases.
// Whoever it does not serve goes on alone, and so does everyone after a failure that is known to have committed nothing.

const (
	// maxShared requests fill a transaction, which then does not wait for its turn.
	maxShared = 32
	// maxSharedResult is in bytes.
	maxSharedResult = 64 << 10
	// maxTurn is how long a transaction, which may hang, keeps the next one waiting.
	maxTurn = 50 * time.Millisecond
)

// A request has a taker, an update, or an update and the taker that follows it.
type request struct {
	ctx    context.Context //nolint:containedctx // it lasts for one call
	taker  *Taker
	update *Update

	// done is closed when the rest is set. err is that of the commit.
	done   chan struct{}
	served bool
	row    *Row
	err    error
}

// A queue is one operation's waiting requests.
type queue struct {
	// turn is held by the request that runs a transaction.
	turn    chan struct{}
	mu      sync.Mutex
	waiting []*request
}

// add queues r. If that fills a transaction, it removes and returns all the requests.
func (q *queue) add(r *request) (full []*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, r); len(q.waiting) == maxShared {
		full, q.waiting = q.waiting, nil
	}
	return full
}

// withdraw reports false if a transaction has r.
func (q *queue) withdraw(r *request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, r)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// takeWith removes and returns all the requests, unless a transaction has r.
func (q *queue) takeWith(r *request) (batch []*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if slices.Contains(q.waiting, r) {
		batch, q.waiting = q.waiting, nil
	}
	return batch
}

// share has r served together with others, and reports whether it was.
func (d *DB) share(ctx context.Context, name string, r *request) bool {
	found, ok := d.queues.Load(name)
	if !ok {
		found, _ = d.queues.LoadOrStore(name, &queue{turn: make(chan struct{}, 1)})
	}
	q := found.(*queue)
	r.ctx, r.done = ctx, make(chan struct{})
	if full := q.add(r); full != nil {
		d.serve(name, full)
		return r.served
	}
	select {
	case <-r.done:
	case <-ctx.Done():
		if q.withdraw(r) {
			return false
		}
	case q.turn <- struct{}{}:
		d.serveInTurn(name, q, r)
	}
	<-r.done
	return r.served
}

// serveInTurn serves r and all who wait with it, and passes the turn on.
func (d *DB) serveInTurn(name string, q *queue, r *request) {
	pass := sync.OnceFunc(func() { <-q.turn })
	defer pass()
	defer time.AfterFunc(maxTurn, pass).Stop()
	for range 3 { // those that have just been served are about to ask again, and a timer would be too coarse
		runtime.Gosched()
	}
	if batch := q.takeWith(r); batch != nil {
		d.serve(name, batch)
	}
}

// serve runs one transaction for batch. It ends with any of their contexts, so that none has to wait beyond its own.
func (d *DB) serve(name string, batch []*request) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(batch[0].ctx), Timeout)
	defer cancel()
	for _, r := range batch {
		defer close(r.done)
		defer context.AfterFunc(r.ctx, cancel)()
	}
	tx, err := d.reserved.BeginFolded(ctx)
	if err != nil {
		return
	}
	defer func() { _ = tx.Rollback() }()
	rows, err := d.lockShared(ctx, tx, name, batch)
	if err != nil {
		return
	}
	served, changed := deal(batch, rows)
	if len(changed) > 0 {
		if d.save(ctx, tx, changed...) != nil {
			return
		}
		err = tx.Commit(ctx)
	}
	for _, r := range served {
		r.served, r.err = true, err
	}
}

// The query has no arguments, so that it travels with BEGIN.
const lockSharedSQL = `CALL postroom.operation_lock(%s,%s::pg_catalog.text[],%d,%d,%d);FETCH ALL postroom_locked`

// lockShared locks the rows of the updates, and then a due row for each taker, as far as it can.
func (s *Store) lockShared(ctx context.Context, tx pgtx.Querier, name string, batch []*request) ([]*Row, error) {
	var keys []string
	takers := 0
	for _, r := range batch {
		if r.taker != nil {
			r.taker.Begun()
			takers++
		}
		if r.update != nil && !slices.Contains(keys, r.update.Key) {
			keys = append(keys, r.update.Key)
		}
	}
	return pgtx.Collect(ctx, tx, scanRow, fmt.Sprintf(s.sql(lockSharedSQL),
		pgtx.Literal(name), pgtx.Literal(pgtx.Array(keys)), takers, lockWait.Milliseconds(), Timeout.Milliseconds()))
}

// deal gives each request its row, and returns those that it has served, and the rows to save.
func deal(batch []*request, rows []*Row) (served []*request, changed []*Row) {
	var due []*Row
	for _, r := range rows {
		if !slices.ContainsFunc(batch, func(req *request) bool { return req.update != nil && req.update.Key == r.Key }) {
			due = append(due, r)
		}
	}
	for _, req := range batch {
		if u := req.update; u != nil {
			i := slices.IndexFunc(rows, func(r *Row) bool { return r.Key == u.Key })
			if i < 0 || !rows[i].plainlyLeasedTo(u.Token) {
				continue
			}
			req.row = rows[i]
			rows = slices.Delete(rows, i, i+1)
			if save := u.Apply(req.row); len(req.row.Result) > maxSharedResult {
				continue
			} else if save {
				changed = append(changed, req.row)
			}
		}
		if t := req.taker; t != nil && len(due) > 0 {
			r := due[0]
			due = due[1:]
			if plain := t.plainlyTakes(r); plain && t.Take(r) {
				changed = append(changed, r)
			} else if !plain && req.update == nil {
				continue
			}
		}
		served = append(served, req)
	}
	return served, changed
}

// plainlyTakes reports whether t takes r with nothing more to read: no outage, late report or other row.
func (t *Taker) plainlyTakes(r *Row) bool {
	return t.Incarnation != "" && r.History.Incarnation == t.Incarnation && !r.InOutage && !r.Reports &&
		len(r.Result) <= maxSharedResult && (!r.Waiting() || t.Search(r) == TakeFirst)
}
