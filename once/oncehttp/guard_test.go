package oncehttp_test

import (
	"fmt"
	"net/http"
	"runtime"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
)

type stockError struct{ cause error }

func (e *stockError) Error() string { return "no stock" }
func (e *stockError) Unwrap() error { return e.cause }

var breakdowns = map[string]func() error{
	"panic":       func() error { panic([]string{"broken"}) },
	"Goexit":      func() error { runtime.Goexit(); return nil },
	"nil pointer": func() error { return fmt.Errorf("reserve: %w", (*stockError)(nil)) },
}

func TestIdempotent_BrokenCodeFreesTheKey(t *testing.T) {
	t.Parallel()
	var inHandler, inFingerprint func() error
	cfg := oncehttp.ServerConfig{Fingerprint: func(_ *http.Request, body []byte) []byte {
		_ = inFingerprint()
		return body
	}}
	s := newShop(t, testenv.DB(t), cfg, func(http.ResponseWriter, *http.Request, *sqlx.Tx) error { return inHandler() })
	sound := func() error { return nil }
	for name, breakDown := range breakdowns {
		inHandler, inFingerprint = breakDown, sound
		expectProblem(t, s.post("k"), 500, "failed")
		if name == "nil pointer" {
			continue // the others return no error
		}
		inHandler, inFingerprint = sound, breakDown
		expectProblem(t, s.post("k"), 500, "failed")
		h, err := oncehttp.Idempotent(s.store, oncehttp.ServerConfig{
			Name: name, Logger: testenv.Logger(t), Caller: func(*http.Request) string { return fmt.Sprint(breakDown()) },
		}, created)
		testenv.Must(t, err)
		expectProblem(t, serve(h, order("one", "k", "cart")), 500, "failed")
	}
	s.expect(0, 0)
	inHandler, inFingerprint = sound, sound
	expectAnswer(t, s.post("k"), 200, false)
	s.expect(1, 1)
}

func TestWebhook_BrokenCodeAsksForARepeat(t *testing.T) {
	for name, breakDown := range breakdowns {
		for _, cfg := range []oncehttp.WebhookConfig{
			{Verify: func(http.Header, []byte) (string, error) { return "e", breakDown() }},
			{Describe: func(http.Header, *outbox.Message) error { return breakDown() }},
		} {
			in := &mailbox{}
			expectProblem(t, serve(newReceiver(t, in, cfg), genuine("e", paid)), 500, "failed")
			if len(in.got) != 0 {
				t.Errorf("%s: delivered %+v", name, in.got)
			}
		}
	}
}
