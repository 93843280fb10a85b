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
// to record a call while such transactions run all share the next. It waits for no lock, and does only the plain cases.
// Whoever it does not serve goes on alone, and so does everyone after a failure that is known to have committed nothing.

const (
	// sharedAtOnce transactions run for an operation, so that the server and the process work side by side.
	sharedAtOnce = 2
	maxShared    = 32
	// maxSharedResult is in bytes.
	maxSharedResult = 64 << 10
	// maxShareWait is how long a request waits for the transactions before it, which may hang.
	maxShareWait = 50 * time.Millisecond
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
	// turn is held by each request that runs a transaction.
	turn    chan struct{}
	mu      sync.Mutex
	waiting []*request
}

func (q *queue) add(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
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

// next removes the oldest requests.
func (q *queue) next(most int) []*request {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := slices.Clone(q.waiting[:min(len(q.waiting), most)])
	q.waiting = slices.Delete(q.waiting, 0, len(batch))
	return batch
}

// share has r served together with others, and reports whether it was.
func (d *DB) share(ctx context.Context, name string, r *request) bool {
	found, ok := d.queues.Load(name)
	if !ok {
		found, _ = d.queues.LoadOrStore(name, &queue{turn: make(chan struct{}, sharedAtOnce)})
	}
	q := found.(*queue)
	r.ctx, r.done = ctx, make(chan struct{})
	q.add(r)
	patience, cancel := context.WithTimeout(ctx, maxShareWait)
	defer cancel()
	select {
	case <-r.done:
	case <-patience.Done():
		if q.withdraw(r) {
			return false
		}
	case q.turn <- struct{}{}:
		for range 3 { // those that have just been served are about to ask again, and a timer would be too coarse
			runtime.Gosched()
		}
		if q.withdraw(r) {
			d.serve(name, append(q.next(maxShared-1), r))
		}
		<-q.turn
	}
	<-r.done
	return r.served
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

// The query has no arguments, so that it travels with BEGIN. Times and bytes then come as text, whose form must be known.
const lockSharedSQL = `SET LOCAL lock_timeout = %d;SET LOCAL idle_in_transaction_session_timeout = %d;` +
	`SET LOCAL DateStyle = ISO;SET LOCAL bytea_output = hex;` + selectColumns + `FROM postroom.operation_lock(%s, %s::pg_catalog.text[], %d)`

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
		lockWait.Milliseconds(), Timeout.Milliseconds(), pgtx.Literal(name), pgtx.Literal(pgtx.Array(keys)), takers))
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
