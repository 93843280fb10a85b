package inbox

import (
	"context"
	"log/slog"
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/stats"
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
	Applied   Result = "applied"
	Duplicate Result = "duplicate"
	Ignored   Result = "ignored"  // no replica handles its type
	Queued    Result = "queued"   // parked without having run: behind its key, or for another replica
	Retrying  Result = "retrying" // failed, and parked for another attempt
	Waiting   Result = "waiting"  // parked until an operation is resolved
	Dead      Result = "dead"     // parked for a person
)

// A Reason is why a message is a dead letter. The values are stable, and fit for labels.
type Reason string

// The reasons.
const (
	ReasonPermanent   Reason = "permanent"   // its error is permanent, or is one for a person
	ReasonAttempts    Reason = "attempts"    // the policy's attempts are used up
	ReasonTimeLimit   Reason = "time_limit"  // the policy's time is used up
	ReasonDeadline    Reason = "deadline"    // its business deadline has passed
	ReasonBudget      Reason = "budget"      // the retry budget is empty
	ReasonUndecodable Reason = "undecodable" // see [ErrUndecodable]
	ReasonNoID        Reason = "no_id"       // see [ErrNoID]
	ReasonConflict    Reason = "conflict"    // see [ErrConflict]
	ReasonTooOld      Reason = "too_old"     // see [ErrTooOld]
	ReasonCrashed     Reason = "crashed"     // see [Config.MaxCrashes]
)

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
	// Released is set when the partition has been given up.
	Released bool
}

// settled counts what became of d, and lets its offset be committed. b is what was parked with it, or nil.
func (in *Inbox) settled(j *job, d *delivery, result Result, b *inboxstore.Setback) {
	if o := in.count(j, d, result, b); in.cfg.Observer != nil {
		in.observe.Call(func() { in.cfg.Observer.Settled(o) })
	}
}

// settledAll is settled for messages that were not parked. The observer hears of them in one goroutine.
func (in *Inbox) settledAll(j *job, ds []*delivery, result Result) {
	var outcomes []Outcome
	for _, d := range ds {
		if o := in.count(j, d, result, nil); in.cfg.Observer != nil {
			outcomes = append(outcomes, o)
		}
	}
	in.observe.Each(len(outcomes), func(i int) { in.cfg.Observer.Settled(outcomes[i]) })
}

func (in *Inbox) count(j *job, d *delivery, result Result, b *inboxstore.Setback) Outcome {
	d.done = true
	o := Outcome{Consumer: in.name, Topic: d.Topic, MessageID: d.ID, Result: result, Time: d.Time, Replay: d.Replay}
	if d.route != nil {
		o.Type, o.Budget = d.route.Type, d.route.Retry.Budget
	}
	if b != nil {
		o.Reason = Reason(b.Reason)
	}
	if result == Applied || b != nil && b.Attempted {
		o.Attempt = d.Attempt
		first, later := stats.FirstFailure, stats.RetryFailure
		if result == Applied {
			first, later = stats.FirstSuccess, stats.RetrySuccess
			d.route.applied.Add(1)
		}
		if d.Attempt == 1 {
			o.Budget.Deposit()
			later = first
		}
		in.stats.Add(in.name, later, 1)
	}
	switch result {
	case Duplicate:
		in.stats.Add(in.name, stats.Duplicate, 1)
	case Ignored:
		in.stats.Add(in.name, stats.Ignored, 1)
	case Dead:
		in.stats.Add(in.name, stats.DeadLetter, 1)
		in.logSetback(slog.LevelError, "a message is a dead letter; see it with `postroom trace`, then redrive or discard it", d, b)
	case Retrying:
		in.logSetback(slog.LevelWarn, "a message failed and will be retried", d, b)
	}
	if j.settled != nil {
		j.settled(o)
	}
	return o
}

// The whole error may quote the payload, so it goes only into the database, where it can be erased.
func (in *Inbox) logSetback(level slog.Level, msg string, d *delivery, b *inboxstore.Setback) {
	if !in.log.Enabled(context.Background(), level) {
		return
	}
	next := slog.Duration("wait", b.Wait)
	if b.Reason != "" {
		next = slog.String("reason", string(b.Reason))
	}
	in.log.Log(context.Background(), level, msg, "message_id", d.ID, "topic", d.Topic, "type", d.Type, "attempt", d.Attempt,
		next, "cause", publicCause(b.Code, b.Error, d), "trace_id", d.raw.traceID())
}

// resultOf names what a setback makes of a message.
func resultOf(b *inboxstore.Setback) Result {
	switch {
	case b == nil:
		return Queued
	case b.Reason != "":
		return Dead
	case b.Operation != "":
		return Waiting
	case b.Attempted:
		return Retrying
	}
	return Queued
}
