package broker

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/run/wait"
)

// A broker works on one request of a connection at a time, so a pool never queues a request behind another on
// a connection. A shared pool bounds its connections by having requests take turns, in order of arrival.

// A Class is requests that take turns with each other, and never wait for those of another class.
type Class int

// The classes.
const (
	// SmallWrites and LargeWrites are produce requests. They are apart so that a backlog delays no single message.
	SmallWrites Class = iota
	LargeWrites
	// lookups are answered from the broker's memory, and others may wait for its disk or its replicas.
	lookups
	others
)

// turnsOf is how many requests of each class a shared pool sends to one broker at a time.
var turnsOf = [...]int{SmallWrites: 16, LargeWrites: 8, lookups: 8, others: 8}

// MaxSharedConnections bounds a shared pool's connections to one broker. It is the sum of the classes' turns.
const MaxSharedConnections = 40

// maxAskingAny bounds a shared pool's calls of [AskAny]. They queue before their clocks start, because a wait
// for a turn at one broker would pass for that broker's silence.
const maxAskingAny = 4

type turnKey struct {
	addr  string
	class Class
}

// NewSharedPool returns a pool for hundreds of callers. It bounds its connections, and merges their calls of [Pool.Metadata].
func NewSharedPool(cfg *Config) *Pool {
	p := NewPool(cfg)
	p.maxIdle, p.turns, p.askingAny = MaxSharedConnections, map[turnKey]wait.Slots{}, wait.NewSlots(maxAskingAny)
	p.merger = newMerger(p.askForMetadata)
	return p
}

// Shared reports whether the pool came from [NewSharedPool].
func (p *Pool) Shared() bool { return p.turns != nil }

// A Turn is the right to use one connection. The zero value holds nothing.
type Turn struct{ slots wait.Slots }

// End gives the turn to the next caller. It may be called again.
func (t *Turn) End() {
	if t.slots != nil {
		t.slots.Release()
		t.slots = nil
	}
}

// AwaitTurn waits, for at most the pool's timeout, until a request may go to addr. Only a produce request's sender
// calls it, so that it encodes nothing while it waits. A pool that is not shared has no waiting.
func (p *Pool) AwaitTurn(ctx context.Context, addr string, class Class) (Turn, error) {
	if !p.Shared() {
		return Turn{}, nil
	}
	p.mu.Lock()
	slots := p.turns[turnKey{addr, class}]
	if slots == nil {
		slots = wait.NewSlots(turnsOf[class])
		p.turns[turnKey{addr, class}] = slots
	}
	p.mu.Unlock()
	return p.await(ctx, slots, "broker "+addr)
}

// awaitTurnFor is AwaitTurn for the requests whose senders have no turn yet.
func (p *Pool) awaitTurnFor(ctx context.Context, addr string, key protocol.ApiKey) (Turn, error) {
	switch key {
	case protocol.Produce:
		return Turn{}, nil
	case protocol.Metadata, protocol.FindCoordinator:
		return p.AwaitTurn(ctx, addr, lookups)
	}
	return p.AwaitTurn(ctx, addr, others)
}

func (p *Pool) await(ctx context.Context, slots wait.Slots, whom string) (Turn, error) {
	if slots == nil {
		return Turn{}, nil
	}
	bounded, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	if slots.Take(bounded) {
		return Turn{slots}, nil
	}
	if err := ctx.Err(); err != nil {
		return Turn{}, err
	}
	return Turn{}, fmt.Errorf("the request was not sent, because earlier ones have kept the connections to %s busy for %v", whom, p.cfg.Timeout)
}
