// Package registered has events with schemas for a registry.
package registered

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postroom/postroom/internal/gen/golden/money"
	"github.com/postroom/postroom/internal/gen/golden/shapes"
)

//go:generate go tool outboxgen

// snippet: declare

// PaymentSettled records that the money has arrived.
//
//outbox:event payment.settled topic=payments key=ID id=ID schema=avro key-schema=avro
type PaymentSettled struct {
	ID uuid.UUID `json:"id"`
	// Amount includes fees.
	Amount json.Number `json:"amount" outbox:"decimal(12,2)"`
	Method Method      `json:"method"`
	At     time.Time   `json:"at"`
	Note   string      `json:"note,omitzero"`
}

// A Method is a way to pay.
type Method string

// These make Method an enum.
const (
	Card     Method = "card"
	Transfer Method = "transfer"
)

// snippet: end

//outbox:event payment.refunded topic=refunds key=ID,Attempt schema=json key-schema=json
type PaymentRefunded struct {
	ID      uuid.UUID    `json:"id"`
	Attempt int32        `json:"attempt"`
	Amount  money.Amount `json:"amount"`
}

// Kinds has each kind of value, always written and left out.
//
//outbox:event kinds topic=kinds.all-of-them key=String,Int8 schema=avro key-schema=avro
type Kinds struct {
	Bool    bool
	Int8    int8
	Uint16  uint16
	Uint32  uint32
	Int     int
	Uint64  uint64
	Float32 float32
	Float64 float64
	String  string
	Bytes   []byte
	Quoted  uint64 `json:",string"`
	Wide    uint64 `json:",string" outbox:"decimal(20,0)"`

	Time    time.Time
	Millis  *time.Time `outbox:"timestamp-millis"`
	Day     Day
	Prices  []Price
	UUID    uuid.NullUUID
	Address netip.Addr
	Rate    Rate

	Method   Method
	Methods  map[string]*Method
	Outcome  Outcome
	Stage    Stage
	Currency Currency
	Priority Priority
	Rights   Rights

	Null struct {
		Text pgtype.Text
		Int  pgtype.Int4
		Date pgtype.Date
		UUID pgtype.UUID
	}

	List    []*string
	ListPtr *[]int32
	Array   [2]bool
	ByInt   map[int16]money.Amount
	Own     Amount
	Page    shapes.Page[money.Amount]

	Omitted
	*Behind
}

// Omitted has the fields that may be left out.
type Omitted struct {
	OmittedBool    bool           `json:",omitempty"`
	OmittedInt     int64          `json:",omitzero"`
	OmittedFloat   float64        `json:",omitempty"`
	OmittedString  string         `json:",omitempty"`
	OmittedBytes   []byte         `json:",omitempty"`
	OmittedList    []string       `json:",omitempty"`
	OmittedMap     map[string]int `json:",omitzero"`
	OmittedPointer *int64         `json:",omitempty"`
	OmittedQuoted  int64          `json:",omitempty,string"`
	OmittedTime    time.Time      `json:",omitzero"`
	OmittedUUID    uuid.UUID      `json:",omitzero"`
	OmittedEnum    Method         `json:",omitempty"`
	OmittedPrice   Price          `json:",omitempty"`
	OmittedStruct  money.Amount   `json:",omitzero"`
	OmittedRate    Rate           `json:",omitzero"`
}

// Behind is embedded by pointer.
type Behind struct{ BehindInt int }

// Amount has the name of a type in another package.
type Amount struct{ Units int32 }

// snippet: format

// A Price is written as "19.90".
//
//outbox:format decimal(9,2)
type Price string

// snippet: end

// A Day is written as "2006-01-02".
//
//outbox:format date
type Day string

// A Rate is written as a list, and its unmarshaler takes no null.
//
//outbox:schema {"type": "array", "items": {"type": "integer", "format": "int32"}}
type Rate struct{ Per, Count int32 }

// MarshalJSON implements json.Marshaler.
func (r Rate) MarshalJSON() ([]byte, error) { return json.Marshal([]int32{r.Per, r.Count}) }

// UnmarshalJSON implements json.Unmarshaler.
func (r *Rate) UnmarshalJSON(text []byte) error {
	return json.Unmarshal(text, &[2]*int32{&r.Per, &r.Count})
}

type (
	// An Outcome has a value for old readers to take in place of a new one.
	//
	//outbox:format name=Result
	Outcome string
	// A Stage has a value that Avro cannot have as a symbol.
	Stage string
	// A Currency has other values than its constants.
	//
	//outbox:format open
	Currency string
	// A Priority counts up.
	Priority int8
	// Rights are flags.
	Rights uint8
)

// The values of those types.
const (
	Won        Outcome  = "WON"
	Lost       Outcome  = "LOST"
	Unknown    Outcome  = "UNKNOWN"
	InProgress Stage    = "in-progress"
	Done       Stage    = "done"
	Euro       Currency = "EUR"
	Dollar     Currency = "USD"
)

// The priorities.
const (
	Low Priority = iota
	High
	priorities
)

var _ [priorities]bool

// The rights.
const (
	Read Rights = 1 << iota
	Write
)

//outbox:event kinds.json topic=kinds-json schema=json
type KindsJSON Kinds

//outbox:event tree topic=trees schema=avro record=org.example.Tree
type Tree struct {
	Parent   *Tree
	Children []Tree
	Folder   shapes.Folder
}

//outbox:event tree.json topic=trees-json schema=json
type TreeJSON = shapes.Recursion

//outbox:event payer.joined topic=payers key=ID id=ID schema=avro
type PayerJoinedV1 struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

//outbox:event payer.joined topic=payers key=ID id=ID schema=avro version=2
type PayerJoined struct {
	ID    string   `json:"id"`
	Names []string `json:"names,omitempty"`
}

//outbox:upgrade
func listName(old PayerJoinedV1) PayerJoined { return PayerJoined{old.ID, []string{old.Name}} }

// snippet: given

//outbox:event invoice.sent topic=invoices key=Number schema=invoice.avsc
type InvoiceSent struct {
	Number int64  `json:"number"`
	Total  Price  `json:"total"`
	Due    *Day   `json:"due"`
	Lines  []Line `json:"lines"`
}

// snippet: end

// A Line is one item of an invoice.
type Line struct {
	Text string `json:"text"`
}

//outbox:event invoice.copied topic=invoices-json schema=invoice.json
type InvoiceCopied InvoiceSent
