package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/token"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A yamlTree shares the node of an anchor among its aliases, and bounds the tree that they would expand to.
type yamlTree struct {
	path string
	// done has a nil entry for a node that is being converted.
	done map[*yaml.Node]*converted
}

type converted struct {
	*Node
	values, bytes, height int
}

func parseYAML(path string, text []byte) (*Node, *Error) {
	t := &yamlTree{path, map[*yaml.Node]*converted{}}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var root *Node
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if e, ok := errors.AsType[*yaml.LoadError](err); ok {
			return nil, &Error{t.at(e.Mark.Line, e.Mark.Column), "this is not YAML: " + strings.TrimSpace(e.Message+" "+e.ContextMsg)}
		}
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Error{t.at(1, 1), "the file is empty"}
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, &Error{t.at(1, 1), "this is not YAML: " + err.Error()}
		case len(doc.Content) == 0 || doc.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, &Error{t.at(doc.Line, doc.Column), "a second YAML document starts here; give each a file of its own"}
		default:
			c, err := t.convert(doc.Content[0], nil, "")
			if err != nil {
				return nil, err
			}
			root = c.Node
		}
	}
}

func (t *yamlTree) at(line, column int) token.Position {
	return token.Position{Filename: t.path, Line: line, Column: column}
}

func (t *yamlTree) convert(y *yaml.Node, parent *Node, key string) (*converted, *Error) {
	pos := t.at(y.Line, y.Column)
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	if c, seen := t.done[y]; seen && c == nil {
		return nil, &Error{pos, "this alias is inside its own anchor; use $ref for a schema that holds itself"}
	} else if seen {
		return c, nil
	}
	t.done[y] = nil
	c := &converted{Node: &Node{Pos: pos, Parent: parent, Key: key}, values: 1, bytes: len(y.Value)}
	var err *Error
	switch y.Kind {
	case yaml.MappingNode:
		c.Kind, err = Map, t.mapping(y, c)
	case yaml.SequenceNode:
		c.Kind = List
		for _, item := range y.Content {
			n, err := t.child(item, c, "")
			if err != nil {
				return nil, err
			}
			c.Items = append(c.Items, n)
		}
	default:
		c.Kind, c.Text = scalar(y)
	}
	t.done[y] = c
	return c, err
}

func (t *yamlTree) child(y *yaml.Node, parent *converted, key string) (*Node, *Error) {
	c, err := t.convert(y, parent.Node, key)
	if err != nil {
		return nil, err
	}
	parent.values, parent.bytes, parent.height = parent.values+c.values, parent.bytes+c.bytes+len(key), max(parent.height, c.height+1)
	if parent.values > maxValues || parent.bytes > maxBytes || parent.height > maxDepth {
		return nil, tooLarge(t.at(y.Line, y.Column))
	}
	return c.Node, nil
}

func (t *yamlTree) mapping(y *yaml.Node, c *converted) *Error {
	var merged []*Node
	for i := 0; i+1 < len(y.Content); i += 2 {
		key := y.Content[i]
		pos := t.at(key.Line, key.Column)
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		switch {
		case key.Kind != yaml.ScalarNode:
			return &Error{pos, "this key is not a string; quote it"}
		case c.Get(key.Value) != nil:
			return repeated(pos, key.Value)
		}
		value, err := t.child(y.Content[i+1], c, key.Value)
		switch {
		case err != nil:
			return err
		case key.Value == "<<" && key.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) == 0:
			merged = append(append(merged, value), value.Elements()...)
		default:
			c.add(key.Value, value)
		}
	}
	for _, from := range merged {
		for key, value := range from.Members() {
			if c.Get(key) == nil {
				c.add(key, value)
			}
		}
	}
	return nil
}

// scalar keeps to what JSON has, as AsyncAPI asks: a date, or a number such as 007, is a string.
func scalar(y *yaml.Node) (Kind, string) {
	switch tag := y.ShortTag(); {
	case tag == "!!null":
		return Null, ""
	case tag == "!!bool" && (strings.EqualFold(y.Value, "true") || strings.EqualFold(y.Value, "false")):
		return Bool, strings.ToLower(y.Value)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(y.Value)):
		return Number, y.Value
	}
	return String, y.Value
}
