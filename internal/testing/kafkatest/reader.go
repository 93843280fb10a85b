package kafkatest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

// A Reader stands in for the inbox: it keeps what it is given, and commits after each fetch.
type Reader struct {
	T    *testing.T
	Stop func()

	mu      sync.Mutex
	Records []transport.Record
	Lost    int64
	Calls   int // of work
	owned   int
	Reports []error
	Rivals  []transport.Rival
	Group   string
	log     strings.Builder
}

func (s *Site) Read(cfg kafkaio.SourceConfig, topics ...string) *Reader {
	return s.ReadWith(cfg, nil, topics...)
}

// ReadWith calls work, if set, in place of [Reader.Drain].
func (s *Site) ReadWith(cfg kafkaio.SourceConfig, work func(*Reader, context.Context, transport.Assigned), topics ...string) *Reader {
	if cfg.RefreshInterval == 0 {
		cfg.RefreshInterval = 50 * time.Millisecond
	}
	if work == nil {
		work = (*Reader).Drain
	}
	r := &Reader{T: s.T}
	sub := transport.Subscription{
		Consumer: s.Group, Topics: topics, Party: s.Party,
		Rivals: func(rivals []transport.Rival) { r.Locked(func() { r.Rivals = rivals }) },
		Logger: slog.New(slog.NewTextHandler(r, nil)),
		Report: func(group string, fault error) {
			s.T.Logf("reported: %v", fault)
			r.Locked(func() { r.Group, r.Reports = group, append(r.Reports, fault) })
		},
	}
	source := s.Client.Source(cfg)
	r.Stop = testenv.Go(s.T, func(ctx context.Context) error {
		return source.Consume(ctx, sub, func(ctx context.Context, p transport.Assigned) {
			r.Locked(func() { r.Calls++; r.owned++ })
			defer r.Locked(func() { r.owned-- })
			work(r, ctx, p)
		})
	})
	return r
}

func (r *Reader) Drain(ctx context.Context, p transport.Assigned) {
	for next := int64(-1); ; {
		got, err := p.Fetch(ctx, 1<<20)
		if err != nil {
			if ctx.Err() == nil {
				r.T.Errorf("Fetch failed though its context is alive: %v", err)
			}
			return
		}
		if got.Next <= next || got.End < got.Next {
			r.T.Errorf("after offset %d came Next %d and End %d", next, got.Next, got.End)
		}
		next = got.Next
		r.Locked(func() { r.Records, r.Lost = append(r.Records, got.Records...), r.Lost+got.Lost })
		for p.Commit(context.WithoutCancel(ctx), next) != nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func (r *Reader) Locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *Reader) Write(line []byte) (int, error) {
	r.T.Log(strings.TrimSpace(string(line)))
	r.Locked(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *Reader) Await(what string, cond func() bool) {
	r.T.Helper()
	testenv.Eventually(r.T, what, func() (ok bool) {
		r.Locked(func() { ok = cond() })
		return ok
	})
}

func (r *Reader) AwaitOwned(n int) {
	r.T.Helper()
	r.Await(fmt.Sprintf("it owns %d partitions", n), func() bool { return r.owned == n })
}

// ExpectCalls checks how often a partition has been given to work.
func (r *Reader) ExpectCalls(want int) {
	r.T.Helper()
	var got int
	if r.Locked(func() { got = r.Calls }); got != want {
		r.T.Errorf("work was called %d times, want %d", got, want)
	}
}

// AwaitFault waits until the present fault has the given text, and returns it.
func (r *Reader) AwaitFault(text string) (fault error) {
	r.T.Helper()
	r.Await("it reports "+text, func() bool {
		if len(r.Reports) > 0 {
			fault = r.Reports[len(r.Reports)-1]
		}
		return fault != nil && strings.Contains(fault.Error(), text)
	})
	return fault
}

// AwaitBriefFault also counts a fault that has passed, if it came after the first skip reports.
func (r *Reader) AwaitBriefFault(skip int, text string) {
	r.T.Helper()
	r.Await("it has reported "+text, func() bool {
		return slices.ContainsFunc(r.Reports[skip:], func(fault error) bool { return fault != nil && strings.Contains(fault.Error(), text) })
	})
}

func (r *Reader) AwaitHealthy() {
	r.T.Helper()
	r.Await("it reports health", func() bool { return len(r.Reports) > 0 && r.Reports[len(r.Reports)-1] == nil })
}

func (r *Reader) AwaitRecords(n int) (records []transport.Record) {
	r.T.Helper()
	r.Await(fmt.Sprintf("it has %d records", n), func() bool {
		records = r.Records
		return len(records) >= n
	})
	return slices.Clone(records)
}

// Expect waits for as many records as want has, and compares their payloads in order.
func (r *Reader) Expect(want ...string) {
	r.T.Helper()
	if got := PayloadsOf(r.AwaitRecords(len(want))); !slices.Equal(got, want) {
		r.T.Fatalf("got %.40q, want %.40q", got, want)
	}
}

// AwaitValue waits for a payload, where a rebalance may rightly repeat others.
func (r *Reader) AwaitValue(want string) {
	r.T.Helper()
	r.Await("it has "+want, func() bool { return slices.Contains(PayloadsOf(r.Records), want) })
}

func (r *Reader) ExpectLog(text string) {
	r.T.Helper()
	r.Await("it logs "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

func PayloadsOf(records []transport.Record) []string {
	payloads := make([]string, len(records))
	for i, r := range records {
		payloads[i] = string(r.Payload)
	}
	return payloads
}
