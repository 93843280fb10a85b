package avroform

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
	"github.com/postroom/postroom/internal/testing/testenv"
)

type object = map[string]any

// A randomType is a writer's type, and a reader's that is compatible with it.
type randomType struct {
	writer, reader any
	// branch is its name in a union.
	branch string
	// value returns one as the library writes it, and the JSON form that it has under the writer's schema.
	value func(depth int) (native, form any)
}

type randomTypes struct {
	*rand.Rand
	names int
	// named has the types that a later one may refer to.
	named []randomType
}

func (g *randomTypes) name() string {
	g.names++
	return fmt.Sprintf("n%d.T%d", g.IntN(2), g.names)
}

func (g *randomTypes) long() int64 { return int64(g.Uint64()) >> g.IntN(64) }

func (g *randomTypes) text() string {
	runes := []rune("a\"\\\n\x00<é\u2028💶")
	g.Shuffle(len(runes), func(i, j int) { runes[i], runes[j] = runes[j], runes[i] })
	return string(runes[:g.IntN(len(runes))])
}

// scalar promotes no type in a union, where two branches could become one.
func (g *randomTypes) scalar(inUnion bool) randomType {
	plain := func(kind, promoted string, value func() any) randomType {
		if inUnion || g.IntN(2) == 0 {
			promoted = kind
		}
		return randomType{kind, promoted, kind, func(int) (any, any) { v := value(); return v, v }}
	}
	logical := func(schema object, value func(int) (any, any)) randomType {
		return randomType{schema, schema, fmt.Sprint(schema["type"]), value}
	}
	all := []randomType{
		plain("boolean", "boolean", func() any { return g.IntN(2) == 0 }),
		plain("int", "long", func() any { return int32(g.long()) }),
		plain("int", "double", func() any { return int32(g.long()) }),
		plain("long", "long", func() any { return g.long() }),
		plain("float", "double", func() any { return float32(g.NormFloat64()) }),
		plain("double", "double", func() any { return math.Ldexp(g.NormFloat64(), g.IntN(200)-100) }),
		plain("string", "bytes", func() any { return g.text() }),
		plain("bytes", "string", func() any { return []byte(g.text()) }),
		logical(object{"type": "long", "logicalType": "timestamp-micros"}, func(int) (any, any) {
			t := time.UnixMicro(g.long() >> 8).UTC()
			return t, t
		}),
		logical(object{"type": "int", "logicalType": "date"}, func(int) (any, any) {
			t := time.Unix(0, 0).UTC().AddDate(0, 0, g.IntN(100_000)-50_000)
			return t, t.Format(time.DateOnly)
		}),
		logical(object{"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 3}, func(int) (any, any) {
			r := big.NewRat(g.long(), 1000)
			return r, r.FloatString(3)
		}),
	}
	return all[g.IntN(len(all))]
}

func (g *randomTypes) anyType(depth int, inUnion bool) randomType {
	switch choice := g.IntN(8); {
	case depth == 0:
	case choice == 0 && len(g.named) > 0:
		return g.named[g.IntN(len(g.named))]
	case choice == 1:
		name := g.name()
		return g.declare(randomType{
			object{"type": "enum", "name": name, "symbols": []string{"A", "B", "C"}},
			object{"type": "enum", "name": name, "symbols": []string{"D", "C", "A"}, "default": "D"},
			name, func(int) (any, any) { s := string(rune('A' + g.IntN(3))); return s, s },
		})
	case choice == 2:
		name := g.name()
		schema := object{"type": "fixed", "name": name, "size": 2}
		return g.declare(randomType{schema, schema, name, func(int) (any, any) { b := []byte{byte(g.long()), 0xff}; return b, b }})
	case choice == 3:
		return g.container(g.anyType(depth-1, false))
	case choice == 4:
		return g.record(depth)
	case choice == 5 && !inUnion:
		return g.union(depth)
	}
	return g.scalar(inUnion)
}

func (g *randomTypes) declare(t randomType) randomType {
	g.named = append(g.named, randomType{t.branch, t.branch, t.branch, t.value})
	return t
}

func (g *randomTypes) container(item randomType) randomType {
	kind, key := "array", "items"
	if g.IntN(2) == 0 {
		kind, key = "map", "values"
	}
	return randomType{object{"type": kind, key: item.writer}, object{"type": kind, key: item.reader}, kind, func(depth int) (any, any) {
		natives, forms, nativeList, formList := object{}, object{}, []any{}, []any{}
		for range g.IntN(3) {
			name := g.text()
			natives[name], forms[name] = item.value(depth)
			nativeList, formList = append(nativeList, natives[name]), append(formList, forms[name])
		}
		if kind == "map" {
			return natives, forms
		}
		return nativeList, formList
	}}
}

func (g *randomTypes) union(depth int) randomType {
	var (
		branches       []randomType
		writer, reader []any
	)
	for range 1 + g.IntN(3) {
		if t := g.anyType(depth-1, true); !slices.ContainsFunc(branches, func(b randomType) bool { return b.branch == t.branch }) {
			branches, writer, reader = append(branches, t), append(writer, t.writer), append(reader, t.reader)
		} else if t.branch == "array" || t.branch == "map" {
			g.named = nil // some were declared inside it
		}
	}
	if g.IntN(2) == 0 {
		writer = slices.Insert(writer, g.IntN(len(writer)+1), any("null"))
	}
	return randomType{writer, slices.Insert(reader, g.IntN(len(reader)+1), any("null")), "union", func(depth int) (any, any) {
		i := g.IntN(len(writer))
		if i == len(branches) {
			return nil, nil
		}
		native, form := branches[i].value(depth)
		if len(branches) > 1 {
			form = object{branches[i].branch: form}
		}
		return object{branches[i].branch: native}, form
	}}
}

// record's reader drops, renames and adds fields. It contains itself.
func (g *randomTypes) record(depth int) randomType {
	name, types := g.name(), map[string]randomType{}
	next := object{"name": "next", "type": []any{"null", name}}
	writer, reader := []any{next}, []any{object{"name": "added", "type": "long", "default": g.long()}}
	for i := range g.IntN(5) {
		field, dropped, named := fmt.Sprint("f", i), g.IntN(4) == 0, slices.Clone(g.named)
		t := g.anyType(depth-1, false)
		types[field], writer = t, append(writer, object{"name": field, "type": t.writer})
		switch {
		case dropped:
			g.named = named // the reader lacks what it declared
		case g.IntN(3) == 0:
			reader = append(reader, object{"name": "new_" + field, "aliases": []string{field}, "type": t.reader})
		default:
			reader = append(reader, object{"name": field, "type": t.reader})
		}
	}
	var value func(int) (any, any)
	value = func(depth int) (any, any) {
		native, form := object{"next": nil}, object{"next": nil}
		if depth > 0 && g.IntN(3) == 0 {
			var inner any
			inner, form["next"] = value(depth - 1)
			native["next"] = object{name: inner}
		}
		for _, field := range slices.Sorted(maps.Keys(types)) {
			native[field], form[field] = types[field].value(depth - 1)
		}
		return native, form
	}
	return g.declare(randomType{
		object{"type": "record", "name": name, "fields": writer}, object{"type": "record", "name": name, "fields": append(reader, next)}, name, value,
	})
}

func TestReadingAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	asJSON := func(v any) string {
		text, err := json.Marshal(v)
		testenv.Must(t, err)
		return string(text)
	}
	// sorted orders members, and gives an exponent one spelling.
	sorted := func(text []byte, err error) string {
		if err != nil {
			return err.Error()
		}
		doc, err := jsontext.Parse(text)
		testenv.Must(t, err)
		return strings.ReplaceAll(asJSON(doc), "e-0", "e-")
	}
	for range 500 {
		root := (&randomTypes{Rand: random}).record(4)
		writer, reader := asJSON(root.writer), asJSON(root.reader)
		theirWriter, theirReader := avro.MustParse(writer), avro.MustParse(reader)
		theirs, err := avro.Resolve(theirWriter, theirReader)
		testenv.Must(t, err)
		ourWriter := writers(t, writer)
		ourReader, err := Parse(reader)
		testenv.Must(t, err)
		for range 4 {
			native, form := root.value(3)
			data, err := theirWriter.Encode(native)
			testenv.Must(t, err)
			if got, want := sorted(ourWriter.ToJSON(data)), sorted([]byte(asJSON(form)), nil); got != want {
				t.Fatalf("under %s\n got %s\nwant %s", writer, got, want)
			}

			// The library resolves the value and writes it again, so that reading that needs no resolution.
			var value any
			_, err = theirs.Decode(data, &value, avro.TaggedUnions())
			testenv.Must(t, err)
			resolved, err := theirReader.Encode(value)
			testenv.Must(t, err)
			want, err := ourReader.Resolve(ourReader, resolved)
			testenv.Must(t, err)
			if got := sorted(ourWriter.Resolve(ourReader, data)); got != sorted(want, nil) {
				t.Fatalf("from %s\nto %s\n got %s\nwant %s", writer, reader, got, sorted(want, nil))
			}
		}
	}
}
