package pgio

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tick is how often a blocked read or write looks at its context. A call is given one whole
	// tick after its context ends, in which lib/pq's request to cancel usually arrives.
	tick = 500 * time.Millisecond
	// cancelTimeout is how long lib/pq waits on the extra connection that asks the server to cancel.
	cancelTimeout = time.Second
	// cancelCloseDelay is how long that connection stays open for a slow answer.
	cancelCloseDelay = 30 * time.Second
)

// A silence is just after the server last fell silent on a call, or nil. What silences one
// connection often silences them all, and finding that out one by one would cost a timeout each. So a pool drops
// those that have heard nothing since.
type silence = atomic.Pointer[time.Time]

// suspectAfter is how long a call must have heard nothing to cast doubt on other connections.
const suspectAfter = 3 * tick

// A dialer makes the sockets of one connection: first the attempts to connect, then cancellations.
type dialer struct {
	ctx     context.Context
	silence time.Duration
	// silenced is shared by a connector's connections. It is nil for a listener.
	silenced *silence
	// single refuses every dial after the connection's own. A listener cancels nothing, but reconnects.
	single bool

	mu   sync.Mutex
	last *socket
	done bool
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(d.ctx, network, address)
}

func (d *dialer) DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(d.ctx, timeout)
	defer cancel()
	return d.DialContext(ctx, network, address)
}

func (d *dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	nd := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3}}
	if d.done && d.single {
		return nil, net.ErrClosed
	} else if d.done {
		nd.Timeout = cancelTimeout
	} else if d.last != nil {
		_ = d.last.Close() // lib/pq leaks the socket on which TLS was declined
	}
	raw, err := nd.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if d.done {
		return cancelSocket{raw}, raw.SetDeadline(time.Now().Add(cancelTimeout))
	}
	s := &socket{Conn: raw, silence: d.silence, silenced: d.silenced}
	s.serve(d.ctx)
	d.last = s
	return s, nil
}

// established returns the connection's own socket. Later ones are for cancellations.
func (d *dialer) established() *socket {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.done = true
	return d.last
}

// A cancelSocket leaves it to the server to close first, since PgBouncer 1.18 crashes
// when a client hangs up on a cancellation that is still under way.
type cancelSocket struct{ net.Conn }

// SetDeadline keeps lib/pq from raising the timeout to that for connecting.
func (cancelSocket) SetDeadline(time.Time) error { return nil }

func (c cancelSocket) Close() error {
	go func() {
		_ = c.SetReadDeadline(time.Now().Add(cancelCloseDelay))
		_, _ = io.Copy(io.Discard, c.Conn)
		_ = c.Conn.Close()
	}()
	return nil
}

// A socket gives up on a read or write when the call that it serves is over, or has heard nothing for too long.
type socket struct {
	net.Conn
	silence  time.Duration
	silenced *silence

	call     atomic.Pointer[context.Context]
	deadline atomic.Pointer[time.Time] // the one that lib/pq set, for connecting
	moved    atomic.Uint64             // counts progress in either direction, since COPY reads while it writes
	broken   atomic.Bool

	// While withholding, writes are collected in withheld.
	writing     sync.Mutex
	withholding bool
	withheld    []byte
}

// withhold keeps writes back until release.
func (s *socket) withhold() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.withholding = true
}

func (s *socket) release() {
	s.writing.Lock()
	defer s.writing.Unlock()
	if len(s.withheld) > 0 {
		_, _ = s.write(s.withheld) // a failure closes the socket, which the reader sees
	}
	s.withholding, s.withheld = false, s.withheld[:0]
}

func (s *socket) serve(ctx context.Context) { s.call.Store(&ctx) }

func (s *socket) SetDeadline(t time.Time) error {
	s.deadline.Store(&t)
	return nil
}

func (s *socket) Read(p []byte) (int, error) {
	for w := s.newWatch(); ; {
		_ = s.SetReadDeadline(time.Now().Add(tick)) // fails only on a closed socket, as the read then does
		n, err := s.Conn.Read(p)
		if !w.again(n, err) {
			return n, err
		}
		if n > 0 {
			return n, nil
		}
	}
}

func (s *socket) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.withholding {
		s.withheld = append(s.withheld, p...)
		return len(p), nil
	}
	return s.write(p)
}

func (s *socket) write(p []byte) (written int, err error) {
	for w := s.newWatch(); ; {
		_ = s.SetWriteDeadline(time.Now().Add(tick))
		n, err := s.Conn.Write(p[written:])
		written += n
		if !w.again(n, err) {
			return written, err
		}
	}
}

// A watch follows one blocked read or write.
type watch struct {
	*socket
	seen      uint64
	quiet     time.Duration
	cancelled bool
}

func (s *socket) newWatch() watch { return watch{socket: s, seen: s.moved.Load()} }

// again reports whether a read or write that ended so should go on waiting.
func (w *watch) again(n int, err error) bool {
	if n > 0 {
		w.moved.Add(1)
	}
	if err == nil {
		return false
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && w.mayWait() {
		return true
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && w.quiet >= suspectAfter && w.silenced != nil {
		w.silenced.Store(new(time.Now().Add(tick - w.quiet)))
	}
	w.broken.Store(true)
	_ = w.Close()
	return false
}

func (w *watch) mayWait() bool {
	if moved := w.moved.Load(); moved != w.seen {
		w.seen, w.quiet = moved, 0
	}
	w.quiet += tick
	if d := w.deadline.Load(); d != nil && !d.IsZero() && time.Now().After(*d) {
		return false
	}
	ctx := *w.call.Load()
	if ctx.Err() != nil {
		first := !w.cancelled
		w.cancelled = true
		return first
	}
	_, bounded := ctx.Deadline()
	return bounded || w.quiet < w.silence
}
