package admin_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func checkNoNilLists(t testing.TB, v any) {
	t.Helper()
	var walk func(path string, v reflect.Value)
	walk = func(path string, v reflect.Value) {
		switch at, isTime := v.Interface().(time.Time); {
		case isTime:
			if _, offset := at.Zone(); offset != 0 {
				t.Errorf("StableJSON: %s is not in UTC", path)
			}
		case v.Kind() == reflect.Pointer && !v.IsNil():
			walk(path, v.Elem())
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				if field := v.Type().Field(i); field.IsExported() || field.Anonymous {
					walk(path+"."+field.Name, v.Field(i))
				}
			}
		case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		case (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.IsNil():
			t.Errorf("StableJSON: %s is null", path)
		case v.Kind() == reflect.Slice:
			for i := range v.Len() {
				walk(path, v.Index(i))
			}
		}
	}
	walk(fmt.Sprintf("%T", v), reflect.ValueOf(v))
}

func TestStableJSON_EmptyAndFilled(t *testing.T) {
	t.Parallel()
	a, _ := filled(t, 1000)
	for _, read := range reads(t, a) {
		asJSON(t, must(read.do())(t))
	}
	db := testenv.DB(t)
	empty, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	equal(t, "problems of an unused schema", len(must(empty.Status(t.Context()))(t).Problems), 0)
	must(empty.Cases(t.Context(), admin.Filter{}, admin.Page{}))(t)
	must(empty.Groups(t.Context(), admin.Filter{}, admin.Page{}))(t)
	must(empty.Audit(t.Context(), admin.AuditFilter{}, admin.Page{}))(t)
	must(empty.Erase(t.Context(), admin.Subject{ID: "x"}, because))(t)
	equal(t, "nil, empty, text and binary", asJSON(t, []admin.Bytes{nil, {}, admin.Bytes("é"), {0xff}}), `[null,{"text":""},{"text":"é"},{"base64":"/w=="}]`)
}

func FuzzBytes(f *testing.F) {
	for _, seed := range []string{"", "null", "\x00", "\xff\xfe", "\xed\xa0\x80", "\ufffd\u2028", `{"text":"a"}`, `{"text":"a","base64":""}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var back admin.Bytes
		_ = json.Unmarshal(data, &back)
		testenv.Must(t, json.Unmarshal([]byte(asJSON(t, admin.Bytes(data))), &back))
		if !bytes.Equal(back, data) || (back == nil) != (data == nil) {
			t.Errorf("%q came back as %q", data, back)
		}
	})
}
