package outbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/event/payload"
)

type colour int

func (*colour) UnmarshalText(text []byte) error { return fmt.Errorf("no colour is called %s", text) }

type optional struct{}

func (*optional) UnmarshalJSON(data []byte) error {
	return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[optional]()}
}

type imported struct {
	Day payload.Date `json:"day"`
}

func (i *imported) UnmarshalJSON(data []byte) error {
	return fmt.Errorf("reading %s: %w", data, payload.Unmarshal(data, i))
}

func TestJSON_ErrorsOfFieldTypesStayOutOfTheError(t *testing.T) {
	type line struct {
		Colour *colour `json:"colour,omitempty"`
	}
	type embedded struct{ Addr netip.Addr }
	type event struct {
		embedded
		ID       uuid.UUID `json:"id"`
		IP       net.IP
		Lines    []line
		ByName   map[string]line
		ByID     map[uuid.UUID]int
		Optional optional
		Imported imported
		Price    payload.Decimal
		Count    int `json:",string"`
		At       *time.Time
	}
	const secret = "4111"
	for data, want := range map[string]string{
		`{"id": "4111-4111-4111-4111-4111-4111-4111-4111-41111"}`: `field "id" is not a valid uuid.UUID`,
		`{"ip": "4111"}`:   `field "IP" is not a valid net.IP`,
		`{"Addr": "4111"}`: `field "Addr" is not a valid netip.Addr`,
		`{"Lines": [{"colour": null}, {"colour": "4111"}]}`:              `field "Lines[1].colour" is not a valid outbox.colour`,
		`{"ByName": {"4111": {"colour": "4111"}}}`:                       `field "ByName.*.colour"`,
		`{"ByID": {"4111-4111-4111-4111-4111-4111-4111-4111-41111": 1}}`: `field "ByID" has a key that is not a valid uuid.UUID`,
		`{"Optional": 4111}`:                                        `field "Optional" has a JSON value that does not fit`,
		`{"Imported": {"day": "4111"}}`:                             `field "day" is not a date`,
		`{"4111": [{}], "Count": "1", "Lines": null, "At": "4111"}`: `field "At" is not a time in RFC 3339 form`,
		`{"Price": "x4111"}`:                                        `field "Price" is not a valid payload.Decimal`,
	} {
		err := JSON{}.Decode(t.Context(), Envelope{}, []byte(data), &event{})
		if !errors.Is(err, ErrUndecodable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q", data, err, want)
		}
	}
	if err := (JSON{}).Decode(t.Context(), Envelope{}, []byte(`"4111"`), new(colour)); !strings.HasSuffix(fmt.Sprint(err), "the payload is not a valid outbox.colour") {
		t.Errorf("got %v", err)
	}
}
