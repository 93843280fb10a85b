package shape

import (
	"go/types"
	"reflect"
	"strings"
)

// protobufNumber returns the wire type and the number in a field's protobuf tag, or "".
func protobufNumber(tag reflect.StructTag) string {
	if parts := strings.Split(tag.Get("protobuf"), ","); len(parts) > 1 {
		return parts[0] + "," + parts[1]
	}
	return ""
}

// isProtobufEnum knows an enum by the method that protoc gives each.
func isProtobufEnum(t types.Type) bool {
	method, _, _ := types.LookupFieldOrMethod(t, false, nil, "EnumDescriptor")
	_, basic := t.Underlying().(*types.Basic)
	return basic && method != nil
}

// oneofMembers returns the fields of a Protobuf oneof, which on the wire are fields of its message.
// protoc wraps each in a struct of its own that implements the oneof's interface.
func oneofMembers(m member) []member {
	named, isNamed := types.Unalias(m.v.Type()).(*types.Named)
	oneof, ok := m.v.Type().Underlying().(*types.Interface)
	if !ok || !isNamed || oneof.Empty() || named.Obj().Pkg() == nil || m.tag.Get("protobuf_oneof") == "" {
		return nil
	}
	var found []member
	scope := named.Obj().Pkg().Scope()
	for _, name := range scope.Names() {
		wrapper, ok := scope.Lookup(name).(*types.TypeName)
		if !ok || wrapper.IsAlias() {
			continue
		}
		st, ok := wrapper.Type().Underlying().(*types.Struct)
		if !ok || st.NumFields() != 1 || !types.Implements(types.NewPointer(wrapper.Type()), oneof) {
			continue
		}
		tag := reflect.StructTag(st.Tag(0))
		for part := range strings.SplitSeq(tag.Get("protobuf"), ",") {
			if name, ok := strings.CutPrefix(part, "name="); ok {
				// Like any other field of a message, it is left out when it is nil.
				found = append(found, member{v: st.Field(0), tag: tag, name: name, options: []string{"omitempty"}})
			}
		}
	}
	return found
}
