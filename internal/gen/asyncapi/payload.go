package asyncapi

import (
	"encoding/json"
	"strings"

	"github.com/postroom/postroom/internal/gen/draft7"
	"github.com/postroom/postroom/internal/gen/model"
)

// A formatted is a schema with the name of its language.
type formatted struct {
	SchemaFormat string `json:"schemaFormat"`
	Schema       any    `json:"schema"`
}

const (
	avroFormat = "application/vnd.apache.avro+json;version=1.9.0" // the only version that AsyncAPI names
	jsonFormat = "application/schema+json;version="
)

var schemas = draft7.Writer{Ref: func(name string) string { return "#/components/schemas/" + name }}

// usesComponents reports whether the payload of e refers to the document's schemas.
func usesComponents(e *model.Event) bool {
	s := e.Schema
	return e.IsJSON() && (s.Value == nil || s.Format == model.JSONSchema && s.Value.File == "")
}

// payloadOf describes the payload of the message at that place in the document.
func payloadOf(e *model.Event, place string) (any, error) {
	switch s := e.Schema; {
	case !e.IsJSON():
		return draft7.Formatted("string", "binary"), nil
	case s.Value == nil:
		return schemas.Schema(e.Payload, ""), nil
	case s.Format == model.Avro:
		return formatted{avroFormat, json.RawMessage(s.Value.Text)}, nil
	case usesComponents(e):
		return formatted{jsonFormat + "draft-07", schemas.Schema(e.Payload, "")}, nil
	}
	var given any
	d := json.NewDecoder(strings.NewReader(e.Schema.Value.Text))
	d.UseNumber()
	if err := d.Decode(&given); err != nil {
		return nil, err
	}
	root, _ := given.(map[string]any)
	dialect, _ := root["$schema"].(string)
	version := "draft-07"
	for _, known := range []string{"draft-04", "draft-06", "2019-09", "2020-12"} {
		if strings.Contains(dialect, known) {
			version = known
		}
	}
	delete(root, "$id") // or references would start from it
	move(given, place+"/payload/schema")
	return formatted{jsonFormat + version, given}, nil
}

// move makes a schema's references to its own parts start at its new place.
func move(schema any, place string) {
	switch v := schema.(type) {
	case []any:
		for _, item := range v {
			move(item, place)
		}
	case map[string]any:
		if ref, _ := v["$ref"].(string); ref == "#" || strings.HasPrefix(ref, "#/") {
			v["$ref"] = place + ref[1:]
		}
		for _, value := range v {
			move(value, place)
		}
	}
}

func bindingsOf(e *model.Event) (b bindings) {
	k := &b.Kafka
	if e.Schema.Format != "" {
		k.SchemaIDLocation, k.SchemaIDPayloadEncoding = "payload", "confluent"
	}
	if e.Schema.Key != nil {
		k.Key = draft7.Formatted("string", "binary")
		k.Key.Description = template(e.Key) + " in the schema registry's wire format, by the schema " + e.Schema.Key.Text + "."
	} else if e.Key != nil {
		k.Key = text("The text of " + template(e.Key) + ".")
	}
	if b != (bindings{}) {
		k.BindingVersion = "0.5.0"
	}
	return b
}
