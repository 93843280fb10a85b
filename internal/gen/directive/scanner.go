package directive

import (
	"go/token"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/gen/diag"
)

// A scanner splits a directive's arguments.
type scanner struct {
	line     string
	offset   int
	start    token.Position // of line[0]
	problems *diag.List
}

func (s *scanner) at(offset int) token.Position {
	pos := s.start
	pos.Column += offset
	pos.Offset += offset
	return pos
}

func (s *scanner) rest() string { return s.line[s.offset:] }

func (s *scanner) skipSpace() {
	s.offset = len(s.line) - len(strings.TrimLeftFunc(s.rest(), unicode.IsSpace))
}

// more reports whether anything is left before the end of the line or a remark.
func (s *scanner) more() bool {
	s.skipSpace()
	return s.rest() != "" && !strings.HasPrefix(s.rest(), "//")
}

// equals consumes the sign that makes the last word an option's name.
func (s *scanner) equals() bool {
	s.skipSpace()
	found := strings.HasPrefix(s.rest(), "=")
	if found {
		s.offset++
	}
	return found
}

// word reads an event's or an option's name.
func (s *scanner) word() Value {
	pos := s.at(s.offset)
	return Value{strings.TrimSuffix(s.piece("="), ","), pos}
}

var nextOption = regexp.MustCompile(`^[\pL_-]+[\s\pZ]*=`)

// value reads what follows "=". A list may have spaces around its commas, and options may have commas between them.
func (s *scanner) value() Value {
	v := Value{Pos: s.at(s.offset)}
	for after := s.offset; s.more() && (s.offset == after && v.Text == "" || !nextOption.MatchString(s.rest())); {
		if v.Text == "" {
			v.Pos = s.at(s.offset)
		}
		v.Text += s.piece(",")
		if s.skipSpace(); !strings.HasPrefix(s.rest(), ",") {
			break
		}
		v.Text += ","
		s.offset++
	}
	v.Text = strings.TrimSuffix(v.Text, ",")
	return v
}

var closers = map[rune]string{'"': `"`, '\'': `'`, '`': "`", '“': "”", '‘': "’"}

// piece reads a quoted string, or else up to a space or one of stops.
func (s *scanner) piece(stops string) string {
	rest := s.rest()
	quote, size := utf8.DecodeRuneInString(rest)
	if closer, ok := closers[quote]; ok {
		text, after, closed := strings.Cut(rest[size:], closer)
		if !closed {
			s.problems.Errorf(s.at(s.offset), "this quote is never closed; add %s", closer)
		}
		s.offset = len(s.line) - len(after)
		return text
	}
	end := strings.IndexFunc(rest, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(stops, r) })
	if end < 0 {
		end = len(rest)
	}
	s.offset += end
	return rest[:end]
}
