package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire"
)

type routeKey struct{ topic, eventType string }

func (k routeKey) String() string { return k.topic + "/" + k.eventType }

// fitting lists the routes that fit a message, best first.
func (k routeKey) fitting() [4]routeKey {
	return [...]routeKey{k, {"", k.eventType}, {k.topic, ""}, {}}
}

// handledBy reports whether one of the named routes fits.
func (k routeKey) handledBy(names []string) bool {
	if k.eventType == "" && slices.Contains(names, routeKey{k.topic, wire.Untyped}.String()) {
		return true // a consumed event's handler may know it
	}
	for _, fit := range k.fitting() {
		if slices.Contains(names, fit.String()) {
			return true
		}
	}
	return false
}

// versionMark joins a typed route's name to the newest version that it knows. No type contains it.
const versionMark = "\tv"

// versionKnownBy reports whether one of the named routes is a typed handler that can read a version.
func (k routeKey) versionKnownBy(names []string, version int) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		name, known, _ := strings.Cut(name, versionMark)
		n, err := strconv.Atoi(known)
		return err == nil && n >= version && k.handledBy([]string{name})
	})
}

// A route has one of the two kinds of handler, once the routes are frozen.
type route struct {
	Route
	// id numbers it from 1.
	id int
	// version is the newest that a typed handler knows, or zero.
	version int
	// batch is whether its messages share transactions.
	batch bool
	// bind sets one or many. It waits for the freeze, as middleware may be added until then.
	bind func() error
	one  func(context.Context, pgtx.Tx, Message) error
	many func(context.Context, pgtx.Tx, []Message) error
	// decoder is nil if payloads are compared as they are.
	decoder *decoder
	// consumed is nil unless it handles another team's event.
	consumed *consumed
	group    schedule.Group
	// applied counts the messages that it has applied.
	applied atomic.Int64
}

// routes are a consumer's handlers.
type routes struct {
	cfg *Config
	log *slog.Logger

	// mu guards registration. Once frozen is set, byKey, names and topics do not change.
	mu      sync.Mutex
	frozen  atomic.Bool
	refusal atomic.Pointer[error]
	byKey   map[routeKey]*route
	names   []string
	topics  []string
	// consumed holds by topic the routes of other teams' events. It is frozen with the rest.
	consumed map[string][]*route
	// decodesIDs is set if one of those makes ids from payloads.
	decodesIDs bool
}

func (rs *routes) add(r *route) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.Topic = rs.cfg.prefix().Add(r.Topic)
	key := routeKey{r.Topic, r.Type}
	err := r.complete(rs.cfg)
	switch {
	case err != nil:
	case r.bind == nil:
		err = errors.New("the handler is nil")
	case rs.frozen.Load():
		err = errors.New("the inbox is already in use; register all handlers first")
		rs.log.Error("a handler was registered too late, and will not run", "topic", r.Topic, "type", r.Type)
	case rs.byKey[key] != nil:
		err = errors.New("there already is one")
	default:
		r.id, r.group = len(rs.byKey)+1, rs.groupFor(r)
		rs.byKey[key], rs.names = r, append(rs.names, key.String())
		if r.consumed != nil {
			rs.addConsumed(r)
		}
		if r.version > 1 {
			rs.names = append(rs.names, key.String()+versionMark+strconv.Itoa(r.version))
		}
		if r.Topic != "" && !slices.Contains(rs.topics, r.Topic) {
			rs.topics = append(rs.topics, r.Topic)
			slices.Sort(rs.topics)
		}
		return
	}
	rs.refuse(fmt.Errorf("handler for topic %q and type %q: %w", r.Topic, r.Type, err))
}

// groupFor says whose transactions r's messages may share. A batch handler's share with each other,
// and under Config.SharedCommit so do those of all routes with one timeout and batch size.
func (rs *routes) groupFor(r *route) schedule.Group {
	if !rs.cfg.SharedCommit && !r.batch {
		return schedule.Group{}
	}
	for _, other := range rs.byKey {
		if rs.cfg.SharedCommit && other.Timeout == r.Timeout && other.BatchSize == r.BatchSize {
			return other.group
		}
	}
	return schedule.Group{ID: len(rs.byKey), Size: r.BatchSize}
}

// refuse records a faulty registration.
func (rs *routes) refuse(err error) {
	for {
		before, all := rs.refusal.Load(), err
		if before != nil {
			all = errors.Join(*before, err)
		}
		if rs.refusal.CompareAndSwap(before, &all) {
			return
		}
	}
}

// freeze ends registration, and returns what was wrong with it.
// needHandler is for the calls that would ignore every message if there were none.
func (rs *routes) freeze(needHandler bool) error {
	if !rs.frozen.Load() {
		rs.mu.Lock()
		if !rs.frozen.Load() {
			rs.bindAll()
			rs.frozen.Store(true)
		}
		rs.mu.Unlock()
	}
	if err := rs.refusal.Load(); err != nil {
		return *err
	}
	if needHandler && rs.empty() {
		return errors.New("no handler is registered")
	}
	return nil
}

func (rs *routes) bindAll() {
	for _, r := range rs.byKey {
		if err := r.bind(); err != nil {
			rs.refuse(err)
			return
		}
	}
}

func (rs *routes) empty() bool { return len(rs.byKey) == 0 }

// full returns Kafka's name for a topic that may lack the prefix, as in a test, or if it was stored before there was one.
func (rs *routes) full(topic string) string {
	prefix := rs.cfg.prefix()
	if prefix == "" || slices.Contains(rs.topics, topic) {
		return topic
	}
	if _, found := prefix.Cut(topic); found && !slices.Contains(rs.topics, prefix.Add(topic)) {
		return topic
	}
	return prefix.Add(topic)
}

// bare returns the name that handlers know a topic by.
func (rs *routes) bare(topic string) string {
	bare, _ := rs.cfg.prefix().Cut(rs.full(topic))
	return bare
}

// find returns nil if this replica has no handler.
func (rs *routes) find(key routeKey) *route {
	key.topic = rs.full(key.topic)
	for _, k := range key.fitting() {
		if r := rs.byKey[k]; r != nil {
			return r
		}
	}
	return nil
}

// retentions returns the shortest and the longest retention of the handlers.
func (rs *routes) retentions() (shortest, longest time.Duration) {
	if rs.empty() {
		return rs.cfg.Retention, rs.cfg.Retention
	}
	shortest = Forever
	for _, r := range rs.byKey {
		shortest, longest = min(shortest, r.Retention), max(longest, r.Retention)
	}
	return shortest, longest
}

// applied counts the messages that all handlers have applied.
func (rs *routes) applied() (n int64) {
	for _, r := range rs.byKey {
		n += r.applied.Load()
	}
	return n
}

// fitting counts the routes that may get a topic's messages.
func (rs *routes) fitting(topic string) (n int) {
	for key := range rs.byKey {
		if key.topic == "" || key.topic == topic {
			n++
		}
	}
	return n
}

// describe names a flow for people.
func (rs *routes) describe(f schedule.Flow) string {
	for _, r := range rs.byKey {
		if r.id == f.Route && r.Type != "" {
			return "topic " + f.Topic + " and type " + r.Type
		}
	}
	return "topic " + f.Topic
}
