package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/postroom/postroom/codec/registry/internal/protoform"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/outbox"
)

// A Declaration is the schema of an event's payload or key, for tools that have no generated code.
type Declaration struct {
	// Topic is without the TopicPrefix.
	Topic string
	// IsKey means that Schema.Key is meant, and not Schema.Text.
	IsKey  bool
	Schema outbox.Schema
	// Message is set for Protobuf, in place of Schema.
	Message protoreflect.MessageDescriptor
}

// A Verdict is what the registry makes of a [Declaration].
type Verdict struct {
	Subject string
	// ID is zero if the schema is not registered under Subject.
	ID int
	// Reasons say why it cannot be registered. There are none if it is or can be.
	Reasons []string
}

// Subject returns the subject of d. It does not contact the registry.
func (c *Client) Subject(d Declaration) (string, error) {
	subject, _, err := c.declaration(d)
	return subject, err
}

// Check asks whether d is registered, and if not, whether its subject's compatibility rule would allow it. It changes nothing.
func (c *Client) Check(ctx context.Context, d Declaration) (Verdict, error) {
	return c.judge(ctx, d, checkOnly)
}

// Register registers d, and any files that a Protobuf message imports. It is safe to repeat. A refusal is in the verdict.
// A key's subject is never given a second schema, which would move keys to other partitions.
func (c *Client) Register(ctx context.Context, d Declaration) (Verdict, error) {
	return c.judge(ctx, d, register)
}

func (c *Client) declaration(d Declaration) (string, *own, error) {
	o, err := c.own(declared(d.Schema, d.IsKey, d.Message))
	if err != nil {
		return "", nil, err
	}
	subject, err := c.subject(c.cfg.TopicPrefix+d.Topic, d.IsKey, o)
	return subject, o, err
}

func (c *Client) judge(ctx context.Context, d Declaration, how mode) (Verdict, error) {
	subject, o, err := c.declaration(d)
	if err != nil {
		return Verdict{}, err
	}
	p, err := c.place(ctx, subject, d.IsKey, o, how)
	return p.Verdict, err
}

// A mode says what to do about a schema that the registry lacks.
type mode int

const (
	findOnly mode = iota
	checkOnly
	register
)

// A placement is a verdict, and for Protobuf the message's index in the schema that has its ID.
type placement struct {
	Verdict
	index []int
}

const movesKeys = "the subject already has another schema for keys. A key holds its schema's id, so a new one would move keys to other " +
	"partitions and break their order. Declare the registered schema, or use a new topic"

func (c *Client) place(ctx context.Context, subject string, isKey bool, o *own, how mode) (p placement, err error) {
	p.Subject = subject
	if o.message != nil {
		p.index = protoform.Index(o.message)
	}
	if !isKey { // a key's exact text may be a later version than the one in use
		found, _, err := (&submission{Client: c, how: findOnly}).submit(ctx, subject, o.ownKey)
		if p.ID = found.ID; err != nil || p.ID != 0 {
			return p, err
		}
	}
	// Another tool may have registered it in other words.
	versions, exists, err := c.fetchSubject(ctx, subject)
	if how != findOnly && !isKey && o.message == nil { // a change of even a default is a new version
		versions = slices.DeleteFunc(versions, func(s *schema) bool { return !sameJSON(s.text, o.text) })
	}
	if id, index := o.pick(versions, isKey); id != 0 {
		p.ID, p.index = id, index
	}
	if err != nil || p.ID != 0 || how == findOnly {
		return p, err
	}
	if isKey && exists {
		p.Reasons = []string{movesKeys}
		return p, nil
	}
	found, reasons, err := (&submission{Client: c, how: how}).submit(ctx, subject, o.ownKey)
	if p.ID, p.Reasons = found.ID, reasons; len(p.Reasons) > 0 && !isKey && c.cfg.Subjects == ByTopic {
		p.Reasons = append(p.Reasons, fmt.Sprintf("if the topic has several types of event, use the subject strategy %s", ByTopicAndRecord))
	}
	return p, err
}

// A submission takes one schema to the registry, after the files that it imports.
type submission struct {
	*Client
	how mode
	// imported holds the version of each file that has been dealt with, or zero if it has none.
	imported map[string]int
}

// submit returns the registered version, which is zero if there is none, and any reasons against the schema.
func (s *submission) submit(ctx context.Context, subject string, o ownKey) (sr.SubjectSchema, []string, error) {
	switch o.format {
	case protobuf:
		s.imported = map[string]int{}
		return s.submitFile(ctx, subject, o.message.ParentFile())
	case outbox.JSONSchema:
		return s.submitSchema(ctx, subject, sr.Schema{Schema: o.text, Type: sr.TypeJSON})
	}
	return s.submitSchema(ctx, subject, sr.Schema{Schema: o.text})
}

// submitFile puts each import under a subject that is named after its path, as Confluent's clients do.
func (s *submission) submitFile(ctx context.Context, subject string, file protoreflect.FileDescriptor) (none sr.SubjectSchema, _ []string, err error) {
	schema := sr.Schema{Type: sr.TypeProtobuf}
	if schema.Schema, err = protoform.Print(file); err != nil {
		return none, nil, fmt.Errorf("print %s: %w", file.Path(), err)
	}
	complete := true
	for _, imported := range protoform.Imports(file) {
		path := imported.Path()
		if _, done := s.imported[path]; !done {
			found, reasons, err := s.submitFile(ctx, path, imported)
			for i := range reasons {
				reasons[i] = path + ": " + reasons[i]
			}
			if err != nil || len(reasons) > 0 {
				return none, reasons, err
			}
			s.imported[path] = found.Version
		}
		complete = complete && s.imported[path] != 0
		schema.References = append(schema.References, sr.SchemaReference{Name: path, Subject: path, Version: s.imported[path]})
	}
	if complete {
		return s.submitSchema(ctx, subject, schema)
	}
	if s.how != checkOnly {
		return none, nil, nil
	}
	reasons, err := s.checkAlone(ctx, subject, file)
	return none, reasons, err
}

// checkAlone stands in for the registry, which cannot judge a file until its imports are registered.
func (s *submission) checkAlone(ctx context.Context, subject string, file protoreflect.FileDescriptor) ([]string, error) {
	versions, _, err := s.fetchSubject(ctx, subject)
	if len(versions) == 0 {
		return nil, err
	}
	latest := versions[len(versions)-1]
	if latest.format != protobuf {
		return []string{"its latest version is not Protobuf"}, nil
	}
	return latest.proto.Breaks(file), nil
}

func (s *submission) submitSchema(ctx context.Context, subject string, schema sr.Schema) (sr.SubjectSchema, []string, error) {
	found, err := s.lookUp(ctx, subject, schema)
	if err == nil && found.ID == 0 {
		switch s.how {
		case checkOnly:
			err = s.check(ctx, subject, schema)
		case register:
			found, err = s.register(ctx, subject, schema)
		}
	}
	if refusal, ok := errors.AsType[*answer](err); ok && s.how != findOnly {
		return found, []string{refusal.message}, nil
	} else if ok { // it may yet be there in other words
		return found, nil, nil
	}
	if reasons, ok := errors.AsType[incompatible](err); ok {
		return found, reasons, nil
	}
	return found, nil, err
}

func (s *submission) lookUp(ctx context.Context, subject string, schema sr.Schema) (none sr.SubjectSchema, _ error) {
	found, err := ask(ctx, s.Client, func(ctx context.Context) (sr.SubjectSchema, error) { return s.api.LookupSchema(ctx, subject, schema) })
	switch {
	case isAbsent(err):
		return none, nil
	case err != nil:
		return none, err
	case found.ID <= 0:
		return none, unavailable(errors.New("its answer holds no id; check the URL"))
	}
	if err := checkRules(found.SchemaRuleSet); err != nil {
		return none, fmt.Errorf("schema %d cannot be used: %w", found.ID, err)
	}
	return found, nil
}

// register looks the schema up afterwards, for its version and for any rules that its subject has given it.
func (s *submission) register(ctx context.Context, subject string, schema sr.Schema) (sr.SubjectSchema, error) {
	_, err := ask(ctx, s.Client, func(ctx context.Context) (int, error) { return s.api.RegisterSchema(ctx, subject, schema, -1, -1) })
	if err != nil {
		return sr.SubjectSchema{}, err
	}
	found, err := s.lookUp(ctx, subject, schema)
	if err == nil && found.ID == 0 {
		err = unavailable(fmt.Errorf("it does not yet show the schema that it took for subject %q", subject))
	}
	return found, err
}

// incompatible holds the registry's reasons.
type incompatible []string

func (incompatible) Error() string { return "it is not compatible with the subject's earlier versions" }

// The versions to check against, as the registry's client names them.
const (
	latestVersion = -1
	// ruleVersions are those that the subject's rule covers. Older registries lack this call.
	ruleVersions = -2
)

func (s *submission) check(ctx context.Context, subject string, schema sr.Schema) error {
	against := func(version int) (sr.CheckCompatibilityResult, error) {
		return ask(ctx, s.Client, func(ctx context.Context) (sr.CheckCompatibilityResult, error) {
			return s.api.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), subject, version, schema)
		})
	}
	result, err := against(ruleVersions)
	if errors.Is(err, errNoSuchCall) {
		result, err = against(latestVersion)
	}
	switch {
	case isAbsent(err): // a first version
		return nil
	case err != nil || result.Is:
		return err
	}
	var reasons incompatible
	for _, message := range result.Messages {
		reasons = append(reasons, text.Printable(text.Storable(message, maxCause)))
	}
	if len(reasons) == 0 {
		reasons = incompatible{reasons.Error()}
	}
	return reasons
}
