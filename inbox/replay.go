package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// replay carries out the consumer's next replay, if there is one and no other replica has it.
func (in *Inbox) replay(ctx context.Context, source transport.Replayer) error {
	lease := func(ctx context.Context) (*inboxstore.ReplayJob, error) {
		return ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (*inboxstore.ReplayJob, error) {
			return in.store.TakeReplay(ctx, tx, in.taker)
		})
	}
	asked := time.Now()
	r, err := lease(ctx)
	if err != nil || r == nil {
		return err
	}
	defer in.tidy(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.LeaveReplay(ctx, tx, in.taker, r.ID) })

	// Two replicas that overlap here are as safe as two owners of a partition, so the lease only saves work.
	ctx, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer cancel()
	renewer.Go(func() {
		wait.Renew(ctx, asked, min(4*in.cfg.PollInterval, time.Second), func(ctx context.Context) error {
			now, err := lease(ctx)
			if err == nil && (now == nil || now.ID != r.ID) {
				cancel()
			}
			return err
		})
	})

	err = in.replaySpans(ctx, source, r)
	if err == nil || ctx.Err() != nil {
		return nil // it is done, was cancelled, or is now another replica's
	}
	in.tidy(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.ReplayFault(ctx, tx, r.ID, err.Error()) })
	return fmt.Errorf("replay %d of topic %s (it is tried until it is cancelled): %w", r.ID, r.Topic, err)
}

func (in *Inbox) replaySpans(ctx context.Context, source transport.Replayer, r *inboxstore.ReplayJob) error {
	if !r.Started {
		if err := in.startReplay(ctx, source, r); err != nil {
			return err
		}
	}
	spans, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.ReplaySpan, error) {
		return in.store.ReplaySpans(ctx, tx, r.ID)
	})
	for i := 0; err == nil && i < len(spans); i++ {
		err = in.replaySpan(ctx, source, r, transport.Span{Topic: r.Topic, Partition: spans[i].Partition, From: spans[i].From, To: spans[i].To})
	}
	if err == nil {
		in.log.Info("a replay is done", "replay", r.ID, "topic", r.Topic)
	}
	return err
}

func (in *Inbox) startReplay(ctx context.Context, source transport.Replayer, r *inboxstore.ReplayJob) error {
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
	var spans []inboxstore.ReplaySpan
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
		spans = append(spans, inboxstore.ReplaySpan{Partition: b.Partition, From: b.From, To: max(b.From, b.To)})
	}
	if len(spans) == 0 {
		return errors.New("there is no such topic or partition")
	}
	in.log.Info("a replay starts", "replay", r.ID, "topic", r.Topic, "again", r.Again)
	return in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.StartReplay(ctx, tx, r.ID, spans) })
}

// replaySpan works a span as it would an assigned partition, with the database in place of the group's offsets.
func (in *Inbox) replaySpan(ctx context.Context, source transport.Replayer, r *inboxstore.ReplayJob, span transport.Span) error {
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	work, cancel := wait.Grace(ctx, in.cfg.DrainTimeout)
	defer cancel()
	part := &replayed{in: in, source: source, id: r.ID, span: span, end: span.To, finish: finish}
	f := in.newFeed(part, &job{
		stop: ctx, work: work, watch: in.partitionWatch(), replay: inboxstore.Replay{ID: r.ID, Again: r.Again},
		settled: func(o Outcome) {
			if o.Result != Duplicate && o.Result != Ignored {
				part.handled.Add(1)
			}
		},
	})
	f.keep = func(d *delivery) bool {
		return (r.Type == nil || d.Type == *r.Type) && (r.KeyHash == nil ||
			bytes.Equal(inboxstore.KeyHash(d.Key), r.KeyHash) || bytes.Equal(inboxstore.KeyHash(d.raw.Key), r.KeyHash))
	}
	f.run()
	if err := context.Cause(ctx); !errors.Is(err, errSpanDone) {
		return err
	}
	return nil
}

var errSpanDone = errors.New("the span is done")

// replayed is a span as a [transport.Partition].
type replayed struct {
	in      *Inbox
	source  transport.Replayer
	id      int32
	span    transport.Span // From moves as it is fetched
	end     int64
	handled atomic.Int64 // since the last commit
	finish  context.CancelCauseFunc
}

func (r *replayed) Topic() string { return r.span.Topic }
func (r *replayed) Number() int   { return r.span.Partition }

func (r *replayed) Fetch(ctx context.Context) (transport.Fetched, error) {
	if r.span.From >= r.end {
		<-ctx.Done()
		return transport.Fetched{}, ctx.Err()
	}
	got, err := r.source.Read(ctx, r.span)
	if err != nil {
		r.finish(err)
		return transport.Fetched{}, err
	}
	if got.Lost > 0 {
		r.in.log.Warn("Kafka's retention removed records before a replay read them", "replay", r.id, "partition", r.span.Partition, "lost", got.Lost)
	}
	r.span.From = got.Next
	return got, nil
}

func (r *replayed) Commit(ctx context.Context, next int64) error {
	handled := r.handled.Load()
	err := r.in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error {
		return r.in.store.ReplayProgress(ctx, tx, r.id, r.Number(), next, handled)
	})
	if err != nil {
		return err
	}
	r.handled.Add(-handled)
	if next >= r.end {
		r.finish(errSpanDone)
	}
	return nil
}
