package inbox

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jmoiron/sqlx"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A watch says how many more transactions of a partition are to be marked before they run.
//
// Marking every message would double the commits. But a message that kills the process is among the
// first unfinished ones after the restart, so it is enough to mark those. A mark left by another
// process makes a suspect, which runs alone; only deaths while it runs alone count against it.
type watch struct{ left atomic.Int64 }

func newWatch(transactions int) *watch {
	w := new(watch)
	w.left.Store(int64(transactions))
	return w
}

func (in *Inbox) partitionWatch() *watch { return newWatch(2*in.cfg.Workers + 16) }

// mark marks ds if j's watch says so, and notes what earlier marks tell of them.
// Duplicates and suspects do not use the watch up. claimed is whether ds are to run although they have claims.
func (in *Inbox) mark(j *job, ds []*delivery, claimed bool) (unmark func(), err error) {
	var ids []string
	if j.watch != nil && j.watch.left.Load() > 0 {
		for _, d := range ds {
			if d.setback == nil && !d.done {
				ids = append(ids, d.ID)
			}
		}
	}
	var marks []inboxstore.Mark
	if len(ids) > 0 {
		err = in.persist(j, func() (err error) {
			marks, err = askAt(j.stop, in, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Mark, error) {
				return in.store.Mark(ctx, tx, in.taker, ids, claimed)
			})
			return err
		})
	}
	if len(marks) == 0 {
		return func() {}, err
	}
	suspects := map[string]int{}
	for _, m := range marks {
		if m.Suspect {
			suspects[m.MessageID] = m.Crashes
		}
	}
	if len(suspects) == 0 {
		j.watch.left.Add(-1)
	}
	for _, d := range ds {
		var crashes int
		if crashes, d.suspect = suspects[d.ID]; crashes >= in.cfg.MaxCrashes && d.setback == nil {
			d.setback = &inboxstore.Setback{Reason: inboxstore.ReasonCrashed,
				Error: fmt.Sprintf("the process died %d times while only this message's handler was running; mend the handler, then redrive", crashes)}
		}
	}
	return func() { // if it fails, the next process runs these alone
		in.tidyAt(j.stop, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.Unmark(ctx, tx, in.taker, ids) })
	}, err
}
