package outbox_test

import (
	"errors"
	"testing"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

func TestAChosenHeaderIsNeverLeftOut(t *testing.T) {
	t.Parallel()
	ctx, r := outbox.WithHeader(t.Context(), "tenant", "north"), new(outbox.Recorder)
	full := outbox.Message{Topic: "orders", Headers: map[string]string{}}
	for i := range wire.MaxHeaders {
		full.Headers[string(rune('Ā'+i))] = ""
	}
	if err := r.Enqueue(t.Context(), nil, full); err != nil {
		t.Fatal(err)
	}
	if err := r.Enqueue(ctx, nil, full); !errors.As(err, new(*outbox.InvalidError)) {
		t.Errorf("with no room for the tenant: %v", err)
	}
}
