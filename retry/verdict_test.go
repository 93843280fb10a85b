package retry_test

import (
	"context"
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/postroom/postroom/retry"
)

type sqlError string

func (e sqlError) Error() string    { return "SQLSTATE " + string(e) }
func (e sqlError) SQLState() string { return string(e) }

var (
	errOdd  = errors.New("odd")
	errDial = &net.OpError{Op: "dial", Err: context.DeadlineExceeded}
	errRead = &net.OpError{Op: "read", Err: io.EOF}
)

func TestClassify_SQLStates(t *testing.T) {
	for class, states := range map[retry.Class][]string{
		retry.ClassContention: {"40001", "40P01"},
		retry.ClassRetryable:  {"55P03", "57014", "25P03"},
		retry.ClassOutage:     {"08006", "53300", "53100", "57P01", "57P03", "25006", "28P01", "3D000", "3F000", "42P01", "42501", "0A000", "XX001"},
		retry.ClassPermanent:  {"22001", "22P02", "23502", "23514", "54000", "P0001"},
		retry.ClassUnknown:    {"08007", "40003"},
		retry.ClassNone:       {"23505", "23503", "25P02", "", "4", "40001\x00", "é001"},
	} {
		for _, state := range states {
			if got := retry.Classify(fmt.Errorf("save: %w", sqlError(state))); got.Class != class {
				t.Errorf("%q is %v, want %v", state, got.Class, class)
			}
		}
	}
}

func TestClassify_Precedence(t *testing.T) {
	mine := func(err error) retry.Verdict {
		if errors.Is(err, sqlError("23505")) || errors.Is(err, sqlError("40001")) {
			return retry.Verdict{Class: retry.ClassNeedsPerson}
		}
		return retry.Verdict{}
	}
	limited := &retry.HTTPError{Status: 429, RetryAfter: time.Minute}
	for name, c := range map[string]struct {
		err  error
		want retry.Verdict
	}{
		"nil":                       {nil, retry.Verdict{}},
		"unlisted":                  {errOdd, retry.Verdict{}},
		"outer wrapper":             {retry.Permanent(fmt.Errorf("x: %w", retry.Retryable(errOdd))), retry.Verdict{Class: retry.ClassPermanent}},
		"after":                     {retry.After(errOdd, time.Second), retry.Verdict{Class: retry.ClassRetryable, After: time.Second}},
		"after in the past":         {retry.After(errOdd, -time.Second), retry.Verdict{Class: retry.ClassRetryable}},
		"wrapper over classifier":   {retry.Retryable(sqlError("23505")), retry.Verdict{Class: retry.ClassRetryable, Code: "sql:23505"}},
		"classifier over rule":      {sqlError("40001"), retry.Verdict{Class: retry.ClassNeedsPerson, Code: "sql:40001"}},
		"wrapper keeps Retry-After": {retry.Unknown(limited), retry.Verdict{Class: retry.ClassUnknown, After: time.Minute, Code: "http:429"}},
		"sentinel and wrapper":      {fmt.Errorf("%w: %w", errOdd, retry.Permanent(io.EOF)), retry.Verdict{Class: retry.ClassPermanent}},
		"joined wrappers":           {errors.Join(retry.Retryable(errOdd), retry.Unknown(errOdd)), retry.Verdict{Class: retry.ClassUnknown}},
		"joined dial and read":      {errors.Join(errDial, errRead), retry.Verdict{Class: retry.ClassUnknown, Code: "net:broken"}},
		"joined wrapper and read":   {errors.Join(retry.Retryable(errOdd), errRead), retry.Verdict{Class: retry.ClassUnknown, Code: "net:broken"}},
		"dial that timed out":       {errDial, retry.Verdict{Class: retry.ClassRetryable, Code: "net:dial"}},
		"name lookup":               {&url.Error{Op: "Post", Err: &net.DNSError{IsTimeout: true}}, retry.Verdict{Class: retry.ClassRetryable, Code: "net:dns"}},
		"deadline":                  {context.DeadlineExceeded, retry.Verdict{Class: retry.ClassUnknown, Code: "net:timeout"}},
		"cancelled":                 {context.Canceled, retry.Verdict{Class: retry.ClassUnknown, Code: "net:cancelled"}},
		"bad connection":            {driver.ErrBadConn, retry.Verdict{Class: retry.ClassOutage, Code: "sql:connection"}},
		"a decoder's EOF":           {io.ErrUnexpectedEOF, retry.Verdict{}},
	} {
		if got := retry.Classify(c.err, mine); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestWrappers_KeepTheError(t *testing.T) {
	after := func(err error) error { return retry.After(err, time.Second) }
	for _, wrap := range []func(error) error{retry.Retryable, retry.Permanent, retry.NeedsPerson, retry.Unknown, after} {
		if err := wrap(nil); err != nil {
			t.Errorf("wrapped nil is %v", err)
		}
		if err := wrap(errOdd); !errors.Is(err, errOdd) || err.Error() != "odd" {
			t.Errorf("wrapped error is %v", err)
		}
	}
}

func TestNoBlindRetry_ErrorsOfRealConnections(t *testing.T) {
	serve := func(h http.HandlerFunc) string {
		s := httptest.NewServer(h)
		t.Cleanup(s.Close)
		return s.URL
	}
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	// Nothing listens on a client's port, and while it is in use no server can be given it.
	client, err := net.Dial("tcp", mute.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	impatient := &http.Client{Transport: &http.Transport{TLSHandshakeTimeout: time.Millisecond, ResponseHeaderTimeout: time.Millisecond}}
	patient := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{}}}

	for _, c := range []struct {
		client    *http.Client
		url, code string
		class     retry.Class
	}{
		{patient, "http://" + client.LocalAddr().String(), "net:dial", retry.ClassRetryable},
		{impatient, "https://" + mute.Addr().String(), "net:handshake", retry.ClassRetryable},
		{impatient, "http://" + mute.Addr().String(), "net:timeout", retry.ClassUnknown},
		{patient, serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "net:broken", retry.ClassUnknown},
		{patient, untrusted.URL, "net:certificate", retry.ClassPermanent},
		{patient, "gopher://" + mute.Addr().String(), "net:address", retry.ClassPermanent},
		{patient, "http:///charges", "net:address", retry.ClassPermanent},
	} {
		resp, err := c.client.Post(c.url, "", nil)
		if err == nil {
			resp.Body.Close()
		}
		if got := retry.Classify(err); got.Class != c.class || got.Code != c.code {
			t.Errorf("%v: got %+v, want %v %s", err, got, c.class, c.code)
		}
	}
}
