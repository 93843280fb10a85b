package source

import (
	"go/ast"
	"go/token"
)

// IsFlag reports whether the package declares the constant at pos in a group that shifts bits.
func (p *Package) IsFlag(pos token.Pos) bool {
	for _, file := range p.files {
		for _, decl := range file.Decls {
			if pos < decl.Pos() || pos >= decl.End() {
				continue
			}
			for n := range ast.Preorder(decl) {
				if e, ok := n.(*ast.BinaryExpr); ok && e.Op == token.SHL {
					return true
				}
			}
		}
	}
	return false
}
