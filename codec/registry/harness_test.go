package registry

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A fakeRegistry counts its requests, and can be given something to do in place of answering.
type fakeRegistry struct {
	*srfake.Registry
	t        testing.TB
	requests atomic.Int64
	instead  atomic.Pointer[srfake.Interceptor]
}

func newFakeRegistry(t testing.TB) *fakeRegistry {
	f := &fakeRegistry{Registry: srfake.New(srfake.WithGlobalCompat(sr.CompatNone)), t: t}
	t.Cleanup(f.Close)
	f.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		f.requests.Add(1)
		instead := f.instead.Load()
		return instead != nil && (*instead)(w, r)
	})
	return f
}

func (f *fakeRegistry) do(instead srfake.Interceptor) { f.instead.Store(&instead) }
func (f *fakeRegistry) recover()                      { f.instead.Store(nil) }

func (f *fakeRegistry) dropConnections() {
	f.do(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
}

func (f *fakeRegistry) answer(status int, body string) {
	f.do(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Location", "/login")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
		return true
	})
}

// client waits long, so that a busy machine is not taken for an outage.
func (f *fakeRegistry) client(cfg Config) *Client {
	cfg.URL = f.URL()
	if cfg.Timeout == 0 {
		cfg.Timeout = time.Minute
	}
	c, err := New(cfg)
	testenv.Must(f.t, err)
	return c
}

func (f *fakeRegistry) add(subject string, kind sr.SchemaType, text string, refs ...sr.SchemaReference) int {
	f.t.Helper()
	id, _, err := f.RegisterSchema(subject, sr.Schema{Type: kind, Schema: text, References: refs})
	testenv.Must(f.t, err)
	return id
}

func framed(id int, body string) []byte { return append(prefix(id, nil), body...) }

func avroEnvelope(text string) outbox.Envelope {
	return outbox.Envelope{Topic: "t", ContentType: "application/avro", Schema: outbox.Schema{Format: outbox.Avro, Text: text}}
}

// wantError checks that err is of that kind, which may be nil, and of no other, and that it says these words.
func wantError(t testing.TB, err, kind error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got the error %v, want %q and no SECRET", err, words)
	}
	for _, k := range []error{outbox.ErrUnavailable, outbox.ErrUndecodable} {
		if err != nil && errors.Is(err, k) != errors.Is(kind, k) {
			t.Errorf("the error %q is not of the kind %v", err, kind)
		}
	}
}
