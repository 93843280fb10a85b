package payload

import (
	"net/url"
	"reflect"
	"strings"
	"sync"
)

// A layout is what a struct's tags say.
type layout struct {
	members []member
	known   map[string]bool
	// extra and value are the indexes of the fields so tagged, or -1.
	extra, value int
	alternatives []alternative
	anyOf        bool
}

type member struct {
	name               string
	index              int
	optional, nullable bool
}

type alternative struct {
	index int
	when  url.Values
}

var layouts sync.Map // reflect.Type -> *layout

func layoutOf(t reflect.Type) *layout {
	if l, ok := layouts.Load(t); ok {
		return l.(*layout)
	}
	l := &layout{known: map[string]bool{}, extra: -1, value: -1}
	for i := range t.NumField() {
		f := t.Field(i)
		role, tag := f.Tag.Get("payload"), f.Tag.Get("json")
		switch {
		case !f.IsExported():
		case role == "extra":
			l.extra = i
		case role == "value":
			l.value = i
		case role == "oneof" || role == "anyof":
			when, _ := url.ParseQuery(f.Tag.Get("when")) // the generator encoded it
			l.alternatives, l.anyOf = append(l.alternatives, alternative{i, when}), role == "anyof"
		case tag != "-":
			name, options, _ := strings.Cut(tag, ",")
			if name == "" {
				name = f.Name
			}
			l.members, l.known[name] = append(l.members, member{name, i, strings.Contains(options, "omit"), role == "nullable"}), true
		}
	}
	layouts.Store(t, l)
	return l
}
