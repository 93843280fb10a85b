// Package shapes has events that use every rule of encoding/json.
package shapes

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/gen/golden/money"
)

//go:generate go tool outboxgen

//outbox:event tags topic=shapes
type Tags struct {
	Untagged   string
	Renamed    bool    `json:"a name/with~odd-characters"`
	Skipped    string  `json:"-"`
	Dash       int8    `json:"-,"` //nolint:staticcheck // this names the field "-"
	BadName    uint8   `json:"a→b"`
	Float      float32 `json:",omitempty"`
	unexported int

	EmptyPointer *int16       `json:"empty_pointer,omitempty"`
	EmptyTwice   **uint16     `json:"empty_twice,omitempty"`
	EmptySlice   []int32      `json:"empty_slice,omitempty"`
	EmptyStruct  money.Amount `json:"empty_struct,omitempty"`
	EmptyArray   [2]uint32    `json:"empty_array,omitempty"`
	EmptyTime    time.Time    `json:"empty_time,omitempty"`
	ZeroStruct   money.Amount `json:"zero_struct,omitzero"`
	ZeroTime     time.Time    `json:"zero_time,omitzero"`
	ZeroMap      Counts       `json:"zero_map,omitzero"`
	ZeroByMethod OddList      `json:"zero_by_method,omitzero"`

	QuotedInt     int64       `json:"quoted_int,string"`
	QuotedUint    *uint64     `json:"quoted_uint,string"`
	QuotedFloat   float64     `json:"quoted_float,string"`
	QuotedBool    bool        `json:"quoted_bool,string"`
	QuotedString  string      `json:"quoted_string,string"`
	QuotedNumber  json.Number `json:"quoted_number,string"`
	QuotedIgnored []int       `json:"quoted_ignored,string"` //nolint:staticcheck // encoding/json ignores the option
}

// Unexported keeps its field in use.
func (t Tags) Unexported() int { return t.unexported }

// Counts is a named map.
type Counts map[string]int

// An OddList is left out when it has one item, and so is written when it is nil.
type OddList []bool

// IsZero is what omitzero asks.
func (l OddList) IsZero() bool { return len(l) == 1 }

// Embedding loses some of its fields on purpose.
//
//outbox:roundtrip
//outbox:event embedding topic=shapes
type Embedding struct {
	Left
	*Right
	lower
	Counts
	money.Amount `json:"amount"`
	money.Account
	Shadow bool
}

type (
	// Left is embedded by value.
	Left struct {
		Shared
		Shadow  string
		Tie     string
		ByTag   string
		OnlyOne string
	}
	// Right is embedded by pointer.
	Right struct {
		Shared
		Tie    int
		Tagged int `json:"ByTag"`
		Behind int
	}
	// Shared is embedded twice at one depth, which hides its field.
	Shared struct{ Twice string }
	lower  struct{ Promoted string }
)

//outbox:event values topic=shapes
type Values struct {
	Time      time.Time
	TimePtr   *time.Time
	Wrapped   Stamp
	Duration  time.Duration
	Bytes     []byte
	Blob      Blob
	ByteArray [3]byte
	Levels    []Level
	UUID      uuid.UUID
	NullUUID  uuid.NullUUID
	IP        net.IP
	Big       *big.Int
	Number    json.Number
	Raw       json.RawMessage
	Any       any
	Rune      rune
	Uintptr   uintptr
	Nested    [][]*string
	Inline    struct{ A, B int }
	ByInt     map[int8]string
	ByUint    map[uint]*money.Amount
	ByText    map[Level][]float64
	Named     Counts
}

// A Stamp is written by the time that it embeds.
type Stamp struct{ time.Time }

// A Blob is named bytes.
type Blob []byte

// A Level is a byte that is written as text, so a slice of them is not base64.
type Level uint8

// MarshalText implements encoding.TextMarshaler.
func (l Level) MarshalText() ([]byte, error) { return []byte("L" + strconv.Itoa(int(l))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Level) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "L%d", (*uint8)(l))
	return err
}

//outbox:event marshalers topic=shapes
type Marshalers struct {
	Declared    Percent
	DeclaredPtr *Percent
	Undeclared  Opaque
	// OnField has its schema here.
	//
	//outbox:schema {"type": "array", "items": {"type": "integer"}}
	OnField Opaque
	// Direct is addressable, and the values of InMap are not.
	Direct  Holder
	InMap   map[string]Holder
	InSlice map[string][]Holder
}

// snippet: schema

// A Percent is written as a string such as "15%".
//
//outbox:schema {"type": "string", "pattern": "^[0-9]+%$"}
type Percent uint8

// snippet: end

// MarshalJSON implements json.Marshaler.
func (p Percent) MarshalJSON() ([]byte, error) { return json.Marshal(strconv.Itoa(int(p)) + "%") }

// UnmarshalJSON implements json.Unmarshaler.
func (p *Percent) UnmarshalJSON(text []byte) error {
	_, err := fmt.Sscanf(string(text), `"%d%%"`, (*uint8)(p))
	return err
}

// Opaque is written as a list.
type Opaque struct{ N int }

// MarshalJSON implements json.Marshaler.
func (o Opaque) MarshalJSON() ([]byte, error) { return json.Marshal([]int{o.N}) }

// UnmarshalJSON implements json.Unmarshaler.
func (o *Opaque) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &[1]*int{&o.N}) }

// A Holder holds a value whose marshaler takes a pointer.
type Holder struct{ Code Code }

// A Code is a string where it is addressable, and otherwise a number. It reads both.
//
//outbox:roundtrip
type Code int

// MarshalText implements encoding.TextMarshaler.
func (c *Code) MarshalText() ([]byte, error) { return []byte("C" + strconv.Itoa(int(*c))), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (c *Code) UnmarshalJSON(text []byte) error {
	_, err := fmt.Sscan(strings.Trim(string(text), `"C`), (*int)(c))
	return err
}

// A Page is generic, and contains itself.
type Page[T any] struct {
	Items []T
	Next  *Page[T] `json:",omitempty"`
}

// A Pair has two type parameters.
type Pair[K comparable, V any] struct {
	Key   K
	Index map[K]V
}

//outbox:event generic.alias topic=shapes
type GenericAlias = Page[money.Amount]

//outbox:event generic.defined topic=shapes key=Key
type GenericDefined Pair[int64, Page[Page[bool]]]

//outbox:event recursion topic=shapes
type Recursion struct {
	Parent *Recursion
	Forest Forest
	Folder Folder
}

type (
	// A Forest is a list of itself.
	Forest []Forest
	// A Folder contains itself by way of another type.
	Folder struct{ Entries map[string]Entry }
	// An Entry may be a Folder.
	Entry struct{ Folder *Folder }
)
