package oncehttp_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

// operate runs an operation whose call is call, until it has finished or needs a person.
func operate(t *testing.T, spec once.Spec[int, int], call func(context.Context) error) (status once.Status[int]) {
	t.Helper()
	db := testenv.DB(t)
	store, err := once.New(db.DB, once.Config{Schema: db.Schema, Logger: testenv.Logger(t), PollInterval: 10 * time.Millisecond})
	testenv.Must(t, err)
	spec.Name, spec.Retry.BaseWait = "charge", time.Millisecond
	spec.Call = func(ctx context.Context, _ once.Request[int]) (once.Result[int], error) {
		return once.Result[int]{}, call(ctx)
	}
	op, err := once.Declare(store, spec)
	testenv.Must(t, err)
	if _, err := op.Do(t.Context(), "order:1", 5); err != nil {
		if _, ok := errors.AsType[*once.UnresolvedError](err); !ok {
			t.Fatal(err)
		}
	}
	testenv.Go(t, store.Run)
	testenv.Eventually(t, "an end", func() bool {
		status, err = op.Status(t.Context(), "order:1")
		return err == nil && (status.NeedsPerson || status.State == once.Succeeded || status.State == once.PermanentFailed)
	})
	return status
}

func TestNoBlindRetry_TargetBehindTimeoutHandler(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method string
		client *http.Client
	}{
		"the transport":  {"POST", newClient(t, oncehttp.TransportConfig{})},
		"a plain client": {"POST", &http.Client{}},
		"charged by GET": {"GET", newClient(t, oncehttp.TransportConfig{})},
	} {
		t.Run(name, func(t *testing.T) {
			var charges atomic.Int64
			s := httptest.NewServer(http.TimeoutHandler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				charges.Add(1)
				<-t.Context().Done()
			}), time.Millisecond, "too slow"))
			defer s.Close()
			status := operate(t, once.Spec[int, int]{}, func(ctx context.Context) error {
				_, err := send(ctx, c.client, c.method, s.URL, "")
				return err
			})
			testenv.Eventually(t, "the charge", func() bool { return charges.Load() > 0 })
			if status.State != once.Unknown || status.Attempts != 1 || charges.Load() != 1 {
				t.Errorf("%d charges, and %+v", charges.Load(), status)
			}
		})
	}
}

func TestNoBlindRetry_WhatAnOperationRepeats(t *testing.T) {
	t.Parallel()
	deduplicated := once.Spec[int, int]{DedupWindow: time.Hour}
	declared := once.Spec[int, int]{Retry: retry.Policy{Classifiers: []retry.Classifier{retry.NotProcessed(503)}}}
	broken := once.Spec[int, int]{Retry: retry.Policy{Classifiers: []retry.Classifier{func(error) retry.Verdict { panic("broken") }}}}
	for name, c := range map[string]struct {
		spec     once.Spec[int, int]
		paths    []string // what one call asks for, until it has a success
		answers  []int
		requests int
		state    once.State
	}{
		"declared as not processed":    {declared, []string{"/"}, []int{503}, 2, once.Succeeded},
		"deduplicated":                 {deduplicated, []string{"/"}, []int{503}, 2, once.Succeeded},
		"doubt, then a refusal":        {deduplicated, []string{"/"}, []int{503, 404}, 2, once.Unknown},
		"broken classifier":            {broken, []string{"/"}, []int{429}, 1, once.Unknown},
		"409 to a key of another name": {once.Spec[int, int]{}, []string{"/"}, []int{409}, 1, once.Unknown},
		"an SDK retries":               {once.Spec[int, int]{}, []string{"/", "/"}, []int{503}, 1, once.Unknown},
		"an SDK retries a refusal":     {once.Spec[int, int]{}, []string{"/", "/"}, []int{429}, 2, once.Succeeded},
		"a fallback is refused":        {once.Spec[int, int]{}, []string{"/v2", "/v1"}, []int{504, 429}, 2, once.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTarget(t, false, c.answers...)
			client := newClient(t, oncehttp.TransportConfig{Base: s.Client().Transport, Header: "Request-Token"})
			status := operate(t, c.spec, func(ctx context.Context) (err error) {
				for _, path := range c.paths {
					if _, err = send(ctx, client, "POST", s.URL+path, "charge"); err == nil {
						break
					}
				}
				return err
			})
			if status.State != c.state || len(s.seen()) != c.requests {
				t.Errorf("%+v after %q", status, s.seen())
			}
		})
	}
}
