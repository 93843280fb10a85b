// This program is compiled beside random types. It sends a filled value of each through the
// default codec, and prints a line for each: "ok", or what went wrong.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"time"
	"unsafe"

	"github.com/postroom/postroom/outbox"
)

func main() {
	for _, event := range events {
		fmt.Println(strings.ReplaceAll(trip(event), "\n", " "))
	}
}

func trip(sent any) (outcome string) {
	defer func() {
		if p := recover(); p != nil {
			outcome = fmt.Sprint("panic: ", p)
		}
	}()
	last = 0
	fill(reflect.ValueOf(sent).Elem())
	payload, err := outbox.JSON{}.Encode(context.Background(), outbox.Envelope{}, sent)
	if err != nil {
		return err.Error()
	}
	got := reflect.New(reflect.TypeOf(sent).Elem()).Interface()
	if err := (outbox.JSON{}).Decode(context.Background(), outbox.Envelope{}, payload, got); err != nil {
		return fmt.Sprintf("%v in %s", err, payload)
	}
	if !reflect.DeepEqual(sent, got) {
		return fmt.Sprintf("another value came back from %s", payload)
	}
	return "ok"
}

var last int

// fill leaves nothing zero, but for the fields that are not meant to be sent: those named cache or tagged "-".
func fill(v reflect.Value) {
	v = reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
	last = last%250 + 1
	for _, special := range []any{time.Unix(int64(last), 0).UTC(), *big.NewInt(int64(last))} {
		if s := reflect.ValueOf(special); v.Kind() == reflect.Struct && s.CanConvert(v.Type()) {
			v.Set(s.Convert(v.Type()))
			return
		}
	}
	switch t := v.Type(); {
	case t == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte("[1]"))
	case v.CanInt():
		v.SetInt(int64(last))
	case v.CanUint():
		v.SetUint(uint64(last))
	case v.CanFloat():
		v.SetFloat(float64(last) + 0.5)
	case v.CanComplex():
		v.SetComplex(1i)
	}
	if !v.IsZero() {
		return
	}
	switch t := v.Type(); t.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(fmt.Sprint(last))
	case reflect.Chan:
		v.Set(reflect.MakeChan(t, 0))
	case reflect.Func:
		v.Set(reflect.MakeFunc(t, nil))
	case reflect.Interface:
		if t.NumMethod() == 0 {
			v.Set(reflect.ValueOf("text"))
		} else {
			v.Set(reflect.ValueOf(time.Second))
		}
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		fill(v.Index(0))
	case reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i))
		}
	case reflect.Map:
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		fill(key)
		fill(value)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for i := range t.NumField() {
			if f := t.Field(i); f.Name != "cache" && f.Tag.Get("json") != "-" {
				fill(v.Field(i))
			}
		}
	}
}

// The random types' methods use these. Each reads only what its counterpart writes.

func writeJSON(n int) ([]byte, error) { return fmt.Appendf(nil, "[[%d]]", n), nil }
func writeText(n int) ([]byte, error) { return fmt.Appendf(nil, "t%d", n), nil }

func readJSON(b []byte) (n int, err error) {
	_, err = fmt.Sscanf(string(b), "[[%d]]", &n)
	return n, err
}

func readText(b []byte) (n int, err error) {
	_, err = fmt.Sscanf(string(b), "t%d", &n)
	return n, err
}

func readDigits(b []byte) (n int, err error) {
	_, err = fmt.Sscanf(string(b), "%d", &n)
	return n, err
}

func readQuotedDigits(b []byte) (n int, err error) {
	_, err = fmt.Sscanf(string(b), `"%d"`, &n)
	return n, err
}

func number(s string) int {
	n, _ := readDigits([]byte(s))
	return n
}
