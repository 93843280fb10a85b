package oncestore

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
)

const (
	existedAt = `least(existed_at, task_created_at, created_at)`
	historyOf = `postroom.operation_history(name, ` + existedAt + `, loss_at)`
)

// History is what the database's history meant for a row when it was read.
type History struct {
	// Incarnation is empty if the database is not adopted, or no process has checked it since a change.
	Incarnation string
	Adopted     bool
	// Undecided means that the row is from before a failover, which may yet turn out to have lost commits.
	Undecided bool
	// Unless they are zero, the row may have been called between these times, and does not say so yet.
	RestorePoint time.Time `json:"restore_point"`
	DetectedAt   time.Time `json:"detected_at"`
	// Cleared is whether a person has cleared those losses or, if there are none, the one that the row last met.
	Cleared bool
}

// Scan implements [sql.Scanner].
func (h *History) Scan(src any) error { return json.Unmarshal(fmt.Appendf(nil, "%s", src), h) }

// DoubtedByLoss reports whether the row waits, or is unknown, for no other reason than a loss.
func (r *Row) DoubtedByLoss() bool { return r.Cause == CauseHistoryLost && !r.Accepted }

// A Lease is one that the database acknowledged.
type Lease struct{ Name, Key, Token string }

// Watcher returns the process's watcher. It vouches for a failover only if the database has all that leases returns.
func (d *DB) Watcher(log *slog.Logger, leases func() []Lease) *history.Watcher {
	missing := func(ctx context.Context, tx pgtx.Querier) (bool, error) {
		for _, l := range leases() {
			var events int
			if err := tx.QueryRow(ctx, d.sql(tokenEventsSQL), l.Name, l.Key, l.Token).Scan(&events); err != nil || events == 0 {
				return err == nil, err
			}
		}
		return false, nil
	}
	return history.NewWatcher(d.reserved, history.Config{Schema: d.schema, Role: history.Worker, Name: d.who, Missing: missing, Logger: log})
}

const clearSQL = `
UPDATE postroom.history_loss SET cleared = cleared || $1::text WHERE detected_at BETWEEN $2 AND $3 AND NOT cleared && ARRAY['*', $1]`

// Clear resends an operation that only a loss puts in doubt. From then on, that loss lists no other operation of its
// name, or if everyName is set, of any name. Those that are listed already stay so.
func (s *Store) Clear(ctx context.Context, tx Tx, d Decision, everyName bool) error {
	r, err := s.restart(ctx, tx, d, state.Clear)
	if err != nil {
		return err
	}
	name := r.Name
	if everyName {
		name = "*"
	}
	_, err = s.count(ctx, tx, clearSQL, name, r.ExistedAt, r.LossAt)
	return err
}
