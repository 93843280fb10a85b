package code

import (
	"go/token"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/model"
)

// A scope hands out names that the user's code does not declare. A method's name there is "Type.Method".
type scope struct {
	pkg      *model.Package
	problems *diag.List
	taken    map[string]token.Pos
	// referred holds the user's names that generated function bodies use, which parameters must not hide.
	referred map[string]bool
}

func newScope(pkg *model.Package, problems *diag.List) *scope {
	s := &scope{pkg: pkg, problems: problems, taken: pkg.Names(), referred: map[string]bool{}}
	for _, e := range pkg.Events {
		s.referred[e.Type.Name()] = true
		if e.Upgrade != nil {
			s.referred[e.Upgrade.Name] = true
		}
	}
	for _, name := range []string{"bool", "error", "nil"} {
		if pos, ok := s.taken[name]; ok {
			problems.Errorf(pkg.Position(pos), "this hides Go's own %s, which generated code needs; rename it", name)
		}
	}
	return s
}

// take reserves owner+want, or else the first free name made by adding "Gen" and a number.
func (s *scope) take(owner, want string, about token.Pos) string {
	name := want
	for n := 1; ; n++ {
		if _, taken := s.taken[owner+name]; !taken && (owner == "" || !vetMethods[name]) {
			break
		}
		if name = want + "Gen"; n > 1 {
			name += strconv.Itoa(n)
		}
	}
	if name != want && token.IsExported(name) {
		if clash := s.taken[owner+want]; clash.IsValid() {
			about = clash
		}
		s.problems.Notef(s.pkg.Position(about), "%s%s is taken, so the generated one is called %s", owner, want, name)
	}
	s.taken[owner+name] = about
	return name
}

// vetMethods are the names for which vet insists on a signature from the standard library.
var vetMethods = map[string]bool{
	"GobDecode": true, "GobEncode": true, "MarshalJSON": true, "MarshalXML": true, "ReadByte": true, "ReadRune": true,
	"UnmarshalJSON": true, "UnmarshalXML": true, "UnreadByte": true, "UnreadRune": true, "WriteByte": true,
}

// local names a parameter or a variable.
func (s *scope) local(name string) string {
	for s.referred[name] {
		name += "_"
	}
	return name
}

// exported returns a Go name that other packages can use.
func exported(name string) string {
	first, size := utf8.DecodeRuneInString(name)
	if upper := unicode.ToUpper(first); unicode.IsUpper(upper) {
		return string(upper) + name[size:]
	}
	return "X" + name
}

var spelledOut = strings.NewReplacer(".", ".Dot.", "-", ".Dash.", "_", ".Underscore.")

// camelNames turns names on the wire into Go names. If two would be the same both are spelt out, so
// that declaring the second breaks the uses of the first instead of changing their meaning.
func camelNames(wire []string) map[string]string {
	count := map[string]int{}
	for _, name := range wire {
		count[camel(name)]++
	}
	names := map[string]string{}
	for _, name := range wire {
		if names[name] = camel(name); count[camel(name)] > 1 || camel(name) == "" {
			names[name] = camel(spelledOut.Replace(name))
		}
	}
	return names
}

func camel(ascii string) string {
	var b strings.Builder
	for word := range strings.FieldsFuncSeq(ascii, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		b.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return b.String()
}

// names holds everything that the generated file declares.
type names struct {
	publisher, newPublisher, withCodec, box, codec      string
	recorder, newRecorder, messages, inner              string
	publisherOf, newPublisherOf, newRecorderOf, adapter string
	constants                                           map[string]string // by name on the wire
	topics                                              map[string]topicNames
	events                                              map[*model.Event]*eventNames
}

type topicNames struct{ constant, handler, handlerOf, register string }

type eventNames struct{ descriptor, one, batch, message, cancel, recorded, on, handle, handleBatch string }

// chooseNames goes from the most used names to the least, since the first to ask for a name gets it.
func chooseNames(s *scope) *names {
	for name, pos := range s.pkg.Imported() {
		if _, ok := s.taken[name]; !ok {
			s.taken[name] = pos
		}
	}
	first := s.pkg.Events[0].Type.Pos()
	n := &names{constants: map[string]string{}, topics: map[string]topicNames{}, events: map[*model.Event]*eventNames{}}
	publishes := len(s.pkg.Published().Events) > 0
	var publisher, recorder string
	if publishes {
		n.publisher, n.newPublisher = s.take("", "Publisher", first), s.take("", "NewPublisher", first)
		n.recorder, n.newRecorder = s.take("", "Recorder", first), s.take("", "NewRecordingPublisher", first)
		publisher, recorder = n.publisher+".", n.recorder+"."
		n.withCodec, n.box, n.codec = s.take(publisher, "WithCodec", first), s.take(publisher, "box", first), s.take(publisher, "codec", first)
		n.messages, n.inner = s.take(recorder, "Messages", first), s.take(recorder, "recorder", first)
	}

	var wire []string
	for _, e := range s.pkg.Events {
		base, pos := exported(e.Type.Name()), e.Type.Pos()
		n.events[e] = &eventNames{descriptor: s.take("", "outbox"+base, pos)}
		if !e.Consumed {
			n.events[e].one, n.events[e].recorded = s.take(publisher, base, pos), s.take(recorder, base, pos)
		}
		if e.Next == nil {
			n.events[e].handle = s.take("", "Handle"+base, pos)
			wire = append(wire, e.Name)
		}
	}
	constants, topics := camelNames(slices.Compact(wire)), camelNames(s.pkg.Topics())
	for _, e := range s.pkg.Events {
		base, pos, en := exported(e.Type.Name()), e.Type.Pos(), n.events[e]
		if !e.Consumed {
			en.batch, en.message = s.take(publisher, base+"Batch", pos), s.take(publisher, base+"Message", pos)
		}
		if e.Next == nil {
			en.handleBatch = s.take("", "Handle"+base+"Batch", pos)
			if n.constants[e.Name] == "" {
				n.constants[e.Name] = s.take("", "Event"+constants[e.Name], pos)
			}
		}
		if _, ok := n.topics[e.Topic]; !ok {
			topic := topics[e.Topic]
			n.topics[e.Topic] = topicNames{
				constant: s.take("", "Topic"+topic, pos),
				handler:  s.take("", exported(topic)+"Handler", pos),
				register: s.take("", "Register"+topic+"Handler", pos),
			}
		}
	}
	for _, e := range s.pkg.Events {
		base, pos, en := exported(e.Type.Name()), e.Type.Pos(), n.events[e]
		if e.ID != nil && !e.Consumed {
			en.cancel = s.take(publisher, "Cancel"+base, pos)
		}
		if e.Next == nil {
			en.on = s.take("", "On"+base, pos)
		}
		if t := n.topics[e.Topic]; t.handlerOf == "" {
			t.handlerOf = s.take("", t.handler+"Of", pos)
			n.topics[e.Topic] = t
		}
	}
	if !publishes {
		return n
	}
	n.publisherOf, n.newPublisherOf = s.take("", n.publisher+"Of", first), s.take("", n.newPublisher+"Of", first)
	n.newRecorderOf, n.adapter = s.take("", n.newRecorder+"Of", first), s.take(publisher, "adapter", first)
	return n
}
