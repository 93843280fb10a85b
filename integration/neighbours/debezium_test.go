//go:build realkafka

package neighbours

import (
	"maps"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

// A routerForm is a way to set up the outbox router, with a payload as it is stored and as a handler should get it.
type routerForm struct {
	column, stored, handled string
	settings                map[string]string
}

func routerForms() map[string]routerForm {
	const (
		stored  = `{"note": "a \"b\" é", "cents": 5}` // as jsonb prints it
		compact = `{"note":"a \"b\" é","cents":5}`
		binary  = "\x00\xff\"bytes"
	)
	asJSON := func(schemas, expand string) map[string]string {
		settings := map[string]string{"transforms.outbox.table.expand.json.payload": expand}
		for _, part := range []string{"key", "value", "header"} {
			settings[part+".converter"], settings[part+".converter.schemas.enable"] = "org.apache.kafka.connect.json.JsonConverter", schemas
		}
		return settings
	}
	return map[string]routerForm{
		"bytes":           {"bytea", binary, binary, nil},
		"string":          {"jsonb", stored, stored, map[string]string{"value.converter": "org.apache.kafka.connect.storage.StringConverter"}},
		"json":            {"jsonb", stored, stored, asJSON("false", "false")},
		"json_expanded":   {"jsonb", stored, compact, asJSON("false", "true")},
		"schema":          {"jsonb", stored, stored, asJSON("true", "false")},
		"schema_expanded": {"jsonb", stored, compact, asJSON("true", "true")},
		"schema_bytes":    {"bytea", binary, binary, asJSON("true", "false")},
	}
}

func TestEffectOnce_FromDebezium(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, map[string]string{"wal_level": "logical"})
	source := testenv.DBAt(t, pg.URL())
	cfg := stack.DebeziumConfig{Postgres: pg, Connectors: map[string]map[string]string{}}
	for table, form := range routerForms() {
		source.Do(stack.DebeziumTable(table, form.column))
		cfg.Connectors[table] = map[string]string{
			"transforms.outbox.table.fields.additional.placement": "type:header:type",
			"transforms.outbox.route.tombstone.on.empty.payload":  "true",
		}
		maps.Copy(cfg.Connectors[table], form.settings)
	}
	debezium, err := broker.StartDebezium(t.Context(), cfg)
	testenv.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(debezium.Log())
		}
		debezium.Close()
	})

	const first, second, erased = "0194a000-0000-7000-8000-000000000001", "0194a000-0000-7000-8000-000000000002", "0194a000-0000-7000-8000-000000000003"
	for table, form := range routerForms() {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 5)
			var stored any = form.stored
			if form.column == "bytea" {
				stored = []byte(form.stored)
			}
			// A row is deleted as it is written, as is usual, so writing it again makes Debezium repeat it.
			write := func(id, kind string, payload any) {
				source.InTx(func(tx *sqlx.Tx) error {
					tx.MustExec(`INSERT INTO public.`+table+` VALUES ($1, $2, '1042', $3, $4)`, id, s.topic, kind, payload)
					_, err := tx.Exec(`DELETE FROM public.` + table)
					return err
				})
			}
			write(first, "order.placed", stored)
			write(second, "order.paid", stored)
			write(first, "order.placed", stored)
			write(erased, "order.erased", nil)
			records := s.records(4)
			s.consume(inbox.ExtractDebezium)
			s.awaitCommitted(4)

			// The relay takes over, and repeats one of Debezium's messages.
			key, payload := []byte("1042"), []byte(form.handled)
			s.publish(kafkaio.PublisherConfig{},
				outbox.Message{ID: second, Type: "order.paid", Key: key, Payload: payload},
				outbox.Message{ID: "relayed", Type: "order.placed", Key: key, Payload: payload})
			s.awaitCommitted(6)
			s.expect(effect{first, "order.placed", key, payload}, effect{second, "order.paid", key, payload},
				effect{erased, "order.erased", key, nil}, effect{"relayed", "order.placed", key, payload})

			// JsonConverter changes a key's bytes, and with them its partition.
			for _, r := range s.records(6) {
				if form.settings["key.converter"] == "" && r.Partition != records[0].Partition {
					t.Errorf("the key moved from partition %d to %d", records[0].Partition, r.Partition)
				}
			}
		})
	}
}
