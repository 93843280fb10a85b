package inbox

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/postroom/postroom/inbox/internal/decide"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A crashDetector finds the message that keeps killing the process.
//
// Marking every message before it runs would double the commits. But such a message is among the first unfinished
// ones after the restart, so it is enough to mark those. A mark left by another process makes a suspect, which
// runs in a transaction of its own. Each death during such a run counts against it. Only the run that would make it
// a dead letter stops the other handlers, so that it is not blamed for one of them.
// A retry whose lease was abandoned is marked too. The other process may be alive and running the message, so a suspect
// first waits for its claim to be free, and only then stops the others.
type crashDetector struct {
	store  *inboxstore.Replica
	faults *faults
	log    *slog.Logger
	limit  int
}

// A crashWatch says how many more of a job's transactions are to be marked.
type crashWatch struct{ left atomic.Int64 }

func newCrashWatch(transactions int) *crashWatch {
	w := new(crashWatch)
	w.left.Store(int64(transactions))
	return w
}

func newPartitionWatch(cfg *Config) *crashWatch { return newCrashWatch(2*cfg.Workers + 16) }

// mark marks ds if j's watch says so, and notes what earlier marks tell of them.
// Duplicates and suspects do not use the watch up. claimed is whether ds are to run although they have claims.
func (c *crashDetector) mark(j *job, ds []*delivery, claimed bool) (unmark func(), err error) {
	var ids []string
	if j.watch != nil && j.watch.left.Load() > 0 {
		for _, d := range ds {
			if d.parking == nil && !d.entry.Done {
				ids = append(ids, d.ID)
			}
		}
	}
	var marks []inboxstore.Mark
	if len(ids) > 0 {
		err = c.faults.keepTrying(j, func() (err error) {
			marks, err = c.store.Mark(j.stop, ids, claimed)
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
		if crashes, d.entry.Alone = suspects[d.ID]; d.parking == nil {
			d.parking, d.lastChance = decide.Crashed(crashes, c.limit), crashes+1 >= c.limit
		}
	}
	return func() { // if it fails, the next process runs these alone
		cleanUp(j.stop, c.log, func(ctx context.Context) error { return c.store.Unmark(ctx, ids) })
	}, nil
}
