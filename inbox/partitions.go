package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// partitions runs a source, and a [partition] for each one that the source assigns.
type partitions struct {
	consumer string
	cfg      *Config
	log      *slog.Logger
	store    *inboxstore.Replica
	faults   *faults
	reporter *reporter
	reader   *reader
	applier  *applier
	held     *heldKeys

	mu       sync.Mutex
	assigned map[*partition]struct{}
}

// run consumes until ctx ends. It starts the source again whenever the source's code breaks.
func (ps *partitions) run(ctx context.Context, source Source, topics []string) error {
	backoff := wait.Backoff{Min: ps.cfg.PollInterval, Max: max(ps.cfg.PollInterval, 10*time.Second)}
	sub := transport.Subscription{Consumer: ps.consumer, Logger: ps.log, Report: ps.sourceReport}
	for {
		ps.faults.setSource(nil, false)
		sub.Topics = slices.Clone(topics)
		err := consumeGuarded(ctx, source, sub, ps.consume)
		if !broke(err) {
			return err
		}
		ps.faults.setSource(fmt.Errorf("%w; it is started again", guard.Redact(err)), false)
		if !backoff.Sleep(ctx) {
			return nil
		}
	}
}

func (ps *partitions) sourceReport(group string, fault error) {
	ps.reporter.group.Store(&group)
	partial := false
	if fault != nil {
		fault = guard.Redact(guard.Call(sourceName, func() error {
			var p interface{ Partial() bool }
			partial = errors.As(fault, &p) && p.Partial()
			return errors.New(fault.Error())
		}))
	}
	ps.faults.setSource(fault, partial)
}

// consume works an assigned partition until ctx ends.
func (ps *partitions) consume(ctx context.Context, source transport.Partition) {
	p := ps.newPartition(ctx, source)
	ps.mu.Lock()
	ps.assigned[p] = struct{}{}
	ps.mu.Unlock()
	p.run()
	p.report(Progress{Released: true})
	ps.mu.Lock()
	delete(ps.assigned, p)
	ps.mu.Unlock()
}

func (ps *partitions) count() int {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return len(ps.assigned)
}

func (ps *partitions) positions() (all []inboxstore.Position) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p := range ps.assigned {
		if next := p.next.Load(); next >= 0 {
			all = append(all, inboxstore.Position{Topic: p.source.Topic(), Partition: p.source.Number(), Next: next, End: max(next, p.end.Load())})
		}
	}
	return all
}
