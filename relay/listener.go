package relay

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// A listener is a lone relay's doorbell. It receives the notifications of transactions that enqueue, and wakes the reader.
// Without them the reader polls, so no failure here ends the term.
type listener struct {
	notifications
	pool  relaystore.Conn
	store *relaystore.Term
	// offered is set while notifications arrive at [Config.Direct]. lockedAt is where the reader has the lock.
	offered  atomic.Pointer[directLock]
	lockedAt *directLock
}

func (l *listener) run(ctx context.Context)   { l.keep(ctx, l.listen) }
func (l *listener) rung() wait.Signal         { return l.changed }
func (l *listener) keepsLock() bool           { return l.cfg.Direct != nil }
func (l *listener) lockLost() bool            { return l.lockedAt != l.offered.Load() }
func (l *listener) leastDelay() time.Duration { return 0 }

func (l *listener) lock(ctx context.Context, action relaystore.LockAction) bool {
	l.lockedAt = l.offered.Load().apply(ctx, action)
	return l.lockedAt != nil
}

// listen opens a connection, tests that notifications reach it, and returns when it fails.
func (l *listener) listen(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	testPayload, listening, testArrived := uuid.NewString(), wait.NewSignal(), wait.NewSignal()
	wg.Go(func() {
		end(cmp.Or(l.cfg.Direct, l.connector).Listen(ctx, l.store.Channel, func(payload string) {
			if payload == testPayload {
				testArrived.Wake()
				return
			}
			listening.Wake()
			l.changed.Wake()
		}))
	})
	if !listening.Wait(ctx, 0) {
		return context.Cause(ctx)
	}
	// The test comes from another connection, and twice, because a pooler could deliver one by chance.
	for range 2 {
		if err := l.store.Notify(ctx, l.pool, testPayload); err != nil {
			return err
		}
		select {
		case <-testArrived:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(testTimeout):
			return errNotificationLost
		}
	}
	if l.cfg.Direct != nil {
		end(l.offerLock(ctx))
	} else {
		l.setState(notificationsArrive)
	}
	<-ctx.Done()
	return context.Cause(ctx)
}
