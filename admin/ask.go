package admin

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
)

// AskConfig bounds [Ask]. The zero value is ready to use.
type AskConfig struct {
	// Parallel is how many outboxes are asked at once. Zero means 16.
	Parallel int
	// PerDatabase is how many of those may be in one database. Zero means 4.
	PerDatabase int
	// Timeout bounds the call for each outbox, from its start. Zero means no bound but the context's.
	Timeout time.Duration
	// Unsearched, from a search just made, spares the databases that it found down a second timeout.
	Unsearched []Failure
	// Progress, if set, is called after each outbox, one call at a time.
	Progress func(done, total int64)
}

// An Answer is what one outbox said.
type Answer[T any] struct {
	Admin *Admin
	Value T
	// Err is a [*DownError] if the database did not answer, and the context's error if that ended before the outbox's turn.
	Err error
}

// A DownError says that a database did not answer, so that its outboxes were not asked. They all have the same one.
type DownError struct{ Err error }

func (e *DownError) Error() string { return e.Err.Error() }
func (e *DownError) Unwrap() error { return e.Err }

const (
	// pingTimeout is how long a database has to show that it is up, unless the caller allows less.
	pingTimeout = 15 * time.Second
	// patience is how long a slow database keeps others from its turn.
	patience = 500 * time.Millisecond
)

// Ask calls ask for each of admins, side by side within cfg's bounds, and returns the answers in the order of admins.
// An error or a panic in one hides no other. A database that is down costs one timeout however many
// outboxes it has, and gives up its turn meanwhile.
func Ask[T any](ctx context.Context, admins []*Admin, cfg AskConfig, ask func(context.Context, *Admin) (T, error)) []Answer[T] {
	cfg.Parallel, cfg.PerDatabase = cmp.Or(max(cfg.Parallel, 0), 16), cmp.Or(max(cfg.PerDatabase, 0), 4)
	answers := make([]Answer[T], len(admins))
	r := &askRound{cfg: cfg, admins: admins, slots: wait.NewSlots(cfg.Parallel)}
	r.ask = func(ctx context.Context, i int) error {
		value, err := guard.Value("asking the database", func() (T, error) { return ask(ctx, admins[i]) })
		answers[i].Value = value
		return guard.Redact(err)
	}
	r.finish = func(i int, err error) { answers[i].Admin, answers[i].Err = admins[i], err }
	r.run(ctx)
	return answers
}

// An askRound is one call of Ask. It knows outboxes by their place in admins.
type askRound struct {
	cfg    AskConfig
	admins []*Admin
	ask    func(context.Context, int) error
	finish func(int, error)

	slots   wait.Slots
	workers sync.WaitGroup
	mu      sync.Mutex
	done    int64
}

// A databaseQueue is the outboxes of one database that have yet to be asked.
type databaseQueue struct {
	places []int
	taken  atomic.Int64
	// ping is false where there is nothing to spare: the database has one outbox, and no other waits for its turn.
	ping bool
	down atomic.Pointer[DownError]
	// widen starts the other workers, once the database has answered.
	widen sync.Once
}

func (r *askRound) run(ctx context.Context) {
	var queues []*databaseQueue
	byPool := map[*sqlx.DB]*databaseQueue{}
	for i, a := range r.admins {
		if byPool[a.DB()] == nil {
			byPool[a.DB()] = new(databaseQueue)
			queues = append(queues, byPool[a.DB()])
		}
		byPool[a.DB()].places = append(byPool[a.DB()].places, i)
	}
	for _, f := range r.cfg.Unsearched {
		if f.Down && f.admin != nil && byPool[f.admin.DB()] != nil {
			byPool[f.admin.DB()].down.Store(&DownError{f.Err})
		}
	}
	for _, q := range queues {
		q.ping = len(q.places) > 1 || len(r.admins) > r.cfg.Parallel
		r.workers.Go(func() { r.work(ctx, q) })
	}
	r.workers.Wait()
}

// A turn is a worker's hold on one of the slots.
type turn struct {
	slots wait.Slots
	held  bool
}

func (t *turn) take(ctx context.Context) bool {
	t.held = t.held || t.slots.Take(ctx)
	return ctx.Err() == nil
}

func (t *turn) yield() {
	if t.held {
		t.held = false
		t.slots.Release()
	}
}

// work keeps its turn while the database is quick, so that few databases have connections open at a time.
func (r *askRound) work(ctx context.Context, q *databaseQueue) {
	t := &turn{slots: r.slots}
	defer t.yield()
	for n := q.taken.Add(1); n <= int64(len(q.places)); n = q.taken.Add(1) {
		i := q.places[n-1]
		err := r.reach(ctx, q, t, r.admins[i])
		if err == nil {
			q.widen.Do(func() {
				for range min(r.cfg.PerDatabase, len(q.places)) - 1 {
					r.workers.Go(func() { r.work(ctx, q) })
				}
			})
			start := time.Now()
			if err = r.askOne(ctx, i); time.Since(start) > patience {
				t.yield()
			}
		}
		r.record(i, err)
	}
}

// reach returns nil once it is t's turn and the database has answered.
func (r *askRound) reach(ctx context.Context, q *databaseQueue, t *turn, a *Admin) error {
	if q.ping && q.down.Load() == nil && t.take(ctx) {
		bounded, cancel := context.WithTimeout(ctx, min(cmp.Or(r.cfg.Timeout, pingTimeout), pingTimeout))
		defer cancel()
		answer := make(chan error, 1)
		go func() { answer <- a.db.Ping(bounded) }()
		var err error
		select {
		case err = <-answer:
		case <-time.After(patience):
			t.yield()
			err = <-answer
		}
		if err != nil {
			q.down.CompareAndSwap(nil, &DownError{err})
		}
	}
	if down := q.down.Load(); down != nil {
		return down
	}
	t.take(ctx)
	return ctx.Err()
}

func (r *askRound) askOne(ctx context.Context, i int) error {
	if r.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.cfg.Timeout)
		defer cancel()
	}
	return r.ask(ctx, i)
}

func (r *askRound) record(i int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finish(i, err)
	if r.done++; r.cfg.Progress != nil {
		r.cfg.Progress(r.done, int64(len(r.admins)))
	}
}
