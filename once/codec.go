package once

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/postroom/postroom/internal/run/guard"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/misfit"
)

// encode returns v as JSON that is known to decode again.
func encode[T any](v T) ([]byte, error) {
	var b []byte
	err := guard.Call("encoding it", func() (err error) {
		b, err = json.Marshal(v)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(b) > oncestore.MaxContent {
		return nil, fmt.Errorf("its JSON is %d bytes, and the limit is %d; store it elsewhere and pass its id", len(b), oncestore.MaxContent)
	}
	_, err = decode[T](b)
	return b, err
}

// decode gives the zero value for no bytes, which is what a person's resolution without a result means.
func decode[T any](b []byte) (v T, err error) {
	if len(b) > 0 {
		err = guard.Call("decoding it", func() error {
			if err := json.Unmarshal(b, &v); err != nil { // its text may quote the value
				return errors.New(misfit.Explain(err, b, &v))
			}
			return nil
		})
	}
	return v, err
}

// checkType refuses a struct of which JSON would keep nothing: all its values would be one.
func checkType[T any](what string) error {
	t := reflect.TypeFor[T]()
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	p := reflect.PointerTo(t)
	if t.Kind() != reflect.Struct || t.NumField() == 0 ||
		p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) ||
		slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
		return nil
	}
	return fmt.Errorf("the %s type %v is stored as JSON, and has no exported field", what, t)
}
