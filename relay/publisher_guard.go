package relay

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/transport"
)

const publisherName = "the publisher"

// A guardedSession turns whatever a [Publisher] does into errors, which the relay outlasts as it does an outage.
type guardedSession struct {
	publisher Publisher

	mu      sync.Mutex
	session transport.Session // nil until Open has succeeded
}

func (g *guardedSession) call(fn func(transport.Session) error) error {
	return guard.Redact(guard.Call(publisherName, func() error { return fn(g.open()) }))
}

func (g *guardedSession) open() transport.Session {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.session == nil {
		g.session = g.publisher.Open()
	}
	return g.session
}

func (g *guardedSession) Routes(ctx context.Context, topics []string) (routes []transport.Route, err error) {
	if err := g.call(func(s transport.Session) (err error) {
		routes, err = s.Routes(ctx, topics)
		return err
	}); err != nil {
		return nil, err
	}
	routes = slices.Clone(routes)
	for i := range routes {
		routes[i].Err = readable(routes[i].Err)
	}
	return routes, nil
}

func (g *guardedSession) BeginEpoch(ctx context.Context, outbox string) (fenced bool, err error) {
	err = g.call(func(s transport.Session) (err error) {
		fenced, err = s.BeginEpoch(ctx, outbox)
		return err
	})
	return fenced, err
}

func (g *guardedSession) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	err := g.call(func(s transport.Session) error { return s.Send(ctx, leader, batches) })
	for i := range batches {
		batches[i].Err = readable(batches[i].Err)
	}
	return err
}

// Close comes after every other call has returned.
func (g *guardedSession) Close() {
	if g.session != nil {
		_ = g.call(func(s transport.Session) error { s.Close(); return nil })
	}
}

// readable checks an error that the publisher left in a field.
func readable(err error) error {
	if err == nil {
		return nil
	}
	return guard.Redact(guard.Call(publisherName, func() error { return err }))
}

// guardPartitions has each route's Partition end the term where it would end the process.
// Invariant KeyOrder: nothing is sent or stored after fail, so the partition that stands in is never used.
func guardPartitions(routes []transport.Route, fail func(error)) {
	for i, route := range routes {
		if route.Err != nil || builtIn(route.Partition) {
			continue
		}
		routes[i].Partition = func(key []byte) int {
			n, err := guard.Value("the publisher's Partition", func() (int, error) { return route.Partition(key), nil })
			if err == nil && (n < 0 || n >= len(route.Leaders)) {
				err = fmt.Errorf("the publisher chose partition %d of %d", n, len(route.Leaders))
			}
			if err != nil {
				fail(guard.Redact(err))
				return 0
			}
			return n
		}
	}
}

var kafkaioPrefix = strings.TrimSuffix(reflect.TypeFor[Relay]().PkgPath(), "relay") + "kafkaio"

// builtIn spares kafkaio's partitioners a goroutine for each message, also under a publisher that wraps kafkaio's.
func builtIn(partition func([]byte) int) bool {
	return strings.HasPrefix(runtime.FuncForPC(reflect.ValueOf(partition).Pointer()).Name(), kafkaioPrefix)
}
