package inbox

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// partitions runs a source, and a [partition] for each one that the source assigns.
type partitions struct {
	consumer   string
	cfg        *Config
	log        *slog.Logger
	store      *inboxstore.Replica
	faults     *faults
	reporter   *reporter
	reader     *reader
	applier    *applier
	dispatcher *dispatcher
	positions  *positions

	// scout reads ahead of full partitions. It is set before any of them runs.
	scout *scout
	// moved is set by run.
	moved *movedKeys

	mu       sync.Mutex
	assigned map[*partition]struct{}
}

// run consumes until ctx ends.
func (ps *partitions) run(ctx context.Context, source Source, topics []string) error {
	ps.faults.setSource(nil)
	ps.moved = &movedKeys{positions: ps.positions, faults: ps.faults, opened: ps.dispatcher.recheck,
		poll: min(ps.cfg.PollInterval, commitPause/2), added: wait.NewSignal()}
	defer ps.moved.start(ctx, source)()
	return ps.positions.consume(ctx, source, transport.Subscription{Consumer: ps.cfg.prefix().Add(ps.cfg.Shard.group(ps.consumer)),
		Topics: slices.Clone(topics), TopicPrefix: ps.cfg.TopicPrefix, Logger: ps.log,
		Report: func(group string, fault error) {
			ps.reporter.group.Store(&group)
			ps.faults.setSource(fault)
		}}, ps.consume)
}

// consume works an assigned partition until ctx ends.
func (ps *partitions) consume(ctx context.Context, source *cursor) {
	p := ps.newPartition(ctx, source, &source.passed)
	p.cursor = source
	ps.mu.Lock()
	ps.assigned[p] = struct{}{}
	ps.mu.Unlock()
	p.run()
	p.report(Progress{Released: true})
	ps.mu.Lock()
	delete(ps.assigned, p)
	ps.mu.Unlock()
}

func (ps *partitions) progress() (all []inboxstore.Position) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p := range ps.assigned {
		if next := p.next.Load(); next >= 0 {
			all = append(all, inboxstore.Position{Topic: p.source.Topic(), Partition: p.source.Number(), Next: next, End: max(next, p.end.Load())})
		}
	}
	return all
}
