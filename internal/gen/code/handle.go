package code

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/postroom/postroom/internal/gen/model"
)

// writeHandlers covers only each event's newest version, which the older ones are upgraded to.
func (w *writer) writeHandlers() {
	byTopic := map[string][]*model.Event{}
	for _, e := range w.pkg.Events {
		if e.Next != nil {
			continue
		}
		byTopic[e.Topic] = append(byTopic[e.Topic], e)
		n := w.events[e]
		summary := fmt.Sprintf("%s registers the handler of %s on topic %s. It sees no tombstones.", n.on, e.Name, e.Topic)
		if e.Previous != nil {
			summary += fmt.Sprintf("\nOlder versions reach it upgraded to v%d.", e.Version)
		}
		w.doc(summary, e.Doc)
		w.writeHandle(e, n.on, "On", w.v("e").Op("*").Add(typeOf(e)))
		w.doc(fmt.Sprintf("%s is [%s] for a handler that asks for the whole message, and so for tombstones too.", n.handle, n.on))
		w.writeHandle(e, n.handle, "Handle", w.v("m").Add(eventOf(e)))
		w.doc(fmt.Sprintf("%s is [%s] for a handler that takes many messages in one transaction.", n.handleBatch, n.handle))
		w.writeHandle(e, n.handleBatch, "HandleBatch", w.v("batch").Index().Add(eventOf(e)))
	}
	for _, topic := range w.pkg.Topics() {
		w.writeTopic(topic, byTopic[topic])
	}
}

// anyType spells any out if the user's package has taken that name.
func (w *writer) anyType() jen.Code {
	if _, taken := w.taken["any"]; taken {
		return jen.Interface()
	}
	return jen.Any()
}

func eventOf(e *model.Event) *jen.Statement { return event("Event").Types(typeOf(e)) }

func (w *writer) signature(last jen.Code) *jen.Statement {
	return jen.Params(w.ctxParam(), w.v("tx").Add(w.v("Tx")), last).Error()
}

func (w *writer) registration(name string, handler jen.Code, more ...jen.Code) *jen.Statement {
	types := append([]jen.Code{w.v("Tx").Add(w.anyType())}, more...)
	return w.Func().Id(name).Types(types...).Params(w.v("in").Add(event("Inbox")).Types(w.v("Tx")), w.v("handler").Add(handler), w.v("cfg").Op("...").Add(event("Config")))
}

func (w *writer) writeHandle(e *model.Event, name, runtime string, last jen.Code) {
	w.registration(name, jen.Func().Add(w.signature(last))).Block(
		event(runtime).Call(w.v("in"), jen.Op("&").Add(w.descriptorOf(e)), w.v("handler"), w.v("cfg").Op("...")))
}

func (w *writer) writeTopic(topic string, events []*model.Event) {
	n := w.topics[topic]
	w.doc(fmt.Sprintf("%s handles every event that this package declares on topic %s.\nA type that is used as one stops compiling when an event is added.", n.handler, topic))
	w.Type().Id(n.handler).Op("=").Id(n.handlerOf).Types(jen.Op("*").Qual(sqlxPath, "Tx"))
	w.doc(fmt.Sprintf("%s is [%s] for any driver's transaction, such as pgx.Tx.", n.handlerOf, n.handler))
	w.Type().Id(n.handlerOf).Types(w.v("Tx").Add(w.anyType())).InterfaceFunc(func(g *jen.Group) {
		for _, e := range events {
			comment(g, fmt.Sprintf("%s handles %s.", w.events[e].handle, e.Name), e.Doc)
			g.Id(w.events[e].handle).Add(w.signature(w.v("m").Add(eventOf(e))))
		}
	})
	w.doc(fmt.Sprintf("%s registers each method of %s.", n.register, w.local("handler")))
	// As a constraint, the interface makes the compiler name the method that is missing.
	w.registration(n.register, w.v("H"), w.v("H").Id(n.handlerOf).Types(w.v("Tx"))).BlockFunc(func(g *jen.Group) {
		for _, e := range events {
			g.Id(w.events[e].handle).Call(w.v("in"), w.v("handler").Dot(w.events[e].handle), w.v("cfg").Op("..."))
		}
	})
}
