package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/retry"
)

// A Level says how bad a finding is.
type Level string

// The levels.
const (
	// OK is a check that passed.
	OK Level = "ok"
	// Skipped is a check that could not be made.
	Skipped Level = "skipped"
	// Warning is a risk, or something that waits for a person while the rest flows.
	Warning Level = "warning"
	// Fault is something that stops the flow, or breaks a guarantee.
	Fault Level = "fault"
)

// A Finding is the result of one check.
type Finding struct {
	// Check is a short code, such as "relay" or "retention".
	Check string `json:"check"`
	Level Level  `json:"level"`
	// Name is the topic, consumer, operation or role that it is about, or empty.
	Name string `json:"name"`
	Text string `json:"text"`
	// Fix is the next step. It may have several lines, of SQL.
	Fix string `json:"fix"`
	// Detail has the errors behind it, one on each line, or is empty.
	Detail string `json:"detail"`
}

// stalled is how long due work may wait beside a running process before that is a problem.
const stalled = time.Minute

func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9)) * time.Second }

func (r *statusReader) report(check string, level Level, name, fix, format string, args ...any) {
	r.Problems = append(r.Problems, Finding{Check: check, Level: level, Name: name, Text: fmt.Sprintf(format, args...), Fix: fix})
}

const seeQueue = "Run `postroom list --groups`."

// diagnose reports what is stuck, with its cause and the next step (NoSilence).
func (r *statusReader) diagnose() {
	r.diagnoseRelay()
	for _, c := range r.Consumers {
		r.diagnoseConsumer(c)
		r.diagnosePositions(c)
	}
	for _, o := range r.Operations {
		r.diagnoseOperation(o)
	}
	r.diagnoseKafka()
	if r.floods > 0 {
		r.report("flood", Fault, "", "Run `postroom list --kind flood`, and skip or apply each.",
			"Messages older than what the inbox remembers have paused %s.", plural(r.floods, "partition"))
	}
	if r.gaps > 0 {
		r.report("gap", Warning, "", "Run `postroom list --kind gap`.", "Kafka removed unread records in %s.", plural(r.gaps, "place"))
	}
	for _, p := range r.Replays {
		if p.Fault != "" {
			r.report("replay", Warning, p.Consumer, fmt.Sprintf("Fix that, or run `postroom replay cancel %d --why REASON`.", p.ID), "Replay %d is not getting on: %s", p.ID, p.Fault)
		}
	}
	for _, b := range r.Budgets {
		if b.Remaining < 1 {
			r.report("budget", Warning, b.Name, "Fix the dependency; the budget refills by itself.", "Retry budget %s is empty.", b.Name)
		}
	}
	slices.SortStableFunc(r.Problems, func(a, b Finding) int {
		order := []Level{Fault, Warning}
		return slices.Index(order, a.Level) - slices.Index(order, b.Level)
	})
}

func (r *statusReader) diagnoseKafka() {
	switch {
	case r.lagErr == nil:
	case len(r.outage.reports) > 0 || retry.Network(r.lagErr).Class != retry.ClassNone:
		r.outage.add(false, "The lag is as the consumers last saw it: %v", r.lagErr)
	default:
		r.report("kafka", Warning, "", "Run `postroom doctor`.", "Kafka did not give the lag: %v", r.lagErr)
	}
	if len(r.outage.reports) > 0 {
		r.Problems = slices.Insert(r.Problems, 0, r.outage.finding())
	}
}

// relayCutOff begins the fault of a relay that gets no answer from any broker.
const relayCutOff = "brokers: "

func (r *statusReader) diagnoseRelay() {
	o := r.Outbox
	cutOff := len(r.Relays) > 0 && r.Relays[0].State == relayadmin.Active && strings.HasPrefix(r.Relays[0].Fault, relayCutOff)
	pending := r.counted(o.Backlog+o.Held, "message")
	if o.Estimated {
		pending = "about " + plural(o.Backlog+o.Held, "message")
	}
	switch {
	case o.ActiveRelay == "" && o.Backlog+o.Held > 0:
		r.report("relay", Fault, "", startRelay, "No relay is active, with %s to publish.", pending)
	case o.ActiveRelay == "" && o.OverdueSeconds > 0:
		r.report("relay", Fault, "", startRelay, "No relay is active, and scheduled messages are due.")
	case o.ActiveRelay == "" && (r.hadRelay || len(r.Relays) > 0 || o.Scheduled > 0):
		r.report("relay", Warning, "", startRelay, "No relay is active.")
	case seconds(max(o.OldestAgeSeconds, o.OverdueSeconds)) > stalled && !cutOff:
		r.report("backlog", Warning, "", "See whether the backlog shrinks; if not, run `postroom doctor`.",
			"The relay is %s behind.", seconds(max(o.OldestAgeSeconds, o.OverdueSeconds)))
	}
	for _, relay := range r.Relays {
		switch stops := relay.State == relayadmin.Active || o.ActiveRelay == ""; {
		case relay.Fault == "" || relay.State == relayadmin.Silent:
		case strings.HasPrefix(relay.Fault, relayCutOff):
			r.outage.add(stops, "Relay %s cannot work: %s", relay.Name, relay.Fault)
		default:
			level := map[bool]Level{true: Fault, false: Warning}[stops]
			r.report("relay", level, relay.Name, "Run `postroom doctor` with the relay's settings.", "Relay %s cannot work: %s", relay.Name, relay.Fault)
		}
	}
	for _, t := range r.Topics {
		switch {
		case t.Paused:
			r.report("paused", Warning, t.Name, resumeStep("topic", t.Name), "Topic %s is paused, with %s held.", t.Name, r.counted(t.Held, "message"))
		case state.Reason(t.Reason) == state.HeldQuota:
			r.report("topic", Warning, t.Name, state.KindHeld.Reason(state.HeldQuota).Advice, "A quota slows the relay on topic %s: %s", t.Name, t.Error)
		case state.Reason(t.Reason) == state.HeldUnavailable && (cutOff || r.lagErr != nil && retry.Network(r.lagErr).Class != retry.ClassNone):
			r.outage.add(true, "The relay waits for topic %s: %s", t.Name, t.Error)
		case t.relayWaits():
			r.report("topic", Fault, t.Name, state.KindHeld.Reason(state.Reason(t.Reason)).Advice,
				"The relay waits for topic %s (%s), with %s held: %s", t.Name, state.Cause(t.Reason), r.counted(t.Held, "message"), t.Error)
		}
		if t.Refused > 0 {
			r.report("refused", Warning, t.Name, seeQueue, "Kafka refused %s for topic %s.", plural(t.Refused, "message"), t.Name)
		}
	}
}

// relayWaits reports whether the relay holds the topic's messages for a reason other than a pause. A quota only slows them.
func (t TopicStatus) relayWaits() bool {
	return !t.Paused && t.Reason != "" && state.Reason(t.Reason) != state.HeldPaused && state.Reason(t.Reason) != state.HeldQuota
}

func (r *statusReader) diagnoseConsumer(c ConsumerStatus) {
	replaying := slices.ContainsFunc(r.Replays, func(p Replay) bool { return p.Consumer == c.Name })
	switch {
	case c.Paused:
		r.report("paused", Warning, c.Name, resumeStep("consumer", c.Name), "Consumer %s is paused.", c.Name)
	case c.Running == 0 && (c.Retrying+c.Waiting > 0 || replaying || c.Lag != nil && *c.Lag > 0):
		r.report("consumer", Fault, c.Name, startConsumer, "Consumer %s is not running, and has work to do.", c.Name)
	case c.Running == 0 && c.Silent > 0:
		r.report("consumer", Fault, c.Name, startConsumer, "Consumer %s has stopped without a word.", c.Name)
	case c.Running == 0 && slices.Contains(r.ranLately, c.Name):
		r.report("consumer", Warning, c.Name, startConsumer, "Consumer %s is not running.", c.Name)
	case seconds(c.OverdueSeconds) > stalled:
		r.report("consumer", Warning, c.Name, "See whether its parked messages shrink; if not, read its log.",
			"Consumer %s is %s behind with its retries.", c.Name, seconds(c.OverdueSeconds))
	}
	for _, fault := range c.Faults {
		switch {
		case c.Paused: // its replicas report the pause itself, and nothing else matters until it ends
		case r.floods > 0 && strings.Count(fault, state.Flooded) > strings.Count(fault, "; "): // all of it is about floods, which have their own finding
		case strings.Contains(fault, state.KafkaSilent):
			r.outage.add(true, "Consumer %s reports: %s", c.Name, fault)
		default:
			r.report("consumer", Fault, c.Name, "Fix that; the consumer resumes by itself.", "Consumer %s reports: %s", c.Name, fault)
		}
	}
	if c.DeadLetters > 0 {
		r.report("dead_letters", Warning, c.Name, seeQueue, "Consumer %s has %s, and %s queued behind their keys.",
			c.Name, r.counted(c.DeadLetters, "dead letter"), r.counted(c.Queued, "message"))
	}
}

func (r *statusReader) diagnoseOperation(o OperationStatus) {
	switch {
	case o.Running == 0 && o.OverdueSeconds > 0:
		r.report("operation", Fault, o.Name, startWorker, "Operation %s has work that is due, and no worker.", o.Name)
	case o.Fault != "":
		r.report("operation", Fault, o.Name, "Fix that; the worker resumes by itself.", "A worker of operation %s reports: %s", o.Name, o.Fault)
	case o.PausedBy != "":
		level := Fault
		if o.Received+o.RetryableFailed == 0 {
			level = Warning
		}
		r.report("outage", level, o.Name, "Fix its target. The operation goes on by itself when a probe gets an answer.",
			"Operation %s is paused after calls with an unknown outcome (%s), with %s waiting. The next probe can go in %s.",
			o.Name, state.Cause(o.PausedBy), r.counted(o.Received+o.RetryableFailed, "key"), seconds(o.NextProbeSeconds))
	case seconds(o.OverdueSeconds) > stalled:
		r.report("operation", Warning, o.Name, "Raise its Workers, or see why its calls are slow.", "Operation %s is %s behind.", o.Name, seconds(o.OverdueSeconds))
	}
	if n := o.NeedsPerson + o.Conflicts; n > 0 {
		r.report("needs_person", Warning, o.Name, seeQueue, "Operation %s has %s for a person.", o.Name, r.counted(n, "case"))
	}
}
