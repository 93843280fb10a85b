package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/transport"
)

const sourceName = "the source"

func broke(err error) bool {
	_, ok := errors.AsType[*guard.Failure](err)
	return ok
}

// consumeGuarded is source.Consume. If the source's code breaks, it ends every partition and returns that failure.
func consumeGuarded(ctx context.Context, source Source, sub transport.Subscription, consume func(context.Context, transport.Partition)) error {
	ctx, restart := context.WithCancelCause(ctx)
	defer restart(nil)
	work := func(assigned context.Context, part transport.Partition) {
		p := &guardedPartition{part: part, restart: restart}
		if err := guard.Call(sourceName, func() error {
			p.topic, p.number = part.Topic(), part.Number()
			return nil
		}); err != nil {
			restart(err)
			return
		}
		assigned, cancel := context.WithCancel(assigned)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)() // a source that broke may never end its partitions
		consume(assigned, p)
	}
	err := guard.Call(sourceName, func() error { return source.Consume(ctx, sub, work) })
	if cause := context.Cause(ctx); broke(cause) {
		return cause
	}
	return err
}

type guardedPartition struct {
	part    transport.Partition
	topic   string
	number  int
	restart context.CancelCauseFunc
}

func (p *guardedPartition) Topic() string { return p.topic }
func (p *guardedPartition) Number() int   { return p.number }

// Invariant EffectOnce: a Fetch that broke may have moved past records which it never returned,
// so the source starts again from the committed offsets.
func (p *guardedPartition) Fetch(ctx context.Context) (transport.Fetched, error) {
	got, err := guard.Value(sourceName, func() (transport.Fetched, error) { return p.part.Fetch(ctx) })
	if broke(err) {
		p.restart(err)
		<-ctx.Done()
	}
	return got, guard.Redact(err)
}

func (p *guardedPartition) Commit(ctx context.Context, next int64) error {
	return guard.Redact(guard.Call(sourceName, func() error { return p.part.Commit(ctx, next) }))
}

type guardedReplayer struct{ source transport.Replayer }

func (r guardedReplayer) Bounds(ctx context.Context, topic string, from, to time.Time) ([]transport.Span, error) {
	spans, err := guard.Value(sourceName, func() ([]transport.Span, error) { return r.source.Bounds(ctx, topic, from, to) })
	return spans, guard.Redact(err)
}

func (r guardedReplayer) Read(ctx context.Context, span transport.Span) (transport.Fetched, error) {
	got, err := guard.Value(sourceName, func() (transport.Fetched, error) { return r.source.Read(ctx, span) })
	return got, guard.Redact(err)
}
