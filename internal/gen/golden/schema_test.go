package golden

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postroom/postroom/internal/gen/golden/shapes"
	"github.com/postroom/postroom/internal/gen/source"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func parseJSON(t *testing.T, text []byte) any {
	t.Helper()
	v, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	testenv.Must(t, err)
	return v
}

func readJSON(t *testing.T, path string) any {
	t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return parseJSON(t, text)
}

func compile(t *testing.T, doc any, pointer string) *jsonschema.Schema {
	t.Helper()
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft7)
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.AssertFormat()
	c.AssertContent()
	testenv.Must(t, c.AddResource("urn:document", doc))
	schema, err := c.Compile("urn:document#" + pointer)
	testenv.Must(t, err)
	return schema
}

// schemaOf returns the "payload" or "headers" schema that a package publishes for m.
func schemaOf(t *testing.T, pkg string, m outbox.Message, part string) *jsonschema.Schema {
	t.Helper()
	return compile(t, readJSON(t, pkg+"/"+source.AsyncAPIFile), fmt.Sprintf("/components/messages/%s.v%d/%s", m.Type, m.Version, part))
}

func TestSchemas_AgreeWithEncodingJSON(t *testing.T) {
	t.Parallel()
	p := shapes.NewPublisher(nil)
	agrees(t, p.TagsMessage)
	agrees(t, p.EmbeddingMessage)
	agrees(t, p.ValuesMessage)
	agrees(t, p.MarshalersMessage)
	agrees(t, p.GenericAliasMessage)
	agrees(t, p.GenericDefinedMessage)
	agrees(t, p.RecursionMessage)
}

// agrees checks both directions on random events: each payload is valid, and the schema
// allows no field, absence or null that encoding/json never writes.
func agrees[T any](t *testing.T, message func(context.Context, T, ...outbox.Options) (outbox.Message, error)) {
	t.Run(reflect.TypeFor[T]().Name(), func(t *testing.T) {
		const samples = 300
		random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
		var schema *jsonschema.Schema
		written, null := map[string]int{}, map[string]bool{}
		for i := range samples {
			var event T
			if i > 0 {
				fill(random, reflect.ValueOf(&event).Elem(), 0)
			}
			m, err := message(t.Context(), event)
			testenv.Must(t, err)
			if schema == nil {
				schema = schemaOf(t, "shapes", m, "payload").Ref
			}
			payload, _ := parseJSON(t, m.Payload).(map[string]any)
			if err := schema.Validate(payload); err != nil {
				t.Fatalf("%s\n%v", m.Payload, err)
			}
			for name, value := range payload {
				written[name]++
				null[name] = null[name] || value == nil
			}
		}
		if got, want := slices.Sorted(maps.Keys(schema.Properties)), slices.Sorted(maps.Keys(written)); !slices.Equal(got, want) {
			t.Fatalf("the schema has %q; encoding/json writes %q", got, want)
		}
		for name, property := range schema.Properties {
			if required := slices.Contains(schema.Required, name); required != (written[name] == samples) {
				t.Errorf("%s: required is %v, and %d of %d payloads have it", name, required, written[name], samples)
			}
			if allowed := property.Validate(nil) == nil; allowed != null[name] && name != "Undeclared" {
				t.Errorf("%s: null allowed is %v, and written is %v", name, allowed, null[name])
			}
		}
	})
}

// fill gives v a random value, often a zero, empty or extreme one.
func fill(r *rand.Rand, v reflect.Value, depth int) {
	if depth > 0 && (r.IntN(4) == 0 || depth > 6) || !v.CanSet() && v.Kind() != reflect.Struct {
		return
	}
	if special := specialValue(r, v.Type()); special != nil && v.CanSet() {
		v.Set(reflect.ValueOf(special))
		return
	}
	bits := []uint64{r.Uint64(), math.MaxUint64, 1 << 63, 1<<63 - 1}[r.IntN(4)]
	switch {
	case v.CanInt():
		v.SetInt(int64(bits) >> (64 - v.Type().Bits()))
	case v.CanUint():
		v.SetUint(bits >> (64 - v.Type().Bits()))
	case v.CanFloat():
		v.SetFloat(r.NormFloat64() * math.Pow10(r.IntN(60)-30))
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString([]string{"plain", "<\"注\">\n\u2028", "null"}[r.IntN(3)])
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(r, v.Elem(), depth+1)
	case reflect.Slice, reflect.Array:
		if n := r.IntN(3); v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			fill(r, v.Index(i), depth+1)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range r.IntN(3) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(r, key, depth+1)
			fill(r, value, depth+1)
			v.SetMapIndex(key, value)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			fill(r, v.Field(i), depth+1)
		}
	}
}

// specialValue is for the types that not every value of their kind suits.
func specialValue(r *rand.Rand, t reflect.Type) any {
	switch t {
	case reflect.TypeFor[time.Time]():
		return time.Unix(r.Int64N(4e9), r.Int64N(1e9)).In(time.FixedZone("", 1800*(r.IntN(20)-10)))
	case reflect.TypeFor[json.Number]():
		return json.Number("-12345678901234567890.5e-3")
	case reflect.TypeFor[json.RawMessage]():
		return json.RawMessage(`[1, {"a": null}]`)
	case reflect.TypeFor[net.IP]():
		return net.IPv4(127, 0, 0, 1)
	case reflect.TypeFor[*big.Int]():
		return new(big.Int).Lsh(big.NewInt(-3), 200)
	case reflect.TypeFor[any]():
		return []any{1.5, "a", map[string]any{}}[r.IntN(3)]
	}
	return nil
}

func TestSchemas_RefuseWhatIsNeverWritten(t *testing.T) {
	t.Parallel()
	for event, wrong := range map[string]string{
		"tags": `{"Untagged": 1, "-": 128, "BadName": -1, "empty_array": [1], "empty_struct": {"cents": 1}, "empty_time": "today",
			"quoted_int": 1, "quoted_uint": "-1", "quoted_float": "x", "quoted_bool": "yes", "quoted_string": "bare", "quoted_ignored": "[]"}`,
		"values": `{"Bytes": "not base64!", "Blob": [1], "ByteArray": "AAAA", "Levels": [1], "UUID": "x", "Big": 1.5, "Number": "1",
			"Nested": [[1]], "Inline": {"A": 1}, "ByInt": {"x": ""}, "ByUint": {"-1": null}, "Named": {"a": "b"}, "Wrapped": {}}`,
		"marshalers": `{"Declared": "15", "DeclaredPtr": 15, "OnField": {"N": 1}, "Direct": {"Code": 1},
			"InMap": {"a": {"Code": "C1"}}, "InSlice": {"a": [{"Code": 1}]}}`,
		"generic.alias": `{"Items": [true], "Next": {"Items": [{"cents": "1", "currency": ""}]}}`,
		"recursion":     `{"Forest": [[[1]]], "Folder": {"Entries": {"a": {"Folder": 1}}}}`,
	} {
		schema := schemaOf(t, "shapes", outbox.Message{Type: event, Version: 1}, "payload").Ref
		values, _ := parseJSON(t, []byte(wrong)).(map[string]any)
		for name, value := range values {
			if schema.Properties[name].Validate(value) == nil {
				t.Errorf("%s allows %v for %s", event, value, name)
			}
		}
	}
}
