package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/outbox"
)

const (
	// pause is how long a failure is repeated to callers before the registry is asked again.
	pause = time.Second
	// outageMemory is when a failure has become too old to say anything of the registry.
	outageMemory = 30 * time.Second
	// maxCause bounds what an error repeats of the registry's words or of a schema.
	maxCause = 600
)

// An outage is what is known of the registry being down. While it is, one caller at a time waits for it.
type outage struct {
	mu    sync.Mutex
	cause error // nil while the registry answers
	since time.Time
	// nextTry is when a caller may next wait.
	nextTry time.Time
}

func (o *outage) note(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cause, o.since = cause, time.Now()
	o.nextTry = o.since.Add(pause)
}

// current returns the cause, or nil if the registry is not known to be down.
func (o *outage) current() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.since) > outageMemory {
		return nil
	}
	return o.cause
}

// admit returns nil if the caller may ask the registry, and wait that long for it.
func (o *outage) admit(wait time.Duration) error {
	cause := o.current()
	o.mu.Lock()
	defer o.mu.Unlock()
	if now := time.Now(); cause != nil && now.After(o.nextTry) {
		o.nextTry = now.Add(wait + pause)
		return nil
	}
	return cause
}

func unavailable(cause error) error {
	return fmt.Errorf("the schema registry is %w: %w", outbox.ErrUnavailable, cause)
}

func (c *Client) slow() error {
	return unavailable(fmt.Errorf("it has not answered within %v", c.cfg.Timeout))
}

// An answer is the registry's own refusal, as opposed to an outage or a proxy's page.
type answer struct {
	code    int
	message string
}

func (a *answer) Error() string { return a.message }

// errNoSuchCall is a 404 or 405 that is not the registry's own.
var errNoSuchCall = errors.New("check the URL, and that the registry is new enough for this request")

// isAbsent reports whether the registry said that it has no such subject, version or schema.
func isAbsent(err error) bool {
	a, ok := errors.AsType[*answer](err)
	return ok && a.code/100 == http.StatusNotFound
}

// ask makes one request. Its error is an [*answer], or else wraps [outbox.ErrUnavailable].
func ask[V any](ctx context.Context, c *Client, request func(context.Context) (V, error)) (V, error) {
	late := time.AfterFunc(c.cfg.Timeout, func() { c.outage.note(c.slow()) })
	v, err := request(ctx)
	late.Stop()
	down, err := classify(err)
	if !down {
		c.outage.note(nil)
	} else if ctx.Err() == nil {
		c.outage.note(err)
	}
	return v, err
}

// classify also reports whether other requests would fail too. A 403 or a 500 may be for one subject alone.
func classify(err error) (down bool, _ error) {
	e, answered := errors.AsType[*sr.ResponseError](err)
	switch {
	case err == nil:
		return false, nil
	case !answered:
		return true, unavailable(err)
	}
	status := fmt.Sprintf("it answered %s %s with %d %s", e.Method, e.URL, e.StatusCode, http.StatusText(e.StatusCode))
	message := text.Printable(text.Storable(e.Message, maxCause))
	switch e.StatusCode {
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		if e.ErrorCode >= sr.ErrSubjectNotFound.Code && e.ErrorCode <= sr.ErrSchemaNotFound.Code {
			return false, &answer{e.ErrorCode, message}
		}
		return false, unavailable(fmt.Errorf("%s; %w", status, errNoSuchCall))
	case http.StatusConflict, http.StatusUnprocessableEntity:
		if e.Method == http.MethodPost && json.Valid(e.Raw) && e.Message != "" { // Apicurio gives no code
			return false, &answer{e.ErrorCode, message}
		}
	case http.StatusUnauthorized, http.StatusForbidden:
		return e.StatusCode == http.StatusUnauthorized, unavailable(fmt.Errorf("%s; check the credentials and their permissions", status))
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		down = true
	}
	if e.ErrorCode != 0 {
		status += ": " + message
	}
	return down, unavailable(errors.New(status))
}
