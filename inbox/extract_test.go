package inbox_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/postroom/postroom/inbox"
)

const structured = "application/cloudevents+json; charset=UTF-8"

var extractCases = []struct {
	name         string
	extract      inbox.Extractor
	key, payload string
	headers      []string
	want         string // id, type, version, key, payload; or the error
}{
	{"ours", inbox.ExtractPostroom, "k", "p", []string{"message_id", "1", "ce_type", "t", "ce_eventversion", "3"}, `"1" "t" 3 "k" "p"`},
	{"ours untyped", inbox.ExtractPostroom, "k", "p", []string{"message_id", "1", "ce_type", "postroom.message"}, `"1" "" 0 "k" "p"`},
	{"ours bad deadline", inbox.ExtractPostroom, "k", "p", []string{"ce_deadline", "soon"}, "ce_deadline is not an RFC 3339 time"},
	{"watermill", inbox.ExtractWatermill, "", "p", []string{"_watermill_message_uuid", "u", "name", "Placed"}, `"u" "Placed" 0 "" "p"`},
	{"watermill meets ours", inbox.ExtractWatermill, "", "p", []string{"message_id", "1"}, `"1" "" 0 "" "p"`},
	{"debezium plain", inbox.ExtractDebezium, "42", `{"a":1}`, []string{"id", "u", "type", "t"}, `"u" "t" 0 "42" "{\"a\":1}"`},
	{"debezium quoted", inbox.ExtractDebezium, `"42"`, `"{\"a\":1}"`, []string{"id", `"u"`, "eventType", "t"}, `"u" "t" 0 "42" "{\"a\":1}"`},
	{"debezium schemas", inbox.ExtractDebezium, `{"schema":{"type":"string"},"payload":"42"}`, `{"schema":{"type":"struct"},"payload":{"a":1}}`,
		[]string{"id", "u"}, `"u" "" 0 "42" "{\"a\":1}"`},
	{"debezium bytes", inbox.ExtractDebezium, "k", `{"schema":{"type":"bytes"},"payload":"/wA="}`, []string{"id", "u"}, `"u" "" 0 "k" "\xff\x00"`},
	{"debezium lookalike", inbox.ExtractDebezium, "k", `{"schema":1,"payload":2,"x":3}`, []string{"id", "u"}, `"u" "" 0 "k" "{\"schema\":1,\"payload\":2,\"x\":3}"`},
	{"debezium meets ours", inbox.ExtractDebezium, "k", `"p"`, []string{"message_id", "1"}, `"1" "" 0 "k" "\"p\""`},
	{"binary", inbox.ExtractCloudEvents, "k", "p", []string{"ce_id", "1", "ce_source", "/a", "ce_type", "t"}, `"/a 1" "t" 0 "k" "p"`},
	{"binary without id", inbox.ExtractCloudEvents, "k", "p", []string{"ce_source", "/a"}, `"" "" 0 "k" "p"`},
	{"binary of ours", inbox.ExtractCloudEvents, "k", "p", []string{"message_id", "1", "ce_id", "1", "ce_source", "/a"}, `"1" "" 0 "k" "p"`},
	{"structured", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","type":"t","eventversion":2,"data":{"a":1}}`,
		[]string{"content-type", structured}, `"/a 1" "t" 2 "k" "{\"a\":1}"`},
	{"structured text", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","datacontenttype":"text/plain","data":"hi"}`,
		[]string{"content-type", "Application/CloudEvents+JSON"}, `"/a 1" "" 0 "k" "hi"`},
	{"structured base64", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","data_base64":"/wA="}`, []string{"content-type", structured}, `"/a 1" "" 0 "k" "\xff\x00"`},
	{"structured without data", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a"}`, []string{"content-type", structured}, `"/a 1" "" 0 "k" ""`},
	{"structured text without data", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","datacontenttype":"text/plain","data_base64":null}`,
		[]string{"content-type", structured}, `"/a 1" "" 0 "k" ""`},
	{"structured null", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","data":null}`, []string{"content-type", structured}, `"/a 1" "" 0 "k" "null"`},
	{"structured empty base64", inbox.ExtractCloudEvents, "k", `{"id":"1","source":"/a","data_base64":""}`, []string{"content-type", structured}, `"/a 1" "" 0 "k" ""`},
	{"debezium null", inbox.ExtractDebezium, "k", `{"schema":{"type":"string"},"payload":null}`, []string{"id", "u"}, `"u" "" 0 "k" ""`},
	{"structured broken", inbox.ExtractCloudEvents, "k", `{`, []string{"content-type", structured}, "the structured CloudEvent is not a JSON object"},
	{"structured avro", inbox.ExtractCloudEvents, "k", ``, []string{"content-type", "application/cloudevents+avro"},
		"of structured CloudEvents, only application/cloudevents+json can be read"},
}

func extracted(extract inbox.Extractor, r inbox.Record) string {
	m := inbox.Message{Record: r}
	if err := extract(&m); err != nil {
		return err.Error()
	}
	if m.Payload == nil {
		return "a tombstone"
	}
	return fmt.Sprintf("%q %q %d %q %q", m.ID, m.Type, m.Version, m.Key, m.Payload)
}

func TestExtractors(t *testing.T) {
	for _, c := range extractCases {
		r := record("", c.key, c.payload, c.headers...)
		r.Headers = r.Headers[1:]
		if got := extracted(c.extract, r); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func FuzzExtractors(f *testing.F) {
	for _, c := range extractCases {
		f.Add(c.key, c.payload, c.headers[0], c.headers[1])
	}
	f.Fuzz(func(t *testing.T, key, payload, name, value string) {
		for _, extract := range []inbox.Extractor{inbox.ExtractPostroom, inbox.ExtractWatermill, inbox.ExtractDebezium, inbox.ExtractCloudEvents} {
			r := record("m", key, payload, name, value)
			first, second := extracted(extract, r), extracted(extract, r)
			if first != second || !bytes.Equal(r.Payload, []byte(payload)) || string(r.Key) != key {
				t.Fatalf("the record changed, or gave %s and then %s", first, second)
			}
		}
	})
}
