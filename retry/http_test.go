package retry_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/retry"
)

func verdictOn(status int, header, request http.Header) retry.Verdict {
	return retry.Classify(retry.CheckResponse(&http.Response{Status: strconv.Itoa(status), StatusCode: status, Header: header, Request: &http.Request{Header: request}}))
}

func TestClassify_Statuses(t *testing.T) {
	for class, statuses := range map[retry.Class][]int{
		retry.ClassNone:      {200, 202, 204},
		retry.ClassRetryable: {421, 425, 429},
		retry.ClassPermanent: {400, 401, 402, 403, 404, 409, 413, 422, 501, 505},
		retry.ClassUnknown:   {0, 301, 303, 307, 408, 444, 460, 499, 500, 502, 503, 504, 507, 520, 522, 524, 529},
	} {
		for _, status := range statuses {
			if got := verdictOn(status, nil, nil).Class; got != class {
				t.Errorf("%d is %v, want %v", status, got, class)
			}
		}
	}
	keyed, later := http.Header{"X-Idempotency-Key": {"k"}}, http.Header{"Retry-After": {"0"}}
	for name, c := range map[string]struct{ got, want retry.Class }{
		"409 to a keyed request":    {verdictOn(409, later, keyed).Class, retry.ClassUnknown},
		"409 replayed":              {verdictOn(409, http.Header{"Idempotent-Replayed": {"true"}}, keyed).Class, retry.ClassPermanent},
		"503 for now":               {verdictOn(503, later, nil).Class, retry.ClassRetryable},
		"408 for now":               {verdictOn(408, later, nil).Class, retry.ClassRetryable},
		"503 with no readable wait": {verdictOn(503, http.Header{"Retry-After": {"soon"}}, nil).Class, retry.ClassUnknown},
		"504 with a wait":           {verdictOn(504, later, nil).Class, retry.ClassUnknown},
		"409 for now":               {verdictOn(409, later, nil).Class, retry.ClassRetryable},
		"413 for now":               {verdictOn(413, later, keyed).Class, retry.ClassRetryable},
	} {
		if c.got != c.want {
			t.Errorf("%s is %v, want %v", name, c.got, c.want)
		}
	}
}

func TestNoBlindRetry_FailureOfThePageAfterAPost(t *testing.T) {
	get := &http.Request{Method: "GET", Response: &http.Response{StatusCode: 303, Request: &http.Request{Method: "POST"}}}
	if got := retry.Classify(retry.CheckResponse(&http.Response{StatusCode: 503, Request: get})); got.Class != retry.ClassUnknown {
		t.Errorf("got %+v, but the POST was carried out", got)
	}
}

func TestCheckResponse_APostThatAMoveTurnedIntoAGet(t *testing.T) {
	for status, want := range map[int]retry.Class{301: retry.ClassUnknown, 302: retry.ClassNone, 303: retry.ClassNone} {
		get := &http.Request{Method: "GET", Response: &http.Response{StatusCode: status, Request: &http.Request{Method: "POST"}}}
		if got := retry.Classify(retry.CheckResponse(&http.Response{StatusCode: 200, Request: get})); got.Class != want {
			t.Errorf("200 after %d is %v, want %v", status, got.Class, want)
		}
	}
}

func TestNoBlindRetry_DoAfterA503(t *testing.T) {
	declared := retry.Policy{Classifiers: []retry.Classifier{retry.NotProcessed(503)}}
	for name, c := range map[string]struct {
		method   string
		cfg      retry.Config
		also     error
		attempts int
		class    retry.Class
	}{
		"POST":                       {"POST", retry.Config{}, nil, 1, retry.ClassUnknown},
		"GET":                        {"GET", retry.Config{}, nil, 3, retry.ClassRetryable},
		"repeatable":                 {"POST", retry.Config{Repeatable: true}, nil, 3, retry.ClassUnknown},
		"declared":                   {"POST", retry.Config{Policy: declared}, nil, 3, retry.ClassRetryable},
		"declared, beside a timeout": {"POST", retry.Config{Policy: declared}, context.DeadlineExceeded, 1, retry.ClassUnknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			err := retry.Do(t.Context(), c.cfg, func(context.Context) error {
				attempts++
				return errors.Join(retry.CheckResponse(&http.Response{StatusCode: 503, Request: &http.Request{Method: c.method}}), c.also)
			})
			if got := retry.Classify(err).Class; attempts != c.attempts || got != c.class {
				t.Errorf("%s: %v after %d attempts", name, got, attempts)
			}
		})
	}
}

const serverTime = "Sun, 06 Nov 1994 08:49:37 GMT"

var retryAfters = map[string]time.Duration{
	"120":                            2 * time.Minute,
	" 007 ":                          7 * time.Second,
	"1.5":                            1500 * time.Millisecond,
	"0":                              0,
	"9223372037":                     math.MaxInt64,
	"99999999999999999999999999":     math.MaxInt64,
	"Sun, 06 Nov 1994 08:50:37 GMT":  time.Minute,
	"Sunday, 06-Nov-94 08:50:37 GMT": time.Minute,
	"Sun Nov  6 08:50:37 1994":       time.Minute,
	"Sun, 06 Nov 1994 08:00:00 GMT":  0,
	"Fri, 31 Dec 9999 23:59:59 GMT":  math.MaxInt64,
	"":                               0,
	"-5":                             0,
	"soon":                           0,
	"NaN":                            0,
	"1e3":                            0,
	"0x10":                           0,
	"1.2.3":                          0,
}

func TestRetryAfter_EveryForm(t *testing.T) {
	for value, want := range retryAfters {
		if got := verdictOn(429, http.Header{"Retry-After": {value}, "Date": {serverTime}}, nil).After; got != want {
			t.Errorf("%q gives %v, want %v", value, got, want)
		}
	}
	if got := verdictOn(503, http.Header{"Retry-After": {"1", "9", "x"}}, nil).After; got != 9*time.Second {
		t.Errorf("repeated headers give %v, want the longest", got)
	}
	inAnHour := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	if got := verdictOn(503, http.Header{"Retry-After": {inAnHour}}, nil).After; got > time.Hour || got < 58*time.Minute {
		t.Errorf("a date an hour ahead, without Date, gives %v", got)
	}
}

func FuzzRetryAfter(f *testing.F) {
	for value := range retryAfters {
		f.Add(value, serverTime)
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		err := retry.CheckResponse(&http.Response{StatusCode: 429, Header: http.Header{"Retry-After": {value}, "Date": {date}}})
		d := retry.Policy{}.Next(retry.Failure{Err: err, Attempt: 1, Now: start, Jitter: 1})
		if seconds, err := strconv.ParseUint(value, 10, 16); err == nil && d.Verdict.After != time.Duration(seconds)*time.Second {
			t.Fatalf("%q gives %v", value, d.Verdict.After)
		}
		if d.Verdict.After < 0 || d.Stop == "" && (d.Wait < d.Verdict.After || d.Wait >= retry.Background().MaxElapsed) {
			t.Fatalf("%q gives %+v", value, d)
		}
	})
}
