// Package avrofault finds the places of what the Avro library refuses in a schema, since its errors give none.
//
// It has the library parse only the first parts of the schema, and searches for the part that brings the error.
package avrofault

import (
	"encoding/json"
	"go/token"
	"math"
	"slices"
	"sort"

	"github.com/twmb/avro"

	"github.com/postroom/postroom/internal/gen/importer/document"
)

// maxFaults bounds the search, which parses the schema up to 20 times for each.
const maxFaults = 20

// A Fault is the library's error, and the value that causes it.
type Fault struct {
	Pos token.Position
	Err error
}

// Find returns nil for a valid schema. It stops after a fault that later parts could suffer from, such as a wrong name.
func Find(schema *document.Node, opts ...avro.SchemaOpt) (faults []Fault) {
	blamed := map[*document.Node]bool{}
	parse := func(parts int) (*cut, error) {
		c := &cut{limit: parts, without: blamed, last: schema}
		text, _ := json.Marshal(c.copy(schema)) // it was JSON
		_, err := avro.Parse(string(text), opts...)
		return c, err
	}
	for len(faults) < maxFaults {
		whole, fault := parse(math.MaxInt)
		if fault == nil {
			break
		}
		c, _ := parse(sort.Search(whole.parts, func(parts int) bool {
			_, err := parse(parts)
			return err != nil && err.Error() == fault.Error()
		}))
		faults = append(faults, Fault{c.last.Pos, fault})
		if !slices.Contains(optional, c.lastKey) {
			break
		}
		blamed[c.last] = true
	}
	return faults
}

var (
	// A type's attributes, each after those that it needs. Any other is always kept.
	attributes = slices.Concat([]string{"name", "namespace", "size"}, nesting, []string{"doc", "aliases", "order", "logicalType", "precision", "scale", "default"})
	nesting    = []string{"type", "symbols", "fields", "items", "values"}
	// The search goes on without a faulty one of these.
	optional = []string{"doc", "aliases", "order", "logicalType", "default"}
	// standIns take the place of required attributes that are cut off.
	standIns = map[string]any{
		"name": "_", "size": 1, "precision": 1, "type": "null", "symbols": []any{}, "fields": []any{}, "items": "null", "values": "null",
	}
)

// A cut copies a schema up to a number of parts, which are attributes, fields, branches and symbols.
type cut struct {
	limit, parts int
	without      map[*document.Node]bool
	// last is the last part that was copied, and lastKey its name if it is an attribute.
	last    *document.Node
	lastKey string
}

func (c *cut) takes(key string, part *document.Node) bool {
	if c.parts == c.limit || c.without[part] {
		return false
	}
	c.parts, c.last, c.lastKey = c.parts+1, part, key
	return true
}

func (c *cut) copy(n *document.Node) any {
	if n.Is(document.List) {
		items := []any{}
		for _, item := range n.Items {
			if c.takes("", item) {
				items = append(items, c.copy(item))
			}
		}
		return items
	}
	if !n.Is(document.Map) {
		return json.RawMessage(n.JSON())
	}
	members := map[string]any{}
	for key, value := range n.Members() {
		if !slices.Contains(attributes, key) {
			members[key] = json.RawMessage(value.JSON())
		}
	}
	for _, key := range attributes {
		switch value := n.Get(key); {
		case value == nil:
		case key == "type" && value.Is(document.String): // it says what the other attributes mean
			members[key] = value.Text
		case !c.takes(key, value):
			if standIn, required := standIns[key]; required {
				members[key] = standIn
			}
		case slices.Contains(nesting, key):
			members[key] = c.copy(value)
		default:
			members[key] = json.RawMessage(value.JSON())
		}
	}
	return members
}
