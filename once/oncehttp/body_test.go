package oncehttp_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
)

func TestEffectOnce_BodyReadByOuterMiddleware(t *testing.T) {
	t.Parallel()
	type content struct{ kind, format string }
	const part = "--b\r\nContent-Disposition: form-data; name=\"cents\"%s\r\n\r\n%%d\r\n--b--\r\n"
	var (
		form   = content{"application/x-www-form-urlencoded", "cents=%d&csrf=t"}
		fields = content{"multipart/form-data; boundary=b", fmt.Sprintf(part, "")}
		upload = content{fields.kind, fmt.Sprintf(part, `; filename="f"`)}
		object = content{"application/json", `{"cents":%d,"note":"same"}` + "\n"}
		bare   = content{"", "%d and the same"}
	)
	formValue := func(r *http.Request) { r.FormValue("csrf") }
	readAll := func(r *http.Request) { _, _ = io.ReadAll(r.Body) }
	readSome := func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 13) }
	wrapped := func(read func(*http.Request)) func(*http.Request) {
		return func(r *http.Request) { r.Body = io.NopCloser(r.Body); read(r) }
	}
	type counter struct { // as tracing middleware has it
		io.ReadCloser
		Bytes int64
	}
	counted := func(r *http.Request) { r.Body = &counter{ReadCloser: r.Body} }
	putBack := func(r *http.Request) { b, _ := io.ReadAll(r.Body); r.Body = io.NopCloser(bytes.NewReader(b)) }
	buffered := func(r *http.Request) { b, _ := io.ReadAll(r.Body); r.Body = io.NopCloser(bytes.NewBuffer(b)) }
	peeked := func(r *http.Request) {
		b, _ := io.ReadAll(io.LimitReader(r.Body, 5))
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(b), r.Body))
	}
	trimmed := func(r *http.Request) {
		b, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.TrimSpace(b)))
	}
	cases := map[string]struct {
		content
		outer func(*http.Request)
		works bool
	}{
		"untouched":                   {object, func(*http.Request) {}, true},
		"only wrapped":                {object, wrapped(func(*http.Request) {}), true},
		"put back":                    {bare, putBack, true},
		"put back in a buffer":        {object, buffered, true},
		"peeked at":                   {object, peeked, true},
		"counted":                     {object, counted, true},
		"limited":                     {object, func(r *http.Request) { r.Body = http.MaxBytesReader(nil, r.Body, 99) }, true},
		"rewritten":                   {object, trimmed, true},
		"form, from a buffer":         {form, func(r *http.Request) { buffered(r); formValue(r) }, true},
		"text partly read, wrapped":   {bare, wrapped(readSome), false},
		"text partly read, counted":   {bare, func(r *http.Request) { counted(r); readSome(r) }, false},
		"text partly read, put back":  {bare, func(r *http.Request) { putBack(r); readSome(r) }, false},
		"text partly read, peeked at": {bare, func(r *http.Request) { peeked(r); readSome(r) }, false},
		"read from a buffer":          {object, func(r *http.Request) { buffered(r); readAll(r) }, false},
		"form":                        {form, formValue, true},
		"form, wrapped":               {form, wrapped(formValue), true},
		"multipart":                   {fields, formValue, true},
		"upload":                      {upload, wrapped(formValue), true},
		"read":                        {bare, readAll, false},
		"read, wrapped":               {bare, wrapped(readAll), false},
		"decoded":                     {object, func(r *http.Request) { _ = json.NewDecoder(r.Body).Decode(new(any)) }, false},
		"partly read":                 {bare, readSome, false},
		"partly read, limited":        {bare, func(r *http.Request) { r.Body = http.MaxBytesReader(nil, r.Body, 99); readSome(r) }, false},
		"partly read, wrapped":        {object, wrapped(readSome), false},
		"closed":                      {bare, func(r *http.Request) { readAll(r); _ = r.Body.Close() }, false},
		"removed":                     {bare, func(r *http.Request) { readAll(r); r.Body = nil }, false},
	}
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, created)
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c, ok := cases[r.Header.Get("Case")]; ok {
				c.outer(r)
			}
			s.ServeHTTP(w, r)
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		post := func(name, kind, body string, sized bool) int {
			req, err := http.NewRequestWithContext(t.Context(), "POST", server.URL, strings.NewReader(body))
			testenv.Must(t, err)
			if !sized {
				req.Body, req.ContentLength = io.NopCloser(strings.NewReader(body)), -1
			}
			req.Header = http.Header{"Case": {name}, "Account": {name}, "Content-Type": {kind}, "Idempotency-Key": {fmt.Sprint(http2, sized, body == "")}}
			resp, err := server.Client().Do(req)
			testenv.Must(t, err)
			defer resp.Body.Close()
			return resp.StatusCode
		}
		for _, sized := range []bool{true, false} {
			for name, c := range cases {
				runs, got := s.runs.Load(), ""
				for _, cents := range []int{100, 100, 999} {
					got += fmt.Sprint(post(name, c.kind, fmt.Sprintf(c.format, cents), sized), " ")
				}
				runs = s.runs.Load() - runs
				refused := runs == 0 && (got == "500 500 500 " || !sized && got == "411 411 411 ")
				if c.works && (runs != 1 || got != "201 201 422 ") || !c.works && !refused {
					t.Errorf("%s, http2 %v, sized %v: %d runs, and %s", name, http2, sized, runs, got)
				}
				if !c.works {
					continue
				}
				if first, again := post(name, c.kind, "", sized), post(name, c.kind, "", sized); first != 201 || again != 201 {
					t.Errorf("%s, empty, http2 %v, sized %v: %d and %d", name, http2, sized, first, again)
				}
			}
		}
	}
}

func TestIdempotent_BodyDecompressedByOuterMiddleware(t *testing.T) {
	t.Parallel()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, "cart")
	testenv.Must(t, packer.Close())
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, created)
	for _, encoding := range []string{"gzip", ""} { // some middleware removes the header
		r := order("one", "k"+encoding, packed.String())
		r.Header.Set("Content-Encoding", encoding)
		var err error
		r.Body, err = gzip.NewReader(r.Body)
		testenv.Must(t, err)
		expectAnswer(t, serve(s, r), 201, false)
	}
}

func TestWebhook_BodyReadByOuterMiddleware(t *testing.T) {
	in, r := &mailbox{}, genuine("e", paid)
	_, _ = io.ReadAll(r.Body)
	byToken := func(http.Header, []byte) (string, error) { return "e", nil }
	expectProblem(t, serve(newReceiver(t, in, oncehttp.WebhookConfig{Verify: byToken}), r), 500, "body_consumed")
	if len(in.got) != 0 {
		t.Errorf("delivered %+v", in.got)
	}
}
