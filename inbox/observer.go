package inbox

import (
	"context"

	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/internal/run/guard"
)

//go:generate go run ./internal/genreasons

type (
	// An Observer measures and traces a consumer.
	Observer = event.Observer
	// A Call is one call of a handler.
	Call = event.Call
	// An Outcome is one step in a message's story.
	Outcome = event.Outcome
	// Progress is how far a consumer has got in a partition.
	Progress = event.Progress
	// A Result is what became of a message.
	Result = event.Result
	// A Reason is why a message is a dead letter.
	// See also [ErrUndecodable], [ErrNoID], [ErrConflict], [ErrTooOld] and [Config.MaxCrashes].
	Reason = event.Reason
)

// The results.
const (
	Applied    = event.Applied
	Duplicate  = event.Duplicate
	Ignored    = event.Ignored    // no replica handles its type
	OtherShard = event.OtherShard // passed over, since another shard takes it
	Queued     = event.Queued     // parked without having run: behind its key, or for another replica
	Retrying   = event.Retrying   // failed, and parked for another attempt
	Waiting    = event.Waiting    // parked until an operation is resolved
	Dead       = event.Dead       // parked for a person
)

// Observers returns an Observer that calls each of list in order, even if one before it panics. It passes over nil.
func Observers(list ...Observer) Observer { return observers{guard.NewObservers(list)} }

type observers struct{ guard.Observers[Observer] }

func (os observers) Handle(ctx context.Context, call Call) (context.Context, func(error)) {
	return os.Begin(ctx, func(ctx context.Context, o Observer) (context.Context, func(error)) { return o.Handle(ctx, call) })
}

func (os observers) Settled(out Outcome) { os.Each(func(o Observer) { o.Settled(out) }) }
func (os observers) Progress(p Progress) { os.Each(func(o Observer) { o.Progress(p) }) }
