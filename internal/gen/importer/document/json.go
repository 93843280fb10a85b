package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/token"
	"regexp"
	"strconv"
)

// stringOrComment finds the comments that Avro's Java parser and many editors allow, and the strings that may look like them.
var stringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*(?s:.*?)\*/`)

// blankComments keeps every other byte in its place.
func blankComments(text []byte) []byte {
	return stringOrComment.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		blank := bytes.Clone(match)
		for i, c := range blank {
			if c != '\n' {
				blank[i] = ' '
			}
		}
		return blank
	})
}

type jsonParser struct {
	text    []byte
	lines   *token.File
	decoder *json.Decoder
	values  int
}

func parseJSON(path string, text []byte) (*Node, *Error) {
	p := &jsonParser{text: blankComments(text), lines: token.NewFileSet().AddFile(path, -1, len(text))}
	p.lines.SetLinesForContent(text)
	// Only this gives the offset of an error in the whole text.
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(p.text, new(json.RawMessage))); ok {
		return nil, &Error{p.at(max(int(e.Offset)-1, 0)), "this is not JSON: " + e.Error()}
	}
	p.decoder = json.NewDecoder(bytes.NewReader(p.text))
	p.decoder.UseNumber()
	return p.value(0)
}

func (p *jsonParser) at(offset int) token.Position { return p.lines.Position(p.lines.Pos(offset)) }

func (p *jsonParser) next() (json.Token, token.Position) {
	rest := bytes.TrimLeft(p.text[p.decoder.InputOffset():], " \t\r\n,:")
	t, _ := p.decoder.Token() // the syntax was checked
	return t, p.at(len(p.text) - len(rest))
}

func (p *jsonParser) value(depth int) (*Node, *Error) {
	t, pos := p.next()
	n := &Node{Pos: pos}
	if p.values++; depth > maxDepth || p.values > maxValues {
		return nil, tooLarge(pos)
	}
	switch t := t.(type) {
	case bool:
		n.Kind, n.Text = Bool, strconv.FormatBool(t)
	case json.Number:
		n.Kind, n.Text = Number, string(t)
	case string:
		n.Kind, n.Text = String, t
	case json.Delim:
		if n.Kind = List; t == '{' {
			n.Kind = Map
		}
		for p.decoder.More() {
			if err := p.item(n, depth); err != nil {
				return nil, err
			}
		}
		p.next()
	}
	return n, nil
}

func (p *jsonParser) item(n *Node, depth int) *Error {
	var key string
	if n.Kind == Map {
		t, pos := p.next()
		if key = fmt.Sprint(t); n.Get(key) != nil {
			return repeated(pos, key)
		}
	}
	item, err := p.value(depth + 1)
	if err != nil {
		return err
	}
	if item.Parent, item.Key = n, key; n.Kind == Map {
		n.add(key, item)
	} else {
		n.Items = append(n.Items, item)
	}
	return nil
}
