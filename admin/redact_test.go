package admin_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
)

// notContent lists the text that Redact may leave: names, ids, codes and our own words.
var notContent = strings.Fields(`
	Case.Ref Case.Kind Case.Name Case.Topic Case.ID Case.Type Case.State Case.Reason Case.Owner Case.Reference Case.Source
	Case.TraceID Case.Group Case.Actions
	Group.ID Group.Kind Group.Name Group.Reason Group.Headline Group.Advice Group.Actions
	Detail.Database Detail.Advice Operation.Consumer Conflict.Differs Conflict.NewKey
	Event.Place Event.Name Event.ID Event.Ref Event.What Event.Summary Event.Who Event.Why Event.TraceID
	Outcome.Database Outcome.Action Obstacle.Why Replay.Consumer Replay.Topic Replay.Type Replay.State Replay.Fault
	Story.Database Story.Notes Sighting.ID Sighting.Topic Sighting.Type Sighting.Place Sighting.Name Sighting.State Sighting.Ref
	Sighting.Database Sighting.Reason Sighting.Summary Sighting.WaitsFor Trace.Summary Trace.Notes DatabaseError.Database DatabaseError.Error
	Journey.ID Journey.Topic Journey.Type Journey.CausedBy
	AdoptOutcome.As AdoptOutcome.Sequences PendingMessage.Topic PendingMessage.ID PendingMessage.Type
	Finding.Check Finding.Level Finding.Name Finding.Text Finding.Fix Finding.Detail FirstMessage.Topic FirstMessage.Type FirstMessage.Ref FirstMessage.Unread
	Entry.Who Entry.Role Entry.Action Entry.Kind Entry.Name Entry.Subject Entry.Ref Entry.Why Entry.Detail Tally.States
	Unreached.Kind Unreached.Name Unreached.ID Unreached.Why`)

type redacter interface{ Redact() }

// eachText calls fn with every string and byte slice in v, and the field that has it. With grow set,
// it first gives each pointer, slice and map an element.
func eachText(v reflect.Value, field string, grow bool, fn func(field string, v reflect.Value)) {
	switch t := v.Type(); {
	case t.Kind() == reflect.String, t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		fn(field, v)
	case t.Kind() == reflect.Struct && t.PkgPath() != "time":
		for i := range t.NumField() {
			if f := t.Field(i); f.IsExported() {
				eachText(v.Field(i), t.Name()+"."+f.Name, grow, fn)
			}
		}
	case t.Kind() == reflect.Pointer:
		if grow {
			v.Set(reflect.New(t.Elem()))
		}
		if !v.IsNil() {
			eachText(v.Elem(), field, grow, fn)
		}
	case t.Kind() == reflect.Slice:
		if grow {
			v.Set(reflect.MakeSlice(t, 2, 2))
		}
		for i := range v.Len() {
			eachText(v.Index(i), field, grow, fn)
		}
	case t.Kind() == reflect.Map:
		if grow {
			v.Set(reflect.MakeMap(t))
			v.SetMapIndex(reflect.Zero(t.Key()), reflect.Zero(t.Elem()))
		} else if v.Len() > 0 {
			fn(field, v)
		}
	}
}

// A new field fails this test until Redact clears it or notContent lists it.
func TestRedactLeavesOnlyWhatIsNotContent(t *testing.T) {
	t.Parallel()
	var (
		types []reflect.Type
		find  func(reflect.Type)
	)
	find = func(t reflect.Type) {
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice:
			find(t.Elem())
		case reflect.Struct:
			if reflect.PointerTo(t).Implements(reflect.TypeFor[redacter]()) && !slices.Contains(types, t) {
				types = append(types, t)
			}
			for i := range t.NumField() {
				if t.Field(i).IsExported() {
					find(t.Field(i).Type)
				}
			}
		}
	}
	for api, i := reflect.TypeFor[*admin.Admin](), 0; i < api.NumMethod(); i++ {
		for method, j := api.Method(i).Type, 0; j < method.NumOut(); j++ {
			find(method.Out(j))
		}
	}
	find(reflect.TypeFor[admin.Trace]())
	if !slices.Contains(types, reflect.TypeFor[admin.Erasure]()) || !slices.Contains(types, reflect.TypeFor[admin.Group]()) {
		t.Fatalf("found only %v", types)
	}
	for _, typ := range types {
		v := reflect.New(typ)
		eachText(v.Elem(), "", true, func(_ string, text reflect.Value) {
			// As a kind, this is the one whose cause is content.
			text.Set(reflect.ValueOf(string(admin.KindParked)).Convert(text.Type()))
		})
		v.Interface().(redacter).Redact()
		eachText(v.Elem(), "", false, func(field string, text reflect.Value) {
			if text.Len() > 0 && !slices.Contains(notContent, field) {
				t.Errorf("%s.Redact leaves %s", typ.Name(), field)
			}
		})
	}
}
