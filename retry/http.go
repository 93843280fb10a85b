package retry

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/wire/httpsem"
)

// An HTTPError is a response whose status is not 2xx.
type HTTPError struct {
	Status int
	// Header is the response's, for classifiers that know the API's own signals.
	Header http.Header
	// RetryAfter is the wait that the server asked for, or zero.
	RetryAfter time.Duration
	// Keyed is whether the request had an idempotency key: from the transport of package oncehttp,
	// or in a header named like Idempotency-Key.
	Keyed bool

	read bool // the request's method only reads
}

func (e *HTTPError) Error() string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(e.Status) + " " + http.StatusText(e.Status))
}

// CheckResponse returns nil for a 2xx response, and otherwise an error with an [*HTTPError] in its
// chain. It leaves the body alone. A failure of the page to which a POST was redirected is [Unknown].
// So is that page's success after a 301, by which net/http turns the POST into a GET.
func CheckResponse(resp *http.Response) error {
	req := resp.Request
	if resp.StatusCode/100 == 2 {
		if req != nil && httpsem.Dropped(req) {
			return Unknown(fmt.Errorf("the request was redirected and became a GET; use the new URL: %w", &HTTPError{Status: http.StatusMovedPermanently}))
		}
		return nil
	}
	err := &HTTPError{Status: resp.StatusCode, Header: resp.Header}
	err.RetryAfter, _ = retryAfter(resp.Header, time.Now())
	if req == nil {
		return err
	}
	facts := httpsem.FactsOf(req)
	err.Keyed, err.read = facts.Keyed, httpsem.Safe(req.Method)
	if facts.InDoubt || httpsem.AfterEffect(req) {
		return Unknown(err)
	}
	return err
}

// HTTP classifies an [*HTTPError]. Its codes begin with "http:".
//
//   - ClassRetryable: 421, 425 and 429; and 408, 409, 413 and 503 with a Retry-After.
//   - ClassPermanent: 501, 505, and the 4xx that are not listed here.
//   - ClassUnknown: whatever a server or a proxy can send while the work goes on. That is 408 and 503
//     without a Retry-After (see [NotProcessed]), 444, 460, 499, other 5xx, and redirects. So is a 409
//     to a keyed request, unless it is marked as a replay: the first request may still be running.
func HTTP(err error) Verdict {
	var e *HTTPError
	if !errors.As(err, &e) {
		return Verdict{}
	}
	return Verdict{Class: e.class(), After: max(e.RetryAfter, 0), Code: "http:" + strconv.Itoa(e.Status)}
}

// NotProcessed returns a classifier for an API that sends these statuses only for a request that it
// has not begun to carry out, which makes them ClassRetryable. That must hold for each proxy on the way too.
func NotProcessed(statuses ...int) Classifier {
	statuses = slices.Clone(statuses)
	return retryableIf(func(e *HTTPError) bool { return slices.Contains(statuses, e.Status) })
}

// failedRead knows that a "not now" to a request that only reads had no effect. It is no built-in
// rule, since an operation's call may have its effect by a GET.
var failedRead = retryableIf(func(e *HTTPError) bool {
	return e.read && (e.Status == http.StatusRequestTimeout || e.Status == http.StatusServiceUnavailable)
})

// retryableIf has no opinion if a matching error is joined to one that calls for more caution.
func retryableIf(matches func(*HTTPError) bool) Classifier {
	return func(err error) Verdict {
		matched := false
		v := byRules(err, SQL, func(err error) Verdict {
			v := HTTP(err)
			if e, ok := errors.AsType[*HTTPError](err); ok && matches(e) {
				v.Class, matched = ClassRetryable, true
			}
			return v
		}, Network)
		if !matched || v.Class != ClassRetryable {
			return Verdict{}
		}
		return v
	}
}

func (e *HTTPError) class() Class {
	_, invited := retryAfter(e.Header, time.Time{})
	invited = invited || e.RetryAfter > 0
	switch e.Status {
	case http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return ClassRetryable
	case http.StatusRequestTimeout, http.StatusServiceUnavailable:
		// Timeout middleware and proxies send both while the handler runs on, whatever RFC 9110 means by them.
		if invited {
			return ClassRetryable
		}
		return ClassUnknown
	case 444, 460, 499: // nginx, AWS's load balancer and gRPC gateways: the request was cut off or cancelled
		return ClassUnknown
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return ClassPermanent
	case http.StatusConflict, http.StatusRequestEntityTooLarge:
		switch {
		case e.Header.Get("Idempotent-Replayed") == "true":
			return ClassPermanent
		case e.Keyed && e.Status == http.StatusConflict:
			return ClassUnknown
		case invited:
			return ClassRetryable
		}
	}
	if e.Status/100 == 4 {
		return ClassPermanent
	}
	return ClassUnknown
}

// retryAfter returns the longest wait that the header asks for, and whether any value could be read.
func retryAfter(h http.Header, now time.Time) (longest time.Duration, found bool) {
	// A date is on the server's clock, so it is measured from the server's own time.
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	for _, value := range h.Values("Retry-After") {
		value = strings.TrimSpace(value)
		if wait, ok := parseSeconds(value); ok {
			longest, found = max(longest, wait), true
		} else if at, err := http.ParseTime(value); err == nil {
			longest, found = max(longest, at.Sub(now)), true
		}
	}
	return longest, found
}

// parseSeconds also takes a fraction, which the standard lacks and some APIs send.
func parseSeconds(value string) (time.Duration, bool) {
	if strings.Trim(value, "0123456789.") != "" {
		return 0, false
	}
	seconds, err := strconv.ParseFloat(value, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(seconds) || seconds < 0 {
		return 0, false
	}
	return duration(seconds), true
}

// duration rounds up, and saturates instead of overflowing.
func duration(seconds float64) time.Duration {
	nanos := math.Ceil(seconds * float64(time.Second))
	if nanos >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(nanos)
}
