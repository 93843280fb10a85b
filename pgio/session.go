package pgio

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/lib/pq"
)

// A Session is one connection that runs statements, LISTEN among them, and receives notifications in between.
// It is not safe for concurrent use.
type Session struct {
	*sql.Conn
	db     *sql.DB
	name   string
	socket *socket
}

// Session opens a connection of its own. notify is called during the Session's calls, and must not block.
func (c *Connector) Session(ctx context.Context, notify func(channel, payload string)) (*Session, error) {
	s := &Session{db: sql.OpenDB(c), name: c.String()}
	var err error
	if s.Conn, err = s.db.Conn(ctx); err == nil {
		err = s.Raw(func(raw any) error {
			opened := raw.(*conn)
			s.socket = opened.socket
			pq.SetNotificationHandler(opened.pqConn, func(n *pq.Notification) { notify(n.Channel, n.Extra) })
			return nil
		})
	}
	if err != nil {
		_ = s.db.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the connection, and with it the session's locks.
func (s *Session) Close() error {
	_ = s.Conn.Close() // fails only if the connection has ended already
	return s.db.Close()
}

// Receive receives notifications until wake is ready, which it reports, or for at most limit. It then proves that the
// connection is alive. After an error, or the end of ctx, the Session is of no more use.
func (s *Session) Receive(ctx context.Context, wake <-chan struct{}, limit time.Duration) (woken bool, err error) {
	defer context.AfterFunc(ctx, func() { _ = s.socket.Close() })()
	ping, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit+2*listenPing)
	// lib/pq reads only while it awaits an answer. So it is given a ping to await, which leaves when the wait is over.
	s.socket.withhold()
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case <-wake:
			woken = true
		case <-time.After(limit):
		case <-ping.Done():
		}
		s.socket.release()
	})
	_, err = s.ExecContext(ping, ";")
	cancel()
	wg.Wait()
	if err != nil {
		return false, fmt.Errorf("listen on %s: %w", s.name, err)
	}
	return woken, nil
}
