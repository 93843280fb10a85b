package broker

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// Ask sends req to the broker at addr, and waits for the answer for the pool's timeout.
// req must be safe to repeat. R is the request's response type. Error codes inside the answer are left to the caller.
func Ask[R protocol.Message](ctx context.Context, p *Pool, addr string, req protocol.Message) (R, error) {
	return AskWithin[R](ctx, p, addr, p.cfg.Timeout, req)
}

// AskWithin is Ask for a request that the broker may rightly hold for a while.
func AskWithin[R protocol.Message](ctx context.Context, p *Pool, addr string, limit time.Duration, req protocol.Message) (R, error) {
	var res R
	err := p.use(ctx, addr, limit, true, func(cn *conn) error {
		msg, err := cn.roundTrip(req)
		if err == nil {
			res = msg.(R)
		}
		return err
	})
	return res, err
}

// hedgeAfter is how long one broker has to answer a question before the next is asked as well.
const hedgeAfter = time.Second

// AskAny puts a read-only question to one broker after another, and returns the first answer.
// A frozen broker delays it by hedgeAfter, not by the timeout.
func AskAny[R protocol.Message](ctx context.Context, p *Pool, req protocol.Message) (R, error) {
	type answer struct {
		addr string
		res  R
		err  error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	addrs := p.candidates()
	answers := make(chan answer, len(addrs))
	var failed answer
	for asked, heard := 0, 0; heard < len(addrs); {
		var hedge <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			asked++
			asking.Go(func() {
				res, err := Ask[R](ctx, p, addr, req)
				answers <- answer{addr, res, err}
			})
			hedge = time.After(min(hedgeAfter, p.cfg.Timeout/4))
		}
		select {
		case <-hedge:
		case a := <-answers:
			if a.err == nil {
				p.mu.Lock()
				p.last = a.addr
				p.mu.Unlock()
				return a.res, nil
			}
			heard++
			// The same fault gives the same error, whatever the order of asking.
			if failed.err == nil || a.addr < failed.addr {
				failed = a
			}
		}
	}
	return failed.res, failed.err
}

// candidates lists every broker that we know of, with the one that last answered first.
func (p *Pool) candidates() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	addrs := slices.Concat(p.cfg.Addrs, p.known)
	slices.Sort(addrs)
	addrs = slices.Compact(addrs)
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	if i := slices.Index(addrs, p.last); i > 0 {
		addrs[0], addrs[i] = addrs[i], addrs[0]
	}
	return addrs
}

// A RawRequest is a request that its caller encodes and whose answer it decodes, without kafka-go's reflection and copies.
type RawRequest struct {
	Key        protocol.ApiKey
	MinVersion int16
	// Wait is how long the broker may rightly hold the request, on top of the pool's timeout.
	Wait time.Duration
	// Repeatable means that the request may be sent again if a kept connection turns out to be closed.
	Repeatable bool
	// Valid, if set, is asked just before the request's last byte is written. If it reports false, the broker
	// never gets a whole request.
	Valid func() bool
	// Write appends the request's body. Read must read the answer's body to its end.
	Write func(w *Writer, version int16)
	Read  func(r *Reader, version int16)
}

// AskRaw sends req to the broker at addr. After an error, discard whatever Read has read.
func (p *Pool) AskRaw(ctx context.Context, addr string, req RawRequest) error {
	return p.use(ctx, addr, req.Wait+p.cfg.Timeout, req.Repeatable, func(cn *conn) error {
		version := cn.versions[req.Key]
		if version < req.MinVersion {
			return kafka.UnsupportedVersion
		}
		cn.serial++
		w := &cn.request
		w.Int16(int16(req.Key))
		w.Int16(version)
		w.Int32(cn.serial)
		w.String(cn.clientID)
		req.Write(w, version)
		if err := cn.send(w, req.Valid); err != nil {
			return err
		}
		size, err := cn.awaitAnswer()
		if err != nil {
			return err
		}
		r := &Reader{in: cn.in, left: 8 + size}
		r.Int64() // the size and the serial number
		req.Read(r, version)
		return r.Finish()
	})
}
