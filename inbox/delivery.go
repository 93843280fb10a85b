package inbox

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A delivery is a message on its way through the inbox. One goroutine has it at a time.
type delivery struct {
	Message
	raw Record // as it came, which is what is parked
	// bare is Topic without its prefix. Topic is what Kafka and the database call it.
	bare  string
	route *route // nil if this replica has no handler
	entry schedule.Entry
	claim inboxstore.Claim
	// decoding is nil unless the route has a decoder.
	decoding *decoding
	// retention is that of its route, or else the consumer's.
	retention time.Duration
	// row is nil unless the message was read from the parked table.
	row *inboxstore.Parked
	// again is [inboxstore.Effect.Again].
	again int64

	shard placement

	// parking is set once it is known that the message is to be parked.
	parking *decide.Parking
	// conflict is the fingerprint with which an undecided message proved to be a conflict, or zero.
	conflict inboxstore.Fingerprint
	// obstructed is set when its claim found something in the way, on which parking is to decide.
	obstructed bool
	// allowed is set when a person has let it through although it is too old.
	allowed bool
	// noDeadline lifts its deadlines, as a redrive does.
	noDeadline bool
	// lastChance is set for a suspect that one more crash makes a dead letter.
	lastChance bool
	// tooNew is set if its handler here does not know its version.
	tooNew bool
	// onlyCompared is set once its handler is one that compares it with the first of its id.
	onlyCompared bool
	// renamed is set if the extractor gave it another id or type than its headers do. A verification goes by those.
	renamed bool

	// A message comes from a partition, or else its goroutine waits to be granted a turn.
	partition *partition
	granted   chan *turn
	// turn is the last one in which it came first. The dispatcher's lock guards it.
	turn *turn
	// waiter is set from when a partition's message meets an outage until it is done.
	waiter *waiter
}

// Entry implements schedule.Message.
func (d *delivery) Entry() *schedule.Entry { return &d.entry }

// forUsers returns the message as handlers and codecs see it.
func (d *delivery) forUsers() Message {
	m := d.Message
	notes.Of(&m).Topic, m.Topic = d.Topic, d.bare
	return m
}

// foundID reports whether a parked message has an id without a claim: one that could not be read when it was parked,
// or that a correction has put in its payload.
func (d *delivery) foundID() bool {
	return d.ID != d.row.MessageID && (d.row.Corrected != 0 || strings.HasPrefix(d.row.MessageID, noIDPrefix))
}

func (d *delivery) routeKey() routeKey { return routeKey{d.Topic, d.Type} }

func (d *delivery) flow() schedule.Flow { return schedule.Flow{Topic: d.Topic, Route: d.entry.Route} }

// history is what package decide needs to know of d, which must have a route. A redrive starts afresh.
func (d *delivery) history() decide.Message {
	m := decide.Message{Policy: d.route.Retry, Time: d.Time, Deadline: d.Deadline, NoDeadline: d.noDeadline}
	if d.row != nil {
		m.Failures, m.FailingFor = d.row.Attempts-d.row.Forgiven, d.row.Failing
	}
	return m
}

// mustPark reports whether d is to be parked without running. It first looks at d's deadline.
func (d *delivery) mustPark(now time.Time) bool {
	if d.parking == nil {
		d.parking = decide.Overdue(d.history(), now)
	}
	return d.parking != nil
}

func (d *delivery) storeEntry() inboxstore.Entry {
	return inboxstore.Entry{Claim: d.claim, Record: transport.Record(d.raw), Type: d.Type, TraceID: traceIDOf(&d.raw),
		Parking: (*inboxstore.Parking)(d.parking), Derived: d.derived(), Unplaced: d.shard.unknown}
}

// A job is the terms on which some messages are handled: those of a partition, the retries, or one call of Process.
type job struct {
	// Nothing new starts after stop ends. Running handlers are cancelled when work ends.
	stop, work context.Context //nolint:containedctx // a job is a lifetime
	// failFast returns a fault as an error, instead of waiting for it to pass.
	failFast bool
	// called is set for Deliver, whose message no other shard will see.
	called bool
	// parksStalls parks a message whose handler meets a fault of the deployment, instead of returning that.
	parksStalls bool
	// turn is set while a worker has the messages.
	turn *turn
	// watch says when to look out for crashes. Nil is never.
	watch  *crashWatch
	replay inboxstore.Replay
	// settled, if set, hears of each outcome.
	settled func(Outcome)
}

// cleanUp runs a step that is wanted even during a stop, but that the stop must not wait long for.
// The next process copes if it fails.
func cleanUp(ctx context.Context, log *slog.Logger, step func(context.Context) error) {
	ctx, cancel := wait.Grace(ctx, wait.Brief(ctx, lastStepTime))
	defer cancel()
	if err := step(ctx); err != nil {
		log.Debug("could not clean up", "error", err)
	}
}

// lastStepTime is how long a last step may outlast a stop. It is less than an idle consumer may take to stop.
const lastStepTime = 750 * time.Millisecond

func decisionMoment(cfg *Config) decide.Moment {
	return decide.Moment{Now: time.Now(), Jitter: rand.Float64(), Poll: cfg.PollInterval}
}
