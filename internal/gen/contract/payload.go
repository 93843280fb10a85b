package contract

import (
	"encoding/json"
	"fmt"
	"go/token"
	"reflect"
	"slices"

	"github.com/postroom/postroom/internal/gen/shape"
)

type pair struct{ old, now *shape.Shape }

// A comparison walks one event's old and new payloads together. Only what is on the wire counts,
// so Go types and fields may be renamed, reordered and moved.
type comparison struct {
	*guard
	oldTypes          shape.Defs
	isJSON            bool
	label, newVersion string
	seen              map[pair]bool // ends the walk of a type that contains itself
}

func (c *comparison) shapes(oldRef, nowRef *shape.Shape, path string, pos token.Position) {
	old, wasNullable := c.oldTypes.Resolve(oldRef)
	now, isNullable := c.pkg.Defs.Resolve(nowRef)
	if !sameForm(old, now, path == "") || wasNullable != isNullable {
		subject := "the payload"
		if path != "" {
			subject = fmt.Sprintf("%q", path)
		}
		c.add(pos, FieldRetyped, "restore its type, or "+c.newVersion, "%s of %s was %s and is %s",
			subject, c.label, name(old, wasNullable), name(now, isNullable))
	}
	if old.Kind != now.Kind || c.seen[pair{old, now}] {
		return
	}
	c.seen[pair{old, now}] = true
	switch now.Kind {
	case shape.List, shape.Array, shape.Map:
		c.shapes(old.Elem, now.Elem, path+"[]", pos)
	case shape.Object:
		pos = nearest(now.Pos, pos)
		c.fields(old.Fields, now, path, pos)
		c.collisions(old.Fields, now.Fields, path, pos)
		c.returns(old, now, path, pos)
	}
}

func nearest(pos, outer token.Position) token.Position {
	if pos.IsValid() {
		return pos
	}
	return outer
}

func sameForm(old, now *shape.Shape, isEvent bool) bool {
	switch {
	case old.Kind != now.Kind || old.Quoted != now.Quoted || old.Len != now.Len || old.Key != now.Key:
		return false
	case old.Kind != shape.Custom:
		return true
	case old.Schema != nil:
		return reflect.DeepEqual(constraints(old.Schema), constraints(now.Schema))
	}
	// Without a schema, the Go type's name is all that is known. An event's changes when it gets a successor.
	return old.Name == now.Name || now.Schema != nil || isEvent
}

// constraints returns a declared schema without its prose, or nil if there is no schema.
func constraints(schema json.RawMessage) map[string]any {
	var keywords map[string]any
	if json.Unmarshal(schema, &keywords) != nil {
		return nil
	}
	for _, prose := range []string{"title", "description", "examples", "$comment"} {
		delete(keywords, prose)
	}
	return keywords
}

func name(s *shape.Shape, nullable bool) string {
	text := string(s.Kind)
	switch {
	case s.Schema != nil:
		schema, _ := json.Marshal(constraints(s.Schema)) // it came from JSON
		text = string(schema)
	case s.Kind == shape.Custom:
		text = s.Name
	case s.Kind == shape.Array:
		text = fmt.Sprintf("array of %d", s.Len)
	case s.Kind == shape.Map:
		text = fmt.Sprintf("map with %s keys", s.Key)
	case s.Quoted:
		text = "quoted " + text
	}
	if nullable {
		return "nullable " + text
	}
	return text
}

func (c *comparison) fields(old []shape.Field, now *shape.Shape, path string, pos token.Position) {
	at := func(f shape.Field) string { return join(path, f) }
	renamed := func(o, f shape.Field) {
		c.add(nearest(f.Pos, pos), FieldRenamed, fmt.Sprintf("tag it json:%q, or %s", o.Name, c.newVersion), "%q of %s became %q", at(o), c.label, at(f))
	}
	added := slices.Clone(now.Fields)
	var lost []shape.Field
	for _, o := range old {
		i := slices.IndexFunc(added, func(f shape.Field) bool { return f.Name == o.Name })
		if i < 0 {
			lost = append(lost, o)
			c.retire(now, o)
			continue
		}
		if !c.isJSON && number(o) != number(added[i]) {
			c.retire(now, o)
		}
		if to, ok := exchanged(old, now.Fields, o); ok {
			renamed(o, to)
		}
		c.field(o, added[i], at(o), nearest(added[i].Pos, pos))
		added = slices.Delete(added, i, i+1)
	}
	for _, o := range lost {
		i := slices.IndexFunc(added, func(f shape.Field) bool { return f.Go == o.Go })
		if i < 0 {
			i = slices.IndexFunc(added, func(f shape.Field) bool { return c.reader([]shape.Field{f}, o) != nil })
		}
		if i < 0 && len(lost) == 1 && len(added) == 1 && o.Type.Kind == added[0].Type.Kind && o.Optional == added[0].Optional {
			i = 0
		}
		if i < 0 {
			c.add(pos, FieldRemoved, "restore it, or "+c.newVersion, "%s lost %q", c.label, at(o))
			continue
		}
		renamed(o, added[i])
		added = slices.Delete(added, i, i+1)
	}
	for _, f := range added {
		if !f.Optional {
			c.add(nearest(f.Pos, pos), FieldRequired, "tag it omitzero, or "+c.newVersion, "%s gained %q, which old messages lack", c.label, at(f))
		}
	}
}

func (c *comparison) field(old, now shape.Field, path string, pos token.Position) {
	switch {
	case old.Optional && !now.Optional:
		c.add(pos, FieldRequired, "tag it omitzero, or "+c.newVersion, "%q of %s became required, and old messages may lack it", path, c.label)
	case !old.Optional && now.Optional:
		c.add(pos, FieldOptional, "always write it, or "+c.newVersion, "%q of %s may now be left out, and consumers count on it", path, c.label)
	}
	if old.Optional != now.Optional {
		// Leaving out nil is what changed whether it can be null, so that is not a second break.
		same := *old.Type
		same.Nullable = now.Type.Nullable
		old.Type = &same
	}
	if old.Protobuf != now.Protobuf {
		c.add(pos, FieldRetyped, "restore its number and type, or "+c.newVersion, "%q of %s was Protobuf field %q and is %q", path, c.label, old.Protobuf, now.Protobuf)
	}
	c.shapes(old.Type, now.Type, path, pos)
}
