package protoform

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/postroom/postroom/outbox"
)

func parse(t testing.TB, body string) *File {
	t.Helper()
	f, err := Parse([]Source{{"a.proto", `syntax = "proto3"; ` + body}})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func shown(f *File, index []int, data string) string {
	m, err := f.Message(index)
	var text []byte
	if err == nil {
		text, err = m.ToJSON([]byte(data))
	}
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func field(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func nested(depth int, wrap func(string) string) (data string) {
	for range depth {
		data = wrap(data)
	}
	return data
}

var cases = []struct {
	schema     string
	index      []int
	data, want string
}{
	{`enum E { Z = 0; } message A {} message B { map<string, int32> m = 1; message C { E e = 1; int64 big_one = 2; } }`, []int{1, 0}, "\x10\x01", `{"big_one":"1"}`},
	// Confluent's registry prints a descriptor's maps so.
	{`message B { repeated MEntry m = 1; message MEntry { option map_entry = true; string key = 1; int32 value = 2; } message C { bool c = 1; } }`, []int{0, 1}, "\x08\x01", `{"c":true}`},
	{`import "google/type/money.proto"; import "confluent/meta.proto"; message A { google.type.Money m = 1 [(confluent.field_meta) = { tags: "PII" }]; }`,
		[]int{0}, field(1, "\x10\x05"), `{"m":{"units":"5"}}`},
	{`import "google/type/color.proto"; message A { google.type.Color c = 1; optional int32 n = 2; }`, []int{0}, field(1, "\x08\x01") + "\x10\x00", `{"n":0}`},
	{`message A {}`, []int{-1}, "", "names no message"},
	{`message A {}`, []int{0, 0}, "", "names no message"},
	{`message A { string s = 1; }`, []int{0}, field(1, "SECRET\xff"), "UTF-8"},
	{`message A { A a = 1; }`, []int{0}, nested(200, func(s string) string { return field(1, s) }), "recursion depth"},
	{`import "google/protobuf/any.proto"; message A { google.protobuf.Any a = 1; }`, []int{0}, field(1, field(1, "/A")), `{"a":{"@type":"/A"}}`},
	{`import "google/protobuf/any.proto"; message A { google.protobuf.Any a = 1; }`, []int{0}, field(1, field(1, "SECRET")), "unknown type"},
	{`import "google/protobuf/any.proto"; message A { google.protobuf.Any a = 1; }`, []int{0},
		nested(maxAnys+1, func(s string) string { return field(1, field(1, "/A")+field(2, s)) }), "too many"},
	{`enum E { ` + strings.Repeat("Z", 500) + ` = 0; } message A { repeated E e = 1; }`, []int{0}, field(1, strings.Repeat("\x00", 1<<19)), "bytes as JSON"},
}

func TestToJSON(t *testing.T) {
	for _, tc := range cases {
		if got := shown(parse(t, tc.schema), tc.index, tc.data); !strings.Contains(got, tc.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%.100s: got %.200s, want %s", tc.schema, got, tc.want)
		}
	}
	m, _ := parse(t, cases[3].schema).Message([]int{0})
	if !m.HasUnknown([]byte(cases[3].data)) || m.HasUnknown([]byte("\x10\x00")) {
		t.Error("a field of an unknown type must count as unknown, and no other")
	}
}

func TestAnIndexCountsMapsOnlyInADescriptor(t *testing.T) {
	text := parse(t, cases[0].schema)
	inner := text.main.Messages().Get(1).Messages().ByName("C")
	serialized, _ := proto.Marshal(protodesc.ToFileDescriptorProto(text.main))
	descriptor, err := Parse([]Source{{"a.proto", base64.StdEncoding.EncodeToString(serialized)}})
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(Index(inner), text.Find(Own(inner)), descriptor.Find(Own(inner))); got != "[1 0] [1 0] [1 1]" {
		t.Error(got)
	}
	for _, index := range [][]int{{1, 0}, {1, 1}} {
		if err := text.Decode(index, nil, dynamicpb.NewMessage(inner)); err != nil {
			t.Error(index, err)
		}
	}
}

func TestAFieldThatWouldBeMisreadIsRefused(t *testing.T) {
	own := parse(t, `message A { int64 n = 1; A inner = 2; }`).main.Messages().Get(0)
	for written, want := range map[string]string{
		`package other; message A { int32 renamed = 1; string added = 3; }`: "<nil>",
		`message A { sint64 n = 1; }`:                                       "written as sint64, and A.n is int64",
		`message A { repeated int64 n = 1; }`:                               "written as repeated int64",
		`message A { B inner = 2; } message B { double n = 1; }`:            "written as double",
	} {
		f := parse(t, written)
		for range 2 { // the second verdict is a remembered one
			if got := fmt.Sprint(f.Decode([]int{0}, nil, dynamicpb.NewMessage(own))); !strings.Contains(got, want) {
				t.Errorf("%s: %s", written, got)
			}
		}
	}
}

func TestKeys(t *testing.T) {
	pair, _ := parse(t, `message K { string shop = 2; uint32 n = 1; }`).Message([]int{0})
	if got, err := pair.Key([]outbox.KeyPart{{Text: "a"}, {Text: "7", Integer: true}}); string(got) != "\x08\x07\x12\x01a" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := pair.Key([]outbox.KeyPart{{Text: "a"}, {Text: "-1", Integer: true}}); err == nil {
		t.Errorf("a negative uint32 is %q", got)
	}
	wrapper := Own(new(wrapperspb.StringValue).ProtoReflect().Descriptor())
	if got, err := wrapper.Key([]outbox.KeyPart{{Text: "a"}}); string(got) != "\x0a\x01a" {
		t.Errorf("got %q, %v", got, err)
	}
	text, err := Print(wrapper.ParentFile())
	if err != nil {
		t.Fatal(err)
	}
	if f, err := Parse([]Source{{"a.proto", text}}); err != nil || !slices.Equal(f.Find(wrapper), Index(wrapper.MessageDescriptor)) {
		t.Errorf("the printed file lacks the message: %v", err)
	}
}

func TestNoSchemaExhaustsMemoryOrTheStack(t *testing.T) {
	for text, want := range map[string]string{
		`option (a) = ` + strings.Repeat(`{ /* } */ b: `, 100_000): "nested more than",
		`package ` + strings.Repeat("a . ", 100_000) + `a;`:        "name of more than",
		strings.Repeat("A", 400):                                   "neither",
	} {
		if _, err := Parse([]Source{{"a.proto", text}}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40s: %.200v", text, err)
		}
	}
}

func FuzzToJSON(f *testing.F) {
	for _, tc := range cases {
		f.Add(`syntax = "proto3"; `+tc.schema, tc.index[0], []byte(tc.data[:min(len(tc.data), 50)]))
	}
	f.Fuzz(func(t *testing.T, schema string, index int, data []byte) {
		file, err := Parse([]Source{{"a.proto", schema}})
		if err != nil {
			return
		}
		m, err := file.Message([]int{index})
		if err != nil {
			return
		}
		_ = m.Shape()
		if text, err := m.ToJSON(data); err == nil {
			if !json.Valid(text) {
				t.Fatalf("got %s", text)
			}
			_, _ = m.FromJSON(text)
		}
	})
}
