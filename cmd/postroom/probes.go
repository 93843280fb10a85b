package main

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
)

type namedProbe struct {
	database string
	handler  http.Handler
}

// allProbes passes only if each database's probe does, and names those that fail.
type allProbes []namedProbe

func (probes allProbes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var failures []string
	for _, p := range probes {
		answer := probeAnswer{header: http.Header{}, status: http.StatusOK}
		if p.handler.ServeHTTP(&answer, r); answer.status != http.StatusOK {
			failures = append(failures, p.database+": "+strings.TrimSpace(answer.String()))
		}
	}
	w.Header().Set("Cache-Control", "no-store")
	if len(failures) > 0 {
		http.Error(w, strings.Join(failures, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

type probeAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *probeAnswer) Header() http.Header    { return a.header }
func (a *probeAnswer) WriteHeader(status int) { a.status = status }
