package oncehttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

// Besides a status, a target can answer in these ways.
const (
	drop = -iota
	hang
)

// A target records each request as its key and body, and gives its answers in turn, and then 200.
type target struct {
	*httptest.Server
	mu       sync.Mutex
	requests []string
}

func newTarget(t *testing.T, http2 bool, answers ...int) *target {
	s := &target{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		s.requests = append(s.requests, r.Header.Get("Idempotency-Key")+"/"+string(body))
		answer := http.StatusOK
		if n := len(s.requests); n <= len(answers) {
			answer = answers[n-1]
		}
		s.mu.Unlock()
		switch answer {
		case drop:
			panic(http.ErrAbortHandler)
		case hang:
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Location", "/next")
		w.WriteHeader(answer)
	}))
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

func (s *target) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func newClient(t *testing.T, cfg oncehttp.TransportConfig) *http.Client {
	t.Helper()
	cfg.Retry = cfg.Retry.Or(retry.Policy{BaseWait: time.Millisecond, MaxElapsed: time.Hour})
	transport, err := oncehttp.NewTransport(cfg)
	testenv.Must(t, err)
	client := &http.Client{Transport: transport}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// send returns the status, or 0 if there was no response, and the error that an adapter would return.
func send(ctx context.Context, client *http.Client, method, url, body string, header ...string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, err
	}
	return resp.StatusCode, retry.CheckResponse(resp)
}

func TestNoBlindRetry_WhatTheTransportRepeats(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deduplicates     bool
		answers          []int
		requests, status int
		class            retry.Class
	}{
		"not now":                          {false, []int{429, 425}, 3, 200, retry.ClassNone},
		"never":                            {false, []int{429, 429, 429}, 3, 429, retry.ClassRetryable},
		"unavailable":                      {false, []int{503}, 1, 503, retry.ClassUnknown},
		"unavailable, and it deduplicates": {true, []int{503, 408}, 3, 200, retry.ClassNone},
		"doubt, then no route":             {true, []int{503, 404}, 2, 0, retry.ClassUnknown},
		"doubt, then passed on":            {true, []int{503, 307}, 2, 0, retry.ClassUnknown},
		"declined":                         {true, []int{402}, 1, 402, retry.ClassPermanent},
		"gateway timeout":                  {false, []int{504}, 1, 504, retry.ClassUnknown},
		"cut after acting":                 {false, []int{drop}, 1, 0, retry.ClassUnknown},
		"cut, and it deduplicates":         {true, []int{drop, 500}, 3, 200, retry.ClassNone},
		"still running":                    {true, []int{drop, 409}, 3, 200, retry.ClassNone},
		"doubt, then not now":              {true, []int{drop, 429, 429}, 3, 0, retry.ClassUnknown},
		"doubt, then a token expires":      {true, []int{504, 401}, 2, 0, retry.ClassUnknown},
		"doubt, then the answer":           {true, []int{504, 402}, 2, 402, retry.ClassPermanent},
		"passed on":                        {false, []int{307}, 2, 200, retry.ClassNone},
	} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " http2=", http2), func(t *testing.T) {
				s := newTarget(t, http2, c.answers...)
				client := newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport, Deduplicates: c.deduplicates})
				status, err := send(oncehttp.WithKey(t.Context(), "k"), client, "POST", s.URL, "charge")
				if status != c.status || retry.Classify(err).Class != c.class || !slices.Equal(s.seen(), slices.Repeat([]string{"k/charge"}, c.requests)) {
					t.Errorf("got %d, %v (%v) after %q", status, err, retry.Classify(err).Class, s.seen())
				}
			})
		}
	}
}

func TestNoBlindRetry_ReusedConnectionDies(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ method, body string }{{"POST", "charge"}, {"POST", ""}, {"DELETE", ""}} {
		for _, guarded := range []bool{false, true} {
			s := newTarget(t, false, 200, drop)
			client, effects := s.Client(), 2 // plain net/http shows that the trap is there
			if guarded {
				client, effects = newClient(t, oncehttp.TransportConfig{Base: client.Transport}), 1
			}
			_, err := send(t.Context(), client, "GET", s.URL, "")
			testenv.Must(t, err)
			_, err = send(t.Context(), client, c.method, s.URL, c.body, "Idempotency-Key", "k")
			s.Close()
			if got := len(s.seen()) - 1; got != effects || guarded && retry.Classify(err).Class != retry.ClassUnknown {
				t.Errorf("%+v, guarded %v: %d effects, and %v", c, guarded, got, err)
			}
		}
	}
}

func TestNoBlindRetry_NeverSent(t *testing.T) {
	t.Parallel()
	closed, untrusted := newTarget(t, false), newTarget(t, true)
	closed.Close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx      context.Context
		url      string
		header   []string
		attempts int
		class    retry.Class
	}{
		"refused":       {oncehttp.WithKey(t.Context(), "k"), closed.URL, nil, 3, retry.ClassRetryable},
		"certificate":   {oncehttp.WithKey(t.Context(), "k"), untrusted.URL, nil, 1, retry.ClassPermanent},
		"bad header":    {oncehttp.WithKey(t.Context(), "k"), closed.URL, []string{"A", "\n"}, 1, retry.ClassPermanent},
		"cancelled":     {oncehttp.WithKey(ended, "k"), closed.URL, nil, 0, retry.ClassRetryable},
		"no key":        {t.Context(), closed.URL, nil, 0, retry.ClassPermanent},
		"empty key":     {oncehttp.WithKey(t.Context(), ""), closed.URL, nil, 0, retry.ClassPermanent},
		"key with CRLF": {oncehttp.WithKey(t.Context(), "k\r\nA: b"), closed.URL, nil, 0, retry.ClassPermanent},
	} {
		attempts := 0
		client := newClient(t, oncehttp.TransportConfig{Base: &http.Transport{}, Deduplicates: true, OnFailure: func(retry.Failure, retry.Decision) { attempts++ }})
		if _, err := send(c.ctx, client, "POST", c.url, "charge", c.header...); retry.Classify(err).Class != c.class || attempts != c.attempts {
			t.Errorf("%s: %v (%v) after %d attempts", name, err, retry.Classify(err).Class, attempts)
		}
	}
	if got := untrusted.seen(); len(got) != 0 {
		t.Errorf("the target saw %q", got)
	}
}

func TestNoBlindRetry_CancelledAfterSending(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		s := newTarget(t, http2, hang)
		ctx, cancel := context.WithCancel(t.Context())
		client, done := newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport}), make(chan error)
		go func() {
			_, err := send(ctx, client, "POST", s.URL, "charge")
			done <- err
		}()
		testenv.Eventually(t, "the request", func() bool { return len(s.seen()) == 1 })
		cancel()
		if err := testenv.Receive(t, "the error", done); retry.Classify(err).Class != retry.ClassUnknown || !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestNoBlindRetry_RedirectAfterTheEffect(t *testing.T) {
	t.Parallel()
	closed := newTarget(t, false)
	closed.Close()
	s := httptest.NewServer(http.RedirectHandler(closed.URL, http.StatusSeeOther))
	defer s.Close()
	_, err := send(t.Context(), newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport}), "POST", s.URL, "charge")
	if retry.Classify(err).Class != retry.ClassUnknown {
		t.Errorf("got %v, but the POST was carried out", err)
	}
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestTransport_Timing(t *testing.T) {
	answer := func(status int, name, value string) baseFunc {
		return func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Header: http.Header{name: {value}}}, nil
		}
	}
	silent := func(r *http.Request) (*http.Response, error) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	for name, c := range map[string]struct {
		base         baseFunc
		deduplicates bool
		burst        int
		requests     int
		least, most  time.Duration
		code         string
	}{
		"Retry-After":                {answer(429, "Retry-After", "10"), false, 0, 3, 20 * time.Second, 22 * time.Second, "http:429"},
		"Retry-After past the limit": {answer(429, "Retry-After", "7200"), false, 0, 1, 0, 0, "http:429"},
		"empty budget":               {answer(503, "Retry-After", "0"), false, 1, 2, 0, time.Millisecond, "http:503"},
		"replayed failure":           {answer(500, "Idempotent-Replayed", "true"), true, 0, 1, 0, 0, "http:500"},
		"timeout":                    {silent, false, 0, 1, 30 * time.Second, 30 * time.Second, "net:timeout"},
		"timeout, deduplicated":      {silent, true, 0, 3, 90 * time.Second, 91 * time.Second, "net:timeout"},
	} {
		synctest.Test(t, func(t *testing.T) {
			requests, began := 0, time.Now()
			cfg := oncehttp.TransportConfig{Header: "PayPal-Request-Id", Deduplicates: c.deduplicates, Base: baseFunc(func(r *http.Request) (*http.Response, error) {
				if r.Header.Get("PayPal-Request-Id") == "k" {
					requests++
				}
				return c.base(r)
			})}
			if c.burst > 0 {
				var err error
				cfg.Retry.Budget, err = retry.NewBudget(retry.BudgetConfig{Name: "target", Burst: c.burst})
				testenv.Must(t, err)
			}
			_, err := send(oncehttp.WithKey(t.Context(), "k"), newClient(t, cfg), "POST", "http://127.0.0.1/", "charge")
			if took := time.Since(began); requests != c.requests || took < c.least || took > c.most || retry.Classify(err).Code != c.code {
				t.Errorf("%s: %d requests in %v, and %v", name, requests, took, err)
			}
		})
	}
}

func TestTransport_OneAttemptWhereItCannotOrMustNotRetry(t *testing.T) {
	t.Parallel()
	s := newTarget(t, false, 429, 429)
	client := newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport})
	if status, _ := send(task.With(t.Context(), task.Cause{}), client, "POST", s.URL, "handler"); status != 429 {
		t.Errorf("in a handler: got %d", status)
	}
	req, err := http.NewRequestWithContext(oncehttp.WithKey(t.Context(), "k"), "POST", s.URL, io.LimitReader(strings.NewReader("stream"), 9))
	testenv.Must(t, err)
	resp, err := client.Do(req)
	testenv.Must(t, err)
	resp.Body.Close()
	if !slices.Equal(s.seen(), []string{"/handler", "k/stream"}) || len(req.Header) != 0 {
		t.Errorf("the target saw %q, and the caller's header became %v", s.seen(), req.Header)
	}
}

func TestNoBlindRetry_InsideAnOperation(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	store, err := once.New(db.DB, once.Config{Schema: db.Schema, Logger: testenv.Logger(t), PollInterval: 10 * time.Millisecond})
	testenv.Must(t, err)
	s := newTarget(t, false, 429, drop)
	client := newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport, Deduplicates: true})
	post := func(body string) func(context.Context, once.Request[int]) (once.Result[int], error) {
		return func(ctx context.Context, _ once.Request[int]) (once.Result[int], error) {
			header := map[string][]string{"charge": {"Idempotency-Key", testenv.Name("drawn by an SDK")}}[body]
			_, err := send(ctx, client, "POST", s.URL, body, header...)
			return once.Result[int]{}, err
		}
	}
	op, err := once.Declare(store, once.Spec[int, int]{
		Name: "charge", Call: post("charge"), Lookup: post("search"), LookupWait: time.Millisecond, Retry: retry.Policy{BaseWait: time.Millisecond},
	})
	testenv.Must(t, err)
	if _, err := op.Do(t.Context(), "order:1", 5); err == nil {
		t.Fatal("the first attempt should have failed")
	}
	testenv.Go(t, store.Run)
	var status once.Status[int]
	testenv.Eventually(t, "success", func() bool {
		status, err = op.Status(t.Context(), "order:1")
		return err == nil && status.State == once.Succeeded
	})
	if !slices.Equal(s.seen(), []string{"order:1/charge", "order:1/charge", "/search"}) || status.Attempts != 2 {
		t.Errorf("the target saw %q in %d attempts", s.seen(), status.Attempts)
	}
}
