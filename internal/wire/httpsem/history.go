package httpsem

import (
	"context"
	"net/http"
	"sync"
)

// A History holds the requests of one call whose outcome is unknown, so that a transport notices
// when a layer above it, such as an SDK, tries again. A nil *History remembers nothing.
type History struct {
	mu      sync.Mutex
	inDoubt map[string]bool
}

type historyKey struct{}

// WithHistory returns the context for one call.
func WithHistory(ctx context.Context) context.Context {
	return context.WithValue(ctx, historyKey{}, &History{})
}

// HistoryOf returns the history of the call that ctx was made for, or nil.
func HistoryOf(ctx context.Context) *History {
	h, _ := ctx.Value(historyKey{}).(*History)
	return h
}

// NoteDoubt records that req may have been carried out.
func (h *History) NoteDoubt(req *http.Request) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inDoubt == nil {
		h.inDoubt = map[string]bool{}
	}
	h.inDoubt[action(req)] = true
}

// Doubt reports whether any request may have been carried out, and whether req would repeat one.
func (h *History) Doubt(req *http.Request) (inDoubt, repeat bool) {
	if h == nil {
		return false, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.inDoubt) > 0, h.inDoubt[action(req)]
}

// action leaves out the host and the query, which change when an SDK fails over or signs anew.
func action(req *http.Request) string { return req.Method + " " + req.URL.Path }
