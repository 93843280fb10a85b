package schema

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postroom/postroom/internal/gen/importer/document"
)

// blame returns the value in a JSON Schema that the library's error is about, or nil.
// An error names either that value, or what a reference failed to lead to.
func blame(schema *document.Node, err error) *document.Node {
	switch e := err.(type) { //nolint:errorlint // the library wraps none of them
	case *jsonschema.SchemaValidationError:
		if invalid, ok := e.Err.(*jsonschema.ValidationError); ok { //nolint:errorlint // as above
			return firstInvalid(schema.At(fragment(e.URL)), invalid)
		}
	case *jsonschema.InvalidRegexError:
		return schema.At(fragment(e.URL))
	case *jsonschema.ParseIDError:
		return schema.At(fragment(e.URL))
	case *jsonschema.ParseAnchorError:
		return schema.At(fragment(e.URL))
	case *jsonschema.DuplicateIDError:
		return later(schema.At(e.Ptr1), schema.At(e.Ptr2))
	case *jsonschema.DuplicateAnchorError:
		return later(schema.At(e.Ptr1), schema.At(e.Ptr2))
	case *jsonschema.UnsupportedDraftError:
		return schema.Get("$schema")
	case *jsonschema.LoadURLError:
		base, _ := url.Parse(schemaURL) // it is valid
		return reference(schema, base, func(to *url.URL) bool {
			address, _, _ := strings.Cut(to.String(), "#")
			return address == e.URL
		})
	case *jsonschema.JSONPointerNotFoundError:
		return referenceToPart(schema, e.URL)
	case *jsonschema.InvalidJsonPointerError:
		return referenceToPart(schema, e.URL)
	case *jsonschema.AnchorNotFoundError:
		return referenceToPart(schema, e.Reference)
	}
	return nil
}

func fragment(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Fragment
}

func byPlace(a, b *document.Node) int {
	return cmp.Or(a.Pos.Line-b.Pos.Line, a.Pos.Column-b.Pos.Column)
}

func later(a, b *document.Node) *document.Node {
	if a == nil || b != nil && byPlace(a, b) < 0 {
		return b
	}
	return a
}

// firstInvalid returns the file's first value at fault, since the library's causes come in no fixed order.
// Where several forms are allowed, it goes by the one that the value follows furthest.
func firstInvalid(root *document.Node, e *jsonschema.ValidationError) *document.Node {
	var found []*document.Node
	for _, cause := range e.Causes {
		if n := firstInvalid(root, cause); n != nil {
			found = append(found, n)
		}
	}
	here := root
	for _, key := range e.InstanceLocation {
		here = here.Child(key)
	}
	if found = slices.DeleteFunc(found, func(n *document.Node) bool { return n == here }); len(found) == 0 {
		return here
	}
	return slices.MinFunc(found, byPlace)
}

func referenceToPart(schema *document.Node, address string) *document.Node {
	return reference(schema, new(url.URL), func(to *url.URL) bool { return to.Fragment == fragment(address) })
}

// reference returns the first reference under n whose address matches.
func reference(n *document.Node, base *url.URL, matches func(*url.URL) bool) *document.Node {
	if id, err := base.Parse(cmp.Or(n.Get("$id").Scalar(), n.Get("id").Scalar())); err == nil {
		base = id
	}
	for _, key := range []string{"$schema", "$ref", "$dynamicRef", "$recursiveRef"} {
		if ref := n.Get(key); ref.Is(document.String) {
			if to, err := base.Parse(ref.Text); err == nil && matches(to) {
				return ref
			}
		}
	}
	for _, item := range n.Items {
		if ref := reference(item, base, matches); ref != nil {
			return ref
		}
	}
	return nil
}
