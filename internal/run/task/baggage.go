package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/wire"
)

// Baggage travels from a request or a message to all that it leads to. Operations store it as JSON.
// Its maps are shared, and so are never changed.
type Baggage struct {
	// Correlation names the conversation, and Causation the message that led here. Either may be empty.
	Correlation string       `json:"correlation,omitempty"`
	Causation   string       `json:"causation,omitempty"`
	Headers     wire.Headers `json:"headers,omitempty"`
	// Settings, Role and Schemas are for the transactions of hooks and local operations. They do not leave the database.
	Settings map[string]string `json:"settings,omitempty"`
	Role     string            `json:"role,omitempty"`
	// Schemas is the search path. The first is the tenant's own, or empty if the tenant can have none.
	Schemas []string `json:"schemas,omitempty"`
}

// Bounds on baggage. Past them, nothing can be enqueued or submitted with it.
const (
	MaxBaggageHeaders = 16
	MaxBaggageValue   = 4096
)

type baggageKey struct{}

// WithBaggage returns a context in which the parts that b has win over those of ctx, whichever cause is named later.
func WithBaggage(ctx context.Context, b Baggage) context.Context {
	return context.WithValue(ctx, baggageKey{}, ownBaggage(ctx).with(b))
}

// WithoutBaggage hides what [WithBaggage] added, from code that runs on behalf of something else.
func WithoutBaggage(ctx context.Context) context.Context {
	if ctx.Value(baggageKey{}) == nil {
		return ctx
	}
	return context.WithValue(ctx, baggageKey{}, Baggage{})
}

func ownBaggage(ctx context.Context) Baggage {
	b, _ := ctx.Value(baggageKey{}).(Baggage)
	return b
}

// BaggageOf returns the baggage of the cause of ctx, and what was added to it.
func BaggageOf(ctx context.Context) Baggage { return CauseOf(ctx).Baggage.with(ownBaggage(ctx)) }

// SchemaOf returns the schema of the tenant of ctx, or "".
func SchemaOf(ctx context.Context) string {
	schemas := ownBaggage(ctx).Schemas
	if c, ok := ctx.Value(causeKey{}).(*Cause); ok && len(schemas) == 0 {
		schemas = c.Baggage.Schemas
	}
	if len(schemas) == 0 {
		return ""
	}
	return schemas[0]
}

func (b Baggage) with(over Baggage) Baggage {
	if len(over.Schemas) == 0 {
		over.Schemas = b.Schemas
	}
	return Baggage{
		Correlation: cmp.Or(over.Correlation, b.Correlation), Causation: cmp.Or(over.Causation, b.Causation),
		Headers: merged(b.Headers, over.Headers), Settings: merged(b.Settings, over.Settings), Role: cmp.Or(over.Role, b.Role),
		Schemas: over.Schemas,
	}
}

func merged(under, over map[string]string) map[string]string {
	switch {
	case len(under) == 0:
		return over
	case len(over) == 0:
		return under
	}
	all := maps.Clone(under)
	maps.Copy(all, over)
	return all
}

// Empty reports whether nothing travels.
func (b Baggage) Empty() bool {
	return b.Correlation == "" && b.Causation == "" && len(b.Headers)+len(b.Settings) == 0
}

// Each calls fn for every header that b puts on a message, the most needed first.
func (b Baggage) Each(fn func(name, value string)) {
	visit := func(name, value string) {
		if value != "" {
			fn(name, value)
		}
	}
	if len(b.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(b.Headers)) {
			visit(name, b.Headers[name])
		}
	}
	visit(wire.CorrelationID, b.Correlation)
	visit(wire.CausationID, b.Causation)
}

// Check says why b cannot travel. It never quotes a value, which may be a secret.
func (b Baggage) Check() error {
	if !IsName(b.Correlation) {
		return fmt.Errorf("the correlation id must be text of at most %d bytes, without control characters", wire.MaxName)
	}
	if n := max(len(b.Headers), len(b.Settings)); n > MaxBaggageHeaders {
		return fmt.Errorf("%d headers are to be propagated; the limit is %d", n, MaxBaggageHeaders)
	}
	if len(b.Schemas) > 0 && b.Schemas[0] == "" {
		return errors.New("the tenant has no schema")
	}
	for name, value := range b.Headers {
		if err := CheckPropagated(name); err != nil {
			return err
		}
		if len(value) > MaxBaggageValue {
			return fmt.Errorf("header %q cannot be propagated: its value must be of at most %d bytes", name, MaxBaggageValue)
		}
	}
	for name, value := range b.Settings {
		if len(value) > MaxBaggageValue || !wire.IsText(value) {
			return fmt.Errorf("the tenant must be UTF-8 without NUL, of at most %d bytes", MaxBaggageValue)
		}
		if !strings.Contains(name, ".") { // or a header could set one of the server's own
			return fmt.Errorf("the tenant's setting is %q; use a name with a dot, such as app.tenant", name)
		}
	}
	return nil
}

// IsName reports whether s is empty, or could be a message id.
func IsName(s string) bool {
	return len(s) <= wire.MaxName && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// CheckPropagated refuses headers that describe one message, and so would be false on another.
func CheckPropagated(names ...string) error {
	if len(names) > MaxBaggageHeaders {
		return fmt.Errorf("%d headers are to be propagated; the limit is %d", len(names), MaxBaggageHeaders)
	}
	for _, name := range names {
		switch lower := strings.ToLower(name); {
		case name == "" || !IsName(name):
			return fmt.Errorf("the name of a header to propagate must be text of 1 to %d bytes, without control characters", wire.MaxName)
		case lower == wire.CorrelationID, lower == wire.CausationID:
			return fmt.Errorf("header %q travels by itself; leave it out", name)
		case lower == wire.MessageID, lower == wire.ContentType, strings.HasPrefix(lower, "ce_"), strings.HasPrefix(lower, "postroom_"),
			lower == "__value_schema_id", lower == "__key_schema_id":
			return fmt.Errorf("header %q describes one message, and cannot be propagated", name)
		}
	}
	return nil
}

// Encode returns b as it is stored, which is nil if it is empty.
func (b Baggage) Encode() []byte {
	if b.Empty() {
		return nil
	}
	encoded, _ := json.Marshal(b) // strings always encode
	return encoded
}

// Scan undoes [Baggage.Encode].
func (b *Baggage) Scan(src any) error {
	*b = Baggage{}
	if encoded, _ := src.([]byte); len(encoded) > 0 {
		return json.Unmarshal(encoded, b)
	}
	return nil
}
