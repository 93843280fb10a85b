package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postroom/postroom/retry"
)

// WebhookConfig says where [AlertWebhook] posts. URL and Secret are required.
type WebhookConfig struct {
	// URL is an http or https address. It is never logged, since it may hold a token.
	URL string
	// Secret returns "whsec_" and at least 24 bytes in base64. It is called for each delivery. During a
	// rotation it may return up to four secrets, separated by white space, and each signs.
	Secret func(context.Context) (string, error)
	// Transport makes the requests. Nil means http.DefaultTransport.
	Transport http.RoundTripper
}

const (
	alertEventType   = "postroom.needs_person"
	minWebhookSecret = 24
	maxWebhookKeys   = 4
)

// AlertWebhook returns a hook that posts each alert as JSON, signed as Standard Webhooks specifies. Only
// a 2xx answer counts as delivered; redirects are not followed. It calls Secret once, to check it.
func AlertWebhook(ctx context.Context, cfg WebhookConfig) (AlertHook, error) {
	if _, ok := parseWebURL(cfg.URL); !ok {
		return nil, errors.New("admin: the webhook's URL must look like https://host/path")
	}
	if cfg.Secret == nil {
		return nil, errors.New("admin: the webhook needs a Secret")
	}
	h := webhook{cfg, &http.Client{
		Transport:     cfg.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if _, err := h.signers(ctx); err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	return h.post, nil
}

type webhook struct {
	cfg    WebhookConfig
	client *http.Client
}

// signers never quotes a secret.
func (h webhook) signers(ctx context.Context) ([]*standardwebhooks.Webhook, error) {
	secrets, err := h.cfg.Secret(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the webhook's secret: %w", err)
	}
	var signers []*standardwebhooks.Webhook
	for secret := range strings.FieldsSeq(secrets) {
		raw, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(raw) < minWebhookSecret {
			return nil, fmt.Errorf("the webhook's secret is not whsec_ and at least %d bytes in base64; make one with: echo whsec_$(openssl rand -base64 32)", minWebhookSecret)
		}
		signer, err := standardwebhooks.NewWebhookRaw(raw)
		if err != nil {
			return nil, fmt.Errorf("use the webhook's secret: %w", err)
		}
		signers = append(signers, signer)
	}
	if len(signers) == 0 || len(signers) > maxWebhookKeys {
		return nil, fmt.Errorf("the webhook has %d secrets; give 1 to %d", len(signers), maxWebhookKeys)
	}
	return signers, nil
}

func (h webhook) request(ctx context.Context, alert Alert) (*http.Request, error) {
	signers, err := h.signers(ctx)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(struct {
		Type      string    `json:"type"`
		Timestamp time.Time `json:"timestamp"`
		Data      Alert     `json:"data"`
	}{alertEventType, alert.At, alert})
	if err != nil {
		return nil, err
	}
	now, signatures := time.Now(), make([]string, len(signers))
	for i, signer := range signers {
		if signatures[i], err = signer.Sign(alert.ID, now, body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.cfg.URL, bytes.NewReader(body))
	if err != nil {
		return nil, withoutURL(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "postroom")
	req.Header.Set(standardwebhooks.HeaderWebhookID, alert.ID)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return req, nil
}

// post keeps the answer's body out of its errors, since a receiver may echo what it was sent.
func (h webhook) post(ctx context.Context, alert Alert) error {
	req, err := h.request(ctx, alert)
	if err != nil {
		return err
	}
	res, err := h.client.Do(req)
	if err != nil {
		return fmt.Errorf("post to the webhook: %w", withoutURL(err))
	}
	defer res.Body.Close()
	if res.StatusCode/100 == 2 {
		_, _ = io.CopyN(io.Discard, res.Body, 4<<10) // so that the connection can be used again
		return nil
	}
	err = fmt.Errorf("the webhook answered %d %s", res.StatusCode, cmp.Or(http.StatusText(res.StatusCode), "(no such status)"))
	if after := retry.Classify(retry.CheckResponse(res)).After; after > 0 {
		return retry.After(err, after)
	}
	return err
}

func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}
