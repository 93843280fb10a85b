package relay

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A slowGranter grants every heartbeat the lease, and answers the first ones after these delays.
type slowGranter struct {
	driver.Conn
	driver.Connector
	delays []time.Duration
}

func (g *slowGranter) Connect(context.Context) (driver.Conn, error) { return g, nil }
func (*slowGranter) Close() error                                   { return nil }
func (*slowGranter) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }

func (g *slowGranter) QueryContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Rows, error) {
	if len(g.delays) > 0 {
		wait.Sleep(ctx, g.delays[0])
		g.delays = g.delays[1:]
	}
	return grantedRow{}, nil
}

type grantedRow struct{}

func (grantedRow) Columns() []string { return []string{"outbox", "fit"} }
func (grantedRow) Close() error      { return nil }

func (grantedRow) Next(row []driver.Value) error {
	row[0], row[1] = "outbox", false
	return nil
}

// A lapse ends the term, and what was sent but not yet deleted is then sent again.
func TestLeaseThatIsGrantedLateIsRenewedInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := Config{Logger: slog.New(slog.DiscardHandler)}.checked()
		testenv.Must(t, err)
		db := sql.OpenDB(&slowGranter{delays: []time.Duration{cfg.Lease * 4 / 5}})
		defer db.Close()
		r := &runner{cfg: cfg}
		r.monitor.Store(newMonitor(cfg))
		k := &leaseKeeper{leaseHolder: newLeaseHolder(r, uuid.New()), db: db, schemaCheckedAt: time.Now()}
		ctx, cancel := context.WithTimeout(t.Context(), 4*cfg.Lease)
		defer cancel()
		go k.run(ctx)
		<-(<-k.acquired).ctx.Done()
		if ctx.Err() == nil {
			t.Error("the lease ran out, though the database answered at once after its first answer")
		}
		cancel()
		synctest.Wait()
	})
}
