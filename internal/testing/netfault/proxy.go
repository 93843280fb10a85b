// Package netfault is a loopback TCP proxy for tests. It resets, swallows and delays traffic,
// and can pick the moment by what passes, as when a COMMIT is sent.
package netfault

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// An Action is the fate of some bytes and of their connection.
type Action int

// The actions. Those "after" deliver the bytes first, so that only the answer is lost.
const (
	Pass Action = iota
	Reset
	ResetAfter
	Swallow
	SwallowAfter
)

// A Rule sees each read from a client, and may be called from several goroutines.
type Rule func(request []byte) Action

// A Proxy forwards connections to one server.
type Proxy struct {
	listener net.Listener
	target   atomic.Pointer[string]
	rule     atomic.Pointer[Rule]
	delay    atomic.Int64
	wg       sync.WaitGroup

	mu    sync.Mutex
	links map[*link]struct{}
	fresh Action // what new connections meet
}

// Start listens on a free loopback port.
func Start(target string) (*Proxy, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: l, links: map[*link]struct{}{}}
	p.SetTarget(target)
	p.wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Addr is the proxy's host and port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetTarget points new connections at another server.
func (p *Proxy) SetTarget(target string) { p.target.Store(&target) }

// SetRule applies rule to all requests from now on. Nil passes everything.
func (p *Proxy) SetRule(rule Rule) { p.rule.Store(&rule) }

// SetDelay adds d to each round trip, without limiting throughput.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Reset breaks the open connections. New ones work.
func (p *Proxy) Reset() { p.apply(Reset, Pass) }

// Swallow makes the open connections go silent for good, without closing them. New ones work.
func (p *Proxy) Swallow() { p.apply(Swallow, Pass) }

// Down breaks the open connections, and new ones too until [Proxy.Up].
func (p *Proxy) Down() { p.apply(Reset, Reset) }

// Mute silences the open connections, and new ones too until [Proxy.Up].
func (p *Proxy) Mute() { p.apply(Swallow, Swallow) }

// Up lets new connections work again.
func (p *Proxy) Up() { p.apply(Pass, Pass) }

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Down()
	p.wg.Wait()
}

func (p *Proxy) apply(open, fresh Action) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fresh = fresh
	for l := range p.links {
		l.suffer(open)
	}
}

// A link is a client's connection and the server's.
type link struct {
	client, server net.Conn
	// deaf drops answers, and mute drops requests. Neither passes on the other end's closing.
	deaf, mute atomic.Bool
}

func (l *link) suffer(a Action) {
	switch a {
	case Reset, ResetAfter:
		if tcp, ok := l.client.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = l.client.Close()
		_ = l.server.Close()
	case Swallow, SwallowAfter:
		l.deaf.Store(true)
		l.mute.Store(true)
	}
}

func (p *Proxy) serve(client net.Conn) {
	server, err := net.DialTimeout("tcp", *p.target.Load(), 5*time.Second)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	l.suffer(p.fresh)
	p.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { p.requests(l) })
	both.Go(func() { p.answers(l) })
	both.Wait()

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
	l.suffer(Reset)
}

func (p *Proxy) requests(l *link) {
	buf := make([]byte, 64<<10)
	for {
		n, err := l.client.Read(buf)
		if n > 0 && !l.mute.Load() {
			action := Pass
			if rule := p.rule.Load(); rule != nil && *rule != nil {
				action = (*rule)(buf[:n])
			}
			if action == Pass && bytes.HasPrefix(buf[:n], cancelRequest) {
				p.cancel(buf[:n])
				_, _ = l.client.Close(), l.server.Close()
				return
			}
			if action != Pass {
				l.deaf.Store(true)
			}
			if action != Reset && action != Swallow {
				_, _ = l.server.Write(buf[:n]) // a failure also ends the read of answers
			}
			if action == ResetAfter {
				time.Sleep(20 * time.Millisecond) // lets the server read the request before its socket closes
			}
			l.suffer(action)
		}
		if err != nil {
			if !l.mute.Load() {
				_ = l.server.Close()
			}
			return
		}
	}
}

// cancelRequest starts PostgreSQL's request to cancel a statement.
var cancelRequest = []byte{0, 0, 0, 16, 4, 210, 22, 46}

// cancel sends a cancel request on a connection that no fault breaks.
// PgBouncer 1.18 crashes if that connection closes before the server has answered.
func (p *Proxy) cancel(request []byte) {
	server, err := net.DialTimeout("tcp", *p.target.Load(), 5*time.Second)
	if err != nil {
		return
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(15 * time.Second))
	if _, err := server.Write(request); err == nil {
		_, _ = io.Copy(io.Discard, server)
	}
}

func (p *Proxy) answers(l *link) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	queue := make(chan chunk, 256)
	p.wg.Go(func() {
		defer close(queue)
		buf := make([]byte, 64<<10)
		for {
			n, err := l.server.Read(buf)
			if n > 0 && !l.deaf.Load() {
				queue <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(time.Duration(p.delay.Load()))}
			}
			if err != nil {
				return
			}
		}
	})
	for c := range queue {
		time.Sleep(time.Until(c.due))
		_, _ = l.client.Write(c.bytes) // a failure also ends the read of requests
	}
	if !l.deaf.Load() {
		_ = l.client.Close()
	}
}
