package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// An Event is the body of a webhook. Its type is "charge." and the charge's status.
type Event struct {
	Type string `json:"type"`
	Data Charge `json:"data"`
}

type webhooks struct {
	url       string
	signer    *standardwebhooks.Webhook
	client    *http.Client
	slots     chan struct{}
	delivered atomic.Int64
}

// SendWebhooks has each charge from now on announced to url, signed with secret ("whsec_...") as Standard
// Webhooks has it. The result is sent before the charge.pending that it followed, and both are sent twice.
func (p *Provider) SendWebhooks(url, secret string) error {
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return fmt.Errorf("the webhook secret: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.webhooks = &webhooks{url: url, signer: signer, client: &http.Client{Timeout: 30 * time.Second}, slots: make(chan struct{}, 2)}
	return nil
}

// Delivered returns how many webhooks were answered with a 2xx: four for each charge, in the end.
func (p *Provider) Delivered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.webhooks == nil {
		return 0
	}
	return int(p.webhooks.delivered.Load())
}

func (h *webhooks) announce(ctx context.Context, c Charge) {
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	case <-ctx.Done():
		return
	}
	for _, status := range []string{c.Status, Pending, c.Status, Pending} {
		c.Status = status
		for wait := 20 * time.Millisecond; wait < time.Minute; wait *= 2 {
			if h.send(ctx, c) || !sleep(ctx, wait) {
				break
			}
		}
	}
}

func (h *webhooks) send(ctx context.Context, c Charge) bool {
	id, now := "evt_"+c.ID+"_"+c.Status, time.Now()
	body, err := json.Marshal(Event{"charge." + c.Status, c})
	if err != nil {
		return false
	}
	signature, err := h.signer.Sign(id, now, body)
	if err != nil {
		return false
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return false
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	req.Header.Set("Webhook-Signature", signature)
	resp, err := h.client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return false
	}
	h.delivered.Add(1)
	return true
}
