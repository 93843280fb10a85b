package contract

import (
	"encoding/json"
	"fmt"
	"go/token"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// TestNames_AgreeWithEncodingJSON reorders fields and adds optional ones. The guard must object
// just when one side would read a value of the other's into the wrong field.
func TestNames_AgreeWithEncodingJSON(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	names := []string{"id", "ID", "İd", "ıd", "i_d", "k", "K", "\u212a", "s", "ſ", "ss", "ß", "ẞ", "σ", "ς", "Σ"}
	shuffle := func(s []string) { random.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] }) }
	for range 500 {
		shuffle(names)
		old := slices.Clone(names[:1+random.IntN(4)])
		now := slices.Clone(names[:len(old)+random.IntN(3)])
		shuffle(now)
		c := &comparison{guard: &guard{pkg: &model.Package{}}, isJSON: true, seen: map[pair]bool{}}
		c.shapes(object(old), object(now), "", token.Position{})
		if harmful := misreads(t, old, now) || misreads(t, now, old); harmful != (len(c.breaks) > 0) {
			t.Errorf("from %q to %q: harmful is %v, and the guard says %v", old, now, harmful, c.breaks)
		}
	}
}

func object(names []string) *shape.Shape {
	s := &shape.Shape{Kind: shape.Object}
	for _, name := range names {
		s.Fields = append(s.Fields, shape.Field{Name: name, Go: name, Optional: true, Type: &shape.Shape{Kind: shape.String}})
	}
	return s
}

// misreads sends each name alone to a struct with the fields in read.
func misreads(t *testing.T, written, read []string) bool {
	var fields []reflect.StructField
	for i, name := range read {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[string](), Tag: reflect.StructTag(fmt.Sprintf("json:%q", name))})
	}
	for _, name := range written {
		got := reflect.New(reflect.StructOf(fields))
		testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"%s": "x"}`, name), got.Interface()))
		for i := range read {
			if !got.Elem().Field(i).IsZero() && read[i] != name {
				return true
			}
		}
	}
	return false
}
