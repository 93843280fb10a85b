package oncehttp

import (
	"encoding/json"
	"net/http"
)

// A problem is a refusal, in the form of RFC 9457. Clients branch on Code.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   string `json:"code"`

	// cause, if set, is logged, and never sent.
	cause error
}

func refuse(status int, code, detail string) *problem {
	return &problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail, Code: code}
}

func (p *problem) because(cause error) *problem {
	p.cause = cause
	return p
}

func (p *problem) write(w http.ResponseWriter) {
	h := w.Header()
	if p.Status == http.StatusRequestTimeout {
		h.Set("Retry-After", "1") // without it, a 408 leaves open whether the work goes on
	}
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client has gone
}
