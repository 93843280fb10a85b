package oncehttp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/wire/httpsem"
	"github.com/postroom/postroom/retry"
)

var errResend = errors.New("the connection failed after the request was written")

// A watch follows one attempt through net/http, to learn whether it can have reached the server.
//
// It also upholds NoBlindRetry. net/http sends a request again, unasked, when a reused HTTP/1
// connection dies or an HTTP/2 stream is reset. Taking away GetBody stops that for a request with
// a body. One without is stopped here, as it asks for a second connection.
type watch struct {
	cancel context.CancelCauseFunc
	guard  bool
	// deadline is the request's, or zero.
	deadline time.Time

	mu        sync.Mutex
	sought    bool // a connection was asked for
	connected bool // and given, so bytes may have left
	pending   bool // a request was written, and has had no answer
	http2     bool
	stopped   bool
	late      bool // the deadline had passed when the first connection was given
}

func (w *watch) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.sought = true
			w.stopResend()
		},
		GotConn: func(info httptrace.GotConnInfo) {
			w.mu.Lock()
			defer w.mu.Unlock()
			// The last look at the clocks: a process that was frozen must not send what has been given up.
			if !w.connected && !w.deadline.IsZero() && wait.Passed(w.deadline) {
				w.late = true
				w.cancel(context.DeadlineExceeded)
			}
			w.connected = true
			// HTTP/2 looks at the context before it writes, and shares its connection. HTTP/1 does neither.
			if (w.stopResend() || w.late) && !w.isHTTP2(info) {
				_ = info.Conn.Close()
			}
		},
		WroteHeaderField: func(name string, _ []string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.pending = true
			w.http2 = w.http2 || strings.HasPrefix(name, ":")
		},
		GotFirstResponseByte: func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.pending = false // Base may make a request of its own first, say for a token
		},
	}
}

func (w *watch) stopResend() bool {
	if w.guard && w.pending {
		w.stopped = true
		w.cancel(errResend)
	}
	return w.stopped
}

func (w *watch) isHTTP2(info httptrace.GotConnInfo) bool {
	if conn, ok := info.Conn.(*tls.Conn); ok {
		return conn.ConnectionState().NegotiatedProtocol == "h2"
	}
	return w.http2
}

// verdict marks the attempt's error with what is known of its effect.
func (w *watch) verdict(ctx context.Context, err error, base http.RoundTripper) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, plain := base.(*http.Transport)
	class := retry.Network(err).Class
	switch {
	case w.stopped:
		return mayHaveHappened(errResend)
	case w.late:
		return mayHaveHappened(context.DeadlineExceeded)
	case w.connected && refusedByHTTP2(err):
		return retry.Retryable(fmt.Errorf("not processed: %w", err))
	case w.connected:
		return mayHaveHappened(err)
	case class == retry.ClassPermanent:
		return retry.Permanent(fmt.Errorf("never sent: %w", err))
	case w.sought, class == retry.ClassRetryable, plain && ctx.Err() != nil:
		return retry.Retryable(fmt.Errorf("never sent: %w", err))
	case plain: // net/http found fault with the request before it looked for a connection
		return retry.Permanent(fmt.Errorf("never sent: %w", err))
	}
	return mayHaveHappened(err) // Base tells us nothing
}

func mayHaveHappened(err error) error {
	return retry.Unknown(fmt.Errorf("may have happened: %w", err))
}

// refusedByHTTP2 recognises a server's promise that it did not process the stream. net/http gives
// it only as text; should that change, the outcome is unknown, which is safe.
func refusedByHTTP2(err error) bool {
	text := err.Error()
	return strings.HasPrefix(text, "http2: Transport: cannot retry err [") &&
		(strings.Contains(text, "; REFUSED_STREAM") || strings.Contains(text, "graceful shutdown GOAWAY"))
}

// attempt sends req once, or with guard off, as often as net/http sees fit. A timeout of zero is none.
func attempt(base http.RoundTripper, req *http.Request, guard bool, timeout time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	w := &watch{cancel: cancel, guard: guard}
	w.deadline, _ = ctx.Deadline()
	req = req.WithContext(httptrace.WithClientTrace(ctx, w.trace()))
	if guard {
		req.GetBody = nil
	}
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() {
			cancel(fmt.Errorf("no response within %v: %w", timeout, context.DeadlineExceeded))
		})
		defer timer.Stop()
	}
	resp, err := base.RoundTrip(req)
	if err != nil {
		defer cancel(nil)
		if cause := context.Cause(ctx); cause != nil && errors.Is(err, context.Canceled) {
			err = cause // HTTP/2 leaves it out
		}
		if httpsem.AfterEffect(req) {
			return nil, mayHaveHappened(fmt.Errorf("following the redirect: %w", err))
		}
		return nil, w.verdict(ctx, err, base)
	}
	if resp.Request == nil {
		resp.Request = req
	}
	// Base may have answered with a request of its own making.
	resp.Request = httpsem.WithFacts(resp.Request, httpsem.FactsOf(req))
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	body := &responseBody{resp.Body, cancel}
	if conn, upgraded := resp.Body.(io.Writer); upgraded {
		resp.Body = struct {
			*responseBody
			io.Writer
		}{body, conn}
	} else {
		resp.Body = body
	}
	return resp, nil
}

// A responseBody ends its attempt's context when it is closed.
type responseBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *responseBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// discard reads a short body to its end if that is quick, so that the connection can be used again.
func discard(resp *http.Response) {
	if body, ok := resp.Body.(*responseBody); ok {
		timer := time.AfterFunc(100*time.Millisecond, func() { body.cancel(nil) })
		defer timer.Stop()
		_, _ = io.CopyN(io.Discard, body, 64<<10)
	}
	_ = resp.Body.Close()
}
