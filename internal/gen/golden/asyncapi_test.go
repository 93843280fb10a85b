package golden

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/gen/source"
)

// documents returns the golden packages' AsyncAPI documents, by path.
func documents(t *testing.T) map[string]any {
	t.Helper()
	paths, err := filepath.Glob("*/" + source.AsyncAPIFile)
	if err != nil || len(paths) == 0 {
		t.Fatal("no documents", err)
	}
	docs := map[string]any{}
	for _, path := range paths {
		docs[path] = readJSON(t, path)
	}
	return docs
}

// The official schema does not look at where a reference leads.
func TestAsyncAPI_EveryReferenceResolves(t *testing.T) {
	t.Parallel()
	for path, doc := range documents(t) {
		var walk func(any)
		walk = func(v any) {
			list, _ := v.([]any)
			for _, item := range list {
				walk(item)
			}
			object, _ := v.(map[string]any)
			for _, value := range object {
				walk(value)
			}
			if ref, ok := object["$ref"].(string); ok && lookUp(doc, strings.Split(ref, "/")[1:]...) == nil {
				t.Errorf("%s: %s leads nowhere", path, ref)
			}
		}
		walk(doc)
	}
}

func TestAsyncAPI_KeepsTheUsersComments(t *testing.T) {
	t.Parallel()
	doc := readJSON(t, "shop/"+source.AsyncAPIFile)
	for path, want := range map[string]string{
		"info/title":       "Shop events",
		"info/description": "Package shop has the events of an ordinary service.",
		"components/messages/order.placed.v1/description":                   "OrderPlaced records that a customer confirmed an order.",
		"components/schemas/OrderPlaced/properties/total_cents/description": "TotalCents includes tax.",
	} {
		if got := lookUp(doc, strings.Split(path, "/")...); got != want {
			t.Errorf("%s is %q", path, got)
		}
	}
}

func lookUp(v any, path ...string) any {
	for _, name := range path {
		object, _ := v.(map[string]any)
		v = object[name]
	}
	return v
}
