// Package misfit says where JSON does not fit a Go type, without quoting the JSON.
// The errors of encoding/json and of types such as uuid.UUID do quote it, and would carry it into logs.
package misfit

import (
	"fmt"
	"slices"
	"strings"
)

// An Error is a value that does not fit. It has nothing of the payload but the names of the type's own fields.
type Error struct {
	// Text follows the value's name, as in "is not base64".
	Text string
	path []string // from the value outwards
}

// InField adds the field in which the value is, and returns e.
func (e *Error) InField(name string) *Error { return e.in("." + name) }

// InItem is [Error.InField] for an array's item.
func (e *Error) InItem(index int) *Error { return e.in(fmt.Sprintf("[%d]", index)) }

// InEntry is [Error.InField] for a map's entry. It takes no key, since that is the payload's.
func (e *Error) InEntry() *Error { return e.in(".*") }

func (e *Error) in(step string) *Error {
	e.path = append(e.path, step)
	return e
}

func (e *Error) Error() string {
	if e.path == nil {
		return "the payload " + e.Text
	}
	path := slices.Clone(e.path)
	slices.Reverse(path)
	return fmt.Sprintf("field %q %s", strings.TrimPrefix(strings.Join(path, ""), "."), e.Text)
}
