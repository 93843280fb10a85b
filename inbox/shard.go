package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
)

// A Shard makes a consumer one of several that divide their topics' messages, each with a database of its own.
// They have one consumer name. Each reads every record, and passes over the others' without a transaction.
// The zero value is a consumer that takes all messages.
type Shard struct {
	// Name is this shard's, of letters, digits and ._-. The default group is the consumer's name, a dot and this.
	Name string
	// All names every shard, this one too.
	All []string
	// Of returns the name of a message's shard, and must give every shard the same answer. It is called concurrently
	// for each record, before any decoding, and must not block. If it takes longer than [Config.Timeout], the consumer
	// reports an outage, and the messages wait for its answer.
	//
	// An error, a panic or a name that is not in All counts as a failure of the message's handler, in every shard.
	// When a retry or a redrive gets an answer, the message's shard applies it and the others drop it.
	Of func(Message) (string, error)
}

// ErrOtherShard is the error of [Of.Deliver] for a message that must be sent to another shard.
var ErrOtherShard = errors.New("the message belongs to another shard")

const maxShards = 10_000

func (s *Shard) complete() error {
	if s.Name == "" && s.Of == nil && len(s.All) == 0 {
		return nil
	}
	s.All = slices.Compact(slices.Sorted(slices.Values(s.All)))
	switch {
	case s.Of == nil:
		return errors.New("Shard.Of is nil; give a function that names each message's shard")
	case !s.knows(s.Name):
		return fmt.Errorf("Shard.Name is %q, which is not in Shard.All", s.Name)
	case len(s.All) > maxShards:
		return fmt.Errorf("Shard.All has %d names; the limit is %d", len(s.All), maxShards)
	}
	for _, name := range s.All {
		if err := wire.CheckTopic(name); err != nil {
			return fmt.Errorf("a name in Shard.All %w", err)
		}
	}
	return nil
}

func (s *Shard) knows(name string) bool {
	_, found := slices.BinarySearch(s.All, name)
	return found
}

// group keeps shards out of each other's groups, where all but one would wait.
func (s *Shard) group(consumer string) string {
	if s.Of == nil {
		return consumer
	}
	return consumer + "." + s.Name
}

// A placement is what is known of a message's shard. The zero value is this one's.
type placement struct {
	// other is the name of its shard, if that is another.
	other string
	// unknown is set if its record could not be read, or else with the error of [Shard.Of].
	unknown bool
	err     error
}

// place finds the shards of ds, however long [Shard.Of] takes, since no guess is safe. It fails only if ctx ends
// while Of hangs. Then ds may still be written to, and must be dropped.
func (c *Config) place(ctx context.Context, fs *faults, ds ...*delivery) error {
	if c.Shard.Of == nil || len(ds) == 0 {
		return nil
	}
	topic, done := ds[0].raw.Topic, make(chan struct{})
	go func() {
		defer close(done)
		c.askShards(ds)
	}()
	for overdue := time.After(c.Timeout); ; {
		select {
		case <-done:
			return nil
		case <-overdue:
			end := fs.hold(&fault{outage: true, part: "Shard.Of",
				text: fmt.Sprintf("messages of topic %s wait, since Shard.Of has not returned in %v; it must not block", topic, c.Timeout)})
			defer end() // the timer fires once
		case <-ctx.Done():
			select {
			case <-done:
				return nil
			case <-time.After(stuckAfter):
				return fmt.Errorf("Shard.Of has not returned: %w", ctx.Err())
			}
		}
	}
}

// askShards gives a parking to a message that Of fails on, if it has a handler here and none yet.
func (c *Config) askShards(ds []*delivery) {
	s := &c.Shard
	guard.Each("Shard.Of", len(ds), func(i int) error {
		d := ds[i]
		// A guess from a record that was half read could leave its only dead letter in the wrong shard.
		if d.shard.unknown = d.parking != nil && d.parking.Reason != state.DeadNoID; d.shard.unknown {
			return nil
		}
		name, err := s.Of(d.forUsers())
		switch {
		case err != nil:
			return err
		case !s.knows(name):
			return fmt.Errorf("it returned %q, which is not in Shard.All", inboxstore.Name(name))
		case name != s.Name:
			d.shard.other = name
		}
		return nil
	}, func(i int, err error) {
		d, f := ds[i], &decide.Failure{Err: fmt.Errorf("find the message's shard: %w", err)}
		if _, panicked := errors.AsType[*guard.Failure](err); panicked {
			f.Code = decide.CodePanic
		}
		if d.shard = (placement{unknown: true, err: err}); d.route != nil && d.parking == nil {
			d.parking = decide.Park(d.history(), f, decisionMoment(c))
		}
	})
}

func (d *delivery) elsewhere() bool { return d.shard.other != "" }

// changesShard reports whether a parked message may have another placement than its row says.
func (d *delivery) changesShard() bool { return d.elsewhere() || d.row.Unplaced }

// passOver settles those of ds that are other shards'.
func (a *applier) passOver(j *job, ds []*delivery) {
	if slices.ContainsFunc(ds, (*delivery).elsewhere) {
		a.reporter.settledAll(j, slices.DeleteFunc(slices.Clone(ds), func(d *delivery) bool { return !d.elsewhere() }), OtherShard)
	}
}

// passedOffsets are those that a partition has passed over, until they are stored with its progress.
//
// Invariant Accounted: an offset is added before the partition's progress can pass it, so it is stored no later.
type passedOffsets struct {
	mu      sync.Mutex
	offsets inboxstore.Offsets
}

// At maxPassedBlocks a partition stops fetching, until its progress has been stored.
const maxPassedBlocks = 256

func (p *passedOffsets) add(ds []*delivery) {
	offsets := inboxstore.Offsets{}
	for _, d := range ds {
		if d.elsewhere() {
			offsets.Add(d.Offset)
		}
	}
	p.merge(offsets)
}

func (p *passedOffsets) merge(offsets inboxstore.Offsets) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.offsets == nil {
		p.offsets = inboxstore.Offsets{}
	}
	p.offsets.Merge(offsets)
}

// take empties p. The caller merges the offsets again if it cannot store them.
func (p *passedOffsets) take() (offsets inboxstore.Offsets) {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets, p.offsets = p.offsets, nil
	return offsets
}

func (p *passedOffsets) awaitRoom(ctx context.Context, poll time.Duration) {
	for p.full() && wait.Sleep(ctx, poll) {
	}
}

func (p *passedOffsets) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.offsets) >= maxPassedBlocks
}
