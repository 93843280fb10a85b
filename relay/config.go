package relay

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/pgio"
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
	// Direct is the outbox's database without a transaction pooler, for a relay that works through one. The relay
	// keeps two connections there, only to be woken, and polls while they fail. Nil means no second address.
	Direct *pgio.Connector
	// PollInterval is the longest pause between reads while notifications cannot wake the relay,
	// as behind a transaction pooler. While the database is overloaded, the relay may
	// pause for twice that, with or without notifications. Zero means 50ms.
	PollInterval time.Duration
	// SentLog is how long to keep the id, partition and offset of each published message in
	// the table sent. Zero keeps no log.
	SentLog time.Duration
	// KeepAcks is how long to keep Kafka's acknowledgements, by which `postroom verify` finds lost records.
	// They hold four bytes of a hash for each message. Zero means 7 days.
	KeepAcks time.Duration
	// Logger never gets a key or a payload. Nil means slog.Default().
	Logger *slog.Logger
	// Observer, if set, hears what the relay does. Package telemetry has one.
	Observer Observer
}

var errDirectWithoutDoorbell = errors.New("a direct address is only for notifications, which NoDoorbell turns off; drop one of them")

func (c Config) checked() (Config, error) {
	for _, d := range []struct {
		name         string
		value, least time.Duration
	}{
		{"Lease", c.Lease, 100 * time.Millisecond},
		{"DrainTimeout", c.DrainTimeout, time.Millisecond},
		{"PollInterval", c.PollInterval, time.Millisecond},
		{"SentLog", c.SentLog, time.Second},
		{"KeepAcks", c.KeepAcks, time.Second},
	} {
		if d.value != 0 && d.value < d.least {
			return c, fmt.Errorf("%s is %v; use %v or more, or zero for the default", d.name, d.value, d.least)
		}
	}
	if text.Storable(c.Owner, wire.MaxName) != c.Owner {
		return c, fmt.Errorf("the Owner must be at most %d bytes of UTF-8 without NUL", wire.MaxName)
	}
	if c.NoDoorbell && c.Direct != nil {
		return c, errDirectWithoutDoorbell
	}
	c.Lease = cmp.Or(c.Lease, 5*time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 5*time.Second)
	c.PollInterval = cmp.Or(c.PollInterval, 50*time.Millisecond)
	c.KeepAcks = cmp.Or(c.KeepAcks, 7*24*time.Hour)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Observer != nil {
		c.Observer = guardedObserver{c.Observer, guard.NewObserver(c.Logger)}
	}
	return c, nil
}

// intervals say how often the relay looks at things that cannot wake it.
type intervals struct {
	// maintenance is for scheduled messages, and twice that for what operators decided.
	maintenance time.Duration
	// routes is for the cluster while all is well.
	routes time.Duration
	// alignRoutes has all terms look at the same moments, so that their requests can be joined.
	alignRoutes bool
	// slowPoll, unless zero, is for the outbox's unread ranges while notifications arrive, and fullScan for all of the outbox.
	slowPoll, fullScan time.Duration
	// statement is the first limit on a call to the database. It doubles while calls time out.
	statement time.Duration
	// lockWait, unless zero, is how long a call waits for a lock before it gives its connection back.
	lockWait time.Duration
	// keepAlive, unless zero, is how often an idle writer makes an empty write, so that a broken connection shows.
	keepAlive time.Duration
	// spare is how long a fleet keeps an unused connection beyond a database's two.
	spare time.Duration
	// lastCounts is how long a fleet's outbox may take to store its counts before it gives up its lease.
	lastCounts time.Duration
}

var defaultIntervals = intervals{
	maintenance: 500 * time.Millisecond, routes: 4 * time.Second,
	slowPoll: time.Second, fullScan: 5 * time.Minute, statement: 15 * time.Second, keepAlive: 30 * time.Second,
	lastCounts: 500 * time.Millisecond,
}
