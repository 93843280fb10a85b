package model

import (
	"regexp"
	"slices"

	"github.com/postroom/postroom/internal/gen/shape"
)

var consumedName = regexp.MustCompile(`^[!#-~]([ !#-~]*[!#-~])?$`)

// ValidConsumedName reports whether name can be that of another team's event: printable ASCII without a double quote.
func ValidConsumedName(name string) bool {
	return len(name) <= maxName && consumedName.MatchString(name)
}

// Scope is the topic of a consumed event, since other teams may use one name on several. The package's own have "".
func (e *Event) Scope() string {
	if e.Consumed {
		return e.Topic
	}
	return ""
}

// Published returns p without the events that it only consumes.
func (p *Package) Published() *Package {
	own := *p
	own.Events = slices.DeleteFunc(slices.Clone(p.Events), func(e *Event) bool { return e.Consumed })
	if len(own.Events) < len(p.Events) {
		var payloads []*shape.Shape
		for _, e := range own.Events {
			payloads = append(payloads, e.Payload)
		}
		own.Defs = p.Defs.Reachable(payloads...)
	}
	return &own
}

// SharesTopic reports whether another consumed event is on the topic of e. The package's own events always have a type.
func (p *Package) SharesTopic(e *Event) bool {
	return slices.ContainsFunc(p.Events, func(o *Event) bool { return o.Consumed && o.Topic == e.Topic && o.Name != e.Name })
}

func (b *builder) readConsumed(e *Event) {
	options := e.Directive.Options
	e.Consumed, e.TypeHeader, e.TypeField = e.Directive.Consumed, options["type-header"].Text, options["type-field"].Text
	for _, name := range []string{"type-header", "type-field", "unhandled"} {
		if v, ok := options[name]; ok && !e.Consumed {
			b.problems.Errorf(v.Pos, "%s is for another team's event; add the word consumed, or remove the option", name)
		}
	}
	if v, ok := options["unhandled"]; ok {
		if e.DeadLetterUnhandled = v.Text == "dead"; !e.DeadLetterUnhandled {
			b.problems.Errorf(v.Pos, "unhandled takes only the value dead; leave it out to ignore the topic's other types")
		}
	}
	if e.TypeHeader != "" && e.TypeField != "" {
		b.problems.Errorf(e.OptionPos("type-field"), "the type is in a header or in a field; keep one of type-header and type-field")
	}
}

// checkConsumed finds an event that is both the package's own and another team's.
func (b *builder) checkConsumed() {
	for _, e := range b.Events {
		own := func(o *Event) bool { return !o.Consumed && !o.Faulty && o.Name == e.Name && o.Topic == e.Topic }
		if e.Consumed && !e.Faulty && slices.ContainsFunc(b.Events, own) {
			b.problems.Errorf(e.Directive.Pos, "%s on topic %s is also declared as this package's own; give the word consumed to all its versions or to none", e.Name, e.Topic)
		}
	}
}
