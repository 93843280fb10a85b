package jsonform

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func checked(schema, data string) error {
	s, err := Parse(schema, nil)
	if err != nil {
		return err
	}
	return s.Check([]byte(data))
}

func doubling(levels int) string {
	definitions := `"d0":{"type":"integer"}`
	for i := 1; i <= levels; i++ {
		definitions += fmt.Sprintf(`,"d%d":{"anyOf":[{"$ref":"#/definitions/d%d"},{"$ref":"#/definitions/d%[2]d"}]}`, i, i-1)
	}
	return fmt.Sprintf(`{"$ref":"#/definitions/d%d","definitions":{%s}}`, levels, definitions)
}

func nested(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }

var cases = []struct{ schema, data, fault string }{
	{`{"required":["a"]}`, `{"SECRET":1}`, `it lacks ["a"]`},
	{`{"additionalProperties":false}`, `{"SECRET":1}`, `at #/additionalProperties`},
	{`{"properties":{"a":{"enum":[1]}}}`, `{"a":"SECRET"}`, `at #/properties/a/enum`},
	{`{"pattern":"^a"}`, `"SECRET"`, `at #/pattern`},
	{`{"pattern":"^(?!b)"}`, `"a"`, ``},
	{`{"items":{"format":"date-time"}}`, `["2026-01-01T00:00:00"]`, ``},
	{`{"items":{"$ref":"#"}}`, nested(90), ``},
	{`{"items":{"properties":{"a":{"type":"integer"}}}}`, "[" + strings.Repeat(`{"a":1},`, 20_000) + "{}]", ``},
	{`{}`, `{"SECRET`, `cut short`},
	{`{}`, `1 SECRET`, `goes on`},
	{`{}`, "\"SECRET\xff\"", `not UTF-8`},

	{`{}`, nested(5000), `nested more than`},
	{`{"minimum":0}`, `1e999999`, `more than 1000 digits`},
	{`{"minimum":1e999999}`, `1`, `more than 1000 digits`},
	{`{"$ref":"#"}`, `1`, `too many steps`},
	{doubling(60), `"SECRET"`, `too many steps`},
	{`{"type":"array","anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`, nested(60), `too many steps`},
	{`{"$schema":"https://json-schema.org/draft/2020-12/schema","$dynamicAnchor":"a","items":{"$dynamicRef":"#a"}}`, `[1]`, `cannot be bounded`},
	{`{"anyOf":[` + strings.Repeat(`{},`, maxParts) + `{}]}`, `1`, `more than 10000 parts`},
}

func TestCheckIsBoundedAndQuotesNoPayload(t *testing.T) {
	for _, tc := range cases {
		err := checked(tc.schema, tc.data)
		if got := fmt.Sprint(err); (err == nil) != (tc.fault == "") || !strings.Contains(got, tc.fault) || strings.Contains(got, "SECRET") {
			t.Errorf("%.100s: got %.300s, want %q", tc.schema, got, tc.fault)
		}
	}
}

func TestPatternsAreBoundedTogether(t *testing.T) {
	var all []string
	for i := range 300 {
		all = append(all, fmt.Sprintf(`{"pattern":"%d[ab]{1000}"}`, i))
	}
	s, err := Parse(`{"anyOf":[`+strings.Join(all, ",")+`]}`, nil)
	if err != nil || s.Weight() < maxPatternSize || s.Weight() > maxPatternSize+2000 {
		t.Errorf("got %d, %v", s.Weight(), err)
	}
}

func TestARefIsNeverFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		t.Error("the server was asked")
		_, _ = w.Write([]byte(`{}`))
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "other.json")
	if err := os.WriteFile(file, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, place := range []string{server.URL + "/other.json", "file://" + file, file} {
		for _, keyword := range []string{"$ref", "$schema"} {
			if err := checked(fmt.Sprintf(`{%q:%q}`, keyword, place), `1`); !strings.Contains(fmt.Sprint(err), "cannot be used") {
				t.Errorf("%s %s gave %v", keyword, place, err)
			}
		}
	}
}

func FuzzCheck(f *testing.F) {
	for _, tc := range cases {
		if len(tc.schema)+len(tc.data) < 500 {
			f.Add(tc.schema, tc.data)
		}
	}
	f.Fuzz(func(_ *testing.T, schema, data string) { _ = checked(schema, data) })
}
