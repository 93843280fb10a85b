package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/retry"
)

// Forever is the retention of ids that are never purged.
const Forever time.Duration = 1<<63 - 1

// Config tunes an [Inbox]. The zero value is ready to use.
type Config struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Owner says who fixes this consumer's dead letters, such as a team. Alerts carry it.
	Owner string
	// Extract finds a record's id and type. Nil means [ExtractPostroom].
	Extract Extractor
	// ExtractContext takes the place of Extract, for an extractor that needs a context.
	ExtractContext ContextExtractor
	// Propagate names up to 16 headers that go from a message to its follow-ups and operations, and on from those.
	// The correlation id and the causation id always do. Package outbox has the functions that read them.
	Propagate []string
	// TopicPrefix, such as "staging.", starts the name of every topic in Kafka, and the default group id. Routes,
	// handlers, DeadLetterTopic and a source's Topics have the bare names. Give the outbox the same one.
	TopicPrefix string
	// Shard, unless zero, has the consumer take only the messages of its database's shard.
	Shard Shard

	// Retry says which failures are retried and for how long. Zero means retry.Background.
	Retry retry.Policy
	// Timeout bounds a handler's run. Its transaction is then rolled back, and the attempt has failed.
	// It also bounds an extractor's call. Zero means 30s.
	Timeout time.Duration
	// Retention is how long an id is remembered, after its handling and after the message's own time.
	// It cannot be shorter than the retry window. Zero means 14 days; see also [Forever].
	Retention time.Duration

	// Workers is how many transactions of new messages run at once. As many retries may run beside them.
	// One that takes over 2s stops counting, up to twice as many in all, or three times for other handlers.
	// A pool with a limit lowers these numbers. Zero means 8.
	Workers int
	// SharedCommit runs the handlers of up to BatchSize messages in one transaction, within one Timeout.
	// If one fails, the others are run again without it.
	SharedCommit bool
	// BatchSize is the most messages in a shared commit or a call of a batch handler. Zero means 100.
	BatchSize int
	// MaxBufferedBytes bounds the fetched records of all partitions together. Three fetches may each overstep it
	// by one of Kafka's batches. Zero means 32 MiB.
	MaxBufferedBytes int

	// GoOnPastDeadLetters lets a key's later messages run when one has become a dead letter.
	// A redriven message then takes effect out of order.
	GoOnPastDeadLetters bool
	// DeadLetterTopic, if set, gets a copy of each dead letter, through the outbox.
	DeadLetterTopic string
	// DeadLetterUnhandled makes a dead letter of a message that no replica handles, instead of ignoring it.
	DeadLetterUnhandled bool
	// IgnoreConflicts counts a known id with other content as a duplicate, instead of making it a dead letter.
	IgnoreConflicts bool
	// TooOldLimit is how many dead letters of a partition may be older than what the inbox remembers.
	// One more pauses the partition for a person's decision. Zero means 100.
	TooOldLimit int
	// BreakerKeys is how many keys of a handler and topic must fail, with under one success in ten, for
	// those messages to slow to a probe a second. Zero means 50; a negative number, never.
	BreakerKeys int
	// MaxCrashes is how often the process may die while a suspect message runs, the last time alone, before that message
	// is a dead letter. It takes up to two more deaths to single the message out. Zero means 3.
	MaxCrashes int

	// DrainTimeout is how long running handlers get when the consumer stops or loses a partition.
	// They are then cancelled, at no cost in attempts. Zero means 10s, and the most is 15s.
	DrainTimeout time.Duration
	// DatabaseTimeout bounds each of the inbox's own steps, which is then tried again. Zero means 10s.
	DatabaseTimeout time.Duration
	// PollInterval is how often to look for due retries. Heartbeats, purging and operators'
	// decisions follow at multiples of it. Zero means 250ms.
	PollInterval time.Duration

	// Logger never gets a key or a payload. Nil means slog.Default().
	Logger *slog.Logger
	// Observer, if set, measures and traces. Package telemetry has one.
	Observer Observer
}

const (
	maxBatchSize = 10_000
	maxTimeout   = 24 * time.Hour
)

// checkTopic lets an empty topic pass.
func checkTopic(field, topic string) error {
	if err := wire.CheckTopic(topic); err != nil && topic != "" {
		return fmt.Errorf("%s %w", field, err)
	}
	return nil
}

func checkName(field, name string) error {
	if inboxstore.Name(name) != name {
		return fmt.Errorf("%s must be text of at most 255 bytes, without control characters", field)
	}
	return nil
}

func within[T int | time.Duration](field string, v, most T) error {
	if v < 0 || v > most {
		return fmt.Errorf("%s is %v; use 0 to %v", field, v, most)
	}
	return nil
}

func (c *Config) prefix() wire.Prefix { return wire.Prefix(c.TopicPrefix) }

func (c *Config) checkPrefix() error {
	if err := c.prefix().Check(); err != nil {
		return fmt.Errorf("TopicPrefix %w", err)
	}
	return nil
}

// complete checks c and fills in its defaults.
func (c *Config) complete() error {
	err := errors.Join(
		checkName("Owner", c.Owner),
		c.checkPrefix(),
		c.Shard.complete(),
		task.CheckPropagated(c.Propagate...),
		checkTopic("DeadLetterTopic", c.prefix().Add(c.DeadLetterTopic)),
		within("Workers", c.Workers, 1000),
		within("MaxBufferedBytes", c.MaxBufferedBytes, 1<<31-1),
		within("TooOldLimit", c.TooOldLimit, 100_000),
		within("BreakerKeys", max(c.BreakerKeys, 0), 100_000),
		within("MaxCrashes", c.MaxCrashes, 1000),
		within("DrainTimeout", c.DrainTimeout, 15*time.Second),
		within("DatabaseTimeout", c.DatabaseTimeout, time.Hour),
		within("PollInterval", c.PollInterval, time.Minute),
	)
	c.Propagate = slices.Clone(c.Propagate)
	c.Workers = cmp.Or(c.Workers, 8)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, 32<<20)
	c.TooOldLimit = cmp.Or(c.TooOldLimit, 100)
	c.BreakerKeys = cmp.Or(c.BreakerKeys, 50)
	c.MaxCrashes = cmp.Or(c.MaxCrashes, 3)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 10*time.Second)
	c.DatabaseTimeout = cmp.Or(c.DatabaseTimeout, 10*time.Second)
	c.PollInterval = max(cmp.Or(c.PollInterval, 250*time.Millisecond), time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Extract != nil && c.ExtractContext != nil {
		err = errors.Join(err, errors.New("both Extract and ExtractContext are set; keep one"))
	}
	defaults := Route{Retry: c.Retry, Timeout: c.Timeout, Retention: c.Retention, BatchSize: c.BatchSize}
	err = errors.Join(err, defaults.complete(&Config{Timeout: 30 * time.Second, Retention: 14 * 24 * time.Hour, BatchSize: 100}))
	c.Timeout, c.Retention, c.BatchSize = defaults.Timeout, defaults.Retention, defaults.BatchSize
	return err
}

// A Route says which messages a handler gets, and where its settings differ from the consumer's.
// Of the routes that fit a message, one with its topic and type wins; then one with its type,
// one with its topic, and last the zero Route.
type Route struct {
	// Topic is subscribed to. Empty means any topic that the consumer reads.
	Topic string
	// Type is the event's type. Empty means any.
	Type string

	// Zero fields of Retry, and the other settings if zero, are taken from [Config].
	Retry     retry.Policy
	Timeout   time.Duration
	Retention time.Duration
	BatchSize int
}

func (r *Route) complete(c *Config) error {
	if err := errors.Join(
		checkTopic("Topic", r.Topic),
		checkName("Type", r.Type),
		r.Retry.Validate(),
		within("Timeout", r.Timeout, maxTimeout),
		within("BatchSize", r.BatchSize, maxBatchSize),
	); err != nil {
		return err
	}
	r.Retry = r.Retry.Or(c.Retry)
	r.Timeout = cmp.Or(r.Timeout, c.Timeout)
	r.Retention = cmp.Or(r.Retention, c.Retention)
	r.BatchSize = cmp.Or(r.BatchSize, c.BatchSize)
	if window := r.Retry.Window(); r.Retention < max(window, time.Millisecond) {
		return fmt.Errorf("a Retention of %v is shorter than the retry window of %v; raise it, or lower Retry.MaxElapsed", r.Retention, window)
	}
	r.Retention = min(r.Retention, Forever-time.Hour).Truncate(time.Millisecond) // as the database keeps it
	if r.Retention > 100*365*24*time.Hour {
		r.Retention = Forever
	}
	return nil
}
