package shape

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A member is a struct field that encoding/json may write.
type member struct {
	v       *types.Var
	tag     reflect.StructTag
	name    string
	tagged  bool
	options []string
	index   []int
	// behind is the innermost embedded pointer on the way to the field. If that is nil, the field is left out.
	behind *types.Var
	// hidden is an embedded pointer on the way that a decoder cannot allocate.
	hidden *types.Var
}

func (m member) has(option string) bool { return slices.Contains(m.options, option) }

// isQuoted reports whether the ",string" option applies.
func (m member) isQuoted() bool {
	_, basic := Deref(m.v.Type()).Underlying().(*types.Basic)
	return basic && m.has("string")
}

// flattened returns the struct whose fields take the place of m, if m is embedded without a JSON name.
func (m member) flattened() (*types.Struct, bool) {
	st, ok := Deref(m.v.Type()).Underlying().(*types.Struct)
	return st, ok && m.v.Embedded() && !m.tagged
}

// members applies encoding/json's rules for embedding: of the fields with one name the shallowest wins,
// then the tagged one, and a tie drops them all.
func members(st *types.Struct) []member {
	type embedded struct {
		member
		st *types.Struct
	}
	var all []member
	var visited []types.Type
	level := []embedded{{st: st}}
	for len(level) > 0 {
		var next []embedded
		for _, outer := range level {
			copies := 1
			if outer.v != nil {
				t := Deref(outer.v.Type())
				if slices.ContainsFunc(visited, func(u types.Type) bool { return types.Identical(t, u) }) {
					continue
				}
				visited = append(visited, t)
				copies = 0
				for _, other := range level {
					if types.Identical(t, Deref(other.v.Type())) {
						copies++
					}
				}
			}
			for i := range outer.st.NumFields() {
				m, ok := memberAt(outer.st, i)
				if !ok {
					continue
				}
				m.index, m.behind, m.hidden = append(slices.Clone(outer.index), i), outer.behind, outer.hidden
				inner, flattened := m.flattened()
				if !flattened {
					all = append(all, slices.Repeat([]member{m}, copies)...)
					continue
				}
				if isPointer(m.v.Type()) {
					m.behind = m.v
					if !m.v.Exported() {
						m.hidden = m.v
					}
				}
				next = append(next, embedded{m, inner})
			}
		}
		level = next
	}
	return winners(all)
}

func winners(all []member) []member {
	rank := func(m member) int {
		if m.tagged {
			return 2 * len(m.index)
		}
		return 2*len(m.index) + 1
	}
	slices.SortStableFunc(all, func(a, b member) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(rank(a), rank(b))) })
	var won []member
	for i, m := range all {
		beaten := i > 0 && all[i-1].name == m.name
		tied := i+1 < len(all) && all[i+1].name == m.name && rank(all[i+1]) == rank(m)
		if !beaten && !tied {
			won = append(won, m)
		}
	}
	slices.SortFunc(won, func(a, b member) int { return slices.Compare(a.index, b.index) })
	return won
}

func memberAt(st *types.Struct, i int) (member, bool) {
	m := member{v: st.Field(i), tag: reflect.StructTag(st.Tag(i))}
	_, isStruct := Deref(m.v.Type()).Underlying().(*types.Struct)
	mayPromote := m.v.Embedded() && (isStruct || Invalid(m.v.Type()))
	tag := m.tag.Get("json")
	if tag == "-" || !m.v.Exported() && !mayPromote {
		return m, false
	}
	parts := strings.Split(tag, ",")
	m.name, m.options = parts[0], parts[1:]
	m.tagged = m.name != "" && !strings.ContainsFunc(m.name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
	if !m.tagged {
		m.name = m.v.Name()
	}
	return m, true
}

// JSONPath returns the names under which the field at index in t is written, outermost first.
// It returns false if the field is not written.
func JSONPath(t types.Type, index []int) ([]string, bool) {
	if len(index) == 0 {
		return nil, true
	}
	st, ok := Deref(t).Underlying().(*types.Struct)
	if !ok {
		return nil, false
	}
	for _, m := range members(st) {
		if n := len(m.index); n <= len(index) && slices.Equal(m.index, index[:n]) {
			rest, ok := JSONPath(m.v.Type(), index[n:])
			return append([]string{m.name}, rest...), ok
		}
	}
	return nil, false
}
