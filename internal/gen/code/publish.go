package code

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/postroom/postroom/internal/gen/model"
)

func (w *writer) writePublisher() {
	// It is no alias, since users' code may declare methods on it.
	w.doc(w.publisher + " enqueues this package's events. It is safe for concurrent use.")
	w.Type().Id(w.publisher).Struct(jen.Id(w.publisherOf).Types(outbox("Tx")))

	w.doc(fmt.Sprintf("%s returns a %s that enqueues in %s.", w.newPublisher, w.publisher, w.local("box")))
	w.Func().Id(w.newPublisher).Params(w.v("box").Add(outbox("Enqueuer"))).Op("*").Id(w.publisher).Block(
		jen.Return(jen.Op("&").Id(w.publisher).Values(jen.Id(w.publisherOf).Types(outbox("Tx")).Values(jen.Id(w.box).Op(":").Add(w.v("box"))))))

	codec := w.v("codec").Add(outbox("Codec"))
	withCodec := fmt.Sprintf("%s returns a publisher that encodes with %s in place of [outbox.JSON].", w.withCodec, w.local("codec"))
	w.doc(withCodec)
	w.Func().Params(w.v("p").Op("*").Id(w.publisher)).Id(w.withCodec).Params(codec).Op("*").Id(w.publisher).Block(
		jen.Return(jen.Op("&").Id(w.publisher).Values(jen.Op("*").Add(w.v("p")).Dot(w.publisherOf).Dot(w.withCodec).Call(w.v("codec")))))

	w.doc(fmt.Sprintf("%s is [%s] for any driver's transaction, such as pgx.Tx.", w.publisherOf, w.publisher))
	w.Type().Id(w.publisherOf).Types(w.v("Tx").Add(w.anyType())).Struct(
		jen.Id(w.box).Add(outbox("Enqueuer")), jen.Id(w.adapter).Add(outbox("Adapter")).Types(w.v("Tx")), jen.Id(w.codec).Add(outbox("Codec")))

	w.doc(fmt.Sprintf("%s is [%s] for the outbox of package pgxoutbox.", w.newPublisherOf, w.newPublisher))
	w.Func().Id(w.newPublisherOf).Types(w.v("Tx").Add(w.anyType())).Params(w.v("box").Op("*").Add(outbox("Of")).Types(w.v("Tx"))).Op("*").Add(w.generic()).Block(
		jen.Return(jen.Op("&").Add(w.generic()).Values(
			jen.Id(w.box).Op(":").Add(w.v("box")).Dot("Outbox"), jen.Id(w.adapter).Op(":").Add(w.v("box")).Dot("Adapter"))))

	w.doc(withCodec)
	w.publisherMethod(w.withCodec).Params(codec).Op("*").Add(w.generic()).Block(
		jen.Return(jen.Op("&").Add(w.generic()).Values(jen.Id(w.box).Op(":").Add(w.v("p")).Dot(w.box),
			jen.Id(w.adapter).Op(":").Add(w.v("p")).Dot(w.adapter), jen.Id(w.codec).Op(":").Add(w.v("codec")))))

	for _, e := range w.pkg.Published().Events {
		w.writePublish(e)
	}
}

// generic is the type of the publisher for any transaction.
func (w *writer) generic() *jen.Statement { return jen.Id(w.publisherOf).Types(w.v("Tx")) }

func (w *writer) publisherMethod(name string) *jen.Statement {
	return w.Func().Params(w.v("p").Op("*").Add(w.generic())).Id(name)
}

func (w *writer) writePublish(e *model.Event) {
	n := w.events[e]
	ctx, tx, opts := w.ctxParam(), w.v("tx").Add(w.v("Tx")), w.v("opts").Op("...").Add(outbox("Options"))
	codec, adapted := w.v("p").Dot(w.codec), w.v("p").Dot(w.adapter).Dot("Tx").Call(w.v("tx"))
	enqueue := func(method string, events jen.Code) jen.Code {
		return jen.Return(w.descriptorOf(e).Dot(method).Call(w.v("ctx"), w.v("p").Dot(w.box), codec, adapted, w.v("opts"), events))
	}
	param, pointer, many := typeOf(e), jen.Op("&").Add(w.v("event")), enqueue("EnqueueValues", w.v("events"))
	if e.NoCopy {
		param, pointer, many = jen.Op("*").Add(param), w.v("event"), enqueue("Enqueue", w.v("events").Op("..."))
	}

	w.doc(fmt.Sprintf("%s enqueues %s v%d for topic %s. It is published if %s commits.", n.one, e.Name, e.Version, e.Topic, w.local("tx")), e.Doc)
	w.publisherMethod(n.one).Params(ctx, tx, w.v("event").Add(param), opts).Error().Block(enqueue("Enqueue", pointer))

	w.doc(n.batch + " enqueues all the events in order, or none. Give no options, one for all, or one for each.")
	w.publisherMethod(n.batch).Params(ctx, tx, w.v("events").Index().Add(param), opts).Error().Block(many)

	w.doc(fmt.Sprintf("%s returns the message that [%s.%s] would enqueue.", n.message, w.publisherOf, n.one))
	w.publisherMethod(n.message).Params(ctx, w.v("event").Add(param), opts).Params(outbox("Message"), jen.Error()).Block(
		jen.Return(w.descriptorOf(e).Dot("Message").Call(w.v("ctx"), codec, pointer, w.v("opts"))))

	if n.cancel != "" {
		w.doc(fmt.Sprintf("%s withdraws the event if it was enqueued with DeliverAt, and reports whether it was still waiting.\nOnly the fields of its id are read.", n.cancel))
		w.publisherMethod(n.cancel).Params(ctx, tx, w.v("event").Add(param)).Params(jen.Bool(), jen.Error()).Block(
			jen.Return(w.descriptorOf(e).Dot("Cancel").Call(w.v("ctx"), w.v("p").Dot(w.box), adapted, pointer)))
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

	w.doc(fmt.Sprintf("%s is [%s] for any driver's transaction.", w.newRecorderOf, w.newRecorder))
	w.Func().Id(w.newRecorderOf).Types(w.v("Tx").Add(w.anyType())).Params().Params(jen.Op("*").Add(w.generic()), jen.Op("*").Id(w.recorder)).Block(
		w.v("r").Op(":=").Op("&").Id(w.recorder).Values(),
		jen.Return(jen.Op("&").Add(w.generic()).Values(jen.Id(w.box).Op(":").Op("&").Add(inner)), w.v("r")))

	w.doc(w.messages + " returns every recorded message, in order.")
	method(w.messages).Index().Add(outbox("Message")).Block(jen.Return(inner.Clone().Dot("Messages").Call()))

	for _, e := range w.pkg.Published().Events {
		w.doc(fmt.Sprintf("%s returns the recorded %s v%d events, in order. A tombstone is nil.", w.events[e].recorded, e.Name, e.Version))
		method(w.events[e].recorded).Index().Op("*").Add(typeOf(e)).Block(
			jen.Return(w.descriptorOf(e).Dot("Recorded").Call(jen.Op("&").Add(inner))))
	}
}
