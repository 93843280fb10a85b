package avroform

import (
	"fmt"
	"slices"
	"strings"
)

// declarations has what decides the bytes of each named type, by its full name.
//
// A schema that Java registers holds all its types, so two references may each declare one that they share.
type declarations map[string]string

// once returns a type in which a repeated declaration has given way to its name, and what decides the type's bytes.
func (ds declarations) once(doc any, namespace string) (_ any, layout string, err error) {
	switch doc := doc.(type) {
	case string:
		if !slices.Contains(unnamedKinds, doc) && !isNamed(doc) {
			return doc, qualify(namespace, doc), nil
		}
		return doc, doc, nil
	case []any:
		layouts := make([]string, len(doc))
		for i := range doc {
			if doc[i], layouts[i], err = ds.once(doc[i], namespace); err != nil {
				return nil, "", err
			}
		}
		return doc, "[" + strings.Join(layouts, ",") + "]", nil
	case map[string]any:
		return ds.object(doc, namespace)
	}
	return doc, "", nil
}

// object is once for a type or a field.
func (ds declarations) object(doc map[string]any, namespace string) (_ any, layout string, err error) {
	kind, _ := doc["type"].(string)
	name, _ := doc["name"].(string)
	enclosing := namespace
	if isNamed(kind) {
		if own, ok := doc["namespace"].(string); ok {
			namespace = own
		}
		name = qualify(namespace, name)
		namespace, _ = splitName(name)
	}
	parts := []any{name, doc["symbols"], doc["size"], doc["logicalType"], doc["precision"], doc["scale"]}
	for _, key := range []string{"type", "fields", "items", "values"} {
		if inner, ok := doc[key]; ok {
			if doc[key], layout, err = ds.once(inner, namespace); err != nil {
				return nil, "", err
			}
			parts = append(parts, layout)
		}
	}
	if layout = fmt.Sprint(parts); !isNamed(kind) {
		return doc, layout, nil
	}
	switch first, repeated := ds[name]; {
	case !repeated:
		ds[name] = layout
	case first != layout:
		return nil, "", fmt.Errorf("it declares the type %s twice, in different ways", name)
	case namespace != "" || enclosing == "": // or the name would be looked up in the enclosing namespace
		return name, name, nil
	}
	return doc, name, nil
}
