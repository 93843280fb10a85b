package inbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// ErrNoWorker means that no replica of the consumer is in [Inbox.Run] or [Inbox.Work],
// so that a parked message would never be retried.
var ErrNoWorker = errors.New("nothing is working the parked messages: call Work in a goroutine, on an Inbox that has the handlers")

// Process handles one record, for a consume loop of your own. Nil means "commit the offset": the
// message was applied, was a duplicate, was ignored or is safely parked. After an error, neither commit
// nor go on to the next record.
//
// It waits out outages and pauses, so it fails only when ctx ends, for a faulty route, or with
// [ErrNoWorker]. Give it a key's records one after another; different keys may go at once.
func (in *Inbox) Process(ctx context.Context, r Record) error {
	if err := in.freezeHandlers(); err != nil {
		return err
	}
	if r.Topic == "" {
		return in.wrap(errors.New("the record has no topic"))
	}
	type position struct {
		topic     string
		partition int
	}
	w, ok := in.watches.Load(position{r.Topic, r.Partition})
	if !ok {
		w, _ = in.watches.LoadOrStore(position{r.Topic, r.Partition}, in.partitionWatch())
	}
	j := &job{stop: ctx, work: ctx, watch: w.(*watch)}
	if err := in.requireWorker(j); err != nil {
		return in.wrap(err)
	}
	return in.wrap(in.process(j, r))
}

// Deliver is [Inbox.Process] for a message that did not come through Kafka, such as a webhook.
// It needs a Topic, which only picks the handler, and an ID. Its record has partition and offset -1.
//
// It does not wait out an outage or a pause: after any error, have the sender try again.
// A header ce_time, in RFC 3339, is the message's own time; without one, NoSilentExpiry covers only the ids purged last.
func (in *Inbox) Deliver(ctx context.Context, m outbox.Message) error {
	if err := in.freezeHandlers(); err != nil {
		return err
	}
	switch {
	case m.Topic == "":
		return in.wrap(errors.New("the message has no Topic"))
	case m.ID == "" || m.ID == nilUUID:
		return in.wrap(errors.New("the message has no ID, so its copies could not be told from it"))
	case !m.DeliverAt.IsZero():
		return in.wrap(errors.New("a message with DeliverAt must go through the outbox"))
	}
	if err := checkTopic("Topic", m.Topic); err != nil {
		return in.wrap(err)
	}
	// A sender's retry may come at any time, so each delivery is watched for crashes.
	j := &job{stop: ctx, work: ctx, impatient: true, watch: newWatch(1)}
	if err := in.requireWorker(j); err != nil {
		return in.wrap(err)
	}
	return in.wrap(in.process(j, recordOf(m)))
}

func (in *Inbox) process(j *job, r Record) error {
	ds := []*delivery{in.read(r, in.extractorFor(r))}
	ds[0].untimed = j.untimed
	if err := in.sortOut(j, ds); err != nil {
		return err
	}
	return in.settle(j, ds)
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

// extractorFor knows a record that Deliver wrote, whatever the consumer's topics hold.
func (in *Inbox) extractorFor(r Record) Extractor {
	if r.Partition == -1 && r.Offset == -1 {
		return ExtractPostroom
	}
	return in.cfg.Extract
}

// workerPatience gives a Work that was started in another goroutine the time to begin.
const workerPatience = 2 * time.Second

func (in *Inbox) requireWorker(j *job) error {
	for start := time.Now(); !in.running.Load() && time.Since(time.Unix(0, in.workedAt.Load())) > maxBeat; {
		var worked bool
		if err := in.persist(j, func() (err error) {
			worked, err = ask(j.stop, in, func(ctx context.Context, tx *sqlx.Tx) (bool, error) {
				if err := in.store.Register(ctx, tx, in.taker); err != nil {
					return false, err
				}
				return in.store.Worked(ctx, tx, in.name)
			})
			return err
		}); err != nil {
			return err
		}
		switch {
		case worked:
			in.workedAt.Store(time.Now().UnixNano())
			_ = in.stats.Flush(j.stop, in.db) // no Run does it here; counts that fail to go are kept
		case time.Since(start) > workerPatience && !in.running.Load():
			return ErrNoWorker
		case !wait.Sleep(j.stop, 50*time.Millisecond):
			return j.stop.Err()
		}
	}
	return nil
}

// The errors with which [Inbox.Claim] leaves a message to a person. The transaction is still usable after them.
var (
	ErrNoID     = errors.New("the record has no message id")
	ErrConflict = errors.New("the message id was seen before with another key, type, payload, source or topic")
	ErrTooOld   = errors.New("the message is older than what the inbox remembers")
)

// Claim deduplicates a record in a transaction of yours, from any driver that fits [outbox.Tx].
// If it returns true, apply the message in tx and commit. If false, it is a duplicate.
// A concurrent copy waits for tx to end.
//
// That is all that it does: order, retries and what to do after [ErrNoID], [ErrConflict], [ErrTooOld]
// or [ErrUndecodable] are up to you. Do not use it under the name of a consumer that has handlers.
func (in *Inbox) Claim(ctx context.Context, tx outbox.Tx, r Record) (bool, error) {
	if err := in.freeze(); err != nil {
		return false, err
	}
	if tx == nil || r.Topic == "" {
		return false, in.wrap(errors.New("a claim needs a transaction, and a record with a topic"))
	}
	d := in.read(r, in.cfg.Extract)
	fail := func(err error) (bool, error) { return false, in.wrap(fmt.Errorf("claim %q: %w", d.ID, err)) }
	if d.setback != nil && d.setback.Reason == inboxstore.ReasonNoID {
		return fail(ErrNoID)
	} else if d.setback != nil {
		return fail(fmt.Errorf("%w: %s", ErrUndecodable, d.setback.Error))
	}
	if d.undecoded() {
		d.claim.Fingerprint = d.claim.Fingerprint.With(d.plainContent())
	}
	switch status, err := in.store.ClaimBare(ctx, tx, in.name, d.Topic, d.Type, in.retentionOf(d), d.claim); {
	case err != nil:
		return fail(err)
	case status == inboxstore.Old:
		return fail(ErrTooOld)
	case status == inboxstore.Conflict && !in.cfg.IgnoreConflicts:
		return fail(ErrConflict)
	default:
		return status == inboxstore.Fresh, nil
	}
}

const importBatch = 10_000

// Import records message ids that an older consumer has applied, so that they are duplicates here.
// It returns how many were new, and is safe to repeat. Ids in a table of the same database can be
// imported in SQL instead, with postroom.inbox_import.
func (in *Inbox) Import(ctx context.Context, ids ...string) (int, error) {
	if i := slices.Index(ids, ""); i >= 0 {
		return 0, in.wrap(fmt.Errorf("import: id %d is empty", i))
	}
	total := 0
	for chunk := range slices.Chunk(ids, importBatch) {
		names := make([]string, len(chunk))
		for i, id := range chunk {
			names[i] = inboxstore.Name(id)
		}
		n, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (int, error) { return in.store.Import(ctx, tx, in.name, names) })
		if err != nil {
			return total, in.wrap(fmt.Errorf("import: %w", err))
		}
		total += n
	}
	return total, nil
}

// Newer is the version guard. It reports whether version is above any that this consumer has recorded
// for object, such as "order:1042", and if so records it in tx. A handler drops a stale update by
// returning nil when it is not. Versions are never purged.
func (in *Inbox) Newer(ctx context.Context, tx outbox.Tx, object string, version int64) (bool, error) {
	if tx == nil || object == "" {
		return false, in.wrap(errors.New("the version guard needs a transaction and an object's name"))
	}
	newer, err := in.store.AdvanceVersion(ctx, tx, in.name, object, version)
	return newer, in.wrap(err)
}
