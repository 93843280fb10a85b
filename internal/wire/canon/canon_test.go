package canon_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/postroom/postroom/internal/wire/canon"
)

// wantGroups requires one form within each group, and another for each.
func wantGroups[T any](t *testing.T, form func(T) ([]byte, bool), groups [][]T) {
	t.Helper()
	seen := map[string]int{}
	for n, group := range groups {
		first, _ := form(group[0])
		if other, ok := seen[string(first)]; ok {
			t.Errorf("%v has the form of %v", group[0], groups[other][0])
		}
		seen[string(first)] = n
		for _, v := range group {
			if got, ok := form(v); !ok || !bytes.Equal(got, first) {
				t.Errorf("%v gives %q, %t; want %q", v, got, ok, first)
			}
		}
	}
}

var jsonGroups = [][]string{
	{`{"a":1,"b":{"c":[true,null],"d":"é<"}}`, "\n{ \"b\": {\"d\": \"\\u00e9\\u003c\", \"c\": [true, null]}, \"a\": 1.0 } "},
	{`[1200]`, `[1.2e3]`, `[12E+2]`, `[1200.00]`}, {`[-1200]`}, {`[120]`}, {`[0.012]`, `[12e-3]`}, {`[0]`, `[0.0]`}, {`["1200"]`},
	{`[9007199254740993]`}, {`[9007199254740992]`}, {`[1,2]`}, {`[2,1]`}, {`[12]`}, {`[[1],2]`}, {`[[1,2]]`},
	{`{}`}, {`[]`}, {`{"a":null}`}, {`{"a":1,"a":2}`}, {`{"a":2,"a":1}`}, {`{"a":1,"A":2}`}, {`{"A":2,"a":1}`},
	{`["\ud800"]`}, {`["\ud801"]`}, {`["\\ud800"]`}, {`["a\"b"]`, `["a\u0022b"]`}, {`["a","b"]`},
}

func TestAppendJSON(t *testing.T) {
	wantGroups(t, func(s string) ([]byte, bool) { return canon.AppendJSON(nil, []byte(s)) }, jsonGroups)
	for _, s := range []string{``, `1`, `"a"`, `[1 2]`, `[1,]`, `[01]`, `[1e]`, `{"a":1,}`, `{} {}`, "{}\x00", `["a\`, strings.Repeat("[", 1e6)} {
		if _, ok := canon.AppendJSON(nil, []byte(s)); ok {
			t.Errorf("%.20q has a form", s)
		}
	}
}

func FuzzAppendJSON(f *testing.F) {
	for _, group := range jsonGroups {
		f.Add([]byte(group[len(group)-1]))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var spaced bytes.Buffer
		form, ok := canon.AppendJSON(nil, text)
		if json.Indent(&spaced, text, " ", "\t") == nil {
			if again, okAgain := canon.AppendJSON(nil, spaced.Bytes()); ok != okAgain || !bytes.Equal(form, again) {
				t.Errorf("white space turns %q into %q", form, again)
			}
		}
	})
}

type masked struct{ card string }

func (masked) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

func TestAppendValue(t *testing.T) {
	type (
		before struct {
			ID    string `json:"id"`
			Cents int
		}
		after struct {
			Note    string `json:"note,omitzero"`
			Cents   int64
			OrderID string `json:"id"`
		}
		event struct {
			Card  masked
			At    time.Time
			Count *int
			Big   *big.Int
			Any   any
			Map   map[string]masked
			Raw   json.RawMessage
		}
		link struct{ Next *link }
	)
	at, many := time.Unix(1e9, 5), map[string]masked{"a": {"1"}, "b": {"2"}, "c": {"3"}, "d": {"4"}}
	used := structpb.NewStringValue("a")
	proto.Size(used)
	wantGroups(t, func(v any) ([]byte, bool) { return canon.AppendValue(nil, v) }, [][]any{
		{&before{"1", 5}, &after{Cents: 5, OrderID: "1"}}, {&before{"1", 6}}, {&before{"\xff", 5}}, {&before{"\xfe", 5}},
		{&event{}}, {&event{Card: masked{"1"}}}, {&event{Card: masked{"2"}}}, {&event{Count: new(0)}},
		{&event{At: at}, &event{At: at.In(time.FixedZone("", 3600))}}, {&event{At: at.Add(1)}},
		{&event{Big: big.NewInt(1)}}, {&event{Big: big.NewInt(-1)}}, {&event{Any: "1"}}, {&event{Any: json.Number("1")}},
		{&event{Map: many}, &event{Map: many}, &event{Map: many}}, {&event{Map: map[string]masked{"a": {"2"}}}},
		{&event{Raw: []byte(`{"a":1}`)}, &event{Raw: []byte(`{"a": 1}`)}},
		{used, structpb.NewStringValue("a")}, {structpb.NewBoolValue(false)}, {structpb.NewNullValue()},
	})
	cycle := &link{}
	cycle.Next = cycle
	if _, ok := canon.AppendValue(nil, cycle); ok {
		t.Error("a cycle has a form")
	}
}

func TestFormsNeverChange(t *testing.T) {
	text, _ := canon.AppendJSON(nil, []byte(`{"b":[-1.50,true],"a":"x"}`))
	value, _ := canon.AppendValue(nil, &struct {
		B []int
		A string `json:"a"`
	}{[]int{1}, "x"})
	if got, want := fmt.Sprintf("%s %s", text, value), "{\"\x01a\"\x01x\"\x01b[#-15e\x01t]} {,\x01B[\x01i\x01,\x01a\"\x01x}"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
