// Package document reads JSON and YAML files into one tree that knows its positions, and follows $ref between them.
// It reads only files, never a URL.
package document

import (
	"bytes"
	"encoding/json"
	"go/token"
	"iter"
)

// A Kind is one of JSON's.
type Kind int

// The kinds.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

// A Node is a value in a file. Its methods take nil for a value that is absent.
type Node struct {
	Kind Kind
	// Text is a scalar as JSON has it, without a string's quotes.
	Text string
	// Items are a list's elements, or a map's values in the order of Keys.
	Items []*Node
	Keys  []string
	Pos   token.Position
	// Parent and Key say where the node was written, which for a YAML alias is at its anchor.
	Parent *Node
	Key    string

	byKey map[string]*Node
}

// Get follows keys through maps.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		if n == nil {
			return nil
		}
		n = n.byKey[key]
	}
	return n
}

// Is reports whether n is there and of that kind.
func (n *Node) Is(kind Kind) bool { return n != nil && n.Kind == kind }

// IsTrue reports whether n is the boolean true.
func (n *Node) IsTrue() bool { return n.Is(Bool) && n.Text == "true" }

// IsFalse reports whether n is the boolean false.
func (n *Node) IsFalse() bool { return n.Is(Bool) && n.Text == "false" }

// Scalar returns the text of a string, a number or a boolean, and otherwise "".
func (n *Node) Scalar() string {
	if n == nil || n.Kind == Null {
		return ""
	}
	return n.Text
}

// Elements returns a list's items, and nil for anything else.
func (n *Node) Elements() []*Node {
	if !n.Is(List) {
		return nil
	}
	return n.Items
}

// Members yields a map's keys and values in the file's order.
func (n *Node) Members() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		for i := 0; n.Is(Map) && i < len(n.Keys); i++ {
			if !yield(n.Keys[i], n.Items[i]) {
				return
			}
		}
	}
}

// With returns a map that has n's members, if any, with key set to value.
func (n *Node) With(key string, value *Node) *Node {
	out := &Node{Kind: Map, Pos: n.Pos, Parent: n.Parent, Key: n.Key}
	for k, v := range n.Members() {
		if k == key {
			v = value
		}
		if v != nil {
			out.add(k, v)
		}
	}
	if n.Get(key) == nil && value != nil {
		out.add(key, value)
	}
	return out
}

// Without returns a copy of a map that lacks key.
func (n *Node) Without(key string) *Node { return n.With(key, nil) }

func (n *Node) add(key string, value *Node) {
	if n.byKey == nil {
		n.byKey = map[string]*Node{}
	}
	n.Keys, n.Items, n.byKey[key] = append(n.Keys, key), append(n.Items, value), value
}

func (n *Node) root() *Node {
	for n.Parent != nil {
		n = n.Parent
	}
	return n
}

// JSON returns n as compact JSON, with its keys in the file's order. It leaves out what is beyond the size of any file.
func (n *Node) JSON() []byte {
	var b bytes.Buffer
	n.write(&b)
	return b.Bytes()
}

func (n *Node) write(b *bytes.Buffer) {
	if b.Len() > maxBytes {
		return
	}
	switch n.Kind {
	case String:
		writeString(b, n.Text)
	case List, Map:
		brackets := "[]"
		if n.Kind == Map {
			brackets = "{}"
		}
		b.WriteByte(brackets[0])
		for i, item := range n.Items {
			if i > 0 {
				b.WriteByte(',')
			}
			if n.Kind == Map {
				writeString(b, n.Keys[i])
				b.WriteByte(':')
			}
			item.write(b)
		}
		b.WriteByte(brackets[1])
	case Null:
		b.WriteString("null")
	default:
		b.WriteString(n.Text)
	}
}

func writeString(b *bytes.Buffer, s string) {
	enc := json.NewEncoder(b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(s) // a string always encodes
	b.Truncate(b.Len() - len("\n"))
}
