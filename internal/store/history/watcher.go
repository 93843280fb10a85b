package history

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history/rules"
)

// Every is how often a running process calls [Watcher.Check].
const Every = 2 * time.Second

// CopyVariable is the environment variable that names a database which processes adopt as a copy by themselves.
// It is not in the database, where a dump or a clone would carry it along.
const CopyVariable = "POSTROOM_ADOPT_AS_COPY"

// timeout bounds each transaction.
const timeout = 15 * time.Second

// The roles of a process.
const (
	Relay    = rules.Relay
	Consumer = rules.Consumer
	Worker   = rules.Worker
)

// Config describes a process.
type Config struct {
	Schema pgschema.Name
	Role   rules.Role
	// Name is, for a worker, its instance in postroom.operation_worker.
	Name string
	// Missing, if set, reports whether the database lacks a write that it acknowledged to the process, such as a lease.
	// It is asked once the incarnation has changed, before the process vouches.
	Missing func(context.Context, pgtx.Querier) (bool, error)
	// Logger, if set, hears of losses.
	Logger *slog.Logger
}

// A Watcher is one process's view of the history. It remembers the process's last write, with which it vouches for
// a failover or proves a loss, so it must live as long as the process. It is safe for concurrent use, and starts nothing.
type Watcher struct {
	db       pgtx.DB
	cfg      Config
	copyName string
	state    atomic.Pointer[State]

	turn    chan struct{} // a lock on the fields below, held during a transaction
	memory  rules.Memory
	expired time.Time
}

// NewWatcher returns a Watcher that has not checked yet.
func NewWatcher(db pgtx.DB, cfg Config) *Watcher {
	w := &Watcher{db: db, cfg: cfg, copyName: os.Getenv(CopyVariable), turn: make(chan struct{}, 1), memory: rules.Memory{Process: uuid.NewString()}}
	w.state.Store(&State{})
	return w
}

// State returns what the last successful check found. Before the first, its Incarnation is empty.
func (w *Watcher) State() State { return *w.state.Load() }

// Check looks at the database and writes the process's pulse. Call it before working, after a [Changed] error, and
// [Every] so often. An unadopted database is no error here: see [State.Err].
func (w *Watcher) Check(ctx context.Context) (State, error) { return w.check(ctx, nil) }

// RecordLoss durably records that commits were lost, unless the incarnation has its loss already. Unless it is zero,
// before is a time that the restore point is not after. The evidence can also show that the database is a clone.
func (w *Watcher) RecordLoss(ctx context.Context, evidence state.Evidence, before time.Time) (State, error) {
	return w.check(ctx, func(d *rules.Database) { d.Lose(evidence, before) })
}

// MarkClone stops every process of the database until a person adopts it.
// It does nothing if the incarnation in which the rival was seen has ended.
func (w *Watcher) MarkClone(ctx context.Context, incarnation string) (State, error) {
	return w.check(ctx, func(d *rules.Database) {
		if d.Incarnation == incarnation {
			d.MarkClone()
		}
	})
}

func (w *Watcher) check(ctx context.Context, then func(*rules.Database)) (State, error) {
	if err := w.lock(ctx); err != nil {
		return State{}, err
	}
	defer w.unlock()
	var found State
	memory := w.memory
	err := w.transact(ctx, func(ctx context.Context, s store) (err error) {
		if found, err = w.look(ctx, s, then); err != nil || found.Unadopted != "" {
			return err
		}
		memory.SchemaID, memory.Incarnation = found.SchemaID, found.Incarnation
		if memory.SeenAt, err = w.beat(ctx, s, found.Incarnation, false); err != nil || time.Since(w.expired) < rules.KeepPulses {
			return err
		}
		w.expired = time.Now()
		return s.exec(ctx, expireSQL, rules.KeepPulses.Seconds())
	})
	if err != nil {
		return State{}, err
	}
	w.memory = memory
	w.report(*w.state.Swap(&found), found)
	return found, nil
}

// look locks the history only if there is something to decide.
func (w *Watcher) look(ctx context.Context, s store, then func(*rules.Database)) (State, error) {
	if then == nil && w.State().Incarnation != "" {
		if d, err := s.read(ctx); err != nil || d.Incarnation == w.memory.Incarnation && !d.Undecided() {
			return d.state(s.schema, ""), err
		}
	}
	if err := w.adoptUnattended(ctx, s); err != nil {
		return State{}, err
	}
	var why state.Unadopted
	d, err := s.change(ctx, w.memory.Process, func(d *snapshot) (err error) {
		memory := w.memory
		if w.cfg.Missing != nil && memory.Incarnation != "" && memory.Incarnation != d.Incarnation {
			if memory.WorkMissing, err = w.cfg.Missing(ctx, s.tx); err != nil {
				return err
			}
		}
		if why = d.Check(memory, uuid.NewString()); why == "" && then != nil {
			then(&d.Database)
		}
		if d.Clone {
			why = state.Clone
		}
		return nil
	})
	return d.state(s.schema, why), err
}

// adoptUnattended adopts the database as a copy if [CopyVariable] names it, and it waits or is new to that name.
// A renamed snapshot does not wait, and nor does a dump from before locations were recorded.
func (w *Watcher) adoptUnattended(ctx context.Context, s store) error {
	if w.copyName == "" {
		return nil
	}
	if err := s.exec(ctx, lockSQL); err != nil {
		return err
	}
	d, err := s.readAll(ctx, w.memory.Process)
	if err != nil || d.name != w.copyName || d.Unadopted(w.memory) == "" && d.lastName == d.name {
		return err
	}
	_, err = Adopt(ctx, s.tx, s.schema, Adoption{As: state.AsCopy, Force: true, Why: CopyVariable + " names this database"})
	if err == nil && w.cfg.Logger != nil {
		w.cfg.Logger.Warn("adopting the database as a copy, and setting the original's pending work aside", "setting", CopyVariable)
	}
	return err
}

// NoteKafka records the cluster that the relay publishes to. It fails if the incarnation has ended.
func (w *Watcher) NoteKafka(ctx context.Context, incarnation, cluster string) error {
	return w.transact(ctx, func(ctx context.Context, s store) error { return s.exec(ctx, noteKafkaSQL, incarnation, cluster) })
}

func (w *Watcher) report(old, found State) {
	for _, l := range found.Losses {
		if w.cfg.Logger != nil && l.ID == found.Incarnation && !slices.ContainsFunc(old.Losses, func(o Loss) bool { return o.ID == l.ID }) {
			w.cfg.Logger.Warn("the database may have lost commits; consumers read again what is missing, and operations from before are checked before they are called",
				"evidence", l.Evidence.Text(), "restore_point", l.RestorePoint, "detected_at", l.DetectedAt)
		}
	}
}

// Leave records a clean stop, so that no failover waits for this process.
func (w *Watcher) Leave(ctx context.Context) error {
	if err := w.lock(ctx); err != nil {
		return err
	}
	defer w.unlock()
	if w.State().Incarnation == "" {
		return nil
	}
	return w.transact(ctx, func(ctx context.Context, s store) error {
		_, err := w.beat(ctx, s, w.memory.Incarnation, true)
		return err
	})
}

func (w *Watcher) beat(ctx context.Context, s store, incarnation string, stopped bool) (at time.Time, err error) {
	err = s.tx.QueryRow(ctx, s.schema.SQL(beatSQL), w.memory.Process, string(w.cfg.Role), w.cfg.Name, stopped, incarnation).Scan(instant{&at})
	return at, err
}

// transact is durable, or else a crash would look like a loss.
func (w *Watcher) transact(ctx context.Context, fn func(context.Context, store) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return pgtx.Transact(ctx, w.db, func(tx pgtx.Tx) error {
		if err := (pgtx.Settings{Idle: 5 * time.Second, Durable: true, Also: "SET LOCAL jit = off"}).Apply(ctx, tx); err != nil {
			return err
		}
		return fn(ctx, store{tx, w.cfg.Schema})
	})
}

func (w *Watcher) lock(ctx context.Context) error {
	select {
	case w.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *Watcher) unlock() { <-w.turn }
