package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A chain is one goroutine's way through a key's backlog. It reads messages ahead, so that one round trip can
// close a message, lease the next, commit, and take that. The database checks each step, so what was read may be stale.
type chain struct {
	*retrier
	// steps counts the messages that were not read ahead, since it last did that.
	steps int
	scope inboxstore.ScopeID
	// next is the message behind the one that is running, or nil, and rest are those behind next.
	next *delivery
	rest []inboxstore.Parked

	// ahead is next's transaction, until expiry rolls it back. After that has happened, the chain is late, and asks for no more.
	ahead  *inboxstore.Ahead
	expiry *time.Timer
	late   bool
}

const (
	// Reading ahead takes a transaction, which a short backlog would not repay.
	chainAfter            = 2
	chainRows, chainBytes = 100, 256 << 10
	// maxAhead is how long a message that has been taken may wait to run. What it waits for may need its connection.
	maxAhead = 5 * time.Millisecond
)

// mayPass reports whether a parked message needs only its handler, in a transaction of its own.
func mayPass(d *delivery) bool {
	return neverRan(d.row) && !d.row.Undecoded && !d.row.Abandoned && d.ID == d.row.MessageID &&
		d.route != nil && d.parking == nil && !d.changesShard() && !d.entry.Group.Shared()
}

// moveTo returns the delivery for a leased row.
func (c *chain) moveTo(j *job, row *inboxstore.Parked) (*delivery, error) {
	d := c.next
	if c.next = nil; d != nil && d.row == row {
		return d, nil
	}
	c.rest = nil
	c.steps++
	return c.read(j, row)
}

// lookBehind sets next, if the chain may pass from d to the message behind it.
func (c *chain) lookBehind(j *job, d *delivery) (err error) {
	if !mayPass(d) {
		return nil
	}
	if c.steps > chainAfter {
		c.steps, c.late = 0, false
		if c.scope, err = c.store.ScopeID(j.stop, d.Topic, d.Type, d.retention); err == nil {
			c.rest, err = c.store.Followers(j.stop, d.row, chainRows, chainBytes)
		}
	}
	if len(c.rest) > 0 {
		// One that cannot be read now meets that again in its own turn.
		if next, unread := c.read(j, &c.rest[0]); unread == nil && next.row.State == state.Queued && mayPass(next) {
			c.next, c.rest = next, c.rest[1:]
		}
	}
	return err
}

// pass commits the transaction of d, and goes on to next.
func (c *chain) pass(ctx context.Context, tx *inboxstore.HandlerTx, d *delivery) error {
	ahead, err := tx.CommitAndPass(ctx, inboxstore.Pass{From: d.row, To: c.next.row, Scope: c.scope,
		Ahead: !c.late, Seed: soleSeed(c.store, []*delivery{c.next}), Handlers: handlersTime(c.next.route.Timeout)})
	if err != nil {
		c.next = nil
		if txStateOf(err) == decide.TxRefused {
			// It may not be the handler's doing. Without its SQLSTATE it costs no attempt, and the next run, in separate steps, tells.
			return errors.New(err.Error())
		}
		return err
	}
	if c.ahead = ahead; ahead != nil {
		c.expiry = time.AfterFunc(maxAhead, func() { c.store.RollBack(context.WithoutCancel(ctx), ahead) })
	}
	return nil
}

// takeAhead returns the transaction in which the message was taken, or nil. The caller must use it or roll it back.
func (c *chain) takeAhead() (ahead *inboxstore.Ahead) {
	if ahead, c.ahead = c.ahead, nil; ahead != nil && !c.expiry.Stop() {
		c.late = true
		return nil
	}
	return ahead
}
