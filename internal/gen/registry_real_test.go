//go:build interop

package gen

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/internal/testing/stack"
)

const evolving = `package events

type Colour string

const Red, Green Colour = "red", "green"

type Line struct {
	SKU string
	// more
}

//outbox:event order.placed topic=orders key=ID schema=avro key-schema=avro
type Placed struct {
	ID     string
	Colour Colour
	Lines  []Line
	// more
}
`

func TestRealRegistry(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	server, err := stack.StartRegistry(t.Context())
	m.must(err)
	t.Cleanup(server.Close)
	client, err := sr.NewClient(sr.URLs(server.URL()))
	m.must(err)
	m.must(client.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatBackward})[0].Err)
	url := "--registry-url=" + server.URL()

	registersGolden(t, server.URL(), "a.", registry.ByTopic)
	registersGolden(t, server.URL(), "b.", registry.ByTopicAndRecord)

	m.write("events.go", evolving)
	m.outboxgen(0)
	m.contains(m.outboxgen(0, "registry", "register", url), "2 new")

	grown := strings.NewReplacer("// more", "Note string `json:\",omitzero\"`\nNext *Line `json:\",omitempty\"`", `Green Colour = `, `Green, Blue Colour = "blue", `).Replace(evolving)
	m.write("events.go", grown)
	m.outboxgen(0)
	m.contains(m.outboxgen(0, "registry", "register", url), "1 new, 1 already registered")

	m.write("events.go", strings.Replace(grown, "ID     string", "ID string\nAmount int64", 1))
	m.outboxgen(0, "--accept-breaking")
	m.contains(m.outboxgen(1, "registry", "check", url), "events.go:13:56: INCOMPATIBLE: subject orders-value refuses order.placed v1")
	m.contains(m.outboxgen(0, "registry", "check", "--subjects=record", url), "can register order.placed v1 under orders.OrderPlaced")
}
