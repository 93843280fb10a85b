// Package asyncapi writes a package's events as an AsyncAPI 3 document, from the producer's side.
package asyncapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/wire"
)

type document struct {
	AsyncAPI string `json:"asyncapi"`
	Info     struct {
		Title       string `json:"title"`
		Version     string `json:"version"`
		Description string `json:"description,omitempty"`
	} `json:"info"`
	Channels   map[string]channel   `json:"channels"`
	Operations map[string]operation `json:"operations"`
	Components struct {
		Messages map[string]message `json:"messages"`
		Schemas  map[string]*schema `json:"schemas,omitempty"`
	} `json:"components"`
}

type reference struct {
	Ref string `json:"$ref"`
}

type channel struct {
	Address  string               `json:"address"`
	Messages map[string]reference `json:"messages"`
}

type operation struct {
	Action  string    `json:"action"`
	Channel reference `json:"channel"`
}

type message struct {
	Name        string   `json:"name"`
	Title       string   `json:"title"`
	Description string   `json:"description,omitempty"`
	ContentType string   `json:"contentType"`
	Headers     *schema  `json:"headers"`
	Payload     *schema  `json:"payload"`
	Bindings    bindings `json:"bindings,omitzero"`
}

type bindings struct {
	Kafka struct {
		Key            *schema `json:"key"`
		BindingVersion string  `json:"bindingVersion"`
	} `json:"kafka"`
}

// Render returns the document for pkg, which has no problems.
func Render(pkg *model.Package) ([]byte, error) {
	d := document{AsyncAPI: "3.0.0", Channels: map[string]channel{}, Operations: map[string]operation{}}
	d.Info.Title, d.Info.Version, d.Info.Description = pkg.Title, pkg.Version, pkg.PackageDoc()
	d.Components.Messages, d.Components.Schemas = map[string]message{}, map[string]*schema{}
	for _, topic := range pkg.Topics() {
		d.Channels[topic] = channel{topic, map[string]reference{}}
		d.Operations["send."+topic] = operation{"send", reference{"#/channels/" + topic}}
	}
	var payloads []*shape.Shape
	for _, e := range pkg.Events {
		id := fmt.Sprintf("%s.v%d", e.Name, e.Version)
		d.Channels[e.Topic].Messages[id] = reference{"#/components/messages/" + id}
		d.Components.Messages[id] = messageOf(e)
		if e.IsJSON() {
			payloads = append(payloads, e.Payload)
		}
	}
	for name, def := range pkg.Defs.Reachable(payloads...) {
		d.Components.Schemas[name] = schemaOf(def, def.Doc)
	}
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	err := enc.Encode(d)
	return out.Bytes(), err
}

func messageOf(e *model.Event) message {
	m := message{
		Name: e.Name, Title: fmt.Sprintf("%s v%d", e.Name, e.Version), Description: e.Doc,
		ContentType: e.ContentType, Headers: headersOf(e), Payload: formatted("string", "binary"),
	}
	if e.IsJSON() {
		m.Payload = schemaOf(e.Payload, "")
	}
	if e.Key != nil {
		m.Bindings.Kafka.Key, m.Bindings.Kafka.BindingVersion = text("The text of "+template(e.Key)+"."), "0.5.0"
	}
	return m
}

func headersOf(e *model.Event) *schema {
	id := "a UUID"
	if e.ID != nil {
		id = e.Name + ":" + template(e.ID)
	}
	constant := func(value string) *schema { return &schema{Type: typeList{"string"}, Const: value} }
	return &schema{
		Type:     typeList{"object"},
		Required: []string{wire.MessageID, wire.SpecVersion, wire.ID, wire.Source, wire.Type, wire.Time, wire.Version},
		Properties: map[string]*schema{
			wire.MessageID:   text("What consumers deduplicate by; by default " + id + "."),
			wire.SpecVersion: constant(wire.SpecVersionValue),
			wire.ID:          text("The same as " + wire.MessageID + "."),
			wire.Source:      of("string"),
			wire.Type:        constant(e.Name),
			wire.Time:        formatted("string", "date-time"),
			wire.Version:     constant(strconv.Itoa(e.Version)),
			wire.ContentType: constant(e.ContentType),
		},
	}
}

func text(description string) *schema {
	return &schema{Type: typeList{"string"}, Description: description}
}

func template(parts []model.Part) string {
	var names []string
	for _, p := range parts {
		names = append(names, "{"+p.Wire+"}")
	}
	return strings.Join(names, ":")
}
