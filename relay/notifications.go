package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/pgio"
)

// notifications says whether a listener's notifications arrive, and has it try again while they do not.
type notifications struct {
	cfg       Config
	connector *pgio.Connector
	state     atomic.Int32
	// changed is woken when the state is set.
	changed wait.Signal
}

const (
	notificationsUntested int32 = iota
	notificationsArrive
	notificationsLost
)

// working reports whether notifications arrive. Only then may a session lock be taken.
func (n *notifications) working() bool { return n.state.Load() == notificationsArrive }

// status is the state as the heartbeat stores it.
func (n *notifications) status() string { return [...]string{"", "on", "unheard"}[n.state.Load()] }

func (n *notifications) setState(state int32) (changed bool) {
	defer n.changed.Wake()
	return n.state.Swap(state) != state
}

// testTimeout is how long a test notification may take.
const testTimeout = 3 * time.Second

var errNotificationLost = errors.New("a notification did not arrive")

// keep calls listen again whenever it fails.
func (n *notifications) keep(ctx context.Context, listen func(context.Context) error) {
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 30 * time.Second}
	// One lost test may be a stall. Behind a pooler all are lost, so they become rare.
	retest := wait.Backoff{Min: 10 * time.Second, Max: 10 * time.Minute}
	for !n.cfg.NoDoorbell {
		err := listen(ctx)
		if ctx.Err() != nil {
			return
		}
		lost := errors.Is(err, errNotificationLost)
		if n.working() {
			backoff.Reset()
			retest.Reset()
		}
		if n.report(err, lost); lost {
			retest.Sleep(ctx)
		} else {
			backoff.Sleep(ctx)
		}
	}
}

// report has the reader poll, and says why if that is news.
func (n *notifications) report(err error, lost bool) {
	switch log := n.cfg.Logger; {
	case n.cfg.Direct != nil:
		if lost {
			err = fmt.Errorf("%w, so it is a pooler or another database than %s", err, n.connector)
		}
		if n.setState(notificationsLost) || lost {
			log.Warn("relay: the direct address gives no notifications, so it polls; that address must lead to the outbox's database, on the primary",
				"address", n.cfg.Direct.String(), "error", err)
		}
	case lost:
		if n.setState(notificationsLost) {
			log.Info("relay: notifications do not arrive, as behind a transaction pooler, so it polls; a direct address would wake it sooner",
				"interval", n.cfg.PollInterval)
		}
	case n.setState(notificationsUntested):
		log.Warn("relay: polling until notifications arrive again", "error", err)
	}
}
