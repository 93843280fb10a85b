package payload

import (
	"encoding/json"
	"maps"
	"reflect"
)

// Marshal writes a struct that has alternatives, extra members or a bare value, as [Unmarshal] reads it.
// It is for the code that outboxgen writes.
func Marshal(structure any) ([]byte, error) {
	v := reflect.ValueOf(structure)
	l := layoutOf(v.Type())
	switch {
	case l.value >= 0:
		return json.Marshal(v.Field(l.value).Interface())
	case l.alternatives != nil:
		return marshalAlternatives(v, l)
	}
	object := map[string]any{}
	if l.extra >= 0 {
		for key, value := range v.Field(l.extra).Seq2() {
			object[key.String()] = value.Interface()
		}
	}
	for _, m := range l.members {
		if f := v.Field(m.index); !m.optional || !f.IsZero() {
			object[m.name] = f.Interface()
		}
	}
	return json.Marshal(object)
}

// marshalAlternatives joins the members of all that are set. Of values that are no objects, it writes the first.
func marshalAlternatives(v reflect.Value, l *layout) ([]byte, error) {
	var joined map[string]json.RawMessage
	for _, a := range l.alternatives {
		if v.Field(a.index).IsZero() {
			continue
		}
		data, err := json.Marshal(v.Field(a.index).Interface())
		if err != nil || data[0] != '{' {
			return data, err
		}
		var object map[string]json.RawMessage
		if err := json.Unmarshal(data, &object); err != nil {
			return nil, err
		}
		maps.Copy(object, joined)
		joined = object
	}
	return json.Marshal(joined)
}
