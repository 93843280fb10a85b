package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// recentFor is how long an answer can serve [Pool.RecentMetadata], from when its question was asked.
	recentFor = time.Second
	// wantedFor is how long a topic that was asked about is included in others' questions.
	wantedFor = 10 * time.Second
)

// A merger asks one question about metadata at a time. Callers that come meanwhile share the next, so none
// gets an answer that is older than its call, unless it allows that.
type merger struct {
	ask     func(ctx context.Context, topics []string) (*Metadata, error)
	running sync.WaitGroup

	mu            sync.Mutex
	current, next *question
	// last is the last question if it was answered, and topics has what is known of those wanted lately.
	last   *question
	topics map[string]*wantedTopic
	// askedAllAt is when a question last named all of topics.
	askedAllAt time.Time
}

type wantedTopic struct {
	TopicMetadata
	// askedAt is zero unless the last answer gave every partition a leader. Anything else may be mended at any moment.
	askedAt, wantedAt time.Time
}

// A question runs under a context of its own, which ends when its last caller has left.
type question struct {
	topics  map[string]bool
	callers int
	cancel  context.CancelFunc
	askedAt time.Time

	done   chan struct{}
	answer *Metadata
	err    error
}

func newMerger(ask func(context.Context, []string) (*Metadata, error)) *merger {
	return &merger{ask: ask, topics: map[string]*wantedTopic{}}
}

// fresh returns the answer to a question that is asked after the call. It may describe further topics.
func (m *merger) fresh(ctx context.Context, topics []string) (*Metadata, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	if m.next == nil {
		m.next = &question{topics: map[string]bool{}, done: make(chan struct{})}
	}
	q := m.next
	q.callers++
	for _, name := range topics {
		q.topics[name] = true
	}
	m.askNext()
	m.mu.Unlock()

	select {
	case <-q.done:
		return q.answer, q.err
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if q.callers--; q.callers == 0 && q == m.next {
		m.next = nil
	} else if q.callers == 0 {
		q.cancel()
	}
	return nil, ctx.Err()
}

// askNext starts the next question, if there is one and its time has come. The caller holds mu.
func (m *merger) askNext() {
	q := m.next
	if q == nil || m.current != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	m.current, m.next, q.cancel, q.askedAt = q, nil, cancel, time.Now()
	// Callers that each poll a topic of their own would otherwise cost a request each.
	if q.askedAt.Sub(m.askedAllAt) >= recentFor {
		m.askedAllAt = q.askedAt
		maps.DeleteFunc(m.topics, func(_ string, t *wantedTopic) bool { return q.askedAt.Sub(t.wantedAt) > wantedFor })
		for name := range m.topics {
			q.topics[name] = true
		}
	}
	m.running.Go(func() {
		defer cancel()
		q.answer, q.err = m.ask(ctx, slices.Collect(maps.Keys(q.topics)))
		m.mu.Lock()
		defer m.mu.Unlock()
		m.remember(q)
		close(q.done)
		m.current = nil
		m.askNext()
	})
}

func (m *merger) remember(q *question) {
	if q.err != nil || m.last != nil && m.last.answer.ClusterID != q.answer.ClusterID {
		clear(m.topics)
	}
	if m.last = q; q.err != nil {
		m.last = nil
		return
	}
	for name, got := range q.answer.Topics {
		t := m.topics[name]
		if t == nil {
			t = &wantedTopic{wantedAt: q.askedAt}
			m.topics[name] = t
		}
		t.TopicMetadata, t.askedAt = got, q.askedAt
		if len(got.Partitions) == 0 || slices.ContainsFunc(got.Partitions, func(p PartitionMetadata) bool { return p.Leader == "" }) {
			t.askedAt = time.Time{}
		}
	}
}

// recent returns what was learnt from questions asked after since and within recentFor, or nil if that is not enough.
func (m *merger) recent(since time.Time, topics []string) *Metadata {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	usable := func(askedAt time.Time) bool { return askedAt.After(since) && now.Sub(askedAt) < recentFor }
	found := make(map[string]TopicMetadata, len(topics))
	for _, name := range topics {
		if t := m.topics[name]; t != nil {
			if t.wantedAt = now; usable(t.askedAt) {
				found[name] = t.TopicMetadata
			}
		}
	}
	if len(found) < len(topics) || m.last == nil || !usable(m.last.askedAt) {
		return nil
	}
	md := *m.last.answer
	md.Topics = found
	return &md
}
