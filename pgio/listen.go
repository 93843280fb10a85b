package pgio

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/lib/pq"
)

// listenPing is how often an idle listener proves that its socket is alive.
const listenPing = 5 * time.Second

// Listen opens a connection of its own, listens on channel, and calls notify with each payload.
// It first calls notify with "" once it is listening. notify must not block.
//
// It returns nil when ctx ends. It returns an error when the connection fails or stays silent
// for 15 seconds; notifications are lost until it is called again.
func (c *Connector) Listen(ctx context.Context, channel string, notify func(payload string)) error {
	cfg, err := c.config(ctx)
	if err != nil {
		return err
	}
	// Without its deadline, so that the socket's silence timeout applies.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { end(nil) })()
	d := &dialer{ctx: life, silence: 3 * listenPing, single: true}
	// The listener's own reconnection would use an old password, so any failure ends it instead.
	l := pq.NewDialListener(d, format(cfg), time.Millisecond, time.Millisecond, func(_ pq.ListenerEventType, err error) {
		if err != nil {
			end(err)
		}
	})
	started := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		err := l.Listen(channel)
		if err == nil {
			close(started)
		}
		for err == nil && life.Err() == nil {
			select {
			case <-life.Done():
			case <-time.After(listenPing):
				err = l.Ping()
			}
		}
		end(err)
	})
	wg.Go(func() {
		<-life.Done()
		if s := d.established(); s != nil {
			_ = s.Close() // first, or Close could wait behind a ping
		}
		_ = l.Close()
	})
	for listening, open := started, true; open; {
		select {
		case <-listening:
			listening = nil
			notify("")
		case n, ok := <-l.Notify:
			if open = ok; n != nil {
				notify(n.Extra)
			}
		}
	}
	wg.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("listen on %s: %w", c, context.Cause(life))
}
