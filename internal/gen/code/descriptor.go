package code

import (
	"strconv"

	"github.com/dave/jennifer/jen"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/wire"
)

var oneALine = jen.Options{Open: "{", Close: "}", Separator: ",", Multi: true}

func (w *writer) writeDescriptor(e *model.Event) {
	w.Line()
	w.Var().Add(w.descriptorOf(e)).Op("=").Add(outbox("EventType")).Types(typeOf(e)).CustomFunc(oneALine, func(g *jen.Group) {
		g.Id("Name").Op(":").Id(w.constants[e.Name])
		g.Id("Topic").Op(":").Id(w.topics[e.Topic].constant)
		g.Id("Version").Op(":").Lit(e.Version)
		if e.ContentType != wire.JSON {
			g.Id("ContentType").Op(":").Lit(e.ContentType)
		}
		if e.Consumed {
			g.Id("Consumed").Op(":").Add(w.consumed(e))
		}
		if e.Schema.Value != nil || e.Schema.Key != nil {
			g.Id("Schema").Op(":").Add(schema(e.Schema))
		}
		if e.Key != nil && !e.Consumed {
			g.Id("Key").Op(":").Add(w.fields(e, e.Key))
		}
		if e.ID != nil {
			g.Id("ID").Op(":").Add(w.fields(e, e.ID))
		}
		if e.Previous != nil {
			g.Id("Older").Op(":").Add(outbox("Upgrade")).Call(jen.Op("&").Add(w.descriptorOf(e.Previous)), w.step(e))
		}
	})
}

func (w *writer) consumed(e *model.Event) jen.Code {
	return jen.Op("&").Add(outbox("Consumed")).ValuesFunc(func(g *jen.Group) {
		switch {
		case e.TypeHeader != "":
			g.Id("TypeHeader").Op(":").Lit(e.TypeHeader)
		case e.TypeField != "":
			g.Id("TypeField").Op(":").Lit(e.TypeField)
		case w.pkg.SharesTopic(e):
			g.Id("SharesTopic").Op(":").True()
		}
		if e.DeadLetterUnhandled {
			g.Id("DeadLetterUnhandled").Op(":").True()
		}
	})
}

// schema has the text in the code, where no checkout can change its line ends or its encoding.
func schema(s model.Schema) jen.Code {
	text := func(text string) jen.Code {
		if strconv.CanBackquote(text) {
			return jen.Op("`" + text + "`")
		}
		return jen.Lit(text)
	}
	return outbox("Schema").CustomFunc(oneALine, func(g *jen.Group) {
		if s.Value != nil {
			g.Id("Format").Op(":").Add(outbox(map[string]string{model.Avro: "Avro", model.JSONSchema: "JSONSchema"}[s.Format]))
			g.Id("Text").Op(":").Add(text(s.Value.Text))
		}
		if s.Key != nil {
			g.Id("Key").Op(":").Add(text(s.Key.Text))
		}
	})
}

// fields returns the function that reads a key or an id. A nil pointer on the way is an empty field.
func (w *writer) fields(e *model.Event, parts []model.Part) jen.Code {
	list := func(items ...jen.Code) *jen.Statement { return jen.Index().Add(outbox("Field")).Values(items...) }
	name := func(text string) *jen.Statement { return jen.Id("Name").Op(":").Lit(text) }
	return jen.Func().Params(w.v("e").Op("*").Add(typeOf(e))).Index().Add(outbox("Field")).BlockFunc(func(g *jen.Group) {
		var items []jen.Code
		checked := map[string]bool{}
		for _, part := range parts {
			for _, pointer := range part.Pointers {
				if !checked[pointer] {
					checked[pointer] = true
					g.If(w.v("e").Dot(pointer).Op("==").Nil()).Block(jen.Return(list(jen.Values(name(pointer)))))
				}
			}
			items = append(items, jen.Values(name(part.Name), jen.Id("Value").Op(":").Add(w.v("e")).Dot(part.Selector)))
		}
		g.Return(list(items...))
	})
}

// step adapts the user's upgrade to the one signature that the runtime takes.
func (w *writer) step(e *model.Event) jen.Code {
	u := e.Upgrade
	var call *jen.Statement
	switch {
	case u.IsMethod:
		call = w.v("old").Dot(u.Name).Call()
	case u.TakesPointer:
		call = jen.Id(u.Name).Call(w.v("old"))
	default:
		call = jen.Id(u.Name).Call(jen.Op("*").Add(w.v("old")))
	}
	var body []jen.Code
	switch next := w.v("next"); {
	case u.ReturnsPointer && u.ReturnsError:
		body = []jen.Code{jen.Return(call)}
	case u.ReturnsPointer:
		body = []jen.Code{jen.Return(call, jen.Nil())}
	case u.ReturnsError:
		body = []jen.Code{jen.List(next, w.v("err")).Op(":=").Add(call), jen.Return(jen.Op("&").Add(next), w.v("err"))}
	default:
		body = []jen.Code{w.v("next").Op(":=").Add(call), jen.Return(jen.Op("&").Add(next), jen.Nil())}
	}
	return jen.Func().Params(w.v("old").Op("*").Add(typeOf(e.Previous))).Params(jen.Op("*").Add(typeOf(e)), jen.Error()).Block(body...)
}
