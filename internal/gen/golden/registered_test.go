package golden

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	registrycodec "github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/internal/gen/golden/registered"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func newRegistryCodec(t *testing.T) *registrycodec.Client {
	t.Helper()
	server := srfake.New()
	t.Cleanup(server.Close)
	codec, err := registrycodec.New(registrycodec.Config{URL: server.URL(), AutoRegister: true, Subjects: registrycodec.ByTopicAndRecord, Timeout: time.Minute})
	testenv.Must(t, err)
	return codec
}

// A recorder keeps each event as its codec decodes it.
func TestRegistered_RandomEventsComeBackThroughTheCodec(t *testing.T) {
	t.Parallel()
	p, r := registered.NewRecordingPublisher()
	p = p.WithCodec(newRegistryCodec(t))
	comesBack(t, p.PaymentSettled, r.PaymentSettled)
	comesBack(t, p.PaymentRefunded, r.PaymentRefunded)
	comesBack(t, p.Kinds, r.Kinds)
	comesBack(t, p.KindsJSON, r.KindsJSON)
	comesBack(t, p.Tree, r.Tree)
	comesBack(t, p.TreeJSON, r.TreeJSON)
	comesBack(t, p.PayerJoinedV1, r.PayerJoinedV1)
	comesBack(t, p.PayerJoined, r.PayerJoined)
	comesBack(t, p.InvoiceSent, r.InvoiceSent)
	comesBack(t, p.InvoiceCopied, r.InvoiceCopied)
	for _, m := range r.Messages() {
		if m.Payload[0] != 0 || strings.HasSuffix(m.ContentType, "/json") {
			t.Fatalf("%s is %s and starts with %q", m.Type, m.ContentType, m.Payload[0])
		}
	}
}

func comesBack[T any](t *testing.T, publish func(context.Context, outbox.Tx, T, ...outbox.Options) error, decoded func() []*T) {
	t.Run(reflect.TypeFor[T]().Name(), func(t *testing.T) {
		random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
		for i := range 100 {
			var sent T
			fill(random, reflect.ValueOf(&sent).Elem(), 0)
			eachValue(reflect.ValueOf(&sent).Elem(), "", func(v reflect.Value, field string) { makeValid(random, v, field) })
			testenv.Must(t, publish(t.Context(), nil, sent))
			got := decoded()[i]
			for _, event := range []*T{&sent, got} {
				eachValue(reflect.ValueOf(event).Elem(), "", emptyToNil)
			}
			if !reflect.DeepEqual(&sent, got) {
				want, _ := json.Marshal(sent)
				text, _ := json.Marshal(got)
				t.Fatalf("sent %s\n got %s", want, text)
			}
		}
	})
}

// eachValue lets change replace v and all that is in it. field is the nearest struct field's name.
func eachValue(v reflect.Value, field string, change func(v reflect.Value, field string)) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			eachValue(v.Elem(), field, change)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			eachValue(v.Index(i), field, change)
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			copied := reflect.New(value.Type()).Elem()
			copied.Set(value)
			eachValue(copied, field, change)
			v.SetMapIndex(key, copied)
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			if f.IsExported() {
				eachValue(value, f.Name, change)
			}
		}
	}
	change(v, field)
}

// emptyToNil is for Avro, which has one form for both.
func emptyToNil(v reflect.Value, _ string) {
	if (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0 {
		v.SetZero()
	}
}

// makeValid replaces the values that a schema or a key does not take.
func makeValid(r *rand.Rand, v reflect.Value, field string) {
	if v.IsZero() && strings.HasPrefix(field, "Omitted") {
		return
	}
	one := func(values ...string) { v.SetString(values[r.IntN(len(values))]) }
	day, valid := time.Date(1900, 1, r.IntN(70_000), 0, 0, 0, 0, time.UTC), r.IntN(2) == 0
	switch p := v.Addr().Interface().(type) {
	case *registered.Method:
		one("card", "transfer")
	case *registered.Outcome:
		one("WON", "LOST", "UNKNOWN")
	case *registered.Stage:
		one("in-progress", "done")
	case *registered.Day:
		one(day.Format(time.DateOnly))
	case *registered.Price, *json.Number:
		one("0.00", "-0.01", "9999999.99", fmt.Sprintf("%d.%02d", r.IntN(1e7), r.IntN(100)))
	case *time.Time:
		if *p = p.UTC().Truncate(time.Microsecond); field == "Millis" {
			*p = p.Truncate(time.Millisecond)
		}
	case *netip.Addr:
		*p = netip.AddrFrom4([4]byte{127, 0, 0, byte(r.Uint32())})
	case *pgtype.Date:
		*p = pgtype.Date{Time: day, Valid: valid}
	case *uuid.UUID:
		p[0] |= 1
	case *string:
		if *p == "" && (field == "ID" || field == "String") {
			*p = "key"
		}
	case *uint64:
		if field == "Uint64" {
			*p >>= 1
		}
	case **[]int32:
		if *p != nil && **p == nil {
			*p = nil // encoding/json writes null for both
		}
	}
	if v.Kind() == reflect.Struct && v.FieldByName("Valid").IsValid() && !v.FieldByName("Valid").Bool() {
		v.SetZero()
	}
}

func TestRegistered_WhatTheSchemaCannotHoldIsRefused(t *testing.T) {
	t.Parallel()
	p := registered.NewPublisher(nil).WithCodec(newRegistryCodec(t))
	for name, spoil := range map[string]func(*registered.Kinds){
		"":       func(*registered.Kinds) {},
		"Uint64": func(e *registered.Kinds) { e.Uint64 = 1 << 63 },
		"Prices": func(e *registered.Kinds) { e.Prices = []registered.Price{"0.001"} },
		"Method": func(e *registered.Kinds) { e.Method = "cash" },
		"Date":   func(e *registered.Kinds) { e.Null.Date = pgtype.Date{InfinityModifier: pgtype.Infinity, Valid: true} },
	} {
		e := registered.Kinds{String: "key", Day: "2024-02-29", Method: registered.Card, Outcome: registered.Won}
		spoil(&e)
		if _, err := p.KindsMessage(t.Context(), e); (err == nil) != (name == "") || err != nil && !strings.Contains(err.Error(), name) {
			t.Errorf("with a faulty %q: %v", name, err)
		}
	}
}

func TestRegistered_NeverSentAsPlainJSON(t *testing.T) {
	t.Parallel()
	for _, p := range []*registered.Publisher{registered.NewPublisher(nil), registered.NewPublisher(nil).WithCodec(outbox.JSON{})} {
		_, asAvro := p.TreeMessage(t.Context(), registered.Tree{})
		_, asJSON := p.TreeJSONMessage(t.Context(), registered.TreeJSON{})
		for _, err := range []error{asAvro, asJSON} {
			if err == nil || !strings.Contains(err.Error(), "codec") {
				t.Errorf("got %v", err)
			}
		}
	}
}
