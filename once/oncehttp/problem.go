package oncehttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// A problem is a refusal, in the form of RFC 9457. Clients branch on Code.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   string `json:"code"`
}

func refuse(status int, code, detail string) *problem {
	return &problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail, Code: code}
}

func (p *problem) write(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client has gone
}

// readBody returns the whole body, which is never nil.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *problem) {
	tooLarge := func(limit int64) *problem {
		return refuse(http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("The body is over the limit of %d bytes.", limit))
	}
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	if r.Body == nil {
		return []byte{}, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	if err != nil {
		// Not 400, which would tell the client that sending it again is pointless.
		return nil, refuse(http.StatusRequestTimeout, "body_incomplete", "The body did not arrive whole, and nothing was done. Send the request again.")
	}
	return body, nil
}
