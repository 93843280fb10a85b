// Package provider is a payment provider that misbehaves to order, and counts what it really charged.
//
//	POST /charges        {"order_id": "...", "cents": 100}, with an Idempotency-Key header
//	GET  /charges?key=K  the latest charge made with that key, or 404 and {"error": "no_such_charge"}
package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Config says how the provider behaves. The zero value has no faults, and charges again for each repeat of a key.
type Config struct {
	// Deduplicate makes a repeated key return the first charge.
	Deduplicate bool
	Faults      Faults
	// Delay is how long an accepted or a late charge takes.
	Delay time.Duration
	// RetryAfter is sent with a 429, unless it is zero.
	RetryAfter time.Duration
}

// A Charge is the body of an answer, and the data of a webhook.
type Charge struct {
	ID      string `json:"id"`
	Key     string `json:"key"`
	OrderID string `json:"order_id"`
	Cents   int64  `json:"cents"`
	Status  string `json:"status"`
}

// A charge's statuses.
const (
	Pending   = "pending"
	Succeeded = "succeeded"
	Declined  = "declined"
)

// NoSuchCharge is the error in the answer to a lookup that finds nothing.
const NoSuchCharge = "no_such_charge"

// A Provider is a running server on a loopback port.
type Provider struct {
	// URL has no trailing slash.
	URL    string
	cfg    Config
	server *http.Server
	ctx    context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	latest   map[string]Charge
	requests map[string]int
	charged  map[string]int
	lastID   int
	webhooks *webhooks
}

// Start starts a provider. Close it when done.
func Start(cfg Config) (*Provider, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the payment provider: %w", err)
	}
	p := &Provider{
		URL: "http://" + l.Addr().String(), cfg: cfg,
		latest: map[string]Charge{}, requests: map[string]int{}, charged: map[string]int{},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	mux := http.NewServeMux()
	mux.HandleFunc("POST /charges", p.create)
	mux.HandleFunc("GET /charges", p.lookUp)
	p.server = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	p.tasks.Go(func() { _ = p.server.Serve(l) }) // it ends with Close
	return p, nil
}

// Close stops the server, and gives up on what it had yet to charge or send.
func (p *Provider) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	_ = p.server.Close()
	p.tasks.Wait()
}

// Charged returns how many times each order's card was charged.
func (p *Provider) Charged() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.charged)
}

// Requests returns how many requests for a charge came with each key.
func (p *Provider) Requests() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.requests)
}

func (p *Provider) create(w http.ResponseWriter, r *http.Request) {
	var c Charge
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4096))
	if err == nil {
		err = json.Unmarshal(body, &c)
	}
	if c.Key = r.Header.Get("Idempotency-Key"); err != nil || c.Key == "" || c.OrderID == "" || c.Cents <= 0 {
		refuse(w, http.StatusBadRequest, "need_key_order_and_cents")
		return
	}
	p.mu.Lock()
	n := p.requests[c.Key]
	p.requests[c.Key]++
	p.mu.Unlock()
	fault := None
	if p.cfg.Faults != nil {
		fault = p.cfg.Faults(c.Key, n)
	}

	p.mu.Lock()
	switch fault {
	case None, DropAfter, HangAfter, ErrorAfter:
		c = p.open(c, Succeeded)
	case Decline:
		c = p.open(c, Declined)
	case Accept:
		c = p.open(c, Pending)
	case ChargeLate:
		p.later(func() { p.open(c, Succeeded) })
	}
	p.mu.Unlock()

	switch fault {
	case HangBefore, HangAfter:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case DropBefore, DropAfter, ChargeLate:
		panic(http.ErrAbortHandler)
	case RateLimited:
		if p.cfg.RetryAfter > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int((p.cfg.RetryAfter+time.Second-1)/time.Second)))
		}
		refuse(w, http.StatusTooManyRequests, "rate_limited")
	case Unavailable:
		w.Header().Set("Retry-After", "0")
		refuse(w, http.StatusServiceUnavailable, "unavailable")
	case ErrorBefore, ErrorAfter:
		refuse(w, http.StatusInternalServerError, "internal")
	case Unauthorized:
		refuse(w, http.StatusUnauthorized, "token_expired")
	default:
		answer(w, statusCodes[c.Status], c)
	}
}

var statusCodes = map[string]int{Succeeded: http.StatusCreated, Pending: http.StatusAccepted, Declined: http.StatusPaymentRequired}

// open makes a charge. Like settle and later, it is called with the lock.
func (p *Provider) open(c Charge, status string) Charge {
	if first, ok := p.latest[c.Key]; ok && p.cfg.Deduplicate {
		return first
	}
	p.lastID++
	c.ID, c.Status = fmt.Sprintf("ch_%06d", p.lastID), status
	if status != Pending {
		p.settle(c)
		return c
	}
	p.latest[c.Key] = c
	done := c
	done.Status = Succeeded
	p.later(func() { p.settle(done) })
	return c
}

func (p *Provider) settle(c Charge) {
	p.latest[c.Key] = c
	if c.Status == Succeeded {
		p.charged[c.OrderID]++
	}
	if hooks := p.webhooks; hooks != nil && p.ctx.Err() == nil {
		p.tasks.Go(func() { hooks.announce(p.ctx, c) })
	}
}

func (p *Provider) later(fn func()) {
	if p.ctx.Err() != nil {
		return
	}
	p.tasks.Go(func() {
		if sleep(p.ctx, p.cfg.Delay) {
			p.mu.Lock()
			defer p.mu.Unlock()
			fn()
		}
	})
}

func (p *Provider) lookUp(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	c, ok := p.latest[r.URL.Query().Get("key")]
	p.mu.Unlock()
	if !ok {
		refuse(w, http.StatusNotFound, NoSuchCharge)
		return
	}
	answer(w, http.StatusOK, c)
}

func refuse(w http.ResponseWriter, status int, code string) {
	answer(w, status, map[string]string{"error": code})
}

func answer[T Charge | map[string]string](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have left
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
