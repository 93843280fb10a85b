package model

import (
	"slices"

	"github.com/postroom/postroom/internal/gen/shape"
)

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
	for _, name := range []string{"type-header", "type-field"} {
		if v, ok := options[name]; ok && !e.Consumed {
			b.problems.Errorf(v.Pos, "%s is for another team's event; add the word consumed, or remove the option", name)
		}
	}
	if e.TypeHeader != "" && e.TypeField != "" {
		b.problems.Errorf(e.OptionPos("type-field"), "the type is in a header or in a field; keep one of type-header and type-field")
	}
}

func (b *builder) checkConsumed() {
	for _, e := range b.Events {
		if old := e.Previous; old != nil && old.Consumed != e.Consumed && !old.Faulty && !e.Faulty {
			b.problems.Errorf(e.Directive.Pos, "only one of %s v%d and v%d is consumed; give the word to all versions or to none", e.Name, old.Version, e.Version)
		}
	}
}
