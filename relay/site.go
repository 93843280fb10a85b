package relay

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/pgio"
)

// A site gives one term its connections, its wake-ups and its memory. It is all that differs between a lone relay's
// terms and a fleet's.
type site interface {
	// pool is for calls that may be repeated.
	pool() link
	// own is for one loop's calls. None of them is repeated after an unknown result.
	own(ctx context.Context) (link, error)
	// doorbell is called once.
	doorbell(store *relaystore.Term) doorbell
	// maintain has m do its work until ctx ends.
	maintain(ctx context.Context, m *maintainer) error
	// memory is nil if the term shares none.
	memory() *account
	close()
}

// A link runs calls to the database.
type link interface {
	// do may repeat a call that changed nothing because it met a lock.
	do(ctx context.Context, call func(*connection) error) error
	close()
}

// ask is [link.do] for a call with a result.
func ask[T any](ctx context.Context, l link, call func(relaystore.Conn) (T, error)) (result T, err error) {
	err = l.do(ctx, func(c *connection) (err error) {
		result, err = call(c)
		return err
	})
	return result, err
}

// A connection is what a call runs on.
type connection struct {
	relaystore.Conn
	// tunedAt is when its server process was last prepared for large pages.
	tunedAt time.Time
}

// retuneAfter allows for a pooler, which changes the server process.
const retuneAfter = 5 * time.Second

// A doorbell wakes a term's reader when there may be rows.
type doorbell interface {
	run(ctx context.Context)
	// working reports whether the reader may sleep, and status is that state as the heartbeat stores it.
	working() bool
	status() string
	rung() wait.Signal
	// keepsLock means that the lock which makes writers notify is not on the reader's connection. lock then takes or
	// releases it, and reports whether the reader may sleep, which it may until lockLost.
	keepsLock() bool
	lock(ctx context.Context, action relaystore.LockAction) bool
	lockLost() bool
	// leastDelay is the shortest pause between two reads that find few rows.
	leastDelay() time.Duration
}

// A loneSite has connections and timers of its own.
type loneSite struct {
	cfg       Config
	connector *pgio.Connector
	db        *sql.DB
}

func newLoneSite(cfg Config, connector *pgio.Connector) *loneSite {
	return &loneSite{cfg: cfg, connector: connector, db: sql.OpenDB(connector)}
}

func (s *loneSite) pool() link { return &loneLink{connection: connection{Conn: s.db}} }

func (s *loneSite) own(ctx context.Context) (link, error) {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", s.connector, err)
	}
	return &loneLink{connection{Conn: conn}, conn}, nil
}

func (s *loneSite) doorbell(store *relaystore.Term) doorbell {
	return &listener{notifications: notifications{cfg: s.cfg, connector: s.connector, changed: wait.NewSignal()}, pool: s.db, store: store}
}

func (s *loneSite) maintain(ctx context.Context, m *maintainer) error { return m.run(ctx) }
func (s *loneSite) memory() *account                                  { return nil }

// close also releases the reader's advisory lock.
func (s *loneSite) close() { _ = s.db.Close() }

type loneLink struct {
	connection
	own *sql.Conn // nil for the pool
}

func (l *loneLink) do(_ context.Context, call func(*connection) error) error {
	return call(&l.connection)
}

func (l *loneLink) close() {
	if l.own != nil {
		_ = l.own.Close()
	}
}
