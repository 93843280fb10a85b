package once

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/retry"
)

// An Observer measures and traces operations. Its methods are called concurrently, and must not block.
// One that panics changes no outcome.
type Observer interface {
	// TraceParent returns the W3C traceparent of ctx, or "". It is stored with a new operation.
	TraceParent(ctx context.Context) string
	// Begin is called before a call, a lookup or a separate run of the hook, which gets the returned
	// context. Its done, unless nil, is called with the error.
	Begin(ctx context.Context, s Step) (_ context.Context, done func(error))
	// Changed hears of what this process recorded, so not of operators' decisions. What is recorded
	// in a caller's transaction is heard before that commits.
	Changed(c Change)
}

// Observers returns an Observer that calls each of list in order, even if one before it panics. It passes over nil.
// The traceparent is the first that one of them gives.
func Observers(list ...Observer) Observer { return observers{guard.NewObservers(list)} }

type observers struct{ all guard.Observers[Observer] }

func (os observers) TraceParent(ctx context.Context) (first string) {
	os.all.Each(func(o Observer) { first = cmp.Or(first, o.TraceParent(ctx)) })
	return first
}

func (os observers) Begin(ctx context.Context, s Step) (context.Context, func(error)) {
	return os.all.Begin(ctx, func(ctx context.Context, o Observer) (context.Context, func(error)) { return o.Begin(ctx, s) })
}

func (os observers) Changed(c Change) { os.all.Each(func(o Observer) { o.Changed(c) }) }

// A Step is one run of the application's code for an operation.
type Step struct {
	Operation string
	Key       Key
	// Kind is "call", "lookup" or "hook".
	Kind    string
	Attempt int
	// TraceParent is that of the context in which the operation was first asked for.
	TraceParent string
	// Budget is the policy's, or nil.
	Budget *retry.Budget
}

// A Change is a transition or, if From equals To, something else that happened to an operation.
type Change struct {
	Operation string
	From, To  State
	// Actor is "caller", "worker", "reconciler", "lookup" or "webhook".
	Actor string
	// Cause is a short code without users' data, such as "http:503", "lease_expired", a retry.Stop,
	// "replayed" for a stored result that was given again, or "conflict".
	Cause string
	// Attempts is how many there have been, and Age the time since the operation was first asked for.
	Attempts int
	Age      time.Duration
	// Reason is why the operation has just come to need a person, or empty.
	Reason string
}

const (
	causeReplayed = "replayed"
	causeConflict = "conflict"
)

func (o *op) begin(ctx context.Context, r *row, kind string) (context.Context, func(error)) {
	if o.s.observer == nil {
		return ctx, func(error) {}
	}
	return o.s.observe.Begin(ctx, func() (context.Context, func(error)) {
		return o.s.observer.Begin(ctx, Step{
			Operation: r.Name, Key: Key(r.Key), Kind: kind, Attempt: r.Attempts, TraceParent: r.TraceParent, Budget: o.rules.Policy.Budget,
		})
	})
}

func (s *Store) changed(c Change) {
	if s.observer != nil {
		s.observe.Call(func() { s.observer.Changed(c) })
	}
}

// announce tells the log, the counts and the observer what was saved. Responses stay out: they may hold users' data.
func (s *Store) announce(ctx context.Context, r *row) {
	change := Change{Operation: r.Name, Attempts: r.Attempts, Age: r.Now.Sub(r.CreatedAt)}
	for _, e := range r.Events {
		change.From, change.To, change.Actor, change.Cause = State(e.From), State(e.To), string(e.Actor), e.Cause
		s.changed(change)
		if metric := metricOf(e); metric != "" {
			s.stats.Add(r.Name, metric, 1)
		}
		level := slog.LevelDebug
		if e.Report != "" || e.Cause == string(state.OperationHookFailed) || e.From != e.To && e.To != state.Processing && e.To != state.Succeeded {
			level = slog.LevelInfo
		}
		s.log.Log(ctx, level, "operation changed", "operation", r.Name, "key", r.Key, "from", e.From, "to", e.To,
			"actor", e.Actor, "attempt", e.Attempt, "cause", e.Cause, "wait", e.Wait, "reference", e.Reference, "trace_id", r.TraceID)
	}
	if r.JustListed() {
		change.From, change.To, change.Actor, change.Cause = State(r.State), State(r.State), string(oncestore.Reconciler), r.Cause
		change.Reason = string(r.Attention)
		s.changed(change)
		s.stats.Add(r.Name, stats.DeadLetter, 1)
		s.log.WarnContext(ctx, "operation needs a person", "operation", r.Name, "key", r.Key, "state", r.State, "reason", r.Attention,
			"cause", r.Cause, "attempts", r.Attempts, "owner", r.Owner, "trace_id", r.TraceID, "next", state.KindOperation.Reason(r.Attention).Advice)
	}
}

func metricOf(e oncestore.Event) stats.Metric {
	first := e.From == state.Processing && e.Attempt <= 1
	switch {
	case e.From == e.To || e.Cause == oncestore.CauseReleased:
		return ""
	case e.To == state.Succeeded && first:
		return stats.FirstSuccess
	case e.To == state.Succeeded:
		return stats.RetrySuccess
	case first:
		return stats.FirstFailure
	case e.From == state.Processing:
		return stats.RetryFailure
	}
	return ""
}
