package code

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/postroom/postroom/internal/gen/model"
)

func (w *writer) writePublisher() {
	w.doc(w.publisher + " enqueues this package's events. It is safe for concurrent use.")
	w.Type().Id(w.publisher).Struct(jen.Id(w.box).Add(outbox("Enqueuer")), jen.Id(w.codec).Add(outbox("Codec")))

	w.doc(fmt.Sprintf("%s returns a %s that enqueues in %s.", w.newPublisher, w.publisher, w.local("box")))
	w.Func().Id(w.newPublisher).Params(w.v("box").Add(outbox("Enqueuer"))).Op("*").Id(w.publisher).Block(
		jen.Return(jen.Op("&").Id(w.publisher).Values(jen.Id(w.box).Op(":").Add(w.v("box")))))

	w.doc(fmt.Sprintf("%s returns a %s that encodes with %s in place of [outbox.JSON].", w.withCodec, w.publisher, w.local("codec")))
	w.publisherMethod(w.withCodec).Params(w.v("codec").Add(outbox("Codec"))).Op("*").Id(w.publisher).Block(
		jen.Return(jen.Op("&").Id(w.publisher).Values(
			jen.Id(w.box).Op(":").Add(w.v("p")).Dot(w.box), jen.Id(w.codec).Op(":").Add(w.v("codec")))))

	for _, e := range w.pkg.Events {
		w.writePublish(e)
	}
}

func (w *writer) publisherMethod(name string) *jen.Statement {
	return w.Func().Params(w.v("p").Op("*").Id(w.publisher)).Id(name)
}

func (w *writer) writePublish(e *model.Event) {
	n := w.events[e]
	ctx, tx, opts := w.ctxParam(), w.v("tx").Add(outbox("Tx")), w.v("opts").Op("...").Add(outbox("Options"))
	codec := w.v("p").Dot(w.codec)
	enqueue := func(method string, events jen.Code) jen.Code {
		return jen.Return(w.descriptorOf(e).Dot(method).Call(w.v("ctx"), w.v("p").Dot(w.box), codec, w.v("tx"), w.v("opts"), events))
	}
	param, pointer, many := typeOf(e), jen.Op("&").Add(w.v("event")), enqueue("EnqueueValues", w.v("events"))
	if e.NoCopy {
		param, pointer, many = jen.Op("*").Add(param), w.v("event"), enqueue("Enqueue", w.v("events").Op("..."))
	}

	w.doc(fmt.Sprintf("%s enqueues %s v%d for topic %s. It is published if %s commits.", n.one, e.Name, e.Version, e.Topic, w.local("tx")), e.Doc)
	w.publisherMethod(n.one).Params(ctx, tx, w.v("event").Add(param), opts).Error().Block(enqueue("Enqueue", pointer))

	w.doc(n.batch + " enqueues all the events in order, or none. Give no options, one for all, or one for each.")
	w.publisherMethod(n.batch).Params(ctx, tx, w.v("events").Index().Add(param), opts).Error().Block(many)

	w.doc(fmt.Sprintf("%s returns the message that [%s.%s] would enqueue.", n.message, w.publisher, n.one))
	w.publisherMethod(n.message).Params(ctx, w.v("event").Add(param), opts).Params(outbox("Message"), jen.Error()).Block(
		jen.Return(w.descriptorOf(e).Dot("Message").Call(w.v("ctx"), codec, pointer, w.v("opts"))))

	if n.cancel != "" {
		w.doc(fmt.Sprintf("%s withdraws the event if it was enqueued with DeliverAt, and reports whether it was still waiting.\nOnly the fields of its id are read.", n.cancel))
		w.publisherMethod(n.cancel).Params(ctx, tx, w.v("event").Add(param)).Params(jen.Bool(), jen.Error()).Block(
			jen.Return(w.descriptorOf(e).Dot("Cancel").Call(w.v("ctx"), w.v("p").Dot(w.box), w.v("tx"), pointer)))
	}
}

func (w *writer) writeRecorder() {
	w.doc(w.recorder + " holds what a recording publisher was given, for unit tests.")
	w.Type().Id(w.recorder).Struct(jen.Id(w.inner).Add(outbox("Recorder")))
	inner := w.v("r").Dot(w.inner)
	method := func(name string) *jen.Statement {
		return w.Func().Params(w.v("r").Op("*").Id(w.recorder)).Id(name).Params()
	}

	w.doc(fmt.Sprintf("%s returns a %s that needs no database and takes a nil transaction,\nand the %s that it writes to.",
		w.newRecorder, w.publisher, w.recorder))
	w.Func().Id(w.newRecorder).Params().Params(jen.Op("*").Id(w.publisher), jen.Op("*").Id(w.recorder)).Block(
		w.v("r").Op(":=").Op("&").Id(w.recorder).Values(),
		jen.Return(jen.Id(w.newPublisher).Call(jen.Op("&").Add(inner)), w.v("r")))

	w.doc(w.messages + " returns every recorded message, in order.")
	method(w.messages).Index().Add(outbox("Message")).Block(jen.Return(inner.Clone().Dot("Messages").Call()))

	for _, e := range w.pkg.Events {
		w.doc(fmt.Sprintf("%s returns the recorded %s v%d events, in order. A tombstone is nil.", w.events[e].recorded, e.Name, e.Version))
		method(w.events[e].recorded).Index().Op("*").Add(typeOf(e)).Block(
			jen.Return(w.descriptorOf(e).Dot("Recorded").Call(jen.Op("&").Add(inner))))
	}
}
