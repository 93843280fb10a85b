package outbox

import (
	"encoding/json"
	"errors"
	"math/big"
	"strings"
	"testing"
	"time"
)

func TestJSON_BadPayloadsAreUndecodableAndStayOutOfTheError(t *testing.T) {
	type event struct {
		Small  int8
		Quoted int `json:",string"`
		At     time.Time
		Number json.Number
		Big    *big.Int
	}
	for payload, want := range map[string]string{
		``:                    "is empty",
		" null\n":             "JSON null",
		`{"Small": 1`:         "cut short",
		`{} 4111`:             "goes on after",
		`{4111}`:              "not JSON at byte 2",
		`[4111]`:              "a JSON array does not fit",
		`{"Small": 4111}`:     `field "Small" has a JSON number that does not fit int8`,
		`{"Quoted": "x4111"}`: `",string"`,
		`{"At": "4111"}`:      "RFC 3339",
		`{"Number": "x4111"}`: `field "Number" is not a valid json.Number`,
		`{"Big": 4111.5}`:     `field "Big" is not a valid big.Int`,
	} {
		err := JSON{}.Decode(t.Context(), Envelope{}, []byte(payload), &event{})
		if !errors.Is(err, ErrUndecodable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "4111") {
			t.Errorf("%q: got %v, want %q", payload, err, want)
		}
	}
}

func TestJSON_KeepsEveryDigitAndIgnoresUnknownFields(t *testing.T) {
	var event struct{ Any any }
	err := JSON{}.Decode(t.Context(), Envelope{}, []byte(`{"Any": [9223372036854775807, 0.10000000000000000001, null], "New": 1}`+"\n"), &event)
	got, _ := json.Marshal(event.Any)
	if err != nil || string(got) != `[9223372036854775807,0.10000000000000000001,null]` {
		t.Errorf("got %s, %v", got, err)
	}
}
