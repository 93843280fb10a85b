package broker

import (
	"context"
	"time"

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
	err := p.use(ctx, addr, req.ApiKey(), limit, true, func(cn *conn) error {
		msg, err := cn.roundTrip(req)
		if err == nil {
			res = msg.(R)
		}
		return err
	})
	return res, err
}

// A RawRequest is a request that its caller encodes and whose answer it decodes: in versions that kafka-go lacks,
// or without its reflection and copies.
type RawRequest struct {
	Key protocol.ApiKey
	// MinVersion and MaxVersion bound the versions that Write and Read implement.
	MinVersion, MaxVersion int16
	// FlexibleFrom is the first flexible version, or zero if MaxVersion is below it.
	FlexibleFrom int16
	// Wait is how long the broker may rightly hold the request, on top of the pool's timeout.
	Wait time.Duration
	// Repeatable means that the request may be sent again if a kept connection turns out to be closed.
	Repeatable bool
	// Valid, if set, is asked just before the request's last byte is written. If it reports false, the broker
	// never gets a whole request.
	Valid func() bool
	// Write appends the request's body, and Read reads the answer's. Both leave out the body's own tagged fields.
	Write func(w *Writer, version int16)
	Read  func(r *Reader, version int16)
}

// AskRaw sends req to the broker at addr. After an error, discard whatever Read has read.
func (p *Pool) AskRaw(ctx context.Context, addr string, req RawRequest) error {
	return p.use(ctx, addr, req.Key, req.Wait+p.cfg.Timeout, req.Repeatable, func(cn *conn) error { return cn.roundTripRaw(req) })
}
