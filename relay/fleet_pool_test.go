package relay

import (
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestPool_AnOutageFailsOneCallAndNotOneForEachConnection(t *testing.T) {
	t.Parallel()
	const size = 3
	db := testenv.DirectDB(t)
	p := newPool(&server{wait.NewSlots(serverTurns)}, size+1, &slots{connector: db.Connector, spareFor: time.Hour})
	defer p.slots.close()
	// Nested calls each have a connection of their own.
	var backends func(n int) []int
	backends = func(n int) (pids []int) {
		if n == 0 {
			return nil
		}
		testenv.Must(t, p.do(t.Context(), lightLane, func(c *connection) error {
			pids = append(backends(n-1), 0)
			return c.QueryRowContext(t.Context(), `SELECT pg_backend_pid()`).Scan(&pids[n-1])
		}))
		return pids
	}
	fails := func(stmt string) bool {
		return p.do(t.Context(), lightLane, func(c *connection) error {
			return c.QueryRowContext(t.Context(), stmt).Scan(new(int))
		}) != nil
	}

	before := backends(size)
	if !fails(`SELECT 1/0`) || !slices.Equal(backends(size), before) {
		t.Fatal("a statement's own error must leave the connections open")
	}
	for _, pid := range before {
		db.Do(`SELECT pg_terminate_backend($1, 60000)`, pid)
	}
	if !fails(`SELECT 1`) {
		t.Fatal("a call was repeated on another connection")
	}
	backends(size)
}
