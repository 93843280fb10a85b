package model

import (
	"go/types"
	"path/filepath"

	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/gen/shape"
)

// An Upgrade is the user's function or method that turns one version into the next.
type Upgrade struct {
	Name                         string
	IsMethod                     bool
	TakesPointer, ReturnsPointer bool
	ReturnsError                 bool
}

// linkVersions chains each event's versions and finds the step between each pair.
func (b *builder) linkVersions() {
	for i := 1; i < len(b.Events); i++ {
		old, e := b.Events[i-1], b.Events[i]
		switch {
		case old.Name != e.Name || old.Scope() != e.Scope():
		case old.Version == e.Version:
			at := old.Directive.Pos
			b.problems.Errorf(e.Directive.Pos, "%s v%d is already declared by %s at %s:%d; give this one another name or version",
				e.Name, e.Version, old.Type.Name(), filepath.Base(at.Filename), at.Line)
			e.Faulty, old.Faulty, b.Partial = true, true, true
		default:
			old.Next, e.Previous = e, old
			if old.Topic != e.Topic && old.Topic != "" && e.Topic != "" {
				b.problems.Errorf(e.OptionPos("topic"), "%s v%d is on topic %s but v%d is on %s; versions share a topic, so that they stay in order",
					e.Name, e.Version, e.Topic, old.Version, old.Topic)
			}
		}
	}
	for _, site := range b.Sites {
		if site.Verb == directive.Upgrade {
			b.upgrade(site)
		}
	}
	for _, e := range b.Events {
		if e.Previous != nil && e.Upgrade == nil {
			b.problems.Errorf(e.OptionPos("version"), "%s has no upgrade from v%d to v%d; write `func(old %s) (%s, error)` under //outbox:upgrade",
				e.Name, e.Previous.Version, e.Version, e.Previous.Type.Name(), e.Type.Name())
		}
	}
}

func (b *builder) upgrade(site directive.Site) {
	name := site.Func.Name.Name
	pos := b.Position(site.Func.Name.Pos())
	f, _ := b.Info.Defs[site.Func.Name].(*types.Func)
	if f == nil || name == "_" {
		b.problems.Errorf(pos, "%s is blank or declared twice; give the upgrade a name of its own", name)
		return
	}
	sig := f.Signature()
	var inputs []*types.Var
	if sig.Recv() != nil {
		inputs = append(inputs, sig.Recv())
	}
	for param := range sig.Params().Variables() {
		inputs = append(inputs, param)
	}
	results := sig.Results()
	returnsError := results.Len() == 2 && shape.IsError(results.At(1).Type())
	if len(inputs) != 1 || results.Len() != 1 && !returnsError || sig.TypeParams() != nil {
		b.problems.Errorf(pos, "%s cannot be an upgrade; it must take the old event alone, and return the new one with or without an error", name)
		return
	}
	from, to := inputs[0].Type(), results.At(0).Type()
	if shape.Invalid(from) || shape.Invalid(to) {
		b.problems.Errorf(pos, "%s does not compile: %s", name, b.WhyInvalid(site.Func.Pos()))
		return
	}
	matched := false
	for _, e := range b.Events {
		if e.Previous == nil || !types.Identical(shape.Deref(from), e.Previous.Type.Type()) || !types.Identical(shape.Deref(to), e.Type.Type()) {
			continue
		}
		if matched = true; e.Upgrade != nil {
			b.problems.Errorf(pos, "%s already upgrades %s to v%d; keep one", e.Upgrade.Name, e.Name, e.Version)
			return
		}
		e.Upgrade = &Upgrade{
			Name: name, IsMethod: sig.Recv() != nil, ReturnsError: returnsError,
			TakesPointer: shape.Deref(from) != from, ReturnsPointer: shape.Deref(to) != to,
		}
	}
	if !matched && !b.Partial {
		own := types.RelativeTo(b.Types)
		b.problems.Errorf(pos, "%s goes from %s to %s; an upgrade goes from one declared version of an event to the very next",
			name, types.TypeString(from, own), types.TypeString(to, own))
	}
}
