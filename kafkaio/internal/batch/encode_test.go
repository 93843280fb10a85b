package batch

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

func TestEncodingAllocatesNothing(t *testing.T) {
	var msgs []*transport.Message
	for i := range 100 {
		headers := []byte(`{"traceparent": "` + strings.Repeat("a", i) + `"}`)
		msgs = append(msgs, &transport.Message{ID: []byte("id"), Payload: make([]byte, 256), Headers: headers, Time: time.Unix(int64(i), 0)})
	}
	enc, timestamp := NewEncoder("/s", compress.None), time.Now()
	if n := testing.AllocsPerRun(20, func() {
		enc.Reset()
		if b, err := enc.Encode(msgs, MaxBytes, Producer{}, 0, timestamp); err != nil || b.Count != len(msgs) {
			t.Errorf("encoded %d messages: %v", b.Count, err)
		}
	}); n > 1 {
		t.Errorf("%v allocations for a batch", n)
	}
}

func TestHeadersKeepNothingOfTheMessageBefore(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	change := func(field *[]byte, values ...string) {
		if random.IntN(4) == 0 {
			*field = []byte(values[random.IntN(len(values))])
		}
	}
	used, m := &headerEncoder{source: "/s"}, &transport.Message{}
	for range 2000 {
		change(&m.ID, "", "a", "b", "cc", strings.Repeat("d", 70))
		change(&m.Type, "", "x", "y", "zz")
		change(&m.Headers, "", `{"a": "1"}`, `{"a": "2"}`, `{"ce_source": "/own"}`, `{"a": "1", "b"}`)
		m.Time = time.UnixMicro(random.Int64N(1_200_000))
		fresh := &headerEncoder{source: "/s"}
		want, wantErr := fresh.encode(m)
		got, err := used.encode(m)
		if got != want || (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(used.encoded, fresh.encoded) {
			t.Fatalf("%d headers %q (%v), want %d: %q (%v)", got, used.encoded, err, want, fresh.encoded, wantErr)
		}
		if timestamp := m.Time.UTC().Format("2006-01-02T15:04:05.000000Z"); err == nil && !bytes.Contains(used.encoded, []byte(timestamp)) {
			t.Fatalf("%q lacks the time %s", used.encoded, timestamp)
		}
	}
}

func FuzzOwnHeaders(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : "b" , "c":"" } `, `{"q\"":"\ud83d\ude00\\\n"}`, `{"a":1}`, `{"a":"b",}`, `[`, `{"a":"b"}x`, `{"a":"\`, `{"ce_id":"x"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		var o ownHeaders
		err := o.parse(object)
		var want map[string]string
		if !utf8.Valid(object) || json.Unmarshal(object, &want) != nil || bytes.Contains(object, []byte("null")) {
			return // PostgreSQL lets no broken JSON in, so here it is enough not to panic
		}
		if err != nil {
			if !strings.Contains(err.Error(), "only the relay writes") {
				t.Fatalf("%q: %v", object, err)
			}
			return
		}
		got, rest := map[string]string{}, o.encoded
		next := func() string {
			size, n := binary.Varint(rest)
			s := rest[n : n+int(size)]
			rest = rest[n+int(size):]
			return string(s)
		}
		for range o.count {
			name := next()
			got[name] = next()
		}
		if !maps.Equal(got, want) || len(rest) > 0 {
			t.Fatalf("%q gives %q, want %q", object, got, want)
		}
	})
}

func TestOwnHeaders_ShortcutAndLibraryAgree(t *testing.T) {
	t.Parallel()
	for object, want := range map[string]string{
		`{}`:                                "",
		` { } `:                             "",
		`{"b": "1", "a": ""}`:               "b=1 a= ",
		`{"b":"1","q\"":"\u00e9"} `:         `b=1 q"=é `,
		`{"a":{"base64":"AP\n8="},"b":"c"}`: "a=\x00\xff b=c ",
		`{"a":{"base64":"AP8"}}`:            "not a JSON object",
		`{"a":{"base64":null}}`:             "not a JSON object",
		`{"a":{"base64":"","b":""}}`:        "not a JSON object",
		`{"a":null}`:                        "not a JSON object",
		`{"a":{"b":"c"}}`:                   "not a JSON object",
		`{"a":"b",}`:                        "not a JSON object",
		`{"a":"b"}x`:                        "not a JSON object",
		`{"a":"b"`:                          "not a JSON object",
		`["a","b"]`:                         "not a JSON object",
		`}`:                                 "not a JSON object",
	} {
		var got string
		add := func(name, value []byte) error {
			got += string(name) + "=" + string(value) + " "
			return nil
		}
		if err := decodeObject([]byte(object), add); err != nil && want != "" && strings.Contains(err.Error(), want) {
			got = want
		}
		if got != want {
			t.Errorf("the library reads %s as %q, want %q", object, got, want)
		}
		if got = ""; scanPlainObject([]byte(object), add) && got != want {
			t.Errorf("the shortcut reads %s as %q, want %q", object, got, want)
		}
	}
}
