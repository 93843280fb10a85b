package inbox

import (
	"context"
	"errors"
	"slices"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
)

// Use wraps every handler in mw, whether it is registered before or after. Call it before the inbox is used.
// Middleware runs inside the transaction and the timeout, for retries and replays too, and the first given is outermost.
// Its error is the handler's. If it returns nil without calling next, the message counts as applied.
//
// A batch handler then gets one message in each call, with the role and settings reset in between, though the
// calls still share a commit. [Of.UseBatch] keeps batches whole.
func (in *Of[Tx]) Use(mw ...func(next HandlerOf[Tx]) HandlerOf[Tx]) {
	for _, mw := range mw {
		in.use(layer[Tx]{perMessage: true, wrap: func(next BatchHandlerOf[Tx]) BatchHandlerOf[Tx] {
			return singly(mw(func(ctx context.Context, tx Tx, m Message) error { return next(ctx, tx, []Message{m}) }))
		}})
	}
}

// UseBatch is [Of.Use] for middleware that can take several messages. It too wraps every handler.
// One that is not a batch handler comes with batches of one message.
func (in *Of[Tx]) UseBatch(mw ...func(next BatchHandlerOf[Tx]) BatchHandlerOf[Tx]) {
	for _, mw := range mw {
		in.use(layer[Tx]{wrap: mw})
	}
}

// A layer is one piece of middleware.
type layer[Tx any] struct {
	wrap       func(BatchHandlerOf[Tx]) BatchHandlerOf[Tx]
	perMessage bool
}

func (in *Of[Tx]) use(l layer[Tx]) {
	rs := in.engine.routes
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.frozen.Load() {
		rs.log.Error("middleware was added too late, and will not run")
		rs.refuse(errors.New("middleware: the inbox is already in use; call Use first"))
		return
	}
	in.layers = append(in.layers, l)
}

// singly returns a batch handler that calls h for each message, or nil if h is nil.
func singly[Tx any](h HandlerOf[Tx]) BatchHandlerOf[Tx] {
	if h == nil {
		return nil
	}
	return func(ctx context.Context, tx Tx, batch []Message) error {
		for _, m := range batch {
			if err := h(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}
}

// eachAlone returns a batch handler that calls h with one message at a time.
func eachAlone[Tx any](h BatchHandlerOf[Tx]) BatchHandlerOf[Tx] {
	return singly(func(ctx context.Context, tx Tx, m Message) error { return h(ctx, tx, []Message{m}) })
}

// add registers h, which takes more than one message only if batch is set.
func (in *Of[Tx]) add(r *route, h BatchHandlerOf[Tx], batch bool) {
	if r.batch = batch; h != nil {
		r.bind = func() error { return guard.Call("middleware", func() error { return in.bind(r, h) }) }
	}
	in.engine.routes.add(r)
}

// bind gives r its handler, inside the middleware.
func (in *Of[Tx]) bind(r *route, h BatchHandlerOf[Tx]) error {
	if !r.batch && len(in.layers) > 0 {
		h = eachAlone(h) // whatever batch middleware hands on
	}
	for _, l := range slices.Backward(in.layers) {
		if h = l.wrap(h); h == nil {
			return errors.New("middleware returned a nil handler")
		}
	}
	call := func(ctx context.Context, tx pgtx.Tx, batch []Message) error {
		return pgtx.Lend(tx, func(tx Tx) error { return h(ctx, tx, batch) })
	}
	perMessage := slices.ContainsFunc(in.layers, func(l layer[Tx]) bool { return l.perMessage })
	if r.batch && !perMessage {
		r.many = call
		return nil
	}
	if r.batch {
		in.engine.log.Info("a batch handler gets one message in each call, because of middleware; UseBatch keeps batches whole",
			"topic", r.Topic, "type", r.Type)
	}
	r.one = func(ctx context.Context, tx pgtx.Tx, m Message) error { return call(ctx, tx, []Message{m}) }
	return nil
}
