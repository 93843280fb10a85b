package payload

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
)

type order struct {
	N      int32            `json:"n"`
	Lines  []int64          `json:"lines"`
	Tags   []string         `json:"tags" payload:"nullable"`
	Note   *string          `json:"note"`
	At     *time.Time       `json:"at,omitempty"`
	On     *Date            `json:"on,omitempty"`
	ID     *uuid.UUID       `json:"id,omitempty"`
	Price  *Decimal         `json:"price,omitempty"`
	Blob   []byte           `json:"blob,omitzero"`
	Any    any              `json:"any,omitzero"`
	Counts map[string]int64 `json:"counts,omitzero"`
}

func TestUnmarshal_ReadsNothingAsZeroAndQuotesNothing(t *testing.T) {
	const whole = `"n":1,"lines":[],"tags":null,"note":null`
	for members, want := range map[string]string{
		whole + `,"N":2,"at":null,"new":[]`:          `{` + whole + `}`,
		whole + `,"n":1.0e1`:                         `"n":10,`,
		whole + `,"any":[9007199254740993.10]`:       `"any":[9007199254740993.10]`,
		whole + `,"price":19.90`:                     `"price":"19.90"`,
		whole + `,"at":"2026-03-01t10:00:00z"`:       `"at":"2026-03-01T10:00:00Z"`,
		whole + `,"on":"2026-03-01","blob":"aGk"`:    `"on":"2026-03-01","blob":"aGk="`,
		`"N":1,"lines":[],"tags":null,"note":null`:   `field "n" is required, and missing`,
		`"n":1,"lines":[],"tags":null`:               `field "note" is required, and missing`,
		whole + `,"n":null`:                          `field "n" is null, and must be a number`,
		whole + `,"n":"secret"`:                      `field "n" is a string, and must be a number`,
		whole + `,"n":1.5`:                           `field "n" has a number that does not fit int32`,
		whole + `,"n":2147483648`:                    `field "n" has a number that does not fit int32`,
		whole + `,"n":1e999999999`:                   `field "n" has a number that does not fit int32`,
		whole + `,"lines":null`:                      `field "lines" is null, and must be an array`,
		whole + `,"lines":[1,null]`:                  `field "lines[1]" is null`,
		whole + `,"counts":{"secret":true}`:          `field "counts.*" is a boolean`,
		whole + `,"at":"2026-03-01T10:00:00 secret"`: `field "at" is not a time in RFC 3339 form`,
		whole + `,"on":"2026-02-30"`:                 `field "on" is not a date`,
		whole + `,"id":"secret"`:                     `field "id" is not a valid UUID`,
		whole + `,"price":"1,5"`:                     `field "price" is not a valid Decimal`,
		whole + `,"blob":"secret!"`:                  `field "blob" is not base64`,
	} {
		var o order
		err := Unmarshal([]byte("{"+members+"}"), &o)
		got, _ := json.Marshal(o)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) || strings.Contains(string(got), "secret") {
			t.Errorf("%s gives %s, want %s", members, got, want)
		}
	}
}

type (
	card struct {
		Kind  *string `json:"kind,omitempty"`
		Last4 *string `json:"last4,omitempty"`
	}
	bank struct {
		Kind *string `json:"kind,omitempty"`
		IBAN *string `json:"iban,omitempty"`
	}
	one struct {
		Card *card   `payload:"oneof" when:"kind=card&kind=debit"`
		Bank *bank   `payload:"oneof" when:"kind=bank"`
		Text *string `payload:"oneof"`
	}
	several struct {
		Card *card `payload:"anyof"`
		Bank *bank `payload:"anyof"`
	}
	nested struct {
		A []nested `payload:"anyof"`
		B []nested `payload:"anyof"`
	}
	chain struct {
		Next *chain `json:"next,omitempty"`
	}
)

func TestUnmarshal_SetsTheAlternativesThatFit(t *testing.T) {
	for text, want := range map[string][3]bool{
		`{"kind":"debit","iban":"1"}`: {true, false, false},
		`{"iban":"1"}`:                {false, true, false},
		`{}`:                          {true, true, false},
		`"cash"`:                      {false, false, true},
		`{"kind":"coin"}`:             {},
		`1`:                           {},
		`null`:                        {},
	} {
		var o one
		err := Unmarshal([]byte(text), &o)
		if got := [3]bool{o.Card != nil, o.Bank != nil, o.Text != nil}; got != want || (err != nil) != (want == [3]bool{}) {
			t.Errorf("%s sets %v with error %v, want %v", text, got, err, want)
		}
	}
	const both = `{"iban":"1","last4":"2"}`
	var s several
	err := Unmarshal([]byte(both), &s)
	if again, _ := Marshal(s); err != nil || string(again) != both {
		t.Errorf("got %s and %v", again, err)
	}
}

func TestUnmarshal_IsBounded(t *testing.T) {
	if err := Unmarshal([]byte(strings.Repeat("[", 60)+strings.Repeat("]", 60)), &nested{}); !errors.Is(err, errTooComplex) {
		t.Error(err)
	}
	if err := Unmarshal([]byte(strings.Repeat(`{"next":`, 5000)+"{}"+strings.Repeat("}", 5000)), &chain{}); !errors.Is(err, errTooComplex) {
		t.Error(err)
	}
}
