package registry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/codec/registry/internal/avroform"
	"github.com/postroom/postroom/codec/registry/internal/jsonform"
	"github.com/postroom/postroom/codec/registry/internal/protoform"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/outbox"
)

const (
	// These bound one schema together with all that it refers to.
	maxSchemaBytes = 2 << 20
	maxReferences  = 200

	// An id that is not found is asked for again after lagTime, since a registry's follower may lag behind
	// its leader. It keeps its slot meanwhile, so unknown ids cost the registry at most 64 requests a second.
	fetchSlots = 8
	lagTime    = 250 * time.Millisecond
)

// protobuf is the format beside [outbox.Avro] and [outbox.JSONSchema].
const protobuf = "protobuf"

// A schema is a writer's, from the registry. It has the one of avro, json and proto that its format names.
type schema struct {
	number int // its id, if it was fetched by its subject
	format string
	text   string
	bytes  int

	avro  *avroform.Schema
	json  *jsonform.Schema
	proto *protoform.File
}

// A form converts the payloads of one type.
type form interface {
	Name() string
	// Shape is equal for two types if a payload of one is a payload of the other.
	Shape() string
	ToJSON(data []byte) ([]byte, error)
	FromJSON(json []byte) ([]byte, error)
	Key(parts []outbox.KeyPart) ([]byte, error)
}

func (s *schema) form(index []int) (form, error) {
	switch s.format {
	case outbox.Avro:
		return s.avro, nil
	case outbox.JSONSchema:
		return s.json, nil
	}
	return s.proto.Message(index)
}

// undecodable bounds its cause, which may repeat names from anyone's schema.
func undecodable(cause error) error {
	return fmt.Errorf("%w: %s", outbox.ErrUndecodable, text.Printable(text.Storable(cause.Error(), maxCause)))
}

// open takes data apart, and finds its writer's schema.
func (c *Client) open(ctx context.Context, isKey bool, headers map[string]string, data []byte) (frame, *schema, error) {
	f, err := unframe(isKey, headers, data)
	if err != nil {
		return f, nil, err
	}
	s, err := c.writers.await(ctx, c, f.id, func(ctx context.Context) (*schema, int, error) {
		s, err := c.fetchSchema(ctx, f.id)
		if err != nil {
			return nil, 0, err
		}
		return s, s.bytes, nil
	})
	if err == nil && s.format == protobuf {
		err = f.fault(f.takeIndex())
	}
	return f, s, err
}

// fault blames the payload for err, unless that is nil.
func (f *frame) fault(err error) error {
	if err == nil {
		return nil
	}
	return undecodable(fmt.Errorf("under schema %s: %w", f.id, err))
}

func (c *Client) fetchSchema(ctx context.Context, id schemaID) (*schema, error) {
	unknown := undecodable(fmt.Errorf("the registry has no schema %s; check that the producer uses this registry, then redrive", id))
	if id.number < 0 || id.number > math.MaxInt32 { // the registry would not understand the request
		return nil, unknown
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, unavailable(ctx.Err())
	}
	request := func(ctx context.Context) (sr.Schema, error) {
		if id.guid == "" {
			return c.api.SchemaByID(ctx, id.number)
		}
		found, err := c.api.SchemaByGUID(ctx, id.guid)
		return found.Schema, err
	}
	raw, err := ask(ctx, c, request)
	if isAbsent(err) {
		time.Sleep(lagTime)
		raw, err = ask(ctx, c, request)
	}
	if isAbsent(err) {
		return nil, unknown
	}
	var s *schema
	if err == nil {
		s, err = c.assemble(ctx, raw, versions{})
	}
	if _, huge := errors.AsType[*http.MaxBytesError](err); huge {
		err = errHugeSchema
	}
	if err != nil && !errors.Is(err, outbox.ErrUnavailable) {
		return nil, undecodable(fmt.Errorf("schema %s cannot be used: %w", id, err))
	}
	return s, err
}

var errHugeSchema = fmt.Errorf("with its references it has more than %d MiB, or it has more than %d of them", maxSchemaBytes>>20, maxReferences)

// versions holds the references that have been fetched, for schemas that share them.
type versions map[sr.SubjectVersion]sr.Schema

// An assembly gathers a schema's text and that of its references, each after those that it needs.
type assembly struct {
	fetched versions
	seen    map[sr.SchemaReference]bool
	sources []protoform.Source
	bytes   int
}

// assemble fetches what raw refers to, and parses it all.
func (c *Client) assemble(ctx context.Context, raw sr.Schema, fetched versions) (*schema, error) {
	a := assembly{fetched: fetched, seen: map[sr.SchemaReference]bool{}}
	if err := a.add(ctx, c, "postroom/writer.proto", raw); err != nil {
		return nil, err
	}
	if err := checkRules(raw.SchemaRuleSet); err != nil {
		return nil, err
	}
	s := &schema{text: raw.Schema, bytes: a.bytes}
	return s, guard.Call("its parser", func() error { return s.parse(raw.Type, a.sources) })
}

func (a *assembly) add(ctx context.Context, c *Client, name string, raw sr.Schema) error {
	if raw.Schema == "" {
		return unavailable(errors.New("its answer holds no schema; check the URL"))
	}
	if a.bytes += len(raw.Schema); a.bytes > maxSchemaBytes || len(a.seen) > maxReferences {
		return errHugeSchema
	}
	for _, ref := range raw.References {
		if a.seen[ref] {
			continue
		}
		a.seen[ref] = true
		version := sr.SubjectVersion{Subject: ref.Subject, Version: ref.Version}
		if _, ok := a.fetched[version]; !ok {
			found, err := ask(ctx, c, func(ctx context.Context) (sr.SubjectSchema, error) {
				return c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
			})
			if isAbsent(err) {
				return fmt.Errorf("it refers to version %d of subject %q, which the registry does not have", ref.Version, ref.Subject)
			} else if err != nil {
				return err
			}
			a.fetched[version] = found.Schema
		}
		if err := a.add(ctx, c, ref.Name, a.fetched[version]); err != nil {
			return err
		}
	}
	// Two references may lead to different versions of one name. The later one, nearer the schema, wins.
	source := protoform.Source{Path: name, Text: raw.Schema}
	if i := slices.IndexFunc(a.sources, func(s protoform.Source) bool { return s.Path == name }); i >= 0 {
		a.sources[i] = source
	} else {
		a.sources = append(a.sources, source)
	}
	return nil
}

// checkRules refuses a schema whose fields are encrypted or rewritten: ciphertext would be
// read as the value, and a value that should be encrypted would be written in the clear.
func checkRules(rules *sr.SchemaRuleSet) error {
	if rules == nil {
		return nil
	}
	for _, rule := range rules.DomainRules {
		if !rule.Disabled && rule.Kind == sr.SchemaRuleKindTransform {
			return fmt.Errorf("it has the %s rule %q, and Postroom runs no rules", rule.Type, rule.Name)
		}
	}
	return nil
}

func (s *schema) parse(kind sr.SchemaType, sources []protoform.Source) (err error) {
	switch kind {
	case sr.TypeProtobuf:
		s.format = protobuf
		s.proto, err = protoform.Parse(sources)
	case sr.TypeJSON:
		var refs []jsonform.Reference
		for _, source := range sources[:len(sources)-1] {
			refs = append(refs, jsonform.Reference{Name: source.Path, Text: source.Text})
		}
		s.format = outbox.JSONSchema
		if s.json, err = jsonform.Parse(s.text, refs); err == nil {
			s.bytes += s.json.Weight()
		}
	default:
		var texts []string
		for _, source := range sources {
			texts = append(texts, source.Text)
		}
		s.format = outbox.Avro
		s.avro, err = avroform.ParseWriters(texts)
	}
	return err
}
