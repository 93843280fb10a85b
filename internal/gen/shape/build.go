package shape

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/token"
	"go/types"
	"regexp"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/source"
)

// A Builder makes the shapes of one package's events.
type Builder struct {
	Defs Defs

	pkg      *source.Package
	problems *diag.List
	names    map[variant]string
	schemas  map[token.Pos]*declared
	formats  map[token.Pos]Format
	depth    int
	endless  bool
}

// A variant is a named type in one of the settings that change its shape.
type variant struct {
	typ             string
	mapValue, codec bool
	format          Format
}

type declared struct {
	schema json.RawMessage
	at     token.Position
	used   bool
}

// A place is where a type occurs.
type place struct {
	// blame is the nearest field or type that the package declares, and via the foreign field after it.
	blame types.Object
	via   string
	// mapValue is set where the value is not addressable.
	mapValue bool
	// codec is set if the payload is not JSON.
	codec bool
	// quoted is set if the ",string" option applies.
	quoted bool
	// format comes from the nearest field or else the outermost type that has one, and goes down to the first struct or single value.
	format Format
}

// enter returns the place of a field, for the package own.
func (at place) enter(field *types.Var, own *types.Package) place {
	if field.Pkg() == own {
		at.blame, at.via = field, ""
	} else {
		at.via += "." + field.Name()
	}
	return at
}

// NewBuilder returns a Builder that reports to problems the types that do not compile or have no end.
func NewBuilder(pkg *source.Package, problems *diag.List) *Builder {
	return &Builder{Defs: Defs{}, pkg: pkg, problems: problems, names: map[variant]string{}, schemas: map[token.Pos]*declared{}, formats: map[token.Pos]Format{}}
}

// Declare gives the schema of the type or field whose name is at pos. at is the directive's position.
func (b *Builder) Declare(pos token.Pos, schema json.RawMessage, at token.Position) {
	if b.schemas[pos] != nil {
		b.problems.Errorf(at, "a second outbox:schema; keep one")
	}
	b.schemas[pos] = &declared{schema: schema, at: at}
}

// DeclareFormat gives the format of the type whose name is at pos. at is the directive's position.
func (b *Builder) DeclareFormat(pos token.Pos, f Format, at token.Position) {
	if _, ok := b.formats[pos]; ok {
		b.problems.Errorf(at, "a second outbox:format; write all on one line")
	}
	b.formats[pos] = f
}

// ReportUnused reports the declared schemas that no event came to.
func (b *Builder) ReportUnused() {
	for _, d := range b.schemas {
		if !d.used {
			b.problems.Errorf(d.at, "outbox:schema has no effect, as no event's payload holds this as a value of its own; remove it")
		}
	}
}

// Of returns the shape of an event's type.
func (b *Builder) Of(event *types.TypeName, isJSON bool) *Shape {
	b.endless = false
	return b.shape(event.Type(), place{blame: event, codec: !isJSON})
}

func (b *Builder) refuse(at place, format string, args ...any) *Shape {
	b.problems.Errorf(b.pkg.Position(at.blame.Pos()), "%s%s %s", at.blame.Name(), at.via, fmt.Sprintf(format, args...))
	return &Shape{Kind: Any}
}

func (b *Builder) declared(pos token.Pos, at place) *Shape {
	d := b.schemas[pos]
	if d == nil {
		return nil
	}
	d.used = true
	return b.single(&Shape{Kind: Custom, Schema: d.schema, Writes: describedBy(d.schema)}, at)
}

// single applies the options of its place to a shape that is no pointer, list or map.
func (b *Builder) single(s *Shape, at place) *Shape {
	if s.Quoted = at.quoted && s.Kind != Custom && s.Kind != Text; s.Quoted {
		s.Enum = nil
	}
	if at.format != (Format{}) && !at.format.apply(s) {
		b.refuse(at, "cannot have that format; %s", at.format.suits())
	}
	return s
}

// typeName returns the name of t, with its type arguments and without packages.
func typeName(t types.Type) string {
	return types.TypeString(t, func(*types.Package) string { return "" })
}

// maxDepth stops types that never come back to a named struct, list or map, such as "type P *P".
const maxDepth = 500

func (b *Builder) shape(t types.Type, at place) *Shape {
	b.depth++
	defer func() { b.depth-- }()
	if b.endless {
		return &Shape{Kind: Any}
	}
	if b.endless = b.depth > maxDepth; b.endless {
		return b.refuse(at, "has a type that is nested without end")
	}
	for alias, ok := t.(*types.Alias); ok; alias, ok = t.(*types.Alias) {
		at.format = cmp.Or(at.format, b.formats[alias.Obj().Pos()])
		if s := b.declared(alias.Obj().Pos(), at); s != nil {
			return s
		}
		t = alias.Rhs()
	}
	if Invalid(t) {
		return b.refuse(at, "has a type that does not compile: %s", b.pkg.WhyInvalid(at.blame.Pos()))
	}
	named, isNamed := t.(*types.Named)
	if isNamed {
		at.format = cmp.Or(at.format, b.formats[named.Obj().Pos()])
		if s := b.declared(named.Obj().Pos(), at); s != nil {
			s.Go = typeName(t)
			return s
		}
	}
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		at.mapValue = false
		s := b.shape(u.Elem(), at)
		s.Nullable = s.Kind != Any
		s.Pointer = s.Nullable
		return s
	case *types.Interface:
		return b.single(&Shape{Kind: Any}, at)
	}
	if s := marshaled(t, !at.mapValue); s != nil {
		s.Go = typeName(t)
		return b.single(s, at)
	}
	if isNamed {
		s := b.named(named, at)
		s.ReadsItself = unmarshalerOf(t) != nil
		return s
	}
	return b.plain(t, at)
}

// marshaled returns the shape of a type that writes itself, and otherwise nil.
func marshaled(t types.Type, addressable bool) *Shape {
	if FullName(t) == "encoding/json.Number" {
		return &Shape{Kind: Number}
	}
	if m := Marshaler(t, addressable, "MarshalJSON"); m != nil {
		switch Owner(m) {
		case "time.Time":
			return &Shape{Kind: Time}
		case "math/big.Int":
			return &Shape{Kind: BigInt}
		case "encoding/json.RawMessage", "encoding/json/jsontext.Value":
			return &Shape{Kind: Any}
		case "github.com/google/uuid.NullUUID":
			return &Shape{Kind: UUID, Nullable: true, Pointer: true}
		}
		return &Shape{Kind: Custom, Name: types.TypeString(t, (*types.Package).Name), Writes: writtenBy(Owner(m))}
	}
	if m := Marshaler(t, addressable, "MarshalText"); m != nil {
		if IsUUID(m) {
			return &Shape{Kind: UUID}
		}
		return &Shape{Kind: Text, Writes: writtenBy(Owner(m))}
	}
	return nil
}

// named puts a type that may contain itself in Defs.
func (b *Builder) named(t *types.Named, at place) *Shape {
	ref := &Shape{Kind: Ref}
	switch u := t.Underlying().(type) {
	case *types.Struct, *types.Array:
	case *types.Map:
		ref.Nullable = true
	case *types.Slice:
		if isBytes(u) {
			return b.plain(u, at)
		}
		ref.Nullable = true
	case *types.Basic:
		if kind, ok := basicKind(u); ok {
			return b.single(&Shape{Kind: kind, Enum: b.enum(t, at.format), Go: typeName(t), Doc: b.pkg.Doc(t.Obj().Pos())}, at)
		}
		return b.plain(u, at)
	default:
		return b.plain(u, at)
	}
	v := variant{types.TypeString(t, nil), at.mapValue && needsAddress(t), at.codec, at.format}
	if b.names[v] == "" {
		def := &Shape{}
		b.names[v] = b.freeName(t)
		b.Defs[b.names[v]] = def
		own := t.Obj().Pkg() == b.pkg.Types
		if own && at.format == b.formats[t.Obj().Pos()] { // or else a fault is that of the field's tag
			at.blame, at.via = t.Obj(), ""
		}
		*def = *b.plain(t.Underlying(), at)
		def.Go = typeName(t)
		def.Nullable = false // each Ref says so, since omitempty may rule it out
		if own {
			def.Doc, def.Pos = b.pkg.Doc(t.Obj().Pos()), b.pkg.Position(t.Obj().Pos())
		}
	}
	ref.Name = b.names[v]
	return ref
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9._]+`)

// freeName returns a name that AsyncAPI allows for a component.
func (b *Builder) freeName(t types.Type) string {
	base := strings.Trim(notInName.ReplaceAllString(types.TypeString(t, qualifier(b.pkg.Types)), "-"), "-")
	if base == "" {
		base = "Type"
	}
	name := base
	for n := 2; b.Defs[name] != nil; n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

func isBytes(s *types.Slice) bool {
	b, ok := s.Elem().Underlying().(*types.Basic)
	return ok && b.Kind() == types.Uint8 && marshaled(s.Elem(), true) == nil
}

// plain returns the shape of a type without a name or methods.
func (b *Builder) plain(t types.Type, at place) *Shape {
	switch t := t.(type) {
	case *types.Basic:
		if kind, ok := basicKind(t); ok {
			return b.single(&Shape{Kind: kind}, at)
		}
	case *types.Slice:
		if isBytes(t) {
			return b.single(&Shape{Kind: Bytes, Nullable: true}, at)
		}
		at.mapValue = false
		return &Shape{Kind: List, Nullable: true, Elem: b.shape(t.Elem(), at)}
	case *types.Array:
		return &Shape{Kind: Array, Len: t.Len(), Elem: b.shape(t.Elem(), at)}
	case *types.Map:
		key, ok := keyKind(t.Key())
		if Invalid(t.Key()) {
			return b.shape(t.Key(), at)
		} else if !ok {
			break
		}
		at.mapValue = true
		return &Shape{Kind: Map, Nullable: true, Key: key, Elem: b.shape(t.Elem(), at)}
	case *types.Struct:
		s := &Shape{Kind: Object}
		for _, m := range members(t) {
			s.Fields = append(s.Fields, b.field(m, at))
			if at.codec {
				for _, m := range oneofMembers(m) {
					s.Fields = append(s.Fields, b.field(m, at))
				}
			}
		}
		return b.single(s, at)
	}
	return &Shape{Kind: Any} // a Checker refuses it, unless a codec writes it
}

func keyKind(t types.Type) (Kind, bool) {
	basic, ok := t.Underlying().(*types.Basic)
	switch {
	case ok && basic.Info()&types.IsString != 0:
		return String, true
	case Marshaler(t, false, "MarshalText") != nil:
		return Text, true
	case ok && basic.Info()&types.IsInteger != 0:
		return basicKind(basic)
	}
	return "", false
}
