package avroform

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"
)

func record(fields ...string) string {
	for i, f := range fields {
		name, rest, _ := strings.Cut(f, " ")
		fields[i] = fmt.Sprintf(`{"name":%q,"type":%s}`, name, rest)
	}
	return `{"type":"record","name":"R","namespace":"n","fields":[` + strings.Join(fields, ",") + `]}`
}

func logical(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, kind, name)
}

const (
	decimal = `{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}`
	card    = `{"type":"record","name":"Card","fields":[{"name":"last","type":"string"}]}`
	list    = `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`
)

func writers(t testing.TB, text string) *Schema {
	t.Helper()
	s, err := ParseWriters([]string{text})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// outcome is the JSON, or "!" and the error.
func outcome(text []byte, err error) string {
	if err != nil {
		return "!" + err.Error()
	}
	return string(text)
}

func check(t *testing.T, name, got, want string) {
	t.Helper()
	words, fails := strings.CutPrefix(want, "!")
	if fails && (got[0] != '!' || !strings.Contains(got, words) || strings.Contains(got, "SECRET")) || !fails && got != want {
		t.Errorf("%.200s:\n got %.300s\nwant %s", name, got, want)
	}
}

var forms = []struct {
	schema, in, out string
	// library is what the library reads from the bytes.
	library any
}{
	{`"long"`, `-9223372036854775808`, ``, int64(-1 << 63)},
	{`"long"`, `9223372036854775808`, `!at most 64 bits`, nil},
	{`"int"`, `2147483648`, `!at most 32 bits`, nil},
	{`"int"`, `1.5`, `!whole number`, nil},
	{`"int"`, `"SECRET"`, `!whole number`, nil},
	{`"float"`, `0.1`, ``, float32(0.1)},
	{`"float"`, `1e39`, `!range of a float`, nil},
	{`"double"`, `1e+300`, ``, 1e300},
	{`"double"`, `"-Inf"`, ``, nil},
	{`"boolean"`, `true`, ``, true},
	{`"string"`, `"a\"\\\n\u0001<é"`, ``, "a\"\\\n\x01<é"},
	{`"string"`, `null`, `!a string`, nil},
	{`"bytes"`, `"AP8="`, ``, nil},
	{record(`b "bytes"`, `a {"type":"array","items":"int"}`, `m {"type":"map","values":"int"}`), `{"b":null,"a":null,"m":null}`, `{"b":"","a":[],"m":{}}`, nil},
	{`{"type":"fixed","name":"F","size":2}`, `"AP8="`, ``, []byte{0, 255}},
	{`{"type":"fixed","name":"F","size":3}`, `"AP8="`, `!3 bytes`, nil},
	{`{"type":"fixed","name":"F","size":12,"logicalType":"duration"}`, `"AQAAAAIAAAADAAAA"`, ``, avro.Duration{Months: 1, Days: 2, Milliseconds: 3}},
	{`{"type":"enum","name":"E","symbols":["A","B"]}`, `"B"`, ``, "B"},
	{`{"type":"enum","name":"E","symbols":["A"]}`, `"SECRET"`, `!symbol of the enum E`, nil},
	{`{"type":"map","values":["null","int"]}`, `{"int":1}`, ``, map[string]any{"int": int32(1)}},
	{`["string","null"]`, `"a"`, ``, "a"},
	{`["string"]`, `"a"`, ``, "a"},
	{record(`u ["null","long",`+card+`]`, `again "Card"`), `{"u":{"n.Card":{"last":"1"}},"again":{"last":"2"}}`, ``, nil},
	{`["int","long"]`, `{"long":1}`, ``, int64(1)},
	{`["int","long"]`, `1`, `!named after a branch`, nil},
	{`["int","long"]`, `null`, `!not null`, nil},
	{list, `{"next":{"next":null}}`, ``, nil},
	{record(`a "int","default":4`), `{}`, `{"a":4}`, nil},
	{record(`a "int"`), `{}`, `!field "a": it is missing`, nil},
	{record(`a "string","default":null`), `{"a":"x"}`, ``, nil},
	{record(`a ` + card), `{"a":{"last":"","cvv":"SECRET"}}`, `!field "a.cvv": the record n.Card has no such field`, nil},
	{logical("long", "timestamp-millis"), `"1969-12-31T23:59:59.9999+00:00"`, `"1969-12-31T23:59:59.999Z"`, time.UnixMilli(-1).UTC()},
	{logical("long", "timestamp-micros"), `"0001-01-01T00:00:00Z"`, ``, nil},
	{logical("long", "timestamp-nanos"), `"2026-01-01T02:00:00.000000001+02:00"`, `"2026-01-01T00:00:00.000000001Z"`, nil},
	{logical("long", "timestamp-nanos"), `"0001-01-01T00:00:00Z"`, `!outside the years`, nil},
	{logical("long", "timestamp-millis"), `9223372036854775807`, ``, nil},
	{logical("long", "timestamp-millis"), `1700000000`, `!RFC 3339`, nil},
	{logical("int", "date"), `2147483647`, ``, nil},
	{logical("long", "local-timestamp-millis"), `5`, ``, nil},
	{logical("int", "time-millis"), `5`, ``, 5 * time.Millisecond},
	{logical("int", "date"), `"1969-12-31"`, ``, time.Unix(-secondsPerDay, 0).UTC()},
	{logical("int", "date"), `"2026-03-01T00:00:00+09:00"`, `"2026-03-01"`, nil},
	{logical("int", "date"), `"2026-03-01T12:00:00Z"`, `!midnight`, nil},
	{logical("string", "uuid"), `"SECRET"`, `!a UUID`, nil},
	{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, `"0195f3a0-0000-7000-8000-000000000001"`, ``, nil},
	{record(`d ` + logical("bytes", "big-decimal")), `{"d":"AgEA"}`, ``, nil},
	{record(`d ` + decimal), `{"d":"-0.05"}`, ``, map[string]any{"d": big.NewRat(-1, 20)}},
	{record(`d ["null",` + decimal + `]`), `{"d":1.28}`, `{"d":"1.28"}`, nil},
	{decimal, `"1E+3"`, `"1000.00"`, nil},
	{`{"type":"fixed","name":"D","size":8,"logicalType":"decimal","precision":9}`, `"-128"`, ``, big.NewRat(-128, 1)},
	{decimal, `"0.005"`, `!never rounded`, nil},
	{decimal, `"10000"`, `!4 digits before the point`, nil},
	{decimal, `"1/4"`, `!must be a decimal`, nil},
	{decimal, `"1e999999999"`, `!more than 1000 digits`, nil},
}

func TestTheJSONForm(t *testing.T) {
	for _, tc := range forms {
		s := writers(t, tc.schema)
		data, err := s.FromJSON([]byte(tc.in))
		var text []byte
		if err == nil {
			text, err = s.ToJSON(data)
		}
		if tc.out == "" {
			tc.out = tc.in
		}
		check(t, tc.schema+" "+tc.in, outcome(text, err), tc.out)
		if tc.library != nil {
			var got any
			if _, err := avro.MustParse(tc.schema).Decode(data, &got); err != nil || fmt.Sprint(got) != fmt.Sprint(tc.library) || reflect.TypeOf(got) != reflect.TypeOf(tc.library) {
				t.Errorf("%s %s: the library reads %v, %v", tc.schema, tc.in, got, err)
			}
		}
	}
	if data, _ := writers(t, `"bytes"`).FromJSON([]byte(`"AP8="`)); string(data) != "\x00\xff" {
		t.Errorf("bytes alone are %q, and Confluent's serializers write them without a length", data)
	}
}

func TestResolution(t *testing.T) {
	const enum = `{"type":"enum","name":"E","symbols":[%s]%s}`
	more, fewer := fmt.Sprintf(enum, `"SECRET","B","A"`, ""), fmt.Sprintf(enum, `"A","B"`, "")
	for _, tc := range []struct{ writer, value, reader, want string }{
		{record(`a "int"`, `gone {"type":"map","values":`+card+`}`, `nan "double"`, `b "float"`), `{"a":1,"gone":{"k":{"last":""}},"nan":"NaN","b":0.5}`,
			record(`b "double"`, `a ["null","long"]`), `{"a":1,"b":0.5}`},
		{record(), `{}`, record(`a ["null","int"],"default":null`, `c `+card+`,"default":{"last":"x"}`, `d ["Card","int"],"default":{"last":"y"}`,
			`t `+logical("long", "timestamp-millis")+`,"default":0`, `self ["null","R"],"default":null`),
			`{"c":{"last":"x"},"d":{"n.Card":{"last":"y"}},"t":"1970-01-01T00:00:00Z"}`},
		{record(), `{}`, record(`a "int"`), `!field "a": the writer's schema lacks it`},
		{record(`old "int"`), `{"old":1}`, record(`new "int","aliases":["old"]`), `{"new":1}`},
		{record(`old "int"`, `new "int"`), `{"old":1,"new":2}`, record(`new "int","aliases":["old"]`), `{"new":2}`},
		{card, `{"last":""}`, record(`last "string"`), `!record Card does not fit this consumer's record n.R`},
		{card, `{"last":""}`, strings.Replace(record(`last "string"`), `"R"`, `"R","aliases":["Card"]`, 1), `{"last":""}`},
		{card, `{"last":""}`, strings.Replace(card, "Card", "other.Card", 1), `{"last":""}`},
		{`"long"`, `1`, `"int"`, `!long does not fit`},
		{`"int"`, `1`, `["double","int","string"]`, `{"int":1}`},
		{`"string"`, `"a"`, record(`a "bytes"`), `!does not fit`},
		{record(`a "string"`), `{"a":"a"}`, record(`a "bytes"`), `{"a":"YQ=="}`},
		{`"double"`, `"NaN"`, `"double"`, `!NaN or infinite`},

		// Only the payloads that use what the reader lacks are refused.
		{more, `"A"`, fewer, `"A"`},
		{more, `"SECRET"`, fewer, `!lacks the symbol`},
		{more, `"SECRET"`, fmt.Sprintf(enum, `"A","B"`, `,"default":"B"`), `"B"`},
		{`["null","int"]`, `1`, `"int"`, `1`},
		{`["null","int"]`, `null`, `"int"`, `!null does not fit`},

		// A number keeps its meaning, or is refused.
		{logical("long", "timestamp-millis"), `"2026-01-01T00:00:00.001Z"`, logical("long", "timestamp-micros"), `"2026-01-01T00:00:00.001Z"`},
		{`"long"`, `1`, logical("long", "timestamp-micros"), `"1970-01-01T00:00:00.000001Z"`},
		{`"long"`, `9223372036854775807`, logical("long", "timestamp-millis"), `!outside the years`},
		{logical("int", "time-millis"), `1`, logical("long", "time-micros"), `!does not fit`},
		{logical("int", "date"), `"2026-01-01"`, logical("long", "timestamp-millis"), `!does not fit`},
		{decimal, `"1.25"`, strings.Replace(decimal, `"scale":2`, `"scale":4`, 1), `"1.25"`},

		{`[` + card + `,"int"]`, `{"Card":{"last":"1"}}`, ``, `{"last":"1"}`},
	} {
		w := writers(t, tc.writer)
		data, err := w.FromJSON([]byte(tc.value))
		var r *Schema
		if err == nil && tc.reader != "" {
			r, err = Parse(tc.reader)
		}
		if err != nil {
			t.Fatal(tc, err)
		}
		check(t, tc.writer+" as "+tc.reader, outcome(w.Resolve(r, data)), tc.want)
	}
}

func TestReferencesMayRepeatAType(t *testing.T) {
	a, b := record(`c `+card), strings.Replace(record(`c `+card), `"R"`, `"S"`, 1)
	for second, want := range map[string]string{
		b: `{"n.S":{"c":{"last":"x"}}}`,
		strings.Replace(b, `"Card"`, `"n.Card","doc":"newer"`, 1): `{"n.S":{"c":{"last":"x"}}}`,
		strings.Replace(b, `"string"`, `"bytes"`, 1):              `!declares the type n.Card twice`,
	} {
		s, err := ParseWriters([]string{a, second, `["n.R","n.S"]`})
		var text []byte
		if err == nil {
			text, err = s.ToJSON([]byte("\x02\x02x"))
		}
		check(t, second, outcome(text, err), want)
	}
}

func long(n int64) string { return string(binary.AppendVarint(nil, n)) }

// doubling returns a record of 2^levels empty records.
func doubling(levels int, attributes string) string {
	text := `{"type":"record","name":"R0","fields":[]}`
	for i := 1; i <= levels; i++ {
		text = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s%s},{"name":"b","type":"R%d"%[3]s}]}`, i, text, attributes, i-1)
	}
	return text
}

var hostile = []struct{ schema, data, want string }{
	{`{"type":"array","items":"null"}`, long(1<<40) + long(0), `!far more values`},
	{`{"type":"array","items":"null"}`, long(-1<<63) + long(0), `!far more values`},
	{`{"type":"array","items":{"type":"array","items":"null"}}`, long(5000) + strings.Repeat(long(4000)+long(0), 5000) + long(0), `!far more values`},
	{doubling(30, `,"default":{}`), "", `!far more values`},
	{`{"type":"array","items":` + record(strings.Repeat("a", 500)+` "null"`) + `}`, long(20_000) + strings.Repeat("\x00", 20_000), `!bytes as JSON`},
	{list, strings.Repeat("\x02", 1<<20), `!nested more than 100`},
	{record(`self "R"`), "", `!nested more than 100`},
	{`"string"`, long(1 << 50), `!cut short`},
	{`"string"`, long(-1), `!cut short`},
	{`"string"`, long(7) + "SECRET\xff", `!not UTF-8`},
	{`"string"`, long(0) + "SECRET", `!goes on for 6 bytes`},
	{`{"type":"fixed","name":"F","size":2000000000}`, "", `!cut short`},
	{`"int"`, long(1 << 31), `!more than 32 bits`},
	{`"long"`, strings.Repeat("\xff", 11), `!cut short`},
	{`"boolean"`, "\x02", `!neither 0 nor 1`},
	{`["null","int"]`, long(2), `!not one of the 2`},
	{decimal, strings.Repeat("\x7f", 1<<20), `!more than 400 bytes`},
	{`{"type":"bytes","logicalType":"decimal","precision":60000,"scale":60000}`, "\x01", `!scale above`},
	{`{"type":"array","items":"int"}`, long(-2) + long(2) + "\x02\x04" + long(1) + "\x06" + long(0), `[1,2,3]`},
}

func TestNoPayloadExhaustsMemoryOrTheStack(t *testing.T) {
	for _, tc := range hostile {
		s, err := ParseWriters([]string{tc.schema})
		var text []byte
		if err == nil {
			text, err = s.ToJSON([]byte(tc.data))
		}
		check(t, tc.schema, outcome(text, err), tc.want)
	}
	for schema, want := range map[string]string{
		strings.Repeat(`{"type":"array","items":`, 5000) + `"int"` + strings.Repeat("}", 5000): "!nested more than",
		strings.Replace(card, "Card", strings.Repeat("a", 600), 1):                             "!name of more than",
	} {
		_, err := ParseWriters([]string{schema})
		check(t, schema, outcome(nil, err), want)
	}
	_, err := writers(t, doubling(30, `,"default":{}`)).FromJSON([]byte(`{}`))
	check(t, "defaults that double", outcome(nil, err), "!it is missing")
}

// What can be read is JSON, and is the same after it has been written again.
func FuzzRead(f *testing.F) {
	for _, tc := range hostile {
		f.Add(tc.schema, `"long"`, []byte(tc.data[:min(len(tc.data), 50)]))
	}
	for _, tc := range forms {
		data, _ := writers(f, tc.schema).FromJSON([]byte(tc.in))
		f.Add(tc.schema, tc.schema, data)
	}
	f.Fuzz(func(t *testing.T, writer, reader string, data []byte) {
		w, err := ParseWriters([]string{writer})
		if err != nil {
			return
		}
		if r, err := Parse(reader); err == nil {
			if text, err := w.Resolve(r, data); err == nil && !json.Valid(text) {
				t.Fatalf("resolved to %s", text)
			}
		}
		text, err := w.ToJSON(data)
		if err != nil {
			return
		}
		var first, second any
		if err := json.Unmarshal(text, &first); err != nil {
			t.Fatalf("read %s", text)
		}
		if data, err = w.FromJSON(text); err != nil { // such as a decimal past its precision
			return
		}
		again, err := w.ToJSON(data)
		if err != nil || json.Unmarshal(again, &second) != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%s came back as %s, %v", text, again, err)
		}
	})
}
