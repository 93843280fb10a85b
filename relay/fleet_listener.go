package relay

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/pgio"
)

// A sharedListener listens for all of a database's outboxes on one connection, which also holds the locks that make
// writers notify. So the locks and the listening are lost together.
//
// No reader waits for it. A reader goes to sleep at once, the database's loop polls for it until its lock is held,
// and it is then woken to read once more.
type sharedListener struct {
	notifications
	pool *pool
	// work is woken when a bell comes, goes, sleeps or wakes, and uncovered when one may have to be polled for.
	work, uncovered wait.Signal
	awake           atomic.Int32

	mu sync.Mutex
	// bells is by channel.
	bells map[string]*bell
}

// A bell is one term's doorbell.
type bell struct {
	listener *sharedListener
	table    relaystore.Table
	ring     wait.Signal
	// covered means that writers notify, and that the notifications arrive.
	asleep, covered atomic.Bool
}

func newSharedListener(cfg Config, connector *pgio.Connector, p *pool) *sharedListener {
	return &sharedListener{
		notifications: notifications{cfg: cfg, connector: connector, changed: wait.NewSignal()},
		pool:          p, work: wait.NewSignal(), uncovered: wait.NewSignal(), bells: map[string]*bell{},
	}
}

func (l *sharedListener) add(table relaystore.Table) *bell {
	b := &bell{listener: l, table: table, ring: wait.NewSignal()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.bells[table.Channel()]; old != nil { // its term has lost the lease to this one
		old.covered.Store(false)
	}
	l.bells[table.Channel()] = b
	l.awake.Add(1)
	l.work.Wake()
	return b
}

func (l *sharedListener) remove(b *bell) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if channel := b.table.Channel(); l.bells[channel] == b {
		delete(l.bells, channel)
	}
	if !b.asleep.Load() {
		l.awake.Add(-1)
	}
	l.work.Wake()
}

func (b *bell) run(context.Context) {}
func (b *bell) working() bool       { return true }
func (b *bell) status() string      { return b.listener.status() }
func (b *bell) rung() wait.Signal   { return b.ring }
func (b *bell) keepsLock() bool     { return true }
func (b *bell) lockLost() bool      { return false }

// leastDelay keeps all the database's readers that are awake to about 2,000 reads a second.
func (b *bell) leastDelay() time.Duration {
	return time.Duration(b.listener.awake.Load()) * 500 * time.Microsecond
}

func (b *bell) lock(_ context.Context, action relaystore.LockAction) bool {
	l, asleep := b.listener, action == relaystore.TakeLock
	switch was := b.asleep.Swap(asleep); {
	case asleep && !was:
		l.awake.Add(-1)
		l.uncovered.Wake()
	case was && !asleep:
		l.awake.Add(1)
	}
	l.work.Wake()
	return asleep
}

// needsPolling reports whether a message would not wake the reader.
func (b *bell) needsPolling() bool { return b.asleep.Load() && !b.covered.Load() }

func (l *sharedListener) needsPolling() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.bells {
		if b.needsPolling() {
			return true
		}
	}
	return false
}

// run connects once the database has a term.
func (l *sharedListener) run(ctx context.Context) {
	if l.work.Wait(ctx, 0) {
		l.keep(ctx, l.listen)
	}
}

// listen opens a connection, tests that notifications reach it, and serves the bells until it fails.
func (l *sharedListener) listen(ctx context.Context) error {
	testChannel, testArrived := "postroom_"+strings.ReplaceAll(uuid.NewString(), "-", ""), wait.NewSignal()
	connecting, cancel := context.WithTimeout(ctx, 3*keepSessionEvery)
	defer cancel()
	session, err := cmp.Or(l.cfg.Direct, l.connector).Session(connecting, func(channel, _ string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if b := l.bells[channel]; b != nil {
			b.ring.Wake()
		} else if channel == testChannel {
			testArrived.Wake()
		}
	})
	if err != nil {
		return err
	}
	defer session.Close()
	if err := relaystore.Listen(connecting, session, testChannel); err != nil {
		return err
	}
	// The test comes from another connection, and twice, because a pooler could deliver one by chance.
	for range 2 {
		if err := l.pool.do(connecting, lightLane, func(c *connection) error { return relaystore.Notify(connecting, c, testChannel) }); err != nil {
			return err
		}
		if arrived, err := session.Receive(ctx, testArrived, testTimeout); !arrived {
			return cmp.Or(err, errNotificationLost)
		}
	}
	if err := relaystore.KeepSession(connecting, session, 3*keepSessionEvery); err != nil {
		return err
	}
	if l.setState(notificationsArrive); l.cfg.Direct != nil {
		l.cfg.Logger.Info("relay: notifications arrive at the direct address", "address", l.cfg.Direct.String())
	}
	return l.serve(ctx, session)
}

func (l *sharedListener) serve(ctx context.Context, session *pgio.Session) error {
	s := &bellSession{Session: session, locked: map[relaystore.Table]bool{}}
	defer l.uncovered.Wake()
	defer l.cover(nil)
	retry := wait.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		changes := l.changes(s.locked)
		got, err := s.apply(ctx, changes)
		if err != nil {
			return fmt.Errorf("keep the locks that make writers notify: %w", err)
		}
		l.cover(s.locked, got...)
		limit := keepSessionEvery
		if len(got) < len(changes.Lock) { // a transaction that enqueues has the lock
			limit = retry.Next()
		} else {
			retry.Reset()
		}
		if _, err := session.Receive(ctx, l.work, limit); err != nil {
			return err
		}
	}
}

// changes returns what would bring a session up to date.
func (l *sharedListener) changes(locked map[relaystore.Table]bool) (c relaystore.Doorbells) {
	l.mu.Lock()
	defer l.mu.Unlock()
	present := make(map[relaystore.Table]bool, len(l.bells))
	for _, b := range l.bells {
		present[b.table] = true
		has, listening := locked[b.table]
		if !listening {
			c.Listen = append(c.Listen, b.table)
		}
		if asleep := b.asleep.Load(); asleep && !has {
			c.Lock = append(c.Lock, b.table)
		} else if has && !asleep {
			b.covered.Store(false)
			c.Unlock = append(c.Unlock, b.table)
			if b.asleep.Load() { // it has fallen asleep meanwhile
				l.uncovered.Wake()
			}
		}
	}
	for table, has := range locked {
		if !present[table] {
			if c.Unlisten = append(c.Unlisten, table); has {
				c.Unlock = append(c.Unlock, table)
			}
		}
	}
	return c
}

// cover notes which bells have their lock. Those that have just got it read once more, and find all that did not notify.
func (l *sharedListener) cover(locked map[relaystore.Table]bool, got ...relaystore.Table) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.bells {
		b.covered.Store(locked[b.table])
	}
	for _, table := range got {
		if b := l.bells[table.Channel()]; b != nil {
			b.ring.Wake()
		}
	}
}

// A bellSession is what one connection of a listener has.
type bellSession struct {
	*pgio.Session
	// locked has each table that it listens for, and whether it has the lock.
	locked map[relaystore.Table]bool
	// room is how many more locks it may take, as of roomAt.
	room   int
	roomAt time.Time
}

// maxRoom is small, since other databases of the server take from the same room.
const maxRoom = 128

// apply returns the locks that it got.
func (s *bellSession) apply(ctx context.Context, c relaystore.Doorbells) ([]relaystore.Table, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*keepSessionEvery)
	defer cancel()
	if s.room += len(c.Unlock); len(c.Lock) > s.room && time.Since(s.roomAt) > time.Second {
		room, err := relaystore.LockRoom(ctx, s)
		if err != nil {
			return nil, err
		}
		s.room, s.roomAt = min(max(room, 0), maxRoom), time.Now()
	}
	c.Lock = c.Lock[:min(len(c.Lock), s.room)]
	if len(c.Listen)+len(c.Unlisten)+len(c.Lock)+len(c.Unlock) == 0 {
		return nil, nil
	}
	got, err := c.Apply(ctx, s)
	for _, table := range append(c.Listen, c.Unlock...) {
		s.locked[table] = false
	}
	for _, table := range got {
		s.locked[table] = true
	}
	for _, table := range c.Unlisten {
		delete(s.locked, table)
	}
	s.room -= len(got)
	return got, err
}
