package console

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
)

// A searchRun is a search of many outboxes, which outlasts the request that started it.
type searchRun struct {
	// done is closed once found or err is set.
	done  chan struct{}
	found found
	err   error
}

type searchKey struct {
	text, database string
	hidden         bool
}

// searchRuns are those that are running, or whose page has yet to come for the answer.
type searchRuns struct {
	mu      sync.Mutex
	runs    map[searchKey]*searchRun
	running int
}

const (
	maxSearching = 2
	// A search gets Config.Timeout again for every so many outboxes, up to maxRound.
	outboxesPerTimeout = 20
	// searchKept is how long an answer waits to be fetched.
	searchKept = 15 * time.Second
)

// start begins a search, or joins the same one.
func (all *searchRuns) start(key searchKey, limit time.Duration, search func(context.Context) (found, error)) (*searchRun, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if run := all.runs[key]; run != nil {
		return run, nil
	}
	if all.running >= maxSearching {
		return nil, refusef(http.StatusTooManyRequests, "This console is running %d searches of many outboxes already. Try again soon, or name a database.", maxSearching)
	}
	if all.runs == nil {
		all.runs = map[searchKey]*searchRun{}
	}
	run := &searchRun{done: make(chan struct{})}
	all.runs[key] = run
	all.running++
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		result, err := guard.Value("searching", func() (found, error) { return search(ctx) })
		run.found, run.err = result, guard.Redact(err)
		all.mu.Lock()
		defer all.mu.Unlock()
		all.running--
		close(run.done)
		time.AfterFunc(searchKept, func() { all.forget(key, run) })
	}()
	return run, nil
}

func (all *searchRuns) forget(key searchKey, run *searchRun) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.runs[key] == run {
		delete(all.runs, key)
	}
}

// search returns nil while a search of many outboxes is under way. Asking again joins it.
func (r *request) search(s scope, text string) (*found, error) {
	if !s.many() {
		result, err := r.find(r.Context(), s, text)
		return &result, err
	}
	key, timeout := searchKey{text, r.Form.Get("database"), r.hidden()}, r.h.cfg.Timeout
	limit := max(min(timeout*time.Duration(1+len(s.members)/outboxesPerTimeout), maxRound), timeout)
	run, err := r.h.searches.start(key, limit, func(ctx context.Context) (found, error) { return r.find(ctx, s, text) })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), r.h.patience())
	defer cancel()
	select {
	case <-run.done:
		r.h.searches.forget(key, run)
		return &run.found, run.err
	case <-ctx.Done():
		return nil, nil
	}
}
