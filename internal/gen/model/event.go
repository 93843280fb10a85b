package model

import (
	"go/types"
	"mime"
	"regexp"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/wire"
)

const (
	// maxName leaves room in a message id for a digest of the id's fields.
	maxName    = 180
	maxVersion = 999_999_999
)

// The rule for events' names. It keeps ':' out of names, so that two events never make the same id.
var validName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// IsJSON reports whether encoding/json writes the payload, or the form from which a registry's codec makes it.
func (e *Event) IsJSON() bool { return wire.IsJSON(e.ContentType) || e.Schema.Value != nil }

// event returns nil unless the type, the name and the version are known.
func (b *builder) event(site directive.Site) *Event {
	before := b.problems.Errors()
	e := &Event{Name: site.Arg.Text, Version: 1, ContentType: wire.JSON, Directive: site.Directive, Doc: b.Doc(site.Type.Name.Pos())}
	e.Type = b.eventType(site)
	switch {
	case e.Name == "":
		b.problems.Errorf(site.Pos, "the event has no name; write it first, as in //outbox:event order.placed topic=orders")
	case site.Consumed && ValidConsumedName(e.Name) && e.Name != wire.Untyped:
	case !validName.MatchString(e.Name) || len(e.Name) > maxName:
		b.problems.Errorf(site.Arg.Pos, "%q cannot be an event's name; use up to %d of a-z, A-Z, 0-9, '.', '_' and '-'", e.Name, maxName)
	case e.Name == wire.Untyped:
		b.problems.Errorf(site.Arg.Pos, "%s is the type of messages that have none; choose another name", e.Name)
	}
	if v, ok := site.Options["version"]; ok {
		var err error
		e.Version, err = strconv.Atoi(strings.TrimPrefix(strings.ToLower(v.Text), "v"))
		if err != nil || e.Version < 1 || e.Version > maxVersion {
			b.problems.Errorf(v.Pos, "version %q is not a whole number from 1 to %d", v.Text, maxVersion)
		}
	}
	known := b.problems.Errors() == before
	if _, ok := site.Options["version"]; site.Faulty && !ok {
		b.Partial = true // the faulty part may be the version
	}

	topic, ok := site.Options["topic"]
	e.Topic = topic.Text
	if !ok && !site.Faulty {
		b.problems.Errorf(site.Pos, "the event has no topic; add topic=NAME")
	} else if ok && wire.CheckTopic(e.Topic) != nil {
		b.problems.Errorf(topic.Pos, "%q cannot be a topic; Kafka allows up to %d of a-z, A-Z, 0-9, '.', '_' and '-'", e.Topic, wire.MaxTopic)
	}
	if v, ok := site.Options["content-type"]; ok {
		media, params, err := mime.ParseMediaType(v.Text)
		if err != nil || !strings.Contains(media, "/") || len(v.Text) > wire.MaxName {
			b.problems.Errorf(v.Pos, "%q is not a media type, such as application/protobuf", v.Text)
		}
		e.ContentType = mime.FormatMediaType(media, params)
	}
	b.readConsumed(e)
	if e.Type == nil {
		return nil
	}
	b.readSchema(e)
	e.Key, e.ID = b.parts(e, "key"), b.parts(e, "id")
	e.NoCopy = holdsLock(e.Type.Type())
	b.checkMethods(e)
	e.Faulty = site.Faulty || b.problems.Errors() > before
	if !known {
		return nil
	}
	return e
}

func (b *builder) eventType(site directive.Site) *types.TypeName {
	name := site.Type.Name
	pos := b.Position(name.Pos())
	obj, _ := b.Info.Defs[name].(*types.TypeName)
	switch {
	case obj == nil || b.Types.Scope().Lookup(name.Name) != obj:
		b.problems.Errorf(pos, "%s is blank or declared twice; give the event's type a name of its own", name.Name)
	case site.Type.TypeParams != nil:
		b.problems.Errorf(pos, "%s is generic, so it has no one payload; put the directive on an instance, as in `type Placed = %[1]s[Order]`", name.Name)
	case shape.Invalid(obj.Type()):
		b.problems.Errorf(pos, "%s does not compile: %s", name.Name, b.WhyInvalid(name.Pos()))
	case !isStruct(obj.Type()):
		b.problems.Errorf(pos, "%s is not a struct; an event is a struct, so that it can gain fields", name.Name)
	default:
		return obj
	}
	return nil
}

func isStruct(t types.Type) bool {
	_, ok := t.Underlying().(*types.Struct)
	return ok
}

// checkMethods finds methods that do not do what their author expects.
func (b *builder) checkMethods(e *Event) {
	t, pos := e.Type.Type(), b.Position(e.Type.Pos())
	obj, _, _ := types.LookupFieldOrMethod(t, true, nil, "Validate")
	if f, ok := obj.(*types.Func); ok {
		if sig := f.Signature(); sig.Params().Len() != 0 || sig.Results().Len() != 1 || !shape.IsError(sig.Results().At(0).Type()) {
			b.problems.Notef(pos, "%s.Validate will not be called; for that it must be Validate() error", e.Type.Name())
		}
	}
}

// holdsLock reports whether vet would object to a copy of t.
func holdsLock(t types.Type) bool {
	has := func(addressable bool, name string) bool {
		obj, _, _ := types.LookupFieldOrMethod(t, addressable, nil, name)
		_, ok := obj.(*types.Func)
		return ok
	}
	switch u := t.Underlying().(type) {
	case *types.Array:
		return holdsLock(u.Elem())
	case *types.Struct:
		if has(true, "Lock") && has(true, "Unlock") && !has(false, "Lock") {
			return true
		}
		for field := range u.Fields() {
			if holdsLock(field.Type()) {
				return true
			}
		}
	}
	return false
}
