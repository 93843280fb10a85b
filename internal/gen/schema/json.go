package schema

import "github.com/postroom/postroom/internal/gen/draft7"

// jsonSchema has the record's name for its title, which is where serializers look for it.
func (b *builder) jsonSchema() any {
	e := b.event
	root, _ := b.pkg.Defs.Resolve(e.Payload)
	w := draft7.Writer{Registered: true, Ref: func(name string) string {
		if b.pkg.Defs[name] == root {
			return "#"
		}
		return "#/definitions/" + name
	}}
	out := w.Schema(root, e.Doc)
	out.Dialect, out.Title, out.Definitions = draft7.URI, e.Schema.Record, map[string]*draft7.Schema{}
	for name, def := range b.pkg.Defs.Reachable(e.Payload) {
		if def != root {
			out.Definitions[name] = w.Schema(def, def.Doc)
		}
	}
	return out
}
