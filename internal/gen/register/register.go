// Package register checks the schemas of published events against a schema registry, and registers them.
package register

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/internal/gen/descriptor"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/outbox"
)

// An entry is one schema under its subject.
type entry struct {
	registry.Declaration
	event   *model.Event
	subject string
	// id is 0 until the registry has the schema under that subject.
	id int
}

func (e *entry) String() string {
	name := fmt.Sprintf("%s v%d", e.event.Name, e.event.Version)
	if e.IsKey {
		return "the key of " + name
	}
	return name
}

// schema returns the text, or for Protobuf the file, which is what a registry has for all of its messages.
func (e *entry) schema() string {
	switch {
	case e.Message != nil:
		return e.Message.ParentFile().Path()
	case e.IsKey:
		return e.Schema.Key
	}
	return e.Schema.Text
}

// A Plan holds schemas in the order of registering, which has each event's older versions first.
type Plan struct {
	client   *registry.Client
	problems *diag.List
	entries  []*entry
}

// NewPlan asks nothing of the registry. pkgs have no problems.
func NewPlan(ctx context.Context, client *registry.Client, pkgs []*model.Package, problems *diag.List) (*Plan, error) {
	p, before := &Plan{client: client, problems: problems}, problems.Errors()
	for _, pkg := range pkgs {
		messages, err := descriptor.Load(ctx, pkg)
		if err != nil {
			return nil, fmt.Errorf("get the Protobuf descriptors of %s: %w", pkg.Path, err)
		}
		for _, e := range pkg.Published().Events {
			p.addEvent(e, messages[e])
		}
	}
	if len(p.entries) == 0 && problems.Errors() == before {
		return nil, errors.New("no event that these packages publish has a schema; add schema=avro or schema=json to its directive")
	}
	return p, nil
}

func (p *Plan) addEvent(e *model.Event, messages descriptor.Messages) {
	schema := outbox.Schema{Key: e.Schema.KeyText()}
	if e.Schema.Value != nil {
		schema.Format, schema.Text = e.Schema.Format, e.Schema.Value.Text
	} else if !e.IsProtobuf() {
		return
	}
	switch {
	case schema.Key == "":
	case e.IsProtobuf() && messages.Key == nil:
		p.problems.Errorf(e.OptionPos("key-schema"), "this package links no Protobuf message %s; check the name, or import the package that has it", schema.Key)
	default:
		p.add(e, registry.Declaration{Topic: e.Topic, IsKey: true, Schema: schema, Message: messages.Key})
	}
	p.add(e, registry.Declaration{Topic: e.Topic, Schema: schema, Message: messages.Value})
}

func (p *Plan) add(event *model.Event, d registry.Declaration) {
	e := &entry{Declaration: d, event: event}
	var err error
	if e.subject, err = p.client.Subject(d); err != nil {
		p.report(e, "%s has no subject: %v", e, err)
		return
	}
	for _, other := range p.entries {
		if other.subject == e.subject && other.schema() == e.schema() {
			return // as the events of a topic share its key's schema
		}
	}
	p.entries = append(p.entries, e)
}

func (p *Plan) report(e *entry, format string, args ...any) {
	option := "schema"
	if e.IsKey {
		option = "key-schema"
	}
	// Part of it may be the registry's text.
	p.problems.Errorf(e.event.OptionPos(option), "%s", text.Printable(strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")))
}

// ask calls the client's Check or Register, and reports a refusal. Its error is an outage.
func (p *Plan) ask(ctx context.Context, e *entry, call func(context.Context, registry.Declaration) (registry.Verdict, error)) (ok bool, _ error) {
	verdict, err := call(ctx, e.Declaration)
	switch {
	case err != nil && (errors.Is(err, outbox.ErrUnavailable) || ctx.Err() != nil):
		return false, fmt.Errorf("ask about %s: %w", e, err)
	case err != nil:
		p.report(e, "%s: %v", e, err)
	case len(verdict.Reasons) > 0:
		p.report(e, "INCOMPATIBLE: subject %s refuses %s: %s", e.subject, e, strings.Join(verdict.Reasons, "; "))
	default:
		e.id = verdict.ID
		return true, nil
	}
	return false, nil
}

// Check reports each schema that the registry would refuse. It changes nothing. Its error is an outage.
func (p *Plan) Check(ctx context.Context) error {
	pending := map[string][]*entry{}
	for _, e := range p.entries {
		ok, err := p.ask(ctx, e, p.client.Check)
		if ok && e.id == 0 {
			err = p.checkAfter(ctx, pending[e.subject], e)
			pending[e.subject] = append(pending[e.subject], e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Print says what [Plan.Check] found, with verb for the schemas that are not registered.
func (p *Plan) Print(out io.Writer, verb string) {
	fresh := 0
	for _, e := range p.entries {
		if e.id == 0 {
			fresh++
			_, _ = fmt.Fprintf(out, "%s %s under %s\n", verb, e, text.Printable(e.subject))
		}
	}
	p.printCount(out, fresh)
}

func (p *Plan) printCount(out io.Writer, fresh int) {
	_, _ = fmt.Fprintf(out, "%d new, %d already registered\n", fresh, len(p.entries)-fresh)
}

// Register adds the schemas that [Plan.Check] found missing. It stops at a refusal, so that no version gets ahead of an older one.
func (p *Plan) Register(ctx context.Context, out io.Writer) error {
	fresh := 0
	for _, e := range p.entries {
		if e.id != 0 {
			continue
		}
		if ok, err := p.ask(ctx, e, p.client.Register); !ok {
			return err
		}
		fresh++
		_, _ = fmt.Fprintf(out, "registered %s under %s, with id %d\n", e, text.Printable(e.subject), e.id)
	}
	p.printCount(out, fresh)
	return nil
}
