package shape

import (
	"go/token"
	"go/types"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/source"
)

// A Checker reports what encoding/json would not read back as it was written.
type Checker struct {
	pkg      *source.Package
	problems *diag.List
	vouched  map[token.Pos]bool
	seen     map[visit]bool
	depth    int
	endless  bool
	// reading is set while it judges an event that is never written.
	reading bool
}

// A visit is a named type in one of the settings that change the verdict on what it holds.
type visit struct {
	typ                        string
	mapValue, vouched, reading bool
	// blame is the field that holds another package's type, since each such field gets its own report.
	blame types.Object
}

// A use is a place, with what else decides which methods encoding/json calls there.
type use struct {
	place
	// pointer is the pointer type that leads straight to the value, if any.
	pointer types.Type
	// quoted is set if the ",string" option applies.
	quoted bool
	// vouched is set under an outbox:roundtrip, down to the next field that the package declares.
	vouched bool
}

// inner returns the use of an element or a field.
func (u use) inner() use { return use{place: u.place, vouched: u.vouched} }

// NewChecker returns a Checker that reports to problems.
func NewChecker(pkg *source.Package, problems *diag.List) *Checker {
	return &Checker{pkg: pkg, problems: problems, vouched: map[token.Pos]bool{}, seen: map[visit]bool{}}
}

// Vouch settles the doubts about the type or field whose name is at pos. What is certain to fail is still reported.
func (c *Checker) Vouch(pos token.Pos) { c.vouched[pos] = true }

// Check judges an event's type, which a codec gets by pointer.
func (c *Checker) Check(event *types.TypeName) {
	c.endless = false
	c.value(event.Type(), use{place: place{blame: event}, pointer: types.NewPointer(event.Type())})
}

// CheckReading is [Checker.Check] for an event that is only consumed, so that an unmarshaler needs no marshaler.
func (c *Checker) CheckReading(event *types.TypeName) {
	c.reading = true
	c.Check(event)
	c.reading = false
}

func (c *Checker) report(at use, f flaw) {
	if f.text == "" || f.doubt && at.vouched {
		return
	}
	if f.doubt {
		f.text += " (or, if consumers get all that they need, put //outbox:roundtrip on the field or type)"
	}
	c.problems.Errorf(c.pkg.Position(at.blame.Pos()), "%s%s %s", at.blame.Name(), at.via, f.text)
}

// reportType reports a flaw whose text follows the name of t.
func (c *Checker) reportType(t types.Type, at use, f flaw) {
	if _, isEvent := at.blame.(*types.TypeName); f.text != "" && (!isEvent || at.via != "" || !types.Identical(t, at.blame.Type())) {
		f.text = "holds " + c.name(t) + ", which " + f.text
	}
	c.report(at, f)
}

func (c *Checker) name(t types.Type) string { return types.TypeString(t, qualifier(c.pkg.Types)) }

func (c *Checker) isVouched(t types.Type) bool {
	for alias, ok := t.(*types.Alias); ok; alias, ok = t.(*types.Alias) {
		if c.vouched[alias.Obj().Pos()] {
			return true
		}
		t = alias.Rhs()
	}
	named, ok := t.(*types.Named)
	return ok && c.vouched[named.Obj().Pos()]
}

// value leaves types that are invalid or endless to the Builder.
func (c *Checker) value(t types.Type, at use) {
	c.depth++
	defer func() { c.depth-- }()
	if c.endless = c.endless || c.depth > maxDepth; c.endless || Invalid(t) {
		return
	}
	at.vouched = at.vouched || c.isVouched(t)
	t = types.Unalias(t)
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		at.mapValue, at.pointer = false, t
		c.value(u.Elem(), at)
		return
	case *types.Interface:
		if !u.Empty() {
			c.report(at, certain(`is an interface with methods, which a consumer cannot decode; use a concrete type, or tag it json:"-"`))
		}
		return
	}
	f, writesItself := methodsFlaw(t, at)
	if read := unmarshalerOf(t); c.reading && read != nil && marshalerOf(t, true) == nil && f.text != "" {
		f, writesItself = pairFlaw(t, read, read), true // leaves the flaws of the unmarshaler itself
	}
	c.reportType(t, at, f)
	switch {
	case writesItself || f.text != "" && (!f.doubt || !at.vouched):
	case isOpaque(t):
		c.reportType(t, at, c.opaqueFlaw(t, at))
	case !isBookkeeping(t):
		if origin, write := lostMarshaler(t); write != nil {
			c.reportType(t, at, doubtful("has the unexported fields of %s but not its %s, so they would be lost; use that type, or embed it", c.name(origin), write.Name()))
		}
		c.contents(t, at.inner())
	}
}

func (c *Checker) opaqueFlaw(t types.Type, at use) flaw {
	wayOut := `export them, give it MarshalJSON and UnmarshalJSON, or tag it json:"-"`
	switch st, _ := t.Underlying().(*types.Struct); {
	case st.Field(0).Id() == "time.wall":
		wayOut = "use time.Time, or embed it as in struct{ time.Time }"
	case st.Field(0).Pkg() != c.pkg.Types:
		wayOut = "send a string instead, or a type with MarshalJSON and UnmarshalJSON"
	}
	f := certain("has only unexported fields, so it would be sent as {}; %s", wayOut)
	f.doubt = at.via != "" && at.pointer != nil // the user cannot remove it, and it may always be nil, as a URL's User is
	return f
}

// methodsFlaw judges the methods that encoding/json calls on t in this use.
func methodsFlaw(t types.Type, at use) (f flaw, writesItself bool) {
	write, read := marshalerOf(t, !at.mapValue), unmarshalerOf(t)
	_, isNamed := t.(*types.Named)
	_, namedPointer := at.pointer.(*types.Named)
	if read != nil && (namedPointer || at.pointer == nil && !isNamed) {
		// The decoder takes the address of named types only, and a named pointer has no methods.
		switch {
		case write == nil:
			return flaw{}, false
		case namedPointer:
			return certain("is behind a named pointer type, so its %s is not called; use a plain pointer", read.Name()), true
		}
		return certain("has no name, so its %s is not called; declare it as a type", read.Name()), true
	}
	if write == nil && read == nil {
		return flaw{}, false
	}
	f = pairFlaw(t, write, read)
	if missed := marshalerOf(t, true); missed != nil && (write == nil || write.Name() != missed.Name()) {
		if doubt := f.doubt; f.text != "" || write == nil && lookup(t, true, "MarshalText") != nil {
			f = certain("has %s on a pointer receiver, and that is not called on a map's value; make the values pointers, or give it a value receiver", missed.Name())
			f.doubt = doubt && (write != nil || !isOpaque(t))
		}
	}
	if at.quoted && write != nil && (f.text == "" || f.doubt) && read != nil {
		f = certain(`is written by %s without regard to the ",string" option, but read with it; remove the option`, write.Name())
		f.doubt = !read.isText()
	}
	return f, write != nil
}

// contents judges a type that is written without a method.
func (c *Checker) contents(t types.Type, at use) {
	if named, ok := t.(*types.Named); ok {
		if _, basic := t.Underlying().(*types.Basic); !basic {
			v := visit{typ: types.TypeString(t, nil), mapValue: at.mapValue, vouched: at.vouched, reading: c.reading}
			if named.Obj().Pkg() != c.pkg.Types {
				v.blame = at.blame
			}
			if c.seen[v] {
				return
			}
			c.seen[v] = true
			if _, isStruct := t.Underlying().(*types.Struct); isStruct && named.Obj().Pkg() == c.pkg.Types {
				at.blame, at.via = named.Obj(), ""
			}
		}
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if _, ok := basicKind(u); ok {
			return
		}
	case *types.Slice:
		if at.mapValue = false; !isBytes(u) {
			c.value(u.Elem(), at)
		}
		return
	case *types.Array:
		if u.Len() > 0 {
			c.value(u.Elem(), at)
		}
		return
	case *types.Map:
		c.key(u.Key(), at)
		at.mapValue = true
		c.value(u.Elem(), at)
		return
	case *types.Struct:
		sent := members(u)
		c.unsent(u, nil, &outer{sent: sent, at: at, seen: []*types.Struct{u}}, at)
		for _, m := range sent {
			c.member(m, at)
		}
		return
	}
	c.report(at, certain(`holds a %s, which JSON cannot carry; change its type, or tag it json:"-"`, c.name(t.Underlying())))
}

func (c *Checker) key(t types.Type, at use) {
	if Invalid(t) {
		return
	}
	at.vouched = at.vouched || c.isVouched(t)
	if f := keyFlaw(t); f.text != "" {
		f.text = "is a map whose key type " + c.name(t) + " " + f.text
		c.report(at, f)
	}
}
