package shape

import (
	"cmp"
	"encoding/json"
	"go/constant"
	"go/types"
	"slices"
)

// enum returns the values of t, if its constants look like all of them: two or more strings,
// or integers that count up from 0 or 1. That leaves out units, as of time.Duration, and flags.
func (b *Builder) enum(t *types.Named, f Format) []any {
	var values []any
	var highest int64
	counts := true
	for _, c := range b.constants(t) {
		var value any
		switch {
		case isString(t):
			value = constant.StringVal(c.Val())
		case c.Val().Kind() != constant.Int:
			return nil
		case t.Obj().Exported() && !c.Exported() && f.Word != AsEnum:
			continue // such as the count that ends a list
		default:
			n, exact := constant.Int64Val(c.Val())
			value, highest = json.Number(c.Val().ExactString()), max(highest, n)
			counts = counts && exact && n >= 0 && !b.pkg.IsFlag(c.Pos())
		}
		if !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	if slices.Contains(values, any(json.Number("0"))) {
		highest++
	}
	if f.Word == AsEnum || f.Word != AsOpen && len(values) > 1 && (isString(t) || counts && highest == int64(len(values))) {
		return values
	}
	return nil
}

// constants returns those of type t in its own package and then in the events', each in the order of the source.
func (b *Builder) constants(t *types.Named) []*types.Const {
	var all []*types.Const
	for _, pkg := range slices.Compact([]*types.Package{t.Obj().Pkg(), b.pkg.Types}) {
		var found []*types.Const
		for _, name := range pkg.Scope().Names() {
			if c, ok := pkg.Scope().Lookup(name).(*types.Const); ok && types.Identical(c.Type(), t) && c.Val().Kind() != constant.Unknown {
				found = append(found, c)
			}
		}
		slices.SortStableFunc(found, func(x, y *types.Const) int {
			p, q := b.pkg.Position(x.Pos()), b.pkg.Position(y.Pos())
			return cmp.Or(cmp.Compare(p.Filename, q.Filename), cmp.Compare(p.Line, q.Line), cmp.Compare(p.Column, q.Column))
		})
		all = append(all, found...)
	}
	return all
}
