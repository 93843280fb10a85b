package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// A replayer reads old records again when an operator asks for that.
type replayer struct {
	log        *slog.Logger
	store      *inboxstore.Replica
	partitions *partitions
	renewEvery time.Duration
}

// runNext carries out the consumer's next replay, if there is one and no other replica has it.
func (rp *replayer) runNext(ctx context.Context, source transport.Replayer) error {
	asked := time.Now()
	r, err := rp.store.LeaseReplay(ctx)
	if err != nil || r == nil {
		return err
	}
	defer cleanUp(ctx, rp.log, func(ctx context.Context) error { return rp.store.LeaveReplay(ctx, r.ID) })

	// Two replicas that overlap here are as safe as two owners of a partition, so the lease only saves work.
	ctx, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer cancel()
	renewer.Go(func() {
		wait.Renew(ctx, asked, rp.renewEvery, func(ctx context.Context) error {
			now, err := rp.store.LeaseReplay(ctx)
			if err == nil && (now == nil || now.ID != r.ID) {
				cancel()
			}
			return err
		})
	})

	err = rp.replaySpans(ctx, source, r)
	if err == nil || ctx.Err() != nil {
		return nil // it is done, was cancelled, or is now another replica's
	}
	cleanUp(ctx, rp.log, func(ctx context.Context) error { return rp.store.ReplayFault(ctx, r.ID, err.Error()) })
	return fmt.Errorf("replay %d of topic %s (it is tried until it is cancelled): %w", r.ID, r.Topic, err)
}

func (rp *replayer) replaySpans(ctx context.Context, source transport.Replayer, r *inboxstore.LeasedReplay) error {
	if !r.Started {
		if err := rp.start(ctx, source, r); err != nil {
			return err
		}
	}
	spans, err := rp.store.ReplaySpans(ctx, r)
	for i := 0; err == nil && i < len(spans); i++ {
		err = rp.replaySpan(ctx, source, r, spans[i])
	}
	if err == nil {
		rp.log.Info("a replay is done", "replay", r.ID, "topic", r.Topic)
	}
	return err
}

func (rp *replayer) start(ctx context.Context, source transport.Replayer, r *inboxstore.LeasedReplay) error {
	var from, to time.Time
	if r.FromTime != nil {
		from = *r.FromTime
	}
	if r.ToTime != nil {
		to = *r.ToTime
	}
	bounds, err := source.Bounds(ctx, r.Topic, from, to)
	if err != nil {
		return err
	}
	var spans []transport.Span
	for _, b := range bounds {
		if r.Partition != nil && b.Partition != *r.Partition {
			continue
		}
		if r.FromOffset != nil {
			b.From = max(b.From, *r.FromOffset)
		}
		if r.ToOffset != nil {
			b.To = min(b.To, *r.ToOffset)
		}
		spans = append(spans, transport.Span{Partition: b.Partition, From: b.From, To: max(b.From, b.To)})
	}
	if len(spans) == 0 {
		return errors.New("there is no such topic or partition")
	}
	rp.log.Info("a replay starts", "replay", r.ID, "topic", r.Topic, "again", r.Again)
	return rp.store.StartReplay(ctx, r.ID, spans)
}

// replaySpan works a span as it would an assigned partition, with the database in place of the group's offsets.
func (rp *replayer) replaySpan(ctx context.Context, source transport.Replayer, r *inboxstore.LeasedReplay, span transport.Span) error {
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	records := &replayed{log: rp.log, store: rp.store, source: source, id: r.ID, span: span, end: span.To, finish: finish}
	p := rp.partitions.newPartition(ctx, records, &records.passed)
	p.job.replay = r.Replay
	p.job.settled = func(o Outcome) {
		if o.Result != Duplicate && o.Result != Ignored && o.Result != OtherShard {
			records.handled.Add(1)
		}
	}
	p.keep = func(d *delivery) bool {
		d.again = r.AgainAt
		return (r.Type == nil || d.Type == *r.Type) && (r.KeyHash == nil ||
			bytes.Equal(inboxstore.KeyHash(d.Key), r.KeyHash) || bytes.Equal(inboxstore.KeyHash(d.raw.Key), r.KeyHash))
	}
	p.run()
	if err := context.Cause(ctx); !errors.Is(err, errSpanDone) {
		return err
	}
	return nil
}

var errSpanDone = errors.New("the span is done")

// replayed is a span as a [transport.Partition].
type replayed struct {
	log     *slog.Logger
	store   *inboxstore.Replica
	source  transport.Replayer
	id      int32
	span    transport.Span // From moves as it is fetched
	end     int64
	handled atomic.Int64 // since the last commit
	passed  passedOffsets
	finish  context.CancelCauseFunc
}

func (r *replayed) Topic() string { return r.span.Topic }
func (r *replayed) Number() int   { return r.span.Partition }

func (r *replayed) Await(ctx context.Context) error {
	if r.span.From >= r.end {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (r *replayed) Fetch(ctx context.Context, _ int) (transport.Fetched, error) {
	if err := r.Await(ctx); err != nil {
		return transport.Fetched{}, err
	}
	got, err := r.source.Read(ctx, r.span)
	if err != nil {
		r.finish(err)
		return transport.Fetched{}, err
	}
	if got.Lost > 0 {
		r.log.Warn("Kafka's retention removed records before a replay read them", "replay", r.id, "partition", r.span.Partition, "lost", got.Lost)
	}
	r.span.From = got.Next
	return got, nil
}

func (r *replayed) Commit(ctx context.Context, next int64) error {
	handled, passed := r.handled.Load(), inboxstore.Passed{Topic: r.Topic(), Partition: r.Number(), Offsets: r.passed.take()}
	if err := r.store.ReplayProgress(ctx, r.id, next, handled, passed); err != nil {
		r.passed.merge(passed.Offsets)
		return err
	}
	r.handled.Add(-handled)
	if next >= r.end {
		r.finish(errSpanDone)
	}
	return nil
}
