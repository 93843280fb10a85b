package importer

import (
	"cmp"
	"mime"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
	"github.com/postroom/postroom/internal/wire"
)

// A channel is where messages travel. A file that is only a schema has one without a name.
type channel struct {
	at *node
	// id is its key in the document.
	id, address string
	parameters  *node
}

// A message is one payload on one channel.
type message struct {
	at      *node
	channel *channel
	// names are all that the user may call it, with the best for Go first.
	names []string
	// name is the one that the document gives it.
	name string
	doc  string
	// headers are the schemas of its headers, the strongest first.
	headers []*node
	payload *node
	format  format
	// formatAt, contentType and binding are nil where the document says nothing.
	formatAt, contentType, binding *node
	// faults were met on the way to it, and count if it is chosen.
	faults []diag.Problem
	// part is set for a definition that is not an event.
	part bool
}

func (m *message) isOneOf(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(m.names, name) })
}

func (c *channel) isOneOf(names []string) bool {
	return slices.Contains(names, c.id) || slices.Contains(names, c.address)
}

// A format is the language of a payload's schema.
type format int

const (
	jsonSchemaFormat format = iota
	avroFormat
	otherFormat
)

func formatOf(schemaFormat string) format {
	media, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(schemaFormat)), ";")
	starts := func(prefix string) bool { return strings.HasPrefix(media, "application/"+prefix) }
	switch {
	case media == "" || starts("vnd.aai.asyncapi") || starts("schema+") || starts("vnd.oai.openapi"):
		return jsonSchemaFormat
	case starts("vnd.apache.avro"):
		return avroFormat
	}
	return otherFormat
}

// asyncAPI returns the messages of all channels. It ignores who sends them, as documents are written from either side.
func (im *importer) asyncAPI() []*message {
	version := im.root.Get("asyncapi")
	major, _, _ := strings.Cut(version.Scalar(), ".")
	if major != "2" && major != "3" {
		im.problems.Errorf(version.Pos, "this is AsyncAPI %q, and outboxgen reads 2.x and 3.x; convert the document", version.Scalar())
		return nil
	}
	before := im.problems.Errors()
	var all []*message
	for id, entry := range im.files.Follow(im.root.Get("channels")).Members() {
		done := im.setAside()
		found := im.channel(id, cmp.Or(im.files.Follow(entry), entry), major == "2")
		faults := done()
		if found == nil && faults != nil {
			found = []*message{{at: entry, channel: &channel{at: entry, id: id}, names: []string{id}}}
		}
		for _, m := range found {
			m.faults = append(m.faults, faults...)
		}
		all = append(all, found...)
	}
	if all == nil {
		ch := &channel{at: im.root}
		for key, entry := range im.root.Get("components", "messages").Members() {
			all = append(all, im.message(ch, entry, key, major == "2")...)
		}
	}
	if all == nil && im.problems.Errors() == before {
		im.problems.Errorf(im.root.Pos, "this document has no messages")
	}
	return all
}

func (im *importer) channel(id string, n *node, v2 bool) []*message {
	ch := &channel{at: n, id: id, parameters: im.files.Follow(n.Get("parameters"))}
	if topic := im.kafkaBinding(n).Get("topic"); topic.Scalar() != "" {
		ch.at, ch.address = topic, topic.Text
	} else if address := n.Get("address"); v2 {
		ch.address = id
	} else if address != nil {
		ch.at, ch.address = address, address.Scalar()
	}
	var all []*message
	for key, entry := range im.files.Follow(n.Get("messages")).Members() {
		all = append(all, im.message(ch, entry, key, v2)...)
	}
	for _, action := range []string{"subscribe", "publish"} {
		operation := im.files.Follow(n.Get(action))
		found := im.message(ch, operation.Get("message"), "", v2)
		if len(found) == 1 && len(found[0].names) == 0 {
			found[0].addNames(operation.Get("operationId").Scalar())
		}
		all = append(all, found...)
	}
	var distinct []*message
	seen := map[*node]bool{}
	for _, m := range all {
		if m.addNames(id); !seen[m.at] {
			seen[m.at], distinct = true, append(distinct, m)
		}
	}
	return distinct
}

func (im *importer) kafkaBinding(n *node) *node {
	return im.files.Follow(im.files.Follow(n.Get("bindings")).Get("kafka"))
}

// genericKey matches the keys that say nothing, such as those of a document that was converted from version 2.
var genericKey = regexp.MustCompile(`^(.+\.)?message(\.\d+)?$`)

// message returns one message, or those of a oneOf. key is what the channel calls it.
func (im *importer) message(ch *channel, entry *node, key string, v2 bool) []*message {
	im.depth++
	defer func() { im.depth-- }()
	if entry == nil || !im.work(entry, messageSteps) {
		return nil
	}
	done := im.setAside()
	n := im.files.Follow(entry)
	if several := n.Get("oneOf"); several != nil && n.Get("payload") == nil {
		done()
		var all []*message
		for _, one := range several.Elements() {
			all = append(all, im.message(ch, one, "", v2)...)
		}
		return all
	}
	m := &message{at: entry, channel: ch}
	switch {
	case n == nil:
		m.addNames(key, path.Base(entry.Get("$ref").Text))
	case !n.Is(document.Map):
		m.addNames(key)
		im.problems.Errorf(n.Pos, "this is not a message; write an object with a payload, or a $ref")
	default:
		m = im.readMessage(ch, entry, n, key, v2)
	}
	m.faults = done()
	return []*message{m}
}

// messageSteps is what a message counts as, so that nested lists of them end soon.
const messageSteps = 100

// readMessage reads n, which entry is or refers to.
func (im *importer) readMessage(ch *channel, entry, n *node, key string, v2 bool) *message {
	layers := im.layers(n, v2)
	m := &message{
		at: n, channel: ch, name: firstOf(layers, "name").Scalar(), payload: firstOf(layers, "payload"), formatAt: firstOf(layers, "schemaFormat"),
		contentType: cmp.Or(firstOf(layers, "contentType"), im.root.Get("defaultContentType")),
		doc:         strings.TrimSpace(firstOf(layers, "summary").Scalar() + "\n\n" + firstOf(layers, "description").Scalar()),
	}
	for _, layer := range layers {
		if headers := layer.Get("headers"); headers != nil {
			m.headers = append(m.headers, headers)
		}
		m.binding = cmp.Or(m.binding, im.kafkaBinding(layer))
	}
	if genericKey.MatchString(key) {
		key = ""
	}
	if m.addNames(key); n != entry {
		m.addNames(title(n))
	}
	if m.addNames(firstOf(layers, "messageId").Scalar(), m.name); len(m.names) == 0 && document.IsRef(m.payload) {
		if schema := im.files.Follow(m.payload); schema != nil {
			m.addNames(title(schema))
		}
	}
	return m
}

// layers returns a message and its traits, the strongest first. A trait overrides the message in version 2, and not in 3.
func (im *importer) layers(n *node, v2 bool) []*node {
	var traits []*node
	for _, trait := range slices.Backward(n.Get("traits").Elements()) {
		if trait = im.files.Follow(trait); trait != nil {
			traits = append(traits, trait)
		}
	}
	if v2 {
		return append(traits, n)
	}
	return append([]*node{n}, traits...)
}

func (m *message) addNames(names ...string) {
	for _, name := range names {
		if name != "" && !slices.Contains(m.names, name) {
			m.names = append(m.names, name)
		}
	}
}

// registryJSON is the content type of JSON behind a registry's prefix.
const registryJSON = "application/x-registry-json"

// findSchema looks inside a payload that has its own schemaFormat.
func (im *importer) findSchema(m *message) {
	if outer := im.files.Follow(m.payload); outer.Get("schema") != nil && (outer.Get("schemaFormat") != nil || len(outer.Keys) == 1) {
		m.payload, m.formatAt = outer.Get("schema"), outer.Get("schemaFormat")
	}
	if m.formatAt != nil {
		m.format = formatOf(m.formatAt.Scalar())
	} else if schema := im.files.Follow(m.payload); schema.Get("type").Scalar() == "record" {
		m.format = avroFormat
	}
}

// contentTypeOf returns what the directive must say, and reports an encoding that cannot be read.
func (im *importer) contentTypeOf(m *message) string {
	const wayOut = "choose other messages with --message, and declare this one by hand with the word consumed and a codec"
	media, _, _ := mime.ParseMediaType(m.contentType.Scalar())
	isJSON := wire.IsJSON(m.contentType.Scalar()) || media == "text/json"
	switch encoding := m.binding.Get("schemaIdPayloadEncoding"); {
	case m.format == otherFormat:
		im.problems.Errorf(m.formatAt.Pos, "outboxgen reads JSON Schema and Avro, and not %q; %s", m.formatAt.Scalar(), wayOut)
	case encoding != nil && !slices.Contains([]string{"confluent", "apicurio-new", "4"}, encoding.Scalar()):
		im.problems.Errorf(encoding.Pos, "the registry's codec reads Confluent's schema ids of 4 bytes, and not %q; %s", encoding.Scalar(), wayOut)
	case m.format == avroFormat && isJSON && m.contentType != nil:
		im.problems.Notef(m.contentType.Pos, "the content type says JSON, but a payload with an Avro schema is read as a registry's binary Avro")
	case m.format == avroFormat:
	case media == registryJSON || isJSON && m.binding.Get("schemaIdLocation").Scalar() == "payload":
		return registryJSON
	case !isJSON:
		im.problems.Errorf(m.contentType.Pos, "the payload is %q, and outboxgen reads JSON and Avro; %s", m.contentType.Scalar(), wayOut)
	}
	return ""
}

// A constant is a header or a member that has only one value.
type constant struct {
	name, value string
	required    bool
}

// constantsOf returns those of an object's schemas, the strongest first.
func (im *importer) constantsOf(schemas ...*node) []constant {
	var all []constant
	var seen nameSet
	for _, n := range schemas {
		if schema := im.files.Follow(n); schema == nil || formatOf(schema.Get("schemaFormat").Scalar()) != jsonSchemaFormat {
			continue
		}
		v := im.view(n)
		required := v.required()
		for _, name := range v.properties().list {
			if values := im.view(v.property(name)...).scalars(); len(values) == 1 && !seen.has[name] {
				seen.add(name)
				all = append(all, constant{name, values[0], required.has[name]})
			}
		}
	}
	return all
}

func valueOf(constants []constant, name string) string {
	if i := slices.IndexFunc(constants, func(c constant) bool { return c.name == name }); i >= 0 {
		return constants[i].value
	}
	return ""
}
