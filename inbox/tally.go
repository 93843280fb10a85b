package inbox

import "sync"

// A tally counts running calls by key, and keeps no key without one. Its zero value is ready for concurrent use.
type tally[K comparable] struct {
	mu     sync.Mutex
	counts map[K]int
}

func (t *tally[K]) add(key K, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[K]int{}
	}
	if t.counts[key] += n; t.counts[key] == 0 {
		delete(t.counts, key)
	}
}

func (t *tally[K]) of(key K) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[key]
}
