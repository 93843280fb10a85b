package relay

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

// Config tunes a [Relay]. The zero value is ready to use.
type Config struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Owner is who answers for this outbox's held messages, such as a team. Alerts carry it.
	Owner string
	// Lease is how long this relay stays active without renewing. When it runs out, a standby
	// takes over and sends the unacknowledged messages again. Zero means 5s.
	Lease time.Duration
	// DrainTimeout is how long Run goes on, after its context ends, with the messages
	// that it has already read. Zero means 5s.
	DrainTimeout time.Duration
	// NoDoorbell makes the relay only poll, so that enqueuing never notifies. Set it on every
	// relay if transactions that enqueue use PREPARE TRANSACTION.
	NoDoorbell bool
	// PollInterval is the longest pause between reads while the doorbell cannot wake the relay,
	// as behind a transaction pooler. While the database has no time to spare, the relay may
	// pause for twice that, with or without the doorbell. Zero means 50ms.
	PollInterval time.Duration
	// SentLog is how long to keep the id, partition and offset of each published message in
	// the table sent. Zero keeps no log.
	SentLog time.Duration
	// Logger never gets a key or a payload. Nil means slog.Default().
	Logger *slog.Logger
	// Observer, if set, hears what the relay does. Package telemetry has one.
	Observer Observer
}

func (c Config) checked() (Config, error) {
	for _, d := range []struct {
		name         string
		value, least time.Duration
	}{
		{"Lease", c.Lease, 100 * time.Millisecond},
		{"DrainTimeout", c.DrainTimeout, time.Millisecond},
		{"PollInterval", c.PollInterval, time.Millisecond},
		{"SentLog", c.SentLog, time.Second},
	} {
		if d.value != 0 && d.value < d.least {
			return c, fmt.Errorf("%s is %v; use %v or more, or zero for the default", d.name, d.value, d.least)
		}
	}
	if text.Storable(c.Owner, wire.MaxName) != c.Owner {
		return c, fmt.Errorf("the Owner must be at most %d bytes of UTF-8 without NUL", wire.MaxName)
	}
	c.Lease = cmp.Or(c.Lease, 5*time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 5*time.Second)
	c.PollInterval = cmp.Or(c.PollInterval, 50*time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Observer != nil {
		c.Observer = guardedObserver{c.Observer, guard.NewObserver(c.Logger)}
	}
	return c, nil
}

// An Observer measures and traces a relay. Its methods may be called concurrently, and must be quick.
// One that panics is logged, and the relay goes on.
type Observer interface {
	// Published is called for each acknowledged batch.
	Published(Published)
	// Held is called once messages have been moved to the table held.
	Held(Held)
	// StatusChanged is called with the relay's new status.
	StatusChanged(Status)
}

// Published is consecutive messages of one partition. Messages is valid only during the call.
type Published struct {
	Topic     string
	Partition int
	// Offset is the first message's, or -1.
	Offset   int64
	Messages []*Message
	// Start and End are when the request was made and answered.
	Start, End time.Time
}

// Held counts messages of one topic that were held for one reason.
type Held struct {
	Topic  string
	Reason Reason
	Count  int
}

// Status is how a relay stands.
type Status struct {
	// Active is true while it holds the lease.
	Active bool
	// Fault is why it cannot work, or nil. A held message is no fault.
	Fault error
}
