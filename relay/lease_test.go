package relay

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A slowGranter grants every heartbeat the lease, and answers the first ones after these delays.
type slowGranter struct {
	driver.Conn
	driver.Connector
	holder uuid.UUID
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
	return grantedRow{g.holder}, nil
}

type grantedRow struct{ holder uuid.UUID }

func (grantedRow) Columns() []string { return []string{"view"} }
func (grantedRow) Close() error      { return nil }

func (r grantedRow) Next(row []driver.Value) (err error) {
	row[0], err = json.Marshal(relaystore.View{Outbox: "outbox", Holder: r.holder})
	return err
}

// A lapse ends the term, and what was sent but not yet deleted is then sent again.
func TestLeaseThatIsGrantedLateIsRenewedInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := Config{Logger: slog.New(slog.DiscardHandler)}.checked()
		testenv.Must(t, err)
		id := uuid.New()
		db := sql.OpenDB(&slowGranter{holder: id, delays: []time.Duration{cfg.Lease * 4 / 5}})
		defer db.Close()
		r := &runner{cfg: cfg}
		r.monitor.Store(newMonitor(cfg))
		k := &leaseKeeper{leaseHolder: newLeaseHolder(r, id), db: db, schemaCheckedAt: time.Now()}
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
