package registry_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/event"
	"github.com/postroom/postroom/outbox"
)

// A foreignRegistry holds the schemas of another team's producers.
type foreignRegistry struct {
	t      *testing.T
	fake   *srfake.Registry
	client *registry.Client
	count  int
}

func newForeignRegistry(t *testing.T) *foreignRegistry {
	r := &foreignRegistry{t: t, fake: srfake.New()}
	t.Cleanup(r.fake.Close)
	var err error
	if r.client, err = registry.New(registry.Config{URL: r.fake.URL(), Timeout: time.Minute}); err != nil {
		t.Fatal(err)
	}
	return r
}

// framed registers an Avro schema, and puts its id before body.
func (r *foreignRegistry) framed(schema, body string) []byte {
	r.count++
	r.fake.SeedSchema(fmt.Sprint("subject", r.count), 1, r.count, sr.Schema{Schema: schema})
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(r.count)), body...)
}

func avroText(s string) string { return string(binary.AppendVarint(nil, int64(len(s)))) + s }

func extracted(extract func(context.Context, *event.Message) error, key, payload []byte, headers ...string) (event.Message, error) {
	m := event.Message{Record: event.Record{Topic: "orders", Partition: 2, Offset: 7, Timestamp: time.UnixMilli(5), Key: key, Payload: payload}}
	for i := 0; i < len(headers); i += 2 {
		m.Headers = append(m.Headers, event.Header{Name: headers[i], Value: []byte(headers[i+1])})
	}
	err := extract(context.Background(), &m)
	return m, err
}

func TestExtractor_FindsIDTypeAndTime(t *testing.T) {
	t.Parallel()
	r := newForeignRegistry(t)
	at := time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)
	placed := r.framed(`{"type": "record", "name": "Placed", "namespace": "shop", "fields": [
		{"name": "meta", "type": {"type": "record", "name": "Meta", "fields": [{"name": "id", "type": ["null", "string"]}]}},
		{"name": "number", "type": "long"}, {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["NEW"]}},
		{"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}`,
		"\x02"+avroText("e1")+string(binary.AppendVarint(nil, 1<<63-1))+"\x00"+string(binary.AppendVarint(nil, at.UnixMilli())))
	const paid = `{"type": "record", "name": "shop.Paid", "fields": [{"name": "id", "type": "string"},
		{"name": "expires", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}`
	never := avroText("e2") + string(binary.AppendVarint(nil, 1<<63-1))
	byRecord, theirs := registry.Fields{ID: "id", TypeFromSchema: true}, []string{"message_id", "theirs"}
	for name, c := range map[string]struct {
		fields  registry.Fields
		payload []byte
		headers []string
		want    string
	}{
		"fields":         {registry.Fields{ID: "meta.id", Type: "kind", Time: "at"}, placed, nil, "e1 NEW 2026"},
		"the schema":     {registry.Fields{ID: "number", TypeFromSchema: true}, placed, nil, "9223372036854775807 shop.Placed 1"},
		"renamed":        {registry.Fields{ID: "meta.id", TypeFromSchema: true, Types: map[string]string{"shop.Placed": "placed"}}, placed, nil, "e1 placed 1"},
		"no id":          {registry.Fields{ID: "meta"}, placed, nil, "  1"},
		"no type":        {registry.Fields{ID: "meta.id", Type: "type"}, placed, nil, "no type in its field type"},
		"the relay's":    {registry.Fields{ID: "meta.id"}, placed, []string{"message_id", "m", "ce_type", "t"}, "m t 1"},
		"a far time":     {byRecord, r.framed(paid, never), nil, "e2 shop.Paid 1"},
		"a union":        {byRecord, r.framed(`[{"type": "record", "name": "Other", "fields": []}, `+paid+`]`, "\x02"+never), nil, "e2 shop.Paid 1"},
		"their header":   {registry.Fields{ID: "meta.id", TypeFromSchema: true}, placed, theirs, "e1 shop.Placed 1"},
		"only that":      {registry.Fields{TypeFromSchema: true}, placed, theirs, "theirs shop.Placed 1"},
		"a tombstone":    {registry.Fields{ID: "meta.id", TombstoneType: "gone"}, nil, nil, "tombstone:orders/2/7/5 gone 1"},
		"plain JSON":     {registry.Fields{ID: "a.b", Time: "t"}, fmt.Appendf(nil, `{"a.b": 5, "t": %d}`, at.Unix()), nil, "5  2026"},
		"microseconds":   {registry.Fields{ID: "id", Time: "t"}, fmt.Appendf(nil, `{"id": "x", "t": "%d"}`, at.UnixMicro()), nil, "x  2026"},
		"a fraction":     {registry.Fields{ID: "id", Time: "t"}, fmt.Appendf(nil, `{"id": "x", "t": %d.000000000}`, at.Unix()), nil, "x  2026"},
		"an exponent":    {registry.Fields{ID: "id", Time: "t"}, fmt.Appendf(nil, `{"id": "x", "t": %g}`, float64(at.UnixMilli())), nil, "x  2026"},
		"Java's offset":  {registry.Fields{ID: "id", Time: "t"}, []byte(`{"id": "x", "t": "2026-03-04T06:06:07.000+0100"}`), nil, "x  2026"},
		"no name":        {registry.Fields{ID: "id", TypeFromSchema: true}, []byte(`{"id": "x"}`), nil, "no schema with a name"},
		"other bytes":    {registry.Fields{ID: "id"}, []byte("text"), nil, registry.ErrNotEncoded.Error()},
		"a cut payload":  {registry.Fields{ID: "meta.id"}, placed[:8], nil, "undecodable"},
		"the id's place": {registry.Fields{ID: "meta.id"}, placed[5:], []string{"__value_schema_id", string(placed[:5])}, "e1  1"},
	} {
		m, err := extracted(r.client.Extractor(c.fields), nil, c.payload, c.headers...)
		if got := fmt.Sprint(m.ID, " ", m.Type, " ", m.Time.UTC().Year()); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
		if string(m.Payload) != string(c.payload) || !m.Time.IsZero() && !m.Time.Equal(at) {
			t.Errorf("%s: the payload is %q, and the time %v", name, m.Payload, m.Time)
		}
	}
}

func TestExtractDebezium_UndoesTheAvroConverter(t *testing.T) {
	t.Parallel()
	r := newForeignRegistry(t)
	const (
		stored   = `{"cents": 5}`
		json     = `{"type": "string", "connect.version": 1, "connect.name": "io.debezium.data.Json"}`
		expanded = `["null", {"type": "record", "name": "payload", "fields": [{"name": "cents", "type": ["null", "int"], "default": null}]}]`
	)
	key := r.framed(`"string"`, avroText("1042"))
	for name, c := range map[string]struct{ sent, want []byte }{
		"jsonb":          {r.framed(json, avroText(stored)), []byte(stored)},
		"nullable jsonb": {r.framed(`["null", `+json+`]`, "\x02"+avroText(stored)), []byte(stored)},
		"quoted text":    {r.framed(`"string"`, avroText(`"a"`)), []byte(`"a"`)},
		"bytea":          {r.framed(`"bytes"`, "\x00\xff"), []byte("\x00\xff")},
		"empty bytea":    {r.framed(`"bytes"`, ""), []byte{}},
		"nullable bytea": {r.framed(`["null", "bytes"]`, "\x02"+avroText("\x00\xff")), []byte("\x00\xff")},
		"expanded":       {r.framed(expanded, "\x02\x02\x0a"), []byte(`{"cents":5}`)},
		"null":           {r.framed(expanded, "\x00"), []byte{}},
		"a tombstone":    {nil, nil},
		"JsonConverter":  {[]byte(`"text"`), []byte("text")},
	} {
		m, err := extracted(r.client.ExtractDebezium, key, c.sent, "id", "e1", "type", "placed")
		if err != nil || m.ID != "e1" || m.Type != "placed" || string(m.Key) != "1042" || string(m.Payload) != string(c.want) || (m.Payload == nil) != (c.want == nil) {
			t.Errorf("%s: got %q %q, key %q, payload %q, %v", name, m.ID, m.Type, m.Key, m.Payload, err)
		}
	}
	if m, err := extracted(r.client.ExtractDebezium, r.framed(`"long"`, "\x0a"), nil, "id", "e1"); err != nil || string(m.Key) != "5" {
		t.Errorf("a number as the key gives %q, %v", m.Key, err)
	}
	if m, err := extracted(r.client.ExtractDebezium, key, key, "message_id", "m", "id", "m"); err != nil || string(m.Payload) != string(key) {
		t.Errorf("the relay's record gives %q, %v", m.Payload, err)
	}

	unseen := r.framed(`"int"`, "\x02")
	r.fake.Close()
	for _, extract := range []func(context.Context, *event.Message) error{r.client.ExtractDebezium, r.client.Extractor(registry.Fields{ID: "id"})} {
		if _, err := extracted(extract, key, unseen, "id", "e1"); !errors.Is(err, outbox.ErrUnavailable) {
			t.Errorf("with the registry down: %v", err)
		}
	}
}
