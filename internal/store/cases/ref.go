package cases

import (
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/state"
)

// A Ref names a case by its kind and its primary key, such as "parked:12" or "operation:charge@order:7".
type Ref struct {
	Kind   state.Kind
	values []string
}

// primaryKeys has the columns that identify and order each kind's cases.
var primaryKeys = map[state.Kind][]string{
	state.KindParked:    {"number"},
	state.KindHeld:      {"number"},
	state.KindOperation: {"name", "id"},
	state.KindConflict:  {"number"},
	state.KindFlood:     {"name", "topic", "partition"},
	state.KindIgnored:   {"number"},
	state.KindGap:       {"name", "topic", "partition", "record_offset"},
}

var integerBits = map[string]int{"number": 64, "partition": 32, "record_offset": 64}

// ParseRef reads what [Ref.String] wrote.
func ParseRef(s string) (_ Ref, ok bool) {
	prefix, rest, _ := strings.Cut(s, ":")
	kind := state.Kind(prefix)
	columns := primaryKeys[kind]
	if columns == nil {
		return Ref{}, false
	}
	// An operation's key may hold the separator, and so may a consumer's name.
	values := strings.SplitN(rest, "@", len(columns))
	if kind != state.KindOperation {
		values = strings.Split(rest, "@")
		if extra := len(values) - len(columns); extra > 0 {
			values = slices.Replace(values, 0, extra+1, strings.Join(values[:extra+1], "@"))
		}
	}
	if len(values) != len(columns) || slices.Contains(values, "") {
		return Ref{}, false
	}
	for i, column := range columns {
		if bits := integerBits[column]; bits > 0 {
			if n, err := strconv.ParseInt(values[i], 10, bits); err != nil || strconv.FormatInt(n, 10) != values[i] {
				return Ref{}, false
			}
		}
	}
	return Ref{kind, values}, true
}

func (r Ref) String() string { return string(r.Kind) + ":" + strings.Join(r.values, "@") }

// Scan implements sql.Scanner.
func (r *Ref) Scan(src any) error {
	var s sql.NullString
	if err := s.Scan(src); err != nil {
		return err
	}
	var ok bool
	if *r, ok = ParseRef(s.String); !ok {
		return fmt.Errorf("%q does not name a case", s.String)
	}
	return nil
}

// Number returns the row's id of a parked message, a held message, a conflict or ignored messages.
func (r Ref) Number() int64 { return r.integer("number") }

// Partition returns the partition of a flood or a gap.
func (r Ref) Partition() int { return int(r.integer("partition")) }

// Offset returns the offset of a gap.
func (r Ref) Offset() int64 { return r.integer("record_offset") }

// integer returns 0 if the kind has no such column.
func (r Ref) integer(column string) (n int64) {
	if i := slices.Index(primaryKeys[r.Kind], column); i >= 0 {
		n, _ = strconv.ParseInt(r.values[i], 10, 64) // ParseRef has checked it
	}
	return n
}

// RefNumbers returns the [Ref.Number] of each ref.
func RefNumbers(refs []Ref) []int64 {
	numbers := make([]int64, len(refs))
	for i, r := range refs {
		numbers[i] = r.Number()
	}
	return numbers
}
