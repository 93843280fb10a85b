package payments

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

// A Payment is what is to be charged.
type Payment struct {
	OrderID string `json:"order_id"`
	Cents   int64  `json:"cents"`
}

// A Receipt is what the provider charged.
type Receipt struct {
	Cents int64 `json:"cents"`
}

// A Client speaks the provider's API in the terms of package once.
type Client struct {
	url  string
	http *http.Client
}

// NewClient returns a client of the provider at url.
func NewClient(url string) (*Client, error) {
	// The transport sends the operation's key, and tells "never sent" from "may have happened".
	transport, err := oncehttp.NewTransport(oncehttp.TransportConfig{})
	if err != nil {
		return nil, err
	}
	return &Client{url, &http.Client{Transport: transport}}, nil
}

// snippet: adapter

// Charge makes one attempt at a payment.
func (c *Client) Charge(ctx context.Context, req once.Request[Payment]) (once.Result[Receipt], error) {
	body, err := json.Marshal(req.Input)
	if err != nil {
		return once.Result[Receipt]{}, retry.Permanent(err)
	}
	return c.ask(ctx, http.MethodPost, "/charges", body)
}

// Find asks what became of a key.
func (c *Client) Find(ctx context.Context, req once.Request[Payment]) (once.Result[Receipt], error) {
	return c.ask(ctx, http.MethodGet, "/charges?key="+url.QueryEscape(string(req.Key)), nil)
}

func verdict(resp *http.Response, a answer) error {
	switch {
	case a.Status == provider.Succeeded:
		return nil
	case a.Status == provider.Pending:
		return once.ErrAccepted
	case a.Status == provider.Declined:
		return once.Rejected(errors.New("the card was declined"))
	case a.Error == provider.NoSuchCharge: // a bare 404 could be a proxy's, or a wrong path
		return once.ErrNotFound
	case resp.StatusCode/100 == 2:
		return errors.New("the answer cannot be read") // so it may have happened
	}
	return retry.CheckResponse(resp)
}

// snippet: end

type answer struct {
	provider.Charge
	Error string `json:"error"`
}

func (c *Client) ask(ctx context.Context, method, path string, body []byte) (once.Result[Receipt], error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return once.Result[Receipt]{}, retry.Permanent(err)
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return once.Result[Receipt]{}, fmt.Errorf("ask the provider: %w", err)
	}
	defer resp.Body.Close()
	var a answer
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&a) != nil {
		a = answer{} // the status code is then all that is known
	}
	return once.Result[Receipt]{Value: Receipt{a.Cents}, Reference: a.ID, Response: resp.Status}, verdict(resp, a)
}
