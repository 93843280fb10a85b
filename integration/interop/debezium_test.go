//go:build interop

package interop

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/gen/golden/imported"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func extractChange(client *registry.Client) inbox.ContextExtractor {
	// snippet: changes
	position := client.Extractor(registry.Fields{ID: "source.lsn", Type: "op", Time: "source.ts_ms"})
	extract := func(ctx context.Context, m *inbox.Message) error {
		err := position(ctx, m)
		if m.ID != "" { // a snapshot's rows, and some changes, share a position
			m.ID = fmt.Sprintf("%s:%s:%s:%x", m.Topic, m.ID, m.Type, sha256.Sum256(m.Key))
		}
		m.Type = imported.EventOrderChanged
		return err
	}
	// snippet: end
	return extract
}

// testDebezium reads a table's changes and an outbox router's records. Each has a repeat, which must have no effect.
func testDebezium(t *testing.T, registryURL string) {
	const routerTopic = "outbox.event.order"
	c := newCompany(t, registryURL, imported.TopicShopPublicOrders, routerTopic)
	c.python("debezium")
	client := c.client(false)
	note := func(ctx context.Context, tx *sqlx.Tx, key, event string) error {
		_, err := tx.ExecContext(ctx, c.SQL(`INSERT INTO postroom.effect (key, event) VALUES ($1, $2)`), []byte(key), key+" "+event)
		return err
	}

	changes := c.inbox("changes", extractChange(client))
	imported.HandleOrderChanged(changes, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[imported.OrderChanged]) error {
		var key struct {
			ID int64 `json:"id"`
		}
		if err := client.DecodeKey(ctx, m.Record, &key); err != nil {
			return err
		}
		return note(ctx, tx, fmt.Sprint(key.ID), asJSON(m.Data))
	}, inbox.EventConfig{Codec: client})

	routed := c.inbox("routed", client.ExtractDebezium)
	routed.Handle(inbox.Route{Topic: routerTopic, Type: "order.placed"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		return note(ctx, tx, string(m.Key), fmt.Sprintf("%s %#q %t", m.ID, m.Payload, m.Payload == nil))
	})

	row := func(id int64, status string) string {
		return asJSON(imported.OrderRow{ID: id, Status: status, Total: "-12.50", PlacedAt: "2026-03-01T12:30:00.123456Z"})
	}
	want := []string{
		`1 {"op":"r","before":null,"after":` + row(1, "new") + `}`,
		`1 {"op":"u","before":` + row(1, "new") + `,"after":` + row(1, "paid") + `}`,
		`1 {"op":"d","before":` + row(1, "paid") + `,"after":null}`,
		`1 null`,
		"1042 jsonb `{\"note\": \"é\"}` false",
		"1042 nullable `{\"cents\": 5}` false",
		`1042 bytea "\x00\xff" false`,
		"1042 expanded `{\"cents\":5}` false",
		"1042 tombstone `` true",
		"1042 last `{}` false",
		`9007199254740993 {"op":"r","before":null,"after":` + row(big, "new") + `}`,
	}
	c.run(len(want), changes, routed)
	if got := testenv.All[string](c.Database, `SELECT event FROM postroom.effect ORDER BY key, n`); !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
