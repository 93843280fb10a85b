// Package asyncapi writes a package's events as an AsyncAPI 3 document, from the producer's side.
package asyncapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/draft7"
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
		Messages map[string]message        `json:"messages"`
		Schemas  map[string]*draft7.Schema `json:"schemas,omitempty"`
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
	Name        string         `json:"name"`
	Title       string         `json:"title"`
	Description string         `json:"description,omitempty"`
	ContentType string         `json:"contentType"`
	Headers     *draft7.Schema `json:"headers"`
	Payload     any            `json:"payload"`
	Bindings    bindings       `json:"bindings,omitzero"`
}

type bindings struct {
	Kafka struct {
		Key                     *draft7.Schema `json:"key,omitempty"`
		SchemaIDLocation        string         `json:"schemaIdLocation,omitempty"`
		SchemaIDPayloadEncoding string         `json:"schemaIdPayloadEncoding,omitempty"`
		BindingVersion          string         `json:"bindingVersion"`
	} `json:"kafka"`
}

// Render returns the document for pkg, which has no problems.
func Render(pkg *model.Package) ([]byte, error) {
	d := document{AsyncAPI: "3.0.0", Channels: map[string]channel{}, Operations: map[string]operation{}}
	d.Info.Title, d.Info.Version, d.Info.Description = pkg.Title, pkg.Version, pkg.PackageDoc()
	d.Components.Messages, d.Components.Schemas = map[string]message{}, map[string]*draft7.Schema{}
	for _, topic := range pkg.Topics() {
		d.Channels[topic] = channel{topic, map[string]reference{}}
		d.Operations["send."+topic] = operation{"send", reference{"#/channels/" + topic}}
	}
	var payloads []*shape.Shape
	for _, e := range pkg.Events {
		id := fmt.Sprintf("%s.v%d", e.Name, e.Version)
		place := "#/components/messages/" + id
		payload, err := payloadOf(e, place)
		if err != nil {
			return nil, err
		}
		d.Channels[e.Topic].Messages[id] = reference{place}
		d.Components.Messages[id] = message{
			Name: e.Name, Title: fmt.Sprintf("%s v%d", e.Name, e.Version), Description: e.Doc,
			ContentType: e.ContentType, Headers: headersOf(e), Payload: payload, Bindings: bindingsOf(e),
		}
		if usesComponents(e) {
			payloads = append(payloads, e.Payload)
		}
	}
	for name, def := range pkg.Defs.Reachable(payloads...) {
		d.Components.Schemas[name] = schemas.Schema(def, def.Doc)
	}
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	err := enc.Encode(d)
	return out.Bytes(), err
}

func headersOf(e *model.Event) *draft7.Schema {
	id := "a UUID"
	if e.ID != nil {
		id = e.Name + ":" + template(e.ID)
	}
	constant := func(value string) *draft7.Schema { return &draft7.Schema{Type: []string{"string"}, Const: value} }
	return &draft7.Schema{
		Type:     []string{"object"},
		Required: []string{wire.MessageID, wire.SpecVersion, wire.ID, wire.Source, wire.Type, wire.Time, wire.Version},
		Properties: map[string]*draft7.Schema{
			wire.MessageID:   text("What consumers deduplicate by; by default " + id + "."),
			wire.SpecVersion: constant(wire.SpecVersionValue),
			wire.ID:          text("The same as " + wire.MessageID + "."),
			wire.Source:      draft7.Of("string"),
			wire.Type:        constant(e.Name),
			wire.Time:        draft7.Formatted("string", "date-time"),
			wire.Version:     constant(strconv.Itoa(e.Version)),
			wire.ContentType: constant(e.ContentType),
		},
	}
}

func text(description string) *draft7.Schema {
	return &draft7.Schema{Type: []string{"string"}, Description: description}
}

func template(parts []model.Part) string {
	var names []string
	for _, p := range parts {
		names = append(names, "{"+p.Wire+"}")
	}
	return strings.Join(names, ":")
}
