package contract

import (
	"encoding/json"
	"fmt"
	"go/token"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/shape"
)

// reader returns the field that a consumer with these fields reads the value of sent into, or nil.
// encoding/json takes the exact name, or else the first that differs only in case. Protobuf goes by number.
func (c *comparison) reader(fields []shape.Field, sent shape.Field) *shape.Field {
	i := slices.IndexFunc(fields, func(f shape.Field) bool { return f.Name == sent.Name })
	switch {
	case c.isJSON && i < 0:
		i = slices.IndexFunc(fields, func(f shape.Field) bool { return strings.EqualFold(f.Name, sent.Name) })
	case !c.isJSON && sent.Protobuf != "":
		i = slices.IndexFunc(fields, func(f shape.Field) bool { return number(f) == number(sent) })
	}
	if i < 0 {
		return nil
	}
	return &fields[i]
}

func number(f shape.Field) string {
	_, n, _ := strings.Cut(f.Protobuf, ",")
	return n
}

func join(path string, f shape.Field) string { return strings.TrimPrefix(path+"."+f.Name, ".") }

func hasName(fields []shape.Field, name string) bool {
	return slices.ContainsFunc(fields, func(f shape.Field) bool { return f.Name == name })
}

// collisions reports fields that one side writes and the other would read into a field of another name.
func (c *comparison) collisions(old, now []shape.Field, path string, pos token.Position) {
	why := "encoding/json ignores case"
	if !c.isJSON {
		why = "they have one number"
	}
	for _, f := range now {
		if r := c.reader(old, f); r != nil && !hasName(old, f.Name) && hasName(now, r.Name) {
			c.add(nearest(f.Pos, pos), FieldCollides, "choose another, or "+c.newVersion,
				"%s gained the name %q, which old consumers would read as %q, since %s", c.label, join(path, f), join(path, *r), why)
		}
	}
	for _, o := range old {
		if r := c.reader(now, o); r != nil && !hasName(now, o.Name) && hasName(old, r.Name) {
			c.add(nearest(r.Pos, pos), FieldCollides, "restore it, or "+c.newVersion,
				"%q in old messages of %s would be read as %q, since %s", join(path, o), c.label, join(path, *r), why)
		}
	}
}

// exchanged reports whether the name of o has gone to another Go field of old, while the Go field of o
// has taken another's name. The wire then looks as it did, and each value is read into the wrong field.
func exchanged(old, now []shape.Field, o shape.Field) (to shape.Field, ok bool) {
	var holder *shape.Field
	for _, f := range now {
		switch {
		case f.Name == o.Name:
			holder = &f
		case f.Go == o.Go && slices.ContainsFunc(old, func(p shape.Field) bool { return p.Name == f.Name && p.Go != f.Go }):
			to, ok = f, true
		}
	}
	return to, ok && holder != nil && holder.Go != o.Go && slices.ContainsFunc(old, func(p shape.Field) bool { return p.Go == holder.Go })
}

// returns reports removed fields that would be read into a field that does not fit them.
// It has now remember those that are still gone.
func (c *comparison) returns(old, now *shape.Shape, path string, pos token.Position) {
	for _, gone := range old.Removed {
		before, after := c.reader(old.Fields, gone.Field), c.reader(now.Fields, gone.Field)
		if after == nil || after.Name != gone.Name {
			remember(now, gone)
		}
		if after == nil || before != nil && before.Name == after.Name {
			continue
		}
		if c.fits(gone, *after) {
			continue
		}
		what := "name"
		if !c.isJSON && gone.Protobuf != "" {
			what = "number"
		}
		was, _ := gone.Types.Resolve(gone.Type)
		c.add(nearest(after.Pos, pos), FieldReused, fmt.Sprintf("choose another %s, or %s", what, c.newVersion),
			"%q of %s has the %s of the removed %q (%s), which old messages may hold in another form",
			join(path, *after), c.label, what, join(path, gone.Field), name(was, false))
	}
}

// fits reports whether now is the removed field again. It is optional, so whether either can be null is no matter.
func (c *comparison) fits(gone shape.Removed, now shape.Field) bool {
	if !c.isJSON && (gone.Name != now.Name || gone.Protobuf != now.Protobuf) {
		return false
	}
	trial := &comparison{guard: &guard{pkg: c.pkg}, oldTypes: gone.Types, isJSON: c.isJSON, seen: map[pair]bool{}}
	was := *gone.Type
	was.Nullable = now.Type.Nullable
	trial.shapes(&was, now.Type, now.Name, token.Position{})
	return len(trial.breaks) == 0
}

// retire has now remember a field that it has lost.
func (c *comparison) retire(now *shape.Shape, f shape.Field) {
	remember(now, shape.Removed{Field: f, Types: c.oldTypes.Reachable(f.Type)})
}

// remember keeps the list sorted and without repeats, since several events may share the object.
func remember(object *shape.Shape, gone shape.Removed) {
	text := func(r shape.Removed) string {
		b, _ := json.Marshal(r) // it came from JSON
		return string(b)
	}
	i, found := slices.BinarySearchFunc(object.Removed, text(gone), func(r shape.Removed, want string) int { return strings.Compare(text(r), want) })
	if !found {
		object.Removed = slices.Insert(slices.Clip(object.Removed), i, gone)
	}
}
