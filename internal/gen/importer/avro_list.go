package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/importer/document"
)

// avroMessages returns a schema file's message. A list has one for each record, as a topic with several events is registered so.
func (im *importer) avroMessages() (all []*message) {
	im.indexAvro(im.root, "")
	ch := &channel{at: im.root}
	for _, item := range im.root.Elements() {
		full := item.Scalar()
		if item.Get("type").Scalar() == "record" {
			full = declaredName(item, "")
		} else if _, primitive := avroPrimitives[full]; primitive || full == "" || full == "null" {
			continue
		}
		_, short := splitName(full)
		m := &message{at: item, payload: item, format: avroFormat, channel: ch, name: full}
		m.addNames(short, full)
		all = append(all, m)
	}
	if all == nil {
		return []*message{{at: im.root, payload: im.root, format: avroFormat, channel: ch}}
	}
	return all
}

// An avroDeclaration is a named type, and the namespace around it.
type avroDeclaration struct {
	*node
	enclosing string
}

// indexAvro notes where types are declared, since a record of a list may use those of another.
func (im *importer) indexAvro(n *node, namespace string) {
	if slices.Contains([]string{"record", "error", "enum", "fixed"}, n.Get("type").Scalar()) {
		full := declaredName(n, namespace)
		im.avroDeclared[full] = cmp.Or(im.avroDeclared[full], avroDeclaration{n, namespace})
		namespace, _ = splitName(full)
	}
	for _, inner := range slices.Concat(n.Elements(), []*node{n.Get("type"), n.Get("fields"), n.Get("items"), n.Get("values")}) {
		if inner.Is(document.List) || inner.Is(document.Map) {
			im.indexAvro(inner, namespace)
		}
	}
}

// declaredName returns the full name that n declares.
func declaredName(n *node, namespace string) string {
	if own := n.Get("namespace"); own != nil {
		namespace = own.Scalar()
	}
	return strings.TrimPrefix(fullName(n.Get("name").Scalar(), namespace), ".")
}
