package oncehttp_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
)

// A thawed context is past its deadline, and its timer has yet to fire.
type thawed struct {
	context.Context //nolint:containedctx // it is a context
}

func (thawed) Deadline() (time.Time, bool) { return time.Now().Add(-time.Minute), true }

func TestNoBlindRetry_NothingIsSentAfterTheDeadline(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		s := newTarget(t, http2)
		req, err := http.NewRequestWithContext(thawed{t.Context()}, http.MethodPost, s.URL, strings.NewReader("pay"))
		testenv.Must(t, err)
		transport, err := oncehttp.NewTransport(oncehttp.TransportConfig{Base: s.Client().Transport})
		testenv.Must(t, err)
		resp, err := transport.RoundTrip(req)
		if err == nil {
			_ = resp.Body.Close()
		}
		s.Close()
		if !errors.Is(err, context.DeadlineExceeded) || len(s.requests) > 0 {
			t.Errorf("HTTP/2 %v: got %v, and the target got %q", http2, err, s.requests)
		}
	}
}
