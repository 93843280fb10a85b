// Package inboxtest tests handlers on real PostgreSQL, without Kafka and without sleeping.
// Messages take the inbox's own path: decode, claim, handler, commit or park.
//
// outboxtest.New gives a migrated private schema to use. Retries run only when the test asks, so do not
// call Run or Work on the same inbox.
package inboxtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/internal/stepwise"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire/fixture"
	"github.com/postroom/postroom/internal/wire/textfile"
	"github.com/postroom/postroom/outbox"
)

// A Consumer drives an inbox in a test. Its methods fail the test if the inbox cannot work,
// as when a table is missing. A handler's failure is an outcome, not a failure of the test.
type Consumer struct {
	t        testing.TB
	db       pgtx.DB
	consumer stepwise.Consumer[inbox.Record, inbox.Outcome]
	stepper  stepwise.Stepper[inbox.Record, inbox.Outcome]
	offset   atomic.Int64
}

// New returns a Consumer for in, which is an *inbox.Inbox or a *pgxinbox.Inbox.
// Its handlers must be registered before the first delivery.
func New[I stepwise.Inbox[inbox.Record, inbox.Outcome]](t testing.TB, in I) *Consumer {
	t.Helper()
	if in == *new(I) {
		t.Fatal("inboxtest: the inbox is nil")
	}
	db, consumer := stepwise.Of[inbox.Record, inbox.Outcome](in)
	return &Consumer{t: t, db: db, consumer: consumer, stepper: consumer.Stepper(db)}
}

func (c *Consumer) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("inboxtest: %v", err)
	}
}

// record gives m an id if it has none, as the outbox would.
func (c *Consumer) record(m outbox.Message) inbox.Record {
	c.t.Helper()
	if m.Topic == "" {
		c.t.Fatal("inboxtest: the message has no Topic")
	}
	if m.ID == "" {
		m.ID = uuid.NewString()
	}
	return c.stepper.Record(m)
}

// Deliver gives the inbox a message as the relay would send it, and returns what became of it.
func (c *Consumer) Deliver(m outbox.Message) inbox.Outcome {
	c.t.Helper()
	return c.process(c.record(m))
}

// Unavailable is the result of a delivery or a retry that met [inbox.ErrUnavailable], where a running consumer would wait.
// Nothing has changed, so end the outage and repeat the call.
const Unavailable inbox.Result = stepwise.Unavailable

func (c *Consumer) process(r inbox.Record) inbox.Outcome {
	c.t.Helper()
	outcome, err := c.stepper.Process(c.context(), r, false)
	if errors.Is(err, inbox.ErrUnavailable) {
		c.t.Logf("inboxtest: %v", err)
		return inbox.Outcome{Topic: r.Topic, Result: Unavailable}
	}
	c.must(err)
	return outcome
}

// DeliverRecord is [Consumer.Deliver] for another producer's record, which goes through the inbox's extractor.
// An Offset of zero is replaced by a new one.
func (c *Consumer) DeliverRecord(r inbox.Record) inbox.Outcome {
	c.t.Helper()
	if r.Offset == 0 {
		r.Offset = c.offset.Add(1)
	}
	return c.process(r)
}

// Retry runs the next attempt of each message that is retrying or waiting, as if it were due.
// When one succeeds, those behind it follow. No message runs twice in one call.
func (c *Consumer) Retry() []inbox.Outcome {
	c.t.Helper()
	outcomes, err := c.stepper.Retry(c.context())
	c.must(err)
	return outcomes
}

// A Parked is a message that is parked.
type Parked struct {
	MessageID string
	// State is Queued, Retrying, Waiting or Dead.
	State inbox.Result
	// Reason is why it is dead, or empty.
	Reason   inbox.Reason
	Attempts int
	// Error is the text of its last error.
	Error string
}

func (c *Consumer) parked() []inboxstore.Parked {
	c.t.Helper()
	rows, err := c.stepper.Store().Open(c.t.Context())
	c.must(err)
	return rows
}

// Parked returns the consumer's parked messages, oldest first.
func (c *Consumer) Parked() []Parked {
	c.t.Helper()
	var all []Parked
	for _, row := range c.parked() {
		p := Parked{MessageID: row.MessageID, State: inbox.Result(row.State), Attempts: row.Attempts, Error: row.LastError}
		if p.State == inbox.Dead {
			p.Reason = inbox.Reason(row.Reason)
		}
		all = append(all, p)
	}
	return all
}

// Redrive redrives a parked message as an operator would. [Consumer.Retry] then runs it.
func (c *Consumer) Redrive(messageID string) {
	c.t.Helper()
	c.decide(messageID, c.stepper.Store().Redrive)
}

// Discard discards a parked message as an operator would. [Consumer.Retry] then runs those behind it.
func (c *Consumer) Discard(messageID string) {
	c.t.Helper()
	c.decide(messageID, c.stepper.Store().Discard)
}

type action func(context.Context, ...int64) (inboxstore.Change, error)

func (c *Consumer) decide(messageID string, action action) {
	c.t.Helper()
	var ids []int64
	for _, p := range c.parked() {
		if p.MessageID == messageID {
			ids = append(ids, p.ID)
		}
	}
	if len(ids) == 0 {
		c.t.Fatalf("inboxtest: message %q is not parked", messageID)
	}
	_, err := action(c.t.Context(), ids...)
	c.must(err)
}

// describe adds the stored error, which is what the reader of a failed test needs.
func (c *Consumer) describe(o inbox.Outcome) string {
	c.t.Helper()
	text := string(o.Result)
	if o.Reason != "" {
		text += " (" + string(o.Reason) + ")"
	}
	for _, p := range c.parked() {
		if p.MessageID == o.MessageID && p.LastError != "" {
			return text + ": " + p.LastError
		}
	}
	return text
}

// copies is how many deliveries of an attack run at once.
const copies = 4

// Attack does to m's handler what production will. It fails a delivery between the handler and
// the commit, then delivers several copies at once, and then one more. effects counts what the handler
// does, such as invoices written or emails sent. The test fails unless the count goes up by exactly one.
func (c *Consumer) Attack(m outbox.Message, effects func() int) {
	c.t.Helper()
	ctx, r, before := c.context(), c.record(m), effects()

	dying, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	outcome, err := c.consumer.Stepper(dyingDB{c.db, stop}).Process(dying, r, false)
	if !errors.Is(context.Cause(dying), errBeforeCommit) {
		c.must(err)
		c.t.Fatalf("inboxtest: an attack needs a new message that its handler accepts, but this one was %s", c.describe(outcome))
	}
	// An operation of package once is committed ahead of the handler's transaction, so one effect here is right if it stays one.
	early := effects() - before

	var (
		wg       sync.WaitGroup
		outcomes [copies + 1]inbox.Outcome
		errs     [copies + 1]error
	)
	for i := range copies {
		wg.Go(func() { outcomes[i], errs[i] = c.stepper.Process(ctx, r, false) })
	}
	wg.Wait()
	outcomes[copies], errs[copies] = c.stepper.Process(ctx, r, false)
	c.must(errors.Join(errs[:]...))

	if i := slices.IndexFunc(outcomes[:], func(o inbox.Outcome) bool {
		return o.Result != inbox.Applied && o.Result != inbox.Duplicate
	}); i >= 0 {
		c.t.Fatalf("inboxtest: after a failure before the commit, the message was %s", c.describe(outcomes[i]))
	}
	if n := effects() - before; n != 1 {
		var hint string
		if early != 0 {
			hint = fmt.Sprintf("; %d outlived a rollback, so write through the handler's tx, and call other systems through package once", early)
		}
		c.t.Fatalf("inboxtest: one message had %d effects, want 1%s", n, hint)
	}
}

// DeliverFixture delivers the fixture in the file at path, as exported from a parked message, and fails the
// test unless the outcome is the one in its "expect". Deadlines are lifted, as by a
// redrive. Each fixture should have a schema, or at least an id and a key, to itself.
func (c *Consumer) DeliverFixture(path string) inbox.Outcome {
	c.t.Helper()
	data, err := os.ReadFile(path)
	c.must(err)
	data, err = textfile.Decode(data)
	c.must(err)
	f, err := fixture.Parse(data)
	if err != nil {
		c.t.Fatalf("inboxtest: fixture %s: %v", path, err)
	}
	r := inbox.Record{Topic: f.Topic, Partition: f.Partition, Offset: f.Offset, Key: f.Key, Payload: f.Payload, Timestamp: f.Timestamp}
	for _, h := range f.Headers {
		r.Headers = append(r.Headers, inbox.Header{Name: string(h.Name), Value: h.Value})
	}
	outcome, err := c.stepper.Process(c.context(), r, true)
	c.must(err)
	if want := f.Expect; string(outcome.Result) != want.Outcome || want.Reason != "" && string(outcome.Reason) != want.Reason {
		if want.Reason != "" {
			want.Outcome += " (" + want.Reason + ")"
		}
		c.t.Fatalf("inboxtest: fixture %s expects %s, but the message was %s", path, want.Outcome, c.describe(outcome))
	}
	return outcome
}

// context keeps a busy machine from changing an outcome: a repeat that is not decoded in time would be queued.
func (c *Consumer) context() context.Context { return wait.WithSlack(c.t.Context(), wait.TestSlack) }
