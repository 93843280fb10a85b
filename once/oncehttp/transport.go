package oncehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire/httpsem"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// TransportConfig describes one target to [NewTransport]. The zero value is safe for any target.
type TransportConfig struct {
	// Base sends the requests, and must not retry them itself. Nil means http.DefaultTransport.
	Base http.RoundTripper
	// Header carries the key. Empty means Idempotency-Key.
	Header string
	// QuoteKey sends the key in quotes, as the IETF draft asks. Most APIs expect it bare, and
	// without this only a key with a comma, a quote or a space at either end is quoted.
	QuoteKey bool

	// The remaining fields apply where the transport retries by itself.
	// Inside an operation or an inbox handler it makes one attempt, and their policy decides.

	// Deduplicates declares that the target carries out a key once, for longer than Retry.MaxElapsed.
	// A keyed request that may have happened is then retried, and a POST or PATCH without a key is refused.
	Deduplicates bool
	// Retry has the limits and the budget. Zero fields are those of retry.Interactive.
	Retry retry.Policy
	// AttemptTimeout bounds each attempt until the response's header arrives. Zero means 30s.
	AttemptTimeout time.Duration
	// OnFailure, if set, is told of each failed attempt and what was decided.
	OnFailure func(retry.Failure, retry.Decision)
}

type transport struct{ cfg TransportConfig }

var headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

// NewTransport returns a RoundTripper for calls that have a side effect.
//
// The key is that of the operation whose call is running. Outside an operation it is the one given
// to [WithKey], or else the one already in the request's header.
//
// Each error carries a verdict for [retry.Classify]: retryable or permanent if the request was never
// sent, and unknown if it may have happened. The last response is returned whatever its status;
// [retry.CheckResponse] gives the verdict on it. The one exception is a refusal that follows an attempt
// which may have happened: unless it is a 402 or a replay, it becomes an error whose verdict is unknown.
//
// A request with a body is retried only if it has GetBody, as those of http.NewRequest
// have for bodies in memory.
func NewTransport(cfg TransportConfig) (http.RoundTripper, error) {
	cfg.Header = http.CanonicalHeaderKey(cmp.Or(cfg.Header, keyHeader))
	cfg.AttemptTimeout = cmp.Or(cfg.AttemptTimeout, 30*time.Second)
	if cfg.Base == nil {
		cfg.Base = http.DefaultTransport
	}
	switch {
	case !headerName.MatchString(cfg.Header):
		return nil, fmt.Errorf("oncehttp: Header %q is not a header's name", cfg.Header)
	case cfg.AttemptTimeout < 0:
		return nil, fmt.Errorf("oncehttp: AttemptTimeout is %v; use a positive duration, or 0 for the default", cfg.AttemptTimeout)
	}
	if err := cfg.Retry.Validate(); err != nil {
		return nil, fmt.Errorf("oncehttp: Retry: %w", err)
	}
	return &transport{cfg}, nil
}

type contextKey struct{}

// WithKey gives the key to the requests made with the returned context, outside an operation.
// The key names one business intent, such as "refund:ORD-1042:1": 1 to 255 printable ASCII characters.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, contextKey{}, key)
}

// CloseIdleConnections lets http.Client's method of that name reach Base.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.cfg.Base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	req = req.Clone(ctx)
	if req.Header == nil {
		req.Header = http.Header{}
	}
	if err := t.setKey(req); err != nil {
		closeBody(req)
		return nil, retry.Permanent(fmt.Errorf("oncehttp: never sent: %w", err))
	}
	req = httpsem.WithFacts(req, httpsem.Facts{Keyed: t.keyed(req)})
	if call, ok := once.CallFrom(ctx); ok && call.Lookup {
		return attempt(t.cfg.Base, req, false, 0)
	} else if ok {
		return t.call(req, call.Deduplicated || t.cfg.Deduplicates)
	}
	if task.InHandler(ctx) {
		return attempt(t.cfg.Base, req, !httpsem.Safe(req.Method), t.cfg.AttemptTimeout)
	}
	return t.retry(req)
}

var errRepeat = errors.New("an earlier request of this call had no clear answer, so it is not sent again; turn off the SDK's retries")

// call makes one attempt for an operation, which has its own timeout. Even a GET may be its effect.
func (t *transport) call(req *http.Request, deduplicated bool) (*http.Response, error) {
	history := httpsem.HistoryOf(req.Context())
	inDoubt, repeat := history.Doubt(req)
	if repeat && !deduplicated {
		closeBody(req)
		return nil, mayHaveHappened(errRepeat)
	}
	req = httpsem.WithFacts(req, httpsem.Facts{Keyed: t.keyed(req), InDoubt: inDoubt})
	resp, err := attempt(t.cfg.Base, req, true, 0)
	failure := err
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		failure = retry.CheckResponse(resp)
	}
	if !httpsem.Safe(req.Method) && retry.Classify(failure, t.cfg.Retry.Classifiers...).Class == retry.ClassUnknown {
		history.NoteDoubt(req)
	}
	if inDoubt {
		err = retry.Unknown(err)
	}
	return resp, err
}

func (t *transport) setKey(req *http.Request) error {
	if httpsem.Safe(req.Method) {
		return nil
	}
	// The context's key replaces the request's, since SDKs draw a random one for each request.
	key, ok := req.Context().Value(contextKey{}).(string)
	if call, inside := once.CallFrom(req.Context()); inside {
		if call.Lookup {
			return nil // a search by POST must not use up the key
		}
		key, ok = string(call.Key), true
	}
	if !ok {
		needsKey := t.cfg.Deduplicates && (req.Method == http.MethodPost || req.Method == http.MethodPatch)
		if needsKey && !t.keyed(req) {
			return fmt.Errorf("this %s has no key; call it from an operation, use WithKey, or set %s", req.Method, t.cfg.Header)
		}
		return nil
	}
	value, err := formatKey(key, t.cfg.QuoteKey)
	if err != nil {
		return fmt.Errorf("the key %w", err)
	}
	for name := range req.Header {
		if strings.EqualFold(name, t.cfg.Header) {
			delete(req.Header, name)
		}
	}
	req.Header.Set(t.cfg.Header, value)
	return nil
}

func (t *transport) keyed(req *http.Request) bool {
	return strings.Trim(req.Header.Get(t.cfg.Header), "\" \t") != ""
}

func (t *transport) retry(req *http.Request) (*http.Response, error) {
	var (
		resp     *http.Response // the last attempt's, unless it was discarded
		attempts int
		inDoubt  bool // an attempt before the last may have happened
		safe     = httpsem.Safe(req.Method)
	)
	cfg := retry.Config{
		Policy:     t.cfg.Retry,
		Repeatable: safe || t.cfg.Deduplicates && t.keyed(req),
		OnFailure: func(f retry.Failure, d retry.Decision) {
			inDoubt = inDoubt || d.Stop == "" && !safe && !deniesEffect(d.Verdict.Class)
			if d.Stop == "" && resp != nil {
				discard(resp)
				resp = nil
			}
			if t.cfg.OnFailure != nil {
				t.cfg.OnFailure(f, d)
			}
		},
	}
	hasBody := req.Body != nil && req.Body != http.NoBody
	if hasBody && req.GetBody == nil {
		cfg.Policy.MaxAttempts = 1
	}
	err := retry.Do(req.Context(), cfg, func(ctx context.Context) (err error) {
		next := req.Clone(ctx)
		if attempts++; attempts > 1 && hasBody {
			if next.Body, err = req.GetBody(); err != nil {
				return retry.Permanent(fmt.Errorf("read the body again: %w", err))
			}
		}
		if resp, err = attempt(t.cfg.Base, next, !safe, t.cfg.AttemptTimeout); err != nil { //nolint:bodyclose // discarded or returned
			return err
		}
		// A replay would only be replayed again.
		if resp.StatusCode < http.StatusBadRequest || resp.Header.Get(replayedHeader) == "true" {
			return nil
		}
		return retry.CheckResponse(resp)
	})
	if attempts == 0 {
		closeBody(req)
	}
	if resp == nil {
		return nil, err
	}
	if inDoubt && turnedAway(resp) {
		discard(resp)
		return nil, cmp.Or(err, mayHaveHappened(retry.CheckResponse(resp)))
	}
	return resp, nil
}

func deniesEffect(class retry.Class) bool {
	return class == retry.ClassRetryable || class == retry.ClassContention || class == retry.ClassPermanent
}

// turnedAway reports whether resp reads as "nothing happened", although it may come from a gateway
// or a check that never looked at the key. A declined payment and a replay are the key's own answer.
func turnedAway(resp *http.Response) bool {
	switch {
	case resp.StatusCode == http.StatusPaymentRequired, resp.Header.Get(replayedHeader) == "true":
		return false
	case resp.StatusCode == http.StatusTemporaryRedirect, resp.StatusCode == http.StatusPermanentRedirect:
		return true // the client would start afresh at the new address
	}
	return deniesEffect(retry.Classify(retry.CheckResponse(resp)).Class)
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
