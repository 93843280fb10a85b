package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
)

// A listener receives the notifications of transactions that enqueue, and wakes the reader.
// Without them the reader polls, so no failure here ends the term.
type listener struct {
	cfg Config
	db  termDatabase
	// notified is also woken when the state changes.
	notified wait.Signal
	state    atomic.Int32
	// lock is set while notifications arrive at [Config.Direct].
	lock atomic.Pointer[directLock]
}

const (
	notificationsUntested int32 = iota
	notificationsArrive
	notificationsLost
)

// working reports whether notifications arrive. Only then may a session lock be taken.
func (l *listener) working() bool { return l.state.Load() == notificationsArrive }

// status is the state as the heartbeat stores it.
func (l *listener) status() string { return [...]string{"", "on", "unheard"}[l.state.Load()] }

func (l *listener) setState(state int32) (changed bool) {
	defer l.notified.Wake()
	return l.state.Swap(state) != state
}

const (
	// testTimeout is how long a test notification may take.
	testTimeout = 3 * time.Second
	// retestAfter is the delay before the next test, after a test notification was lost.
	retestAfter = 10 * time.Minute
)

var errNotificationLost = errors.New("a notification did not arrive")

func (l *listener) run(ctx context.Context) {
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second}
	for !l.cfg.NoDoorbell {
		err := l.listen(ctx)
		if ctx.Err() != nil {
			return
		}
		lost := errors.Is(err, errNotificationLost)
		if l.working() {
			backoff.Reset()
		}
		if l.report(err, lost); lost {
			wait.Sleep(ctx, retestAfter)
		} else {
			backoff.Sleep(ctx)
		}
	}
}

// report has the reader poll, and says why if that is news.
func (l *listener) report(err error, lost bool) {
	switch log := l.cfg.Logger; {
	case l.cfg.Direct != nil:
		if lost {
			err = fmt.Errorf("%w, so it is a pooler or another database than %s", err, l.db.connector)
		}
		if l.setState(notificationsLost) || lost {
			log.Warn("relay: the direct address gives no notifications, so it polls; that address must lead to the outbox's database, on the primary",
				"address", l.cfg.Direct.String(), "error", err)
		}
	case lost:
		if l.setState(notificationsLost) {
			log.Info("relay: notifications do not arrive, as behind a transaction pooler, so it polls; a direct address would wake it sooner",
				"interval", l.cfg.PollInterval)
		}
	case l.setState(notificationsUntested):
		log.Warn("relay: polling until notifications arrive again", "error", err)
	}
}

// listen opens a connection, tests that notifications reach it, and returns when it fails.
func (l *listener) listen(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	testPayload, listening, testArrived := uuid.NewString(), wait.NewSignal(), wait.NewSignal()
	wg.Go(func() {
		end(cmp.Or(l.cfg.Direct, l.db.connector).Listen(ctx, l.db.store.Channel, func(payload string) {
			if payload == testPayload {
				testArrived.Wake()
				return
			}
			listening.Wake()
			l.notified.Wake()
		}))
	})
	if !listening.Wait(ctx, 0) {
		return context.Cause(ctx)
	}
	// The test comes from another connection, and twice, because a pooler could deliver one by chance.
	for range 2 {
		if err := l.db.store.Notify(ctx, l.db.pool, testPayload); err != nil {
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
