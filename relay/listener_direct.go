package relay

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// A directLock is the lock that makes writers notify, on a connection to [Config.Direct], since a pooler's
// connection cannot keep it. Nothing else uses that connection, so its failure ends only the listening.
type directLock struct {
	store *relaystore.Term
	conn  *sql.Conn
	fail  context.CancelCauseFunc
}

// keepSessionEvery is how often the lock's connection shows that the relay can still reach it.
const keepSessionEvery = 5 * time.Second

// offerLock lets the reader sleep, until the lock's connection fails or ctx ends.
func (l *listener) offerLock(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	db := sql.OpenDB(l.cfg.Direct)
	defer db.Close() // this releases the lock
	connecting, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	conn, err := db.Conn(connecting)
	if err != nil {
		return err
	}
	defer conn.Close()
	lock := &directLock{store: l.store, conn: conn, fail: fail}
	if !lock.keep(ctx) {
		return context.Cause(ctx)
	}
	l.offered.Store(lock)
	defer l.offered.Store(nil)
	l.setState(notificationsArrive)
	l.cfg.Logger.Info("relay: notifications arrive at the direct address", "address", l.cfg.Direct.String())
	for wait.Sleep(ctx, keepSessionEvery) {
		lock.keep(ctx)
	}
	return context.Cause(ctx)
}

func (d *directLock) keep(ctx context.Context) (ok bool) {
	return d.try(ctx, func(ctx context.Context) error { return relaystore.KeepSession(ctx, d.conn, 3*keepSessionEvery) })
}

// apply takes or releases the lock, and returns d if it then has it. A nil d never has.
func (d *directLock) apply(ctx context.Context, action relaystore.LockAction) (holder *directLock) {
	locked := false
	if d != nil && d.try(ctx, func(ctx context.Context) (err error) {
		locked, err = d.store.Lock(ctx, d.conn, action)
		return err
	}) && locked {
		return d
	}
	return nil
}

func (d *directLock) try(ctx context.Context, do func(context.Context) error) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	err := do(ctx)
	if err != nil {
		d.fail(fmt.Errorf("keep the lock that makes writers notify: %w", err))
	}
	return err == nil
}
