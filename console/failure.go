package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
)

// A refusal is an error that is the caller's to fix.
type refusal struct {
	status int
	text   string
}

func (e refusal) Error() string { return e.text }

func refusef(status int, format string, args ...any) error {
	return refusal{status, fmt.Sprintf(format, args...)}
}

// A failure is an error in words. Its Title names the part that failed, its Text is the next step, and its Detail the error itself.
type failure struct {
	notice
	status int
}

// failureOf puts err into words, and logs it unless it is the caller's fault.
func (r *request) failureOf(err error) failure {
	words := text.Storable(err.Error(), 2000)
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case isRefusal:
	case errors.As(err, new(*http.MaxBytesError)):
		refused.status, words = http.StatusRequestEntityTooLarge, fmt.Sprintf("The request is over %d MiB. Use the postroom command for so large a payload.", maxBody>>20)
	case errors.Is(err, admin.ErrInvalid):
		refused.status = http.StatusBadRequest
	case errors.Is(err, admin.ErrNotFound):
		refused.status = http.StatusNotFound
	case errors.Is(err, admin.ErrUnavailable):
		refused.status = http.StatusServiceUnavailable
	}
	if refused.status != 0 {
		title := map[int]string{http.StatusNotFound: "Not found", http.StatusForbidden: "Not allowed", http.StatusServiceUnavailable: "No outboxes"}[refused.status]
		return failure{notice{Tone: "bad", Title: cmp.Or(title, "That cannot be done"), Text: capital(words)}, refused.status}
	}
	if !errors.Is(r.Context().Err(), context.Canceled) {
		r.h.cfg.Logger.Error("console: a request failed", "path", r.URL.Path, "error", err)
	}
	read, known := errors.AsType[failedRead](err)
	if s, _ := r.database(); !known && (s != nil || len(r.fleet.members) > 0) {
		if s == nil {
			s = r.fleet.members[0]
		}
		read.Name, read.Finding = s.Name(), s.Explain(err)
	}
	read.Err, read.Finding.Text = err, cmp.Or(read.Finding.Text, "The request failed.")
	f := failure{r.failureNotice(read.Failure), http.StatusServiceUnavailable}
	if r.Context().Err() != nil || errors.Is(err, context.DeadlineExceeded) {
		f.status = http.StatusGatewayTimeout
	}
	return f
}

// explain returns the status for err, and all its words in one string.
func (r *request) explain(err error) (int, string) {
	f := r.failureOf(err)
	if f.Detail == "" {
		return f.status, f.Text
	}
	return f.status, fmt.Sprintf("%s %s (%s)", f.Title, f.Text, f.Detail)
}

// step makes the commands in a next step reach their database.
func (r *request) step(database, fix string) string {
	if !r.fleet.several() {
		return fix
	}
	return text.WithFlag(fix, "--database", database)
}

func (r *request) fail(err error) {
	if !r.api && r.known { // or else a page's assets would be refused too
		f := r.failureOf(err)
		// The page asks again until what failed is back, which is safe only for a read.
		retries := f.status >= http.StatusInternalServerError && r.Method == http.MethodGet
		if r.show("error", page{Title: strings.TrimSuffix(f.Title, "."), Status: f.status, Live: retries, Data: f.notice}) == nil {
			return
		}
	}
	if status, words := r.explain(err); r.api {
		r.writeJSON(status, apiError{Error: words})
	} else {
		http.Error(r.w, words, status)
	}
}
