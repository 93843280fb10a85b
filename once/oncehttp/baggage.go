package oncehttp

import (
	"cmp"
	"context"
	"net/http"

	"github.com/postroom/postroom/internal/run/task"
)

// withBaggage returns the context of r with its correlation id and the named headers. What the context has wins,
// since that comes from the application and not from the client.
func withBaggage(r *http.Request, propagate []string) (context.Context, *problem) {
	own, sent := task.BaggageOf(r.Context()), task.Baggage{Headers: map[string]string{}}
	// An id that cannot be used is no reason to refuse a request.
	if id := cmp.Or(r.Header.Get("Correlation-Id"), r.Header.Get("X-Correlation-Id")); own.Correlation == "" && task.IsName(id) {
		sent.Correlation = id
	}
	for _, name := range propagate {
		if _, set := own.Headers[name]; !set && r.Header.Get(name) != "" {
			sent.Headers[name] = r.Header.Get(name)
		}
	}
	if err := sent.Check(); err != nil {
		return nil, refuse(http.StatusBadRequest, "header_invalid", "The "+err.Error()+".")
	}
	return task.WithBaggage(r.Context(), sent), nil
}
