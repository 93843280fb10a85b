// Package probe serves /healthz and /readyz.
package probe

import (
	"fmt"
	"net/http"
	"path"

	"github.com/postroom/postroom/internal/wire/text"
)

// Handler answers paths that end in /healthz and /readyz, under any prefix, with 200 or with 503 and the cause.
// live fails only when a restart would help. ready fails while a server is out of reach. Neither may block.
func Handler(live, ready func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch path.Base(r.URL.Path) {
		case "healthz":
			err = live()
		case "readyz":
			err = ready()
		default:
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		if err != nil {
			http.Error(w, text.Printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = fmt.Fprintln(w, "ok")
	})
}
