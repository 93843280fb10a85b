// Package directive reads //outbox: comments, as people type them.
package directive

import (
	"go/token"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/postroom/postroom/internal/gen/diag"
)

// The verbs that follow "outbox:".
const (
	Event     = "event"
	Upgrade   = "upgrade"
	Schema    = "schema"
	API       = "api"
	RoundTrip = "roundtrip"
	Format    = "format"
)

var verbs = []string{Event, Upgrade, Schema, API, RoundTrip, Format}

var optionsOf = map[string][]string{
	Event: {"topic", "key", "id", "version", "content-type", "schema", "key-schema", "record"},
	API:   {"title", "version", "namespace"},
}

// Consumed is the bare word that marks another team's event.
const Consumed = "consumed"

// consumedOptions are known beside optionsOf[Event]. Package model refuses them without [Consumed].
var consumedOptions = []string{"type-header", "type-field", "unhandled"}

// A Directive is one comment line that speaks to the generator.
type Directive struct {
	Verb string
	Pos  token.Position
	// Arg is an event's name, a schema's JSON, or a format.
	Arg     Value
	Options map[string]Value
	// Consumed is set if an event has that word.
	Consumed bool
	// Faulty is set if a problem was reported, so that parts may be missing.
	Faulty bool
}

// A Value is text from a directive, unquoted.
type Value struct {
	Text string
	Pos  token.Position
}

// head is loose on purpose: it also matches misspelt directives and prose, which classify tells apart.
var head = regexp.MustCompile(`^[\s\pZ/*@+#!]*(?:go:)?(\pL+)([\s\pZ]*[:.\-_：]+[\s\pZ]*|[\s\pZ]+)(\pL[\pL\d_-]*)`)

// classify returns the verb that line has or was meant to have, where its head starts and ends,
// and whether it was spelt right. The verb is empty for prose and for other tools' directives.
func classify(line string) (verb string, start, end int, exact, ok bool) {
	if trimmed := strings.TrimLeftFunc(line, unicode.IsSpace); trimmed != line && strings.HasPrefix(trimmed, "//") {
		return "", 0, 0, false, false // commented out, or quoted as an example
	}
	m := head.FindStringSubmatchIndex(line)
	if m == nil {
		return "", 0, 0, false, false
	}
	space, joint, word := strings.ToLower(line[m[2]:m[3]]), line[m[4]:m[5]], strings.ToLower(line[m[6]:m[7]])
	if diag.Nearest(space, []string{"outbox", "outboxgen", "postroom"}) == "" {
		return "", 0, 0, false, false
	}
	start, end = m[2], m[7]
	rest := strings.TrimFunc(line[end:], unicode.IsSpace)
	verb = diag.Nearest(word, verbs)
	colon := strings.TrimFunc(joint, unicode.IsSpace) == ":"
	hasOptions := namesOption.MatchString(line[end:])
	// "outbox: event rows are ..." is a sentence, and "outbox:event" is not.
	meant := joint == ":" && space == "outbox" ||
		verb != "" && (joint == ":" || hasOptions || verb == Schema && strings.HasPrefix(rest, "{") ||
			(verb == Upgrade || verb == RoundTrip) && rest == "" || colon && !strings.ContainsFunc(rest, unicode.IsSpace)) ||
		colon && space == "outbox" && hasOptions
	return verb, start, end, space == "outbox" && colon && word == verb, meant
}

var (
	namesOption  = regexp.MustCompile(`(?i)[\s\pZ](topic|key|id|version|title)[\s\pZ]*=`)
	startsOption = regexp.MustCompile(`(?i)^[\s\pZ]*(topic|key|id|version|content-type|schema|key-schema|record)=`)
)

// Is reports whether a line of a comment, without its "//", is a directive or an attempt at one.
func Is(line string) bool {
	_, _, _, _, ok := classify(line)
	return ok
}

// IsStrayOption reports whether line looks like an event directive's continuation.
func IsStrayOption(line string) bool { return startsOption.MatchString(line) }

// Parse reads a line of a comment, without its "//", that starts at pos. It returns nil for other
// text, and for a directive so faulty that its verb is unknown.
func Parse(line string, pos token.Position, problems *diag.List) *Directive {
	verb, start, end, exact, ok := classify(line)
	if !ok {
		return nil
	}
	s := &scanner{line: line, offset: end, start: pos, problems: problems}
	d := &Directive{Verb: verb, Pos: s.at(start), Options: map[string]Value{}}
	before := problems.Errors()
	switch {
	case verb == "":
		problems.Errorf(d.Pos, "unknown directive %q; use one of outbox:%s", line[start:end], strings.Join(verbs, ", outbox:"))
		return nil
	case !exact:
		problems.Errorf(d.Pos, "unknown directive %q; did you mean outbox:%s?", line[start:end], verb)
	}
	if verb == Schema || verb == Format {
		s.skipSpace()
		d.Arg = Value{strings.TrimRightFunc(line[s.offset:], unicode.IsSpace), s.at(s.offset)}
		if verb == Format {
			d.Arg.Text, _, _ = strings.Cut(d.Arg.Text, "//")
		}
	} else {
		d.readArguments(s)
	}
	d.Faulty = problems.Errors() > before
	return d
}

func (d *Directive) readArguments(s *scanner) {
	known := optionsOf[d.Verb]
	for first := true; s.more(); first = false {
		word := s.word()
		if !s.equals() {
			if first && d.Verb == Event {
				d.Arg = word
			} else if d.Verb == Event && strings.EqualFold(word.Text, Consumed) {
				d.Consumed = true
			} else {
				s.problems.Errorf(word.Pos, "unexpected %q; %s", word.Text, usage(d.Verb, word.Text))
			}
			continue
		}
		name, value := strings.ToLower(word.Text), s.value()
		_, repeated := d.Options[name]
		switch {
		case len(known) == 0:
			s.problems.Errorf(word.Pos, "unexpected %q; %s", word.Text, usage(d.Verb, ""))
		case name == "name" || name == "type":
			s.problems.Errorf(word.Pos, "unknown option %q; an event's name comes first, as in //outbox:event order.placed topic=orders", word.Text)
		case d.Verb == Event && name == Consumed:
			s.problems.Errorf(word.Pos, "%s takes no value; write the word alone, or leave it out", Consumed)
		case !slices.Contains(known, name) && (d.Verb != Event || !slices.Contains(consumedOptions, name)):
			s.problems.Errorf(word.Pos, "unknown option %q%s", word.Text, diag.Hint(name, known))
		case repeated:
			s.problems.Errorf(word.Pos, "option %s is given twice; keep one", name)
		case value.Text == "":
			s.problems.Errorf(word.Pos, "option %s has no value; give it one or remove it", name)
		default:
			d.Options[name] = value
		}
	}
}

func usage(verb, word string) string {
	if verb == Upgrade {
		return "outbox:upgrade takes nothing, as the function's signature gives the versions"
	}
	if verb == RoundTrip {
		return "outbox:roundtrip takes nothing; put a remark after //"
	}
	if verb == Event && diag.Nearest(word, []string{Consumed}) != "" {
		return "did you mean " + Consumed + "?"
	}
	name, _, _ := strings.Cut(word, ":")
	if near := diag.Nearest(name, optionsOf[verb]); near != "" {
		return "did you mean " + near + "=...?"
	}
	return "write options as name=value, join fields with commas, and quote a value that has spaces"
}
