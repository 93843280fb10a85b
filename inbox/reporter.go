package inbox

import (
	"bytes"
	"context"
	"log/slog"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/run/guard"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/stats"
)

// A reporter tells the observer, the console's counts and the log what becomes of messages.
type reporter struct {
	consumer string
	observer Observer // may be nil
	guard    *guard.Observer
	stats    *stats.Recorder
	log      *slog.Logger
	// group is the group id, once a source has reported one.
	group atomic.Pointer[string]
}

func (r *reporter) groupID() string {
	if g := r.group.Load(); g != nil {
		return *g
	}
	return ""
}

// handling comes before a handler's call. It returns the call's context, and a function for its end, which may be nil.
func (r *reporter) handling(ctx context.Context, msgs []Message) (context.Context, func(error)) {
	if r.observer == nil {
		return ctx, nil
	}
	return r.guard.Begin(ctx, func() (context.Context, func(error)) {
		return r.observer.Handle(ctx, Call{Consumer: r.consumer, Group: r.groupID(), Messages: msgs})
	})
}

func (r *reporter) progress(p Progress) {
	if p.Consumer = r.consumer; r.observer != nil {
		r.guard.Call(func() { r.observer.Progress(p) })
	}
}

// settled counts what became of d, and lets its offset be committed. p is what was parked with it, or nil.
func (r *reporter) settled(j *job, d *delivery, result Result, p *decide.Parking) {
	if o := r.count(j, d, result, p); r.observer != nil {
		r.guard.Call(func() { r.observer.Settled(o) })
	}
}

// settledAll is settled for messages that were not parked. The observer hears of them in one goroutine.
func (r *reporter) settledAll(j *job, ds []*delivery, result Result) {
	var outcomes []Outcome
	for _, d := range ds {
		if o := r.count(j, d, result, nil); r.observer != nil {
			outcomes = append(outcomes, o)
		}
	}
	r.guard.Each(len(outcomes), func(i int) { r.observer.Settled(outcomes[i]) })
}

func (r *reporter) count(j *job, d *delivery, result Result, p *decide.Parking) Outcome {
	d.entry.Done, d.entry.Applied = true, result == Applied
	d.endWait(nil)
	o := Outcome{Consumer: r.consumer, Topic: d.Topic, MessageID: d.ID, Result: result, Time: d.Time, Replay: d.Replay}
	if d.route != nil {
		o.Type, o.Budget = d.route.Type, d.route.Retry.Budget
	}
	if p != nil {
		o.Reason = Reason(p.Reason)
	}
	if result == Applied || p != nil && p.Attempted {
		o.Attempt = d.Attempt
		first, later, topic := stats.FirstFailure, stats.RetryFailure, ""
		if result == Applied {
			first, later, topic = stats.FirstSuccess, stats.RetrySuccess, d.Topic
			d.route.applied.Add(1)
		}
		if d.Attempt == 1 {
			o.Budget.Deposit()
			later = first
		}
		r.stats.AddOn(r.consumer, topic, later, 1)
	}
	switch result {
	case Duplicate:
		r.stats.Add(r.consumer, stats.Duplicate, 1)
	case Ignored:
		r.stats.Add(r.consumer, stats.Ignored, 1)
	case Dead:
		r.stats.Add(r.consumer, stats.DeadLetter, 1)
		r.logFailure(slog.LevelError, "a message is a dead letter; find it with `postroom list`, then redrive or discard it", d, p)
	case Retrying:
		r.logFailure(slog.LevelWarn, "a message failed and will be retried", d, p)
	}
	if j.settled != nil {
		j.settled(o)
	}
	return o
}

// The whole error may quote the payload, so it goes only into the database, where it can be erased.
func (r *reporter) logFailure(level slog.Level, msg string, d *delivery, p *decide.Parking) {
	if !r.log.Enabled(context.Background(), level) {
		return
	}
	next := slog.Duration("wait", p.Wait)
	if p.Reason != "" {
		next = slog.String("reason", string(p.Reason))
	}
	r.log.Log(context.Background(), level, msg, "message_id", d.ID, "topic", d.Topic, "type", d.Type, "attempt", d.Attempt,
		next, "cause", publicCause(p.Code, p.Error, d), "trace_id", traceIDOf(&d.raw))
}

// Shorter words say little, and occur in any payload by chance.
var word = regexp.MustCompile(`\pL{3,}`)

// publicCause is an error's cause for the log and the heartbeat, which cannot be erased. A handler may
// repeat a message's content without quotes, so the words that occur in the keys and payloads of ds go too.
func publicCause(code, err string, ds ...*delivery) string {
	cause := word.ReplaceAllStringFunc(inboxstore.Cause("", err), func(w string) string {
		if b := []byte(w); slices.ContainsFunc(ds, func(d *delivery) bool { return bytes.Contains(d.Key, b) || bytes.Contains(d.Payload, b) }) {
			return "…"
		}
		return w
	})
	return inboxstore.Cause(code, cause)
}
