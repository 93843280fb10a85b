//go:build faults

package faults

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
)

// A provider pays each POST, with no deduplication, and sometimes drops the answer. GET is its lookup.
type provider struct {
	mu   sync.Mutex
	rng  *rand.Rand
	paid map[string]int
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := r.URL.Query().Get("id")
	if r.Method == http.MethodPost {
		p.paid[id]++
		if p.rng.IntN(10) == 0 {
			panic(http.ErrAbortHandler)
		}
	}
	if p.paid[id] == 0 {
		w.WriteHeader(http.StatusNotFound)
	}
}

func (p *provider) payments() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.paid)
}
