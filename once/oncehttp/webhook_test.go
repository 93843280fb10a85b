package oncehttp_test

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
)

const (
	oldSecret, newSecret = "an old secret of 24 bytes", "a new secret of 24 bytes."
	paid                 = `{"type":"charge.paid","order":"1"}`
)

var (
	b64        = base64.StdEncoding.EncodeToString
	privateKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
)

func verifier(t testing.TB) oncehttp.Verifier {
	v, err := oncehttp.StandardWebhooks("whsec_"+b64([]byte(oldSecret)), b64([]byte(newSecret))+"\n", "whpk_"+b64(privateKey[32:]))
	testenv.Must(t, err)
	return v
}

// sign does not use the library under test. No secret means the private key.
func sign(secret, id string, at int64, body string) string {
	content := fmt.Appendf(nil, "%s.%d.%s", id, at, body)
	if secret == "" {
		return "v1a," + b64(ed25519.Sign(privateKey, content))
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(content)
	return "v1," + b64(mac.Sum(nil))
}

func webhook(id string, at int64, signature, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Webhook-Id", id)
	r.Header.Set("Webhook-Timestamp", fmt.Sprint(at))
	r.Header.Set("Webhook-Signature", signature)
	return r
}

func genuine(id, body string) *http.Request {
	now := time.Now().Unix()
	return webhook(id, now, sign(newSecret, id, now, body), body)
}

type mailbox struct {
	got []outbox.Message
	err error
}

func (m *mailbox) Deliver(_ context.Context, msg outbox.Message) error {
	m.got = append(m.got, msg)
	return m.err
}

func newReceiver(t *testing.T, in oncehttp.Inbox, cfg oncehttp.WebhookConfig) http.Handler {
	if cfg.Source, cfg.Logger = "psp", testenv.Logger(t); cfg.Verify == nil {
		cfg.Verify = verifier(t)
	}
	h, err := oncehttp.NewWebhookReceiver(in, cfg)
	testenv.Must(t, err)
	return h
}

func TestWebhook_OnlyGenuineOnesAreDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now().Unix()
		good := sign(newSecret, "e", now, paid)
		at := func(when int64) *http.Request { return webhook("e", when, sign(newSecret, "e", when, paid), paid) }
		head := fmt.Sprintf("e.%d.note", now)
		for name, c := range map[string]struct {
			r      *http.Request
			status int
		}{
			"new secret":          {at(now), 204},
			"old secret":          {webhook("e", now, sign(oldSecret, "e", now, paid), paid), 204},
			"ed25519":             {webhook("e", now, sign("", "e", now, paid), paid), 204},
			"one of several":      {webhook("e", now, "v2,x v1,AAAA "+good, paid), 204},
			"five minutes old":    {at(now - 300), 204},
			"older":               {at(now - 301), 401},
			"from the future":     {at(now + 301), 401},
			"another secret":      {webhook("e", now, sign("guess", "e", now, paid), paid), 401},
			"altered body":        {webhook("e", now, good, paid+" "), 401},
			"altered, ed25519":    {webhook("e", now, sign("", "e", now, paid), paid+" "), 401},
			"altered id":          {webhook("f", now, good, paid), 401},
			"altered time":        {webhook("e", now+1, good, paid), 401},
			"unsigned":            {webhook("e", now, "", paid), 401},
			"too many signatures": {webhook("e", now, strings.Repeat("v1,AAAA ", 8)+good, paid), 401},
			"fields shifted":      {webhook(head, now, sign(newSecret, "e", now, fmt.Sprintf("note.%d.%s", now, paid)), paid), 401},
			"too large":           {genuine("e", paid+strings.Repeat(" ", 100)), 413},
			"no type":             {genuine("e", `{}`), 422},
			"type with a NUL":     {genuine("e", `{"type":"a\u0000"}`), 422},
			"GET":                 {httptest.NewRequest(http.MethodGet, "/", nil), 405},
		} {
			in := &mailbox{}
			w := serve(newReceiver(t, in, oncehttp.WebhookConfig{MaxBodyBytes: 100}), c.r)
			if delivered := len(in.got) == 1; w.Code != c.status || delivered != (c.status == 204) {
				t.Errorf("%s: got %d, delivered %v", name, w.Code, delivered)
			} else if delivered {
				if m := in.got[0]; m.ID != "psp:e" || m.Topic != "psp" || m.Type != "charge.paid" || string(m.Payload) != paid || m.Key != nil {
					t.Errorf("%s: delivered %+v", name, m)
				}
			}
		}
	})
}

func TestNoSilentExpiry_WebhookCarriesItsEventsTime(t *testing.T) {
	for members, want := range map[string]string{
		`"timestamp":"2020-02-03T04:05:06.7Z"`:              "2020-02-03T04:05:06.7Z",
		`"specversion":"1.0","time":"2020-02-03T04:05:06Z"`: "2020-02-03T04:05:06Z",
		`"object":"event","created":1580702706`:             "2020-02-03T04:05:06Z",
		`"object":"order","created":1580702706`:             "",
		`"time":"2020-02-03T04:05:06Z"`:                     "",
		`"timestamp":1580702706`:                            "",
		`"timestamp":null`:                                  "",
		`"timestamp":"today"`:                               "",
	} {
		in := &mailbox{}
		serve(newReceiver(t, in, oncehttp.WebhookConfig{}), genuine("e", `{"type":"a",`+members+`}`))
		if len(in.got) != 1 || in.got[0].Headers["ce_time"] != want {
			t.Errorf("%s: delivered %+v, want the time %q", members, in.got, want)
		}
	}
}

func TestWebhook_SenderRepeatsWhatWasNotStored(t *testing.T) {
	w := serve(newReceiver(t, &mailbox{err: errors.New("database is down")}, oncehttp.WebhookConfig{}), genuine("e", paid))
	expectProblem(t, w, 503, "unavailable")
}

func TestWebhook_OwnCheckAndOddIDs(t *testing.T) {
	in := &mailbox{}
	h := newReceiver(t, in, oncehttp.WebhookConfig{
		Verify: func(_ http.Header, body []byte) (string, error) { return string(body), nil },
		Describe: func(_ http.Header, m *outbox.Message) error {
			if m.Type, m.Key = "ping", []byte("k"); string(m.Payload) == "strange" {
				return errors.New("unknown event")
			}
			return nil
		},
	})
	long := strings.Repeat("x", 300)
	for _, id := range []string{long + "1", long + "2", "\xff\x00", long + "1"} {
		expectAnswer(t, serve(h, webhook("", 0, "", id)), 204, false)
	}
	for _, id := range []string{"", "strange"} {
		expectProblem(t, serve(h, webhook("", 0, "", id)), 422, "not_understood")
	}
	if m := in.got; len(m) != 4 || m[0].ID != m[3].ID || m[0].ID == m[1].ID || len(m[0].ID) > 255 || strings.Contains(m[2].ID, "\x00") || m[0].Type != "ping" {
		t.Errorf("delivered %+v", m)
	}
}

func TestWebhook_RefusesAFaultyConfig(t *testing.T) {
	for _, keys := range [][]string{nil, {""}, {"whsec_"}, {"whsec_" + b64([]byte("short"))}, {"whsec_!hunter2!"}, {"whpk_AAAA"}, {"whsk_" + b64(privateKey)}} {
		if _, err := oncehttp.StandardWebhooks(keys...); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", keys, err)
		}
	}
	for _, cfg := range []oncehttp.WebhookConfig{{Source: "psp"}, {Verify: verifier(t)}, {Source: "a:b", Verify: verifier(t)}} {
		if _, err := oncehttp.NewWebhookReceiver(&mailbox{}, cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}

func FuzzStandardWebhooks(f *testing.F) {
	const now = 946684800 // the time in a synctest bubble
	for _, signature := range []string{sign(newSecret, "e", now, paid), "v1, " + sign("", "e", now, paid), "v1a,", "v1,=", ""} {
		f.Add("e", int64(now), signature, paid)
	}
	verify := verifier(f)
	f.Fuzz(func(t *testing.T, id string, at int64, signature, body string) {
		synctest.Test(t, func(t *testing.T) {
			_, err := verify(webhook(id, at, signature, "").Header, []byte(body))
			if err == nil && (id != "e" || at != now || body != paid) {
				t.Fatal("a forgery was accepted")
			}
			got, err := verify(webhook(id, at, sign(oldSecret, id, at, body), "").Header, []byte(body))
			valid := id != "" && !strings.Contains(id, ".") && at >= now-300 && at <= now+300
			if valid != (err == nil) || valid && got != id {
				t.Fatalf("a signed webhook gives %q, %v", got, err)
			}
		})
	})
}
