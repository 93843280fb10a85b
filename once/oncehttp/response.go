package oncehttp

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

// A response is what is stored for a key. Its JSON is a stored format.
type response struct {
	Status int     `json:"status"`
	Header []field `json:"header,omitempty"`
	Body   []byte  `json:"body,omitempty"`
}

// A field's value is bytes, since a header need not be UTF-8.
type field struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// final reports whether asking again should get the same answer. The others depend on the moment or on credentials.
func (r response) final() bool {
	switch r.Status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	notNow := slices.ContainsFunc(r.Header, func(f field) bool { return f.Name == "Retry-After" })
	return r.Status < 400 || r.Status < 500 && !notNow
}

// storable leaves out cookies, which are credentials and would be stale in a replay.
func (r response) storable() response {
	r.Header = slices.DeleteFunc(slices.Clone(r.Header), func(f field) bool { return f.Name == "Set-Cookie" })
	return r
}

func (r response) write(w http.ResponseWriter) {
	h := w.Header()
	for _, f := range r.Header {
		if f.Name != "Set-Cookie" && f.Name != "Vary" { // these add to what outer middleware set
			h.Del(f.Name)
		}
	}
	for _, f := range r.Header {
		h.Add(f.Name, string(f.Value))
	}
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // the client has gone, and can ask again
}

const maxResponseHeader = 64 << 10

var errResponseTooLarge = errors.New("the response is too large to store; raise MaxResponseBytes, or answer with a link (its header may have 64 KiB)")

// A recorder holds a handler's response back until its transaction has committed.
type recorder struct {
	header http.Header
	limit  int
	resp   response
	err    error
}

func (rec *recorder) Header() http.Header { return rec.header }

func (rec *recorder) WriteHeader(status int) {
	if rec.resp.Status != 0 || status/100 == 1 {
		return
	}
	rec.resp.Status = status
	if status < 200 || status > 599 {
		rec.err = errors.New("the handler wrote status " + strconv.Itoa(status) + "; use 200 to 599")
	}
	size := 0
	for _, name := range slices.Sorted(maps.Keys(rec.header)) {
		canonical := http.CanonicalHeaderKey(name)
		switch canonical {
		case "Connection", "Content-Length", "Date", "Keep-Alive", "Trailer", "Transfer-Encoding", "Upgrade", replayedHeader:
			continue // these describe one transmission
		}
		for _, value := range rec.header[name] {
			rec.resp.Header = append(rec.resp.Header, field{canonical, []byte(value)})
			size += len(name) + len(value)
		}
	}
	if size > maxResponseHeader {
		rec.err = errResponseTooLarge
	}
}

func (rec *recorder) Write(p []byte) (int, error) {
	rec.WriteHeader(http.StatusOK)
	if rec.err == nil && len(rec.resp.Body)+len(p) > rec.limit {
		rec.err = errResponseTooLarge
	}
	if rec.err != nil {
		return 0, rec.err
	}
	rec.resp.Body = append(rec.resp.Body, p...)
	return len(p), nil
}
