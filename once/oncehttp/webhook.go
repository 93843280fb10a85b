package oncehttp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// An Inbox takes a message that did not come through Kafka. *inbox.Inbox is one.
type Inbox interface {
	// Deliver returns nil once the message was applied, was a duplicate or is safely parked.
	Deliver(ctx context.Context, m outbox.Message) error
}

// WebhookConfig describes one sender to [NewWebhookReceiver]. Source and Verify are required.
type WebhookConfig struct {
	// Source names the sender, in up to 100 letters, digits, '.', '_' and '-'. It is the messages'
	// topic and the prefix of their ids, so renaming it makes earlier webhooks look new.
	Source string
	// Verify is [StandardWebhooks], or your own check.
	Verify Verifier
	// Describe, if set, may change the message made from a verified webhook: above all its Type,
	// which starts as the body's "type" member, and its Key, which starts as nil.
	// It must give the same message for each delivery. An error is logged, and answered with 422.
	// A panic, here or in Verify, is answered with 500.
	Describe func(header http.Header, m *outbox.Message) error
	// Propagate names the request's headers that travel on, as with outbox.WithHeader. Its Correlation-Id or
	// X-Correlation-Id always does. A signature seldom covers them; those of Describe and of the request's context win.
	Propagate []string
	// MaxBodyBytes bounds the body; a larger one is answered with 413. Zero means 1,000,000.
	MaxBodyBytes int64
	// Logger is told of each refusal, without the body. Nil means slog.Default().
	Logger *slog.Logger
}

type receiver struct {
	inbox Inbox
	cfg   WebhookConfig
}

var sourceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// NewWebhookReceiver returns a handler that verifies webhooks and delivers them to an inbox, which
// deduplicates, retries and dead-letters them like any message. The payload is the body as received.
// It answers 204 only once the inbox has committed, and 503 if it could not, so that the sender tries again.
func NewWebhookReceiver(inbox Inbox, cfg WebhookConfig) (http.Handler, error) {
	switch {
	case inbox == nil:
		return nil, errors.New("oncehttp: NewWebhookReceiver needs an inbox")
	case !sourceName.MatchString(cfg.Source):
		return nil, fmt.Errorf("oncehttp: Source %q: name the sender in 1 to 100 letters, digits, '.', '_' and '-', starting with a letter or digit", cfg.Source)
	case cfg.Verify == nil:
		return nil, errors.New("oncehttp: Verify is nil, so anyone could send webhooks; use StandardWebhooks or your own check")
	case cfg.MaxBodyBytes < 0:
		return nil, fmt.Errorf("oncehttp: MaxBodyBytes is %d; use a positive size, or 0 for the default", cfg.MaxBodyBytes)
	}
	if err := task.CheckPropagated(cfg.Propagate...); err != nil {
		return nil, fmt.Errorf("oncehttp: Propagate: %w", err)
	}
	cfg.Propagate = slices.Clone(cfg.Propagate)
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 1_000_000)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("source", cfg.Source)
	return &receiver{inbox, cfg}, nil
}

func (rc *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		refuse(http.StatusMethodNotAllowed, "method_not_allowed", "Send webhooks with POST.").write(w)
		return
	}
	m, refusal := rc.receive(w, r)
	if refusal == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	switch ctx, cause := r.Context(), cmp.Or(refusal.cause, errors.New(refusal.Detail)); {
	case refusal.Status >= http.StatusInternalServerError:
		rc.cfg.Logger.ErrorContext(ctx, "webhook not stored; its sender is asked to repeat it", "message_id", m.ID, "error", cause)
	case refusal.Status == http.StatusUnprocessableEntity:
		rc.cfg.Logger.ErrorContext(ctx, "genuine webhook refused; it is lost unless its sender repeats it", "message_id", m.ID, "error", cause)
	default:
		rc.cfg.Logger.WarnContext(ctx, "webhook refused", "error", cause)
	}
	refusal.write(w)
}

func (rc *receiver) receive(w http.ResponseWriter, r *http.Request) (m outbox.Message, _ *problem) {
	body, refusal := readBody(w, r, rc.cfg.MaxBodyBytes)
	if refusal != nil {
		return m, refusal
	}
	var id string
	err := guard.Call("Verify", func() (err error) {
		id, err = rc.cfg.Verify(r.Header, body)
		return err
	})
	if err != nil {
		return m, unlessBroken(err, refuse(http.StatusUnauthorized, "not_verified", "The webhook could not be verified."))
	}
	if m, err = rc.message(id, r.Header, body); err != nil {
		return m, unlessBroken(err, refuse(http.StatusUnprocessableEntity, "not_understood", "The webhook's id or type could not be determined."))
	}
	ctx, refusal := withBaggage(r, rc.cfg.Propagate)
	if refusal != nil {
		return m, refusal
	}
	if err := guard.Call("the inbox", func() error { return rc.inbox.Deliver(ctx, m) }); err != nil {
		w.Header().Set("Retry-After", "5")
		return m, refuse(http.StatusServiceUnavailable, "unavailable", "The webhook could not be stored. Send it again.").because(err)
	}
	return m, nil
}

// unlessBroken returns refusal, unless err is a breakdown of the application's code, which says nothing about the webhook.
func unlessBroken(err error, refusal *problem) *problem {
	if _, broken := errors.AsType[*guard.Failure](err); broken {
		refusal = refuse(http.StatusInternalServerError, "failed", "The webhook could not be handled. Send it again.")
	}
	return refusal.because(err)
}

func (rc *receiver) message(id string, header http.Header, body []byte) (outbox.Message, error) {
	if id == "" {
		return outbox.Message{}, errors.New("the Verifier returned no id to deduplicate by")
	}
	messageID := rc.cfg.Source + ":" + id
	if !isName(messageID) {
		sum := sha256.Sum256([]byte(id))
		messageID = rc.cfg.Source + "#" + hex.EncodeToString(sum[:])
	}
	m := outbox.Message{Topic: rc.cfg.Source, ID: messageID, Payload: body, Headers: map[string]string{}}
	var envelope struct {
		Type string `json:"type"`
	}
	if json.Unmarshal(body, &envelope) == nil {
		m.Type = envelope.Type
	}
	if at := eventTime(body); !at.IsZero() {
		m.Headers[wire.Time] = at.Format(time.RFC3339Nano)
	}
	if value := header.Get("Content-Type"); isName(value) {
		m.ContentType = value
	}
	if value := header.Get(wire.TraceParent); traceParent.MatchString(value) {
		m.Headers[wire.TraceParent] = value
	}
	if rc.cfg.Describe != nil {
		if err := guard.Call("Describe", func() error { return rc.cfg.Describe(header, &m) }); err != nil {
			return m, fmt.Errorf("in Describe: %w", err)
		}
	}
	switch {
	case !isName(m.ID):
		return outbox.Message{ID: messageID}, errors.New("after Describe the ID is not 1 to 255 bytes of text")
	case !isName(m.Type): // the inbox would ignore it
		return m, errors.New(`no type of 1 to 255 bytes of text; if the body has no "type" member, set the type in Describe`)
	}
	return m, nil
}

// eventTime returns the event's own time, by which the inbox upholds NoSilentExpiry, or the zero time.
// The header webhook-timestamp will not do: it is new in each delivery, and would make an old event look fresh.
func eventTime(body []byte) (at time.Time) {
	var e struct{ Timestamp, SpecVersion, Time, Object, Created json.RawMessage }
	if json.Unmarshal(body, &e) != nil {
		return time.Time{}
	}
	var seconds int64
	switch {
	case json.Unmarshal(e.Timestamp, &at) == nil && !at.IsZero(): // Standard Webhooks
		return at
	case e.SpecVersion != nil && json.Unmarshal(e.Time, &at) == nil: // CloudEvents
		return at
	case string(e.Object) == `"event"` && json.Unmarshal(e.Created, &seconds) == nil && seconds > 0: // Stripe
		return time.Unix(seconds, 0).UTC()
	}
	return time.Time{}
}

var traceParent = regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

func isName(s string) bool {
	return s != "" && task.IsName(s)
}
