package oncehttp_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func ExampleIdempotent() {
	env := testenv.NewExample(`CREATE TABLE orders (id serial, cart text)`)
	defer env.Close()
	store, err := once.New(env.DB().DB, once.Config{})
	testenv.Must(env, err)
	box, err := outbox.New(outbox.Config{})
	testenv.Must(env, err)
	accountOf := func(*http.Request) string { return "account-7" }
	mux := http.NewServeMux()

	// snippet: server
	checkout, err := oncehttp.Idempotent(store, oncehttp.ServerConfig{
		Name:      "checkout",
		Caller:    accountOf, // the id that your authentication established
		Retention: 7 * 24 * time.Hour,
	}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		var id string
		err := tx.GetContext(r.Context(), &id, `INSERT INTO orders (cart) VALUES ($1) RETURNING id`, r.PathValue("cart"))
		if err != nil {
			return err
		}
		w.Header().Set("Location", "/orders/"+id)
		w.WriteHeader(http.StatusCreated) // sent after the commit
		return box.Enqueue(r.Context(), tx, outbox.Message{Topic: "orders", Type: "order.placed", Key: []byte(id), Payload: []byte(id)})
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /carts/{cart}/checkout", checkout)
	// snippet: end

	for range 2 {
		req, answer := httptest.NewRequest("POST", "/carts/17/checkout", nil), httptest.NewRecorder()
		req.Header.Set("Idempotency-Key", "cart-17")
		mux.ServeHTTP(answer, req)
		fmt.Println(answer.Code, answer.Header().Get("Location"), answer.Header().Get("Idempotent-Replayed") == "true")
	}
	// Output:
	// 201 /orders/1 false
	// 201 /orders/1 true
}

func ExampleNewTransport() {
	provider := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("the provider got", r.Header.Get("Idempotency-Key"))
		panic(http.ErrAbortHandler) // it acts, and the connection is cut
	}))
	defer provider.Close()

	// snippet: client
	transport, err := oncehttp.NewTransport(oncehttp.TransportConfig{})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}

	refund := func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, "POST", provider.URL+"/refunds", strings.NewReader(`{"cents":500}`))
		if err != nil {
			return retry.Permanent(err)
		}
		resp, err := client.Do(req)
		if err != nil {
			return err // says whether it may have happened
		}
		defer resp.Body.Close()
		return retry.CheckResponse(resp)
	}
	// Inside an operation's Call, pass on its context instead.
	err = refund(oncehttp.WithKey(context.Background(), "refund:ORD-1042:1"))
	// snippet: end

	fmt.Println(retry.Classify(err).Class)
	// Output:
	// the provider got refund:ORD-1042:1
	// unknown
}

func ExampleNewWebhookReceiver() {
	env := testenv.NewExample()
	defer env.Close()
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	env.Setenv("PSP_WEBHOOK_SECRETS", secret)
	in, err := inbox.New(env.DB().DB, "payments", inbox.Config{})
	testenv.Must(env, err)
	in.Handle(inbox.Route{Type: "charge.succeeded"}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		fmt.Printf("%s is paid\n", m.Key)
		return nil
	})
	defer testenv.Go(env, in.Work)()
	mux := http.NewServeMux()

	// snippet: webhook
	verify, err := oncehttp.StandardWebhooks(strings.Fields(os.Getenv("PSP_WEBHOOK_SECRETS"))...)
	if err != nil {
		log.Fatal(err)
	}
	receiver, err := oncehttp.NewWebhookReceiver(in, oncehttp.WebhookConfig{
		Source: "psp",
		Verify: verify,
		Describe: func(_ http.Header, m *outbox.Message) error {
			var body struct{ Data struct{ Order string } }
			err := json.Unmarshal(m.Payload, &body)
			m.Key = []byte(body.Data.Order) // an order's later webhooks wait behind a failing one
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /webhooks/psp", receiver)
	// snippet: end

	// The provider sends one webhook twice.
	signer, err := standardwebhooks.NewWebhook(secret)
	testenv.Must(env, err)
	body, now := `{"type": "charge.succeeded", "data": {"order": "ORD-1042"}}`, time.Now()
	signature, err := signer.Sign("evt_1", now, []byte(body))
	testenv.Must(env, err)
	for range 2 {
		req, answer := httptest.NewRequest("POST", "/webhooks/psp", strings.NewReader(body)), httptest.NewRecorder()
		req.Header.Set("Webhook-Id", "evt_1")
		req.Header.Set("Webhook-Timestamp", fmt.Sprint(now.Unix()))
		req.Header.Set("Webhook-Signature", signature)
		mux.ServeHTTP(answer, req)
		fmt.Println(answer.Code)
	}
	// Output:
	// ORD-1042 is paid
	// 204
	// 204
}
