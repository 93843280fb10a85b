package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/admin/internal/ranges"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio"
)

// A readLimit bounds a trace's read of Kafka. The fetches that are under way when it is reached may pass it.
type readLimit struct {
	records, bytes int
	// time is for a context without a deadline. Of one that has it, the read takes up to half.
	time time.Duration
}

var (
	quickRead    = readLimit{100_000, 128 << 20, 5 * time.Second}
	thoroughRead = readLimit{500_000, 2 << 30, 20 * time.Second}
)

const (
	readers = 4
	// maxMoments is how many times there are around which every topic is read.
	maxMoments = 4
	// maxRepeats is how many records with one id are shown.
	maxRepeats = 5
)

// A logScan is one bounded read. Each partition is read outwards from the places where the story is likeliest to be.
type logScan struct {
	text    string
	limit   readLimit
	clients map[string]*kafkaio.Client

	mu         sync.Mutex
	partitions []*scannedPartition
	topics     int
	failures   map[string]error
	records    []*logRecord
	bytes      int
}

type scannedPartition struct {
	transport.Span
	source transport.Replayer
	plan   *ranges.Plan
	read   int64
}

func (s *logScan) fail(err error, topics ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range topics {
		s.failures[topic] = cmp.Or(s.failures[topic], err)
	}
}

// inParallel calls fn for each item, a few at a time.
func inParallel[T any](items []T, fn func(T)) {
	var g errgroup.Group
	g.SetLimit(readers)
	for _, item := range items {
		g.Go(func() error { fn(item); return nil })
	}
	_ = g.Wait() // none fails
}

func (s *logScan) run(ctx context.Context, tracers []*tracer) {
	inParallel(s.existingTopics(ctx), func(topic string) {
		source := s.clients[topic].Source(kafkaio.SourceConfig{})
		spans, err := source.Bounds(ctx, topic, time.Time{}, time.Time{})
		if err != nil {
			s.fail(err, topic)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.topics++
		for _, span := range spans {
			if span.From < span.To {
				s.partitions = append(s.partitions, &scannedPartition{Span: span, source: source, plan: ranges.NewPlan(span.From, span.To)})
			}
		}
	})
	if _, total := s.unread(); total > int64(s.limit.records) {
		s.aim(ctx, tracers)
	}
	// Every partition gets a turn before any gets a longer one.
	step := int64(max(s.limit.records/16/max(1, len(s.partitions)), 16))
	for open := slices.Clone(s.partitions); len(open) > 0 && !s.spent(ctx); step *= 2 {
		inParallel(open, func(p *scannedPartition) {
			for _, r := range p.plan.Next(step) {
				s.read(ctx, p, r)
			}
		})
		open = slices.DeleteFunc(open, func(p *scannedPartition) bool { return p.plan.Done() || s.failures[p.Topic] != nil })
	}
}

// existingTopics leaves out those that have been deleted, or are yet to be made.
func (s *logScan) existingTopics(ctx context.Context) (existing []string) {
	byClient := map[*kafkaio.Client][]string{}
	for topic, client := range s.clients {
		byClient[client] = append(byClient[client], topic)
	}
	for client, names := range byClient {
		topics, err := client.Topics(ctx, names...)
		if err != nil {
			s.fail(err, names...)
		}
		for _, t := range topics {
			if t.Exists {
				existing = append(existing, t.Name)
			} else if t.Err != nil {
				s.fail(t.Err, t.Name)
			}
		}
	}
	return existing
}

// aim has partitions also read from where consumers stand, and from the story's times.
func (s *logScan) aim(ctx context.Context, tracers []*tracer) {
	byTopic := map[string][]*scannedPartition{}
	for _, p := range s.partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p)
	}
	from := func(topic string, partition int, offset int64) {
		if i := slices.IndexFunc(byTopic[topic], func(p *scannedPartition) bool { return p.Partition == partition }); i >= 0 {
			byTopic[topic][i].plan.AlsoFrom(offset)
		}
	}
	for _, t := range tracers {
		for _, m := range t.Messages {
			if m.Location != nil {
				from(m.Topic, m.Location.Partition, m.Location.Offset)
			}
		}
	}
	times := moments(tracers, s.findClaimed(ctx, tracers))
	inParallel(slices.Collect(maps.Keys(byTopic)), func(topic string) {
		for _, at := range times {
			spans, _ := byTopic[topic][0].source.Bounds(ctx, topic, at, time.Time{}) // a read that fails too says why
			for _, span := range spans {
				from(topic, span.Partition, span.From)
			}
		}
	})
	for _, t := range tracers {
		for _, g := range t.progress {
			from(g.Topic, g.Partition, g.Next)
		}
	}
}

// findClaimed reads the records of the candidates and of the story's claims, however old they are.
// It returns when those that have the key were handled.
func (s *logScan) findClaimed(ctx context.Context, tracers []*tracer) (handled []time.Time) {
	var claims []inboxadmin.Claim
	for _, t := range tracers {
		for _, c := range slices.Concat(t.candidates, t.claims[:min(len(t.claims), maxTraced)]) {
			if !c.Parked && s.clients[c.Topic] != nil && !slices.ContainsFunc(claims, func(o inboxadmin.Claim) bool { return o.ID == c.ID && o.Topic == c.Topic }) {
				claims = append(claims, c)
			}
		}
	}
	ctx, cancel := halfOf(ctx)
	defer cancel()
	inParallel(claims, func(c inboxadmin.Claim) {
		record, _ := findRecord(ctx, s.clients[c.Topic].Source(kafkaio.SourceConfig{}), c) // a read that fails too says why
		if record == nil {
			return
		}
		r := s.index(*record)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.records = append(s.records, r); r.hasKey {
			handled = append(handled, *c.HandledAt)
		}
	})
	return handled
}

func (s *logScan) spent(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return ctx.Err() != nil || len(s.records) >= s.limit.records || s.bytes >= s.limit.bytes
}

// unread counts offsets, of the topics whose bounds are known.
func (s *logScan) unread() (unread, total int64) {
	for _, p := range s.partitions {
		unread, total = unread+p.To-p.From-p.read, total+p.To-p.From
	}
	return unread, total
}

func (s *logScan) read(ctx context.Context, p *scannedPartition, r ranges.Range) {
	for r.From < r.To && !s.spent(ctx) {
		got, err := p.source.Read(ctx, transport.Span{Topic: p.Topic, Partition: p.Partition, From: r.From, To: r.To})
		if err != nil {
			if ctx.Err() == nil || p.read == 0 { // otherwise the time ran out
				s.fail(err, p.Topic)
			}
			return
		}
		records := convert(got.Records, s.index)
		s.mu.Lock()
		s.records, s.bytes = append(s.records, records...), s.bytes+got.Bytes
		s.mu.Unlock()
		p.read, r.From = p.read+got.Next-r.From, got.Next
	}
}

func (s *logScan) index(record transport.Record) *logRecord {
	m := messageOf(record)
	return &logRecord{
		Location: Location{record.Partition, record.Offset}, topic: record.Topic,
		id: m.ID, eventType: unique.Make(m.Type).Value(),
		correlation: inboxstore.Name(m.Header(wire.CorrelationID)), causation: inboxstore.Name(m.Header(wire.CausationID)),
		enqueued: micros(m.Time), written: micros(record.Timestamp), hasKey: string(m.Key) == s.text || string(record.Key) == s.text,
	}
}
