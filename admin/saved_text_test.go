package admin_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
)

const (
	utf8JSON  = `"López"`
	utf16JSON = "\xff\xfe\"\x00L\x00\xf3\x00p\x00e\x00z\x00\"\x00"
	ansiJSON  = "\"L\xf3pez\""
)

func TestCorrectReadsSavedTextAndKeepsBinaryExact(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	const refused = ""
	for i, c := range []struct{ contentType, saved, want string }{
		{"application/json", "\ufeff" + utf8JSON, utf8JSON},
		{"application/cloudevents+json", utf16JSON, utf8JSON},
		{"application/json", ansiJSON, refused},
		{"text/plain", "L\xf3pez", refused},
		{"text/plain; charset=iso-8859-1", "L\xf3pez", "L\xf3pez"},
		{"application/protobuf", utf16JSON, utf16JSON},
		{"", utf16JSON, utf8JSON},
		{"", ansiJSON, refused},
		{"", "\xff\xfe\x08\x01", "\xff\xfe\x08\x01"},
	} {
		id := fmt.Sprint("m", i)
		m := d.Message(id, id, "poison")
		if c.contentType != "" {
			m.Headers = map[string]string{"content-type": c.contentType}
		}
		d.Enqueue(m)
		ref := d.await(1, admin.Filter{ID: id})[0].Ref
		_, err := d.operator.Correct(t.Context(), ref, []byte(c.saved), because)
		got := string(d.detail(ref).Message.Payload)
		if c.want == refused && (!errors.Is(err, admin.ErrInvalid) || !strings.Contains(err.Error(), "not UTF-8") || got != "poison") ||
			c.want != refused && (err != nil || got != c.want) {
			t.Errorf("%q as %q is stored as %q, %v; want %q", c.saved, c.contentType, got, err, c.want)
		}
	}
}

func TestResolveReadsSavedText(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartWorker()
	if err := d.Submit("k", "lost"); err != nil {
		t.Fatal(err)
	}
	ref := d.await(1, admin.Filter{ID: "k"})[0].Ref
	_, err := d.operator.Resolve(t.Context(), refs(ref), admin.Resolution{Succeeded: true, Result: []byte(ansiJSON)}, because)
	if !errors.Is(err, admin.ErrInvalid) || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("Windows-1252 gave %v", err)
	}
	must(d.operator.Resolve(t.Context(), refs(ref), admin.Resolution{Succeeded: true, Result: []byte(utf16JSON)}, because))(t)
	equal(t, "result", string(d.detail(ref).Operation.Result), utf8JSON)
}
