package contract

import (
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"testing"

	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/source"
)

// FuzzParse shows that a file which Parse accepts is safe to walk, and that no payload differs from itself.
func FuzzParse(f *testing.F) {
	paths, err := filepath.Glob("../golden/*/" + source.ContractFile)
	if err != nil || len(paths) == 0 {
		f.Fatal("no seeds", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte(`{"format":1,"events":[{"payload":{"kind":"ref","name":"A"}}],"types":{"A":{"kind":"ref","name":"A"}}}`))
	f.Add([]byte(`{"format":1,"events":[{"payload":{"kind":"object","elem":{"kind":"ref"},"fields":[{}]}}]}`))
	f.Add([]byte(`{"format":1,"events":[{"payload":{"kind":"object","removed":[{"name":"a","type":{"kind":"ref","name":"A"}}]}}],"removed":[{}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		g := &guard{old: s, pkg: &model.Package{Package: &source.Package{Fset: token.NewFileSet()}, Defs: s.Types}}
		for _, e := range s.Events {
			e.Key, e.ID, e.KeySchema, e.Schema = nil, nil, "", nil
			g.event(e, s.Types, &model.Event{
				Name: e.Name, Version: e.Version, Topic: e.Topic, ContentType: e.ContentType, Payload: e.Payload,
				Type: types.NewTypeName(token.NoPos, nil, "E", nil), Directive: &directive.Directive{},
			}, 2)
		}
		if len(g.breaks) > 0 {
			t.Fatal(g.breaks)
		}
	})
}
