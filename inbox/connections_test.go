package inbox_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
)

func TestConnectionsDoNotGrowWithPartitions(t *testing.T) {
	t.Parallel()
	const partitions, workers = 40, 2
	w := newWorld(t, partitions)
	var ids []string
	for i := range partitions * workers {
		ids = append(ids, fmt.Sprint("m", i))
		w.log.sendTo(i%partitions, record(ids[i], ids[i], ""))
	}
	var most atomic.Int64
	w.run(w.inbox(inbox.Config{Workers: workers, BreakerKeys: -1}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		stats := w.Stats()
		if n := int64(stats.OpenConnections) + stats.MaxIdleClosed; n > most.Load() {
			most.Store(n)
		}
		if m.Attempt == 1 && m.Partition%10 == 0 {
			return errBoom
		}
		return nil
	}))
	w.drain()
	w.await(len(ids), `SELECT count(*) FROM postroom.effect`)
	w.wantEffectSet(ids...)
	// On a slow machine the eight parks may stop waiting for their places.
	if got, limit := most.Load(), int64(4*workers+8+8); got > limit {
		t.Errorf("the consumer opened %d connections, want at most %d", got, limit)
	}
}
