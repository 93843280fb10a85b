package retry

import (
	"errors"
	"math"
	"net/http"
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
	// Keyed is whether the request had a header named like Idempotency-Key.
	Keyed bool
}

func (e *HTTPError) Error() string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(e.Status) + " " + http.StatusText(e.Status))
}

// CheckResponse returns nil for a 2xx response, and otherwise an error with an [*HTTPError] in its
// chain. It leaves the body alone. A failure of the page to which a POST was redirected is [Unknown].
func CheckResponse(resp *http.Response) error {
	if resp.StatusCode/100 == 2 {
		return nil
	}
	err := &HTTPError{Status: resp.StatusCode, Header: resp.Header, RetryAfter: retryAfter(resp.Header, time.Now())}
	if resp.Request == nil {
		return err
	}
	for name := range resp.Request.Header {
		err.Keyed = err.Keyed || strings.Contains(strings.ToLower(name), "idempoten")
	}
	if httpsem.AfterEffect(resp.Request) {
		return Unknown(err)
	}
	return err
}

// HTTP classifies an [*HTTPError]. Its codes begin with "http:".
//
// 408, 421, 425, 429 and 503 are ClassRetryable, and so are 409 and 413 with a Retry-After.
// Other 4xx, 501 and 505 are ClassPermanent. The rest, such as 500, 502 and 504, are ClassUnknown.
// So is a 409 to a keyed request, unless it is marked as a replay: the first request may still be running.
func HTTP(err error) Verdict {
	var e *HTTPError
	if !errors.As(err, &e) {
		return Verdict{}
	}
	return Verdict{Class: e.class(), After: max(e.RetryAfter, 0), Code: "http:" + strconv.Itoa(e.Status)}
}

func (e *HTTPError) class() Class {
	switch e.Status {
	case http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly,
		http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return ClassRetryable
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return ClassPermanent
	case http.StatusConflict, http.StatusRequestEntityTooLarge:
		switch {
		case e.Header.Get("Idempotent-Replayed") == "true":
			return ClassPermanent
		case e.Keyed && e.Status == http.StatusConflict:
			return ClassUnknown
		case e.RetryAfter > 0 || e.Header.Get("Retry-After") != "":
			return ClassRetryable
		}
	}
	if e.Status/100 == 4 {
		return ClassPermanent
	}
	return ClassUnknown
}

// retryAfter returns the longest wait that the header asks for. It ignores values that it cannot read.
func retryAfter(h http.Header, now time.Time) time.Duration {
	// A date is on the server's clock, so it is measured from the server's own time.
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	var longest time.Duration
	for _, value := range h.Values("Retry-After") {
		value = strings.TrimSpace(value)
		if wait, ok := parseSeconds(value); ok {
			longest = max(longest, wait)
		} else if at, err := http.ParseTime(value); err == nil {
			longest = max(longest, at.Sub(now))
		}
	}
	return longest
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
