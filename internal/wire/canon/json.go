// Package canon writes content in a form that is the same for equal content, however it was encoded.
// Hashes of these forms are stored, so the forms must not change. Where equality is in doubt, they differ.
package canon

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxJSONDepth bounds the work, since each level of objects is copied once.
const maxJSONDepth = 32

// AppendJSON appends the form of a JSON object or array. It leaves out white space, the order of members,
// and how strings and numbers are spelled. It reports false for anything else.
func AppendJSON(dst, text []byte) ([]byte, bool) {
	p := parser{rest: text, out: dst}
	if c := p.peek(); c != '{' && c != '[' || !p.value(0) {
		return dst, false
	}
	if p.peek(); len(p.rest) > 0 {
		return dst, false
	}
	return p.out, true
}

// A parser makes one pass and builds no tree, since every message goes through it.
type parser struct{ rest, out []byte }

// peek skips white space, and returns the next byte or 0.
func (p *parser) peek() byte {
	for ; len(p.rest) > 0; p.rest = p.rest[1:] {
		if c := p.rest[0]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *parser) take(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *parser) value(depth int) bool {
	switch c := p.peek(); {
	case depth > maxJSONDepth:
		return false
	case c == '{':
		return p.object(depth)
	case c == '[':
		return p.array(depth)
	case c == '"':
		return p.text()
	case c == '-', c >= '0' && c <= '9':
		return p.number()
	}
	for _, word := range [...]string{"true", "false", "null"} {
		if rest, ok := bytes.CutPrefix(p.rest, []byte(word)); ok {
			p.rest, p.out = rest, append(p.out, word[0])
			return true
		}
	}
	return false
}

func (p *parser) array(depth int) bool {
	p.rest, p.out = p.rest[1:], append(p.out, '[')
	for first := true; !p.take(']'); first = false {
		if !first && !p.take(',') || !p.value(depth+1) {
			return false
		}
	}
	p.out = append(p.out, ']')
	return true
}

func (p *parser) object(depth int) bool {
	type member struct{ name, value, end int } // places in p.out
	p.rest, p.out = p.rest[1:], append(p.out, '{')
	start, members := len(p.out), make([]member, 0, 16)
	for !p.take('}') {
		m := member{name: len(p.out)}
		if len(members) > 0 && !p.take(',') || p.peek() != '"' || !p.text() {
			return false
		}
		if m.value = len(p.out); !p.take(':') || !p.value(depth+1) {
			return false
		}
		m.end = len(p.out)
		members = append(members, m)
	}
	// Names that differ only in case keep their order, since a decoder may take the last of them.
	slices.SortStableFunc(members, func(a, b member) int { return compareFolded(p.out[a.name:a.value], p.out[b.name:b.value]) })
	end := len(p.out)
	for _, m := range members {
		p.out = append(p.out, p.out[m.name:m.end]...)
	}
	p.out = append(append(p.out[:start], p.out[end:]...), '}')
	return true
}

func compareFolded(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		if c := cmp.Compare(a[i]|0x20, b[i]|0x20); c != 0 {
			return c
		}
	}
	return cmp.Compare(len(a), len(b))
}

func (p *parser) text() bool {
	end := bytes.IndexByte(p.rest[1:], '"') + 1
	if end == 0 {
		return false
	}
	mark, text := byte('"'), p.rest[1:end]
	if bytes.IndexByte(text, '\\') >= 0 {
		for end = 1; end < len(p.rest) && p.rest[end] != '"'; end++ {
			if p.rest[end] == '\\' {
				end++
			}
		}
		var s string
		if end >= len(p.rest) || json.Unmarshal(p.rest[:end+1], &s) != nil {
			return false
		}
		if text = []byte(s); strings.ContainsRune(s, utf8.RuneError) { // it may stand for any faulty bytes
			mark, text = '\\', p.rest[1:end]
		}
	}
	p.rest, p.out = p.rest[end+1:], appendSized(append(p.out, mark), text)
	return true
}

// number writes the significant digits and a power of ten, so no precision is lost.
func (p *parser) number() bool {
	p.out = append(p.out, '#')
	if p.skip("-") {
		p.out = append(p.out, '-')
	}
	whole, fraction, power := p.digits(), []byte(nil), int64(0)
	if len(whole) == 0 || len(whole) > 1 && whole[0] == '0' {
		return false
	}
	if p.skip(".") {
		if fraction = p.digits(); len(fraction) == 0 {
			return false
		}
	}
	if p.skip("eE") {
		from := p.rest
		p.skip("+-")
		p.digits()
		var err error
		if power, err = strconv.ParseInt(string(from[:len(from)-len(p.rest)]), 10, 32); err != nil {
			return false
		}
	}
	start := len(p.out)
	p.out = append(append(p.out, whole...), fraction...)
	all := bytes.TrimLeft(p.out[start:], "0")
	significant := bytes.TrimRight(all, "0")
	if power += int64(len(all) - len(significant) - len(fraction)); len(significant) == 0 {
		power = 0
	}
	p.out = binary.AppendVarint(append(append(p.out[:start], significant...), 'e'), power)
	return true
}

func (p *parser) skip(oneOf string) bool {
	if len(p.rest) == 0 || strings.IndexByte(oneOf, p.rest[0]) < 0 {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *parser) digits() (digits []byte) {
	n := 0
	for n < len(p.rest) && p.rest[n] >= '0' && p.rest[n] <= '9' {
		n++
	}
	digits, p.rest = p.rest[:n], p.rest[n:]
	return digits
}

func appendSized[T string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}
