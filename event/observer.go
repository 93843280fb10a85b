package event

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/retry"
)

// An Observer measures and traces a consumer. Its methods are called concurrently and must not block.
// One that panics is logged, and changes no message's outcome.
type Observer interface {
	// Handle is called before a handler, which gets the values of the context that it returns.
	// Its done, unless nil, is called with the handler's error, before the commit.
	Handle(ctx context.Context, call Call) (_ context.Context, done func(error))
	// Settled is called when something about a message has been committed, or it needs no commit.
	Settled(Outcome)
	// Progress is called as a partition is fetched and finished, and when it is given up.
	Progress(Progress)
}

// A Call is one call of a handler.
type Call struct {
	Consumer string
	// Group is the group id, if a source has reported one.
	Group string
	// Messages has one message, or a batch. It must not be changed or kept.
	Messages []Message
}

// A Result is what became of a message. The values are stable, and fit for labels.
type Result string

// The results.
const (
	Applied    Result = Result(state.Applied)
	Duplicate  Result = "duplicate"
	Ignored    Result = "ignored"              // no replica handles its type
	OtherShard Result = "other_shard"          // passed over, since another shard takes it
	Queued     Result = Result(state.Queued)   // parked without having run: behind its key, or for another replica
	Retrying   Result = Result(state.Retrying) // failed, and parked for another attempt
	Waiting    Result = Result(state.Waiting)  // parked until an operation is resolved
	Dead       Result = Result(state.Dead)     // parked for a person
)

// A Reason is why a message is a dead letter. The values are stable, and fit for labels.
// Package inbox has the constants.
type Reason string

// An Outcome is one step in a message's story. A parked message has several.
type Outcome struct {
	Consumer  string
	Topic     string
	MessageID string
	// Type is that of the handler's route, so it has few values. It is empty for a catch-all or no handler.
	Type   string
	Result Result
	// Reason is empty unless Result is [Dead].
	Reason Reason
	// Attempt is the number of the attempt that succeeded or failed, or zero if there was none.
	Attempt int
	// Time is the message's own time, or zero.
	Time time.Time
	// Replay is whether an operator asked for the message to be read again.
	Replay bool
	// Budget is the handler's retry budget, or nil.
	Budget *retry.Budget
}

// Progress is how far a consumer has got in a partition. Its lag is End - Next.
type Progress struct {
	Consumer  string
	Topic     string
	Partition int
	// Next is the first offset that is not finished.
	Next, End int64
	// Lost is how many offsets were just found to have been removed before they were read.
	Lost int64
	// Rewound is how many offsets the consumer has just gone back, as after a restore.
	Rewound int64
	// Released is set when the partition has been given up.
	Released bool
}
