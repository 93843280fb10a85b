package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// process is [Inbox.Process].
func (e *engine) process(ctx context.Context, r Record) error {
	if err := e.routes.freeze(true); err != nil {
		return err
	}
	if r.Topic == "" {
		return errors.New("the record has no topic")
	}
	if err := e.checkEnvironment(r); err != nil {
		return err
	}
	watch, ok := e.watches.Load(topicPartition{r.Topic, r.Partition})
	if !ok {
		watch, _ = e.watches.LoadOrStore(topicPartition{r.Topic, r.Partition}, newPartitionWatch(e.cfg))
	}
	j := &job{stop: ctx, work: ctx, parksStalls: true, watch: watch.(*crashWatch)}
	if err := e.requireWorker(j); err != nil {
		return err
	}
	return e.settleInTerm(j, r)
}

// checkEnvironment keeps out the records of another environment.
func (e *engine) checkEnvironment(r Record) error {
	if _, found := e.cfg.prefix().Cut(r.Topic); !found {
		return fmt.Errorf("the record's topic %q lacks the TopicPrefix %q; read %q, and pass its records as they are",
			r.Topic, e.cfg.TopicPrefix, e.cfg.prefix().Add(r.Topic))
	}
	return nil
}

// deliver is [Inbox.Deliver].
func (e *engine) deliver(ctx context.Context, m outbox.Message) error {
	switch err := e.routes.freeze(true); {
	case err != nil:
		return err
	case m.Topic == "":
		return errors.New("the message has no Topic")
	case m.ID == "" || m.ID == nilUUID:
		return errors.New("the message has no ID, so its copies could not be told from it")
	case !m.DeliverAt.IsZero():
		return errors.New("a message with DeliverAt must go through the outbox")
	}
	m.Topic = e.cfg.prefix().Add(m.Topic)
	baggage := task.BaggageOf(ctx)
	if err := cmp.Or(checkTopic("Topic", m.Topic), baggage.Check()); err != nil {
		return err
	}
	headers := map[string]string{}
	baggage.Each(func(name, value string) { headers[name] = value })
	maps.Copy(headers, m.Headers)
	m.Headers = headers
	// A sender's retry may come at any time, so each delivery is watched for crashes.
	j := &job{stop: ctx, work: ctx, failFast: true, called: true, watch: newCrashWatch(1)}
	if err := e.requireWorker(j); err != nil {
		return err
	}
	return e.settleInTerm(j, recordOf(m))
}

func (e *engine) settleInTerm(j *job, r Record) error {
	return e.terms.once(j, func(j *job) error {
		var d *delivery
		if err := e.faults.keepTrying(j, func() (err error) {
			d, err = e.reader.read(j.stop, r)
			return err
		}); err != nil {
			return err
		}
		e.terms.judgeAsOfRecentLoss(d, d.Time)
		return e.settleOne(j, d)
	})
}

func (e *engine) settleOne(j *job, d *delivery) error {
	ds := []*delivery{d}
	if err := e.cfg.place(j.stop, e.faults, d); err != nil {
		return err
	}
	// Every shard reads a record, but only one gets a call.
	if j.called && d.elsewhere() {
		return fmt.Errorf("%w, %s", ErrOtherShard, d.shard.other)
	} else if j.called && d.shard.err != nil {
		return fmt.Errorf("find the message's shard: %w", guard.Redact(d.shard.err))
	}
	if err := e.applier.settleUnhandled(j, ds); err != nil {
		return err
	}
	for !d.entry.Done {
		d.entry.Park = d.parking != nil
		var err error // only the faults that end a turn are waited out here
		if stopped := e.faults.keepTrying(j, func() error {
			if err = e.dispatcher.do(j, schedule.Run, d, e.applier.work); err != nil && endsTurn(err) {
				return err
			}
			return nil
		}); stopped != nil || err != nil {
			return cmp.Or(stopped, err)
		}
	}
	return nil
}

// recordOf writes m as the relay would.
func recordOf(m outbox.Message) Record {
	r := Record{Topic: m.Topic, Partition: -1, Offset: -1, Key: m.Key, Payload: m.Payload}
	add := func(name, value string) { r.Headers = append(r.Headers, Header{name, []byte(value)}) }
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		if name != wire.MessageID && name != wire.Type {
			add(name, m.Headers[name])
		}
	}
	add(wire.MessageID, m.ID)
	if m.Type != "" {
		add(wire.Type, m.Type)
	}
	if m.Version != 0 {
		add(wire.Version, strconv.Itoa(m.Version))
	}
	if m.ContentType != "" {
		add(wire.ContentType, m.ContentType)
	}
	if !m.Deadline.IsZero() {
		add(wire.Deadline, m.Deadline.UTC().Format(time.RFC3339Nano))
	}
	return r
}

// workerStartTime gives a Work that was started in another goroutine the time to begin.
const workerStartTime = 2 * time.Second

// requireWorker returns nil if some replica will retry what this one parks.
func (e *engine) requireWorker(j *job) error {
	seenAt := &e.heartbeat.seenAt
	for start := time.Now(); !e.running.Load() && time.Since(time.Unix(0, seenAt.Load())) > maxBeat; {
		var hasWorker bool
		if err := e.faults.keepTrying(j, func() (err error) {
			hasWorker, err = e.store.Register(j.stop, e.routes.names)
			return err
		}); err != nil {
			return err
		}
		switch {
		case hasWorker:
			seenAt.Store(time.Now().UnixNano())
			_ = e.stats.Flush(j.stop, e.db) // no Run does it here; counts that fail to go are kept
		case time.Since(start) > workerStartTime && !e.running.Load():
			return ErrNoWorker
		case !wait.Sleep(j.stop, 50*time.Millisecond):
			return j.stop.Err()
		}
	}
	return nil
}

// claim is [Inbox.Claim].
func (e *engine) claim(ctx context.Context, tx outbox.Tx, r Record) (fresh bool, err error) {
	if err := e.routes.freeze(false); err != nil {
		return false, err
	}
	if tx == nil || r.Topic == "" {
		return false, errors.New("a claim needs a transaction, and a record with a topic")
	}
	if err := e.checkEnvironment(r); err != nil {
		return false, err
	}
	d, err := e.reader.readForeign(ctx, r)
	if err != nil {
		return false, fmt.Errorf("claim: %w", err)
	}
	fail := func(err error) (bool, error) { return false, fmt.Errorf("claim %q: %w", d.ID, err) }
	if err := e.cfg.place(ctx, e.faults, d); err != nil {
		return fail(err)
	} else if d.elsewhere() {
		return false, nil
	} else if d.shard.err != nil {
		return fail(fmt.Errorf("find its shard: %w", guard.Redact(d.shard.err)))
	}
	if d.parking != nil && d.parking.Reason == state.DeadNoID {
		return fail(ErrNoID)
	} else if d.parking != nil {
		return fail(fmt.Errorf("%w: %s", ErrUndecodable, d.parking.Error))
	}
	if d.undecoded() {
		d.claim.Fingerprint = d.claim.Fingerprint.With(plainContent(&d.Message))
	}
	switch status, err := e.store.ClaimBare(ctx, tx, d.Topic, d.Type, d.retention, d.claim, false); {
	case err != nil:
		return fail(err)
	case status == inboxstore.Unadopted:
		return fail(fmt.Errorf("%w (run `postroom adopt` to see the choices)", history.ErrUnadopted))
	case status == inboxstore.TooOld:
		return fail(ErrTooOld)
	case status == inboxstore.Conflict && !e.cfg.IgnoreConflicts:
		return fail(ErrConflict)
	default:
		return status == inboxstore.Fresh, nil
	}
}
