package admin_test

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

func webhookSecret(letter string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
}

func TestAlertWebhook_SignsAndTakesOnlySuccess(t *testing.T) {
	t.Parallel()
	verify, err := oncehttp.StandardWebhooks(webhookSecret("b"))
	testenv.Must(t, err)
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if id, err := verify(r.Header, body); err != nil || id != "a1" || !strings.HasPrefix(string(body), `{"type":"postroom.needs_person"`) {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path != "/elsewhere" {
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Retry-After", "90")
			http.Error(w, "hunter2", int(status.Load()))
		}
	}))
	defer server.Close()
	secrets := webhookSecret("a")
	hook, err := admin.AlertWebhook(t.Context(), admin.WebhookConfig{
		URL: server.URL + "/hunter2", Secret: func(context.Context) (string, error) { return secrets, nil },
	})
	testenv.Must(t, err)
	post := func(code int32, want string) error {
		t.Helper()
		status.Store(code)
		err := hook(t.Context(), admin.Alert{ID: "a1"})
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("answer %d gave %v, want %q and neither URL nor body", code, err, want)
		}
		return err
	}
	_ = post(200, "401")
	secrets += "\n" + webhookSecret("b")
	_ = post(202, "")
	_ = post(307, "307")
	if after := retry.Classify(post(429, "429")).After; after != 90*time.Second {
		t.Errorf("Retry-After gave %v", after)
	}
	server.Close()
	_ = post(200, "post to the webhook")
}

func TestAlertWebhook_RefusesBadSettingsWithoutQuotingThem(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ url, secret, want string }{
		{"ops.test/hunter2", webhookSecret("a"), "URL"},
		{"https://ops.test", "hunter2", "openssl"},
		{"https://ops.test", "whsec_hunter2A", "24 bytes"},
		{"https://ops.test", " \n", "0 secrets"},
	} {
		_, err := admin.AlertWebhook(t.Context(), admin.WebhookConfig{URL: c.url, Secret: func(context.Context) (string, error) { return c.secret, nil }})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
