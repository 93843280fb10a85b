"""Another team's service, on Confluent's client and serializers.

usage: peer.py write-older read-newer register-newer headers-newer debezium ..., with the test's settings as JSON on stdin.
Its schemas are one compatible change behind Postroom's, or one ahead.
"""
import base64
import datetime
import decimal
import json
import sys
import uuid

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

settings = json.load(sys.stdin)
registry = SchemaRegistryClient({"url": settings["Registry"], "timeout": 120})
WHEN = datetime.datetime(2026, 3, 1, 12, 30, 0, 123456, datetime.timezone.utc)
BIG = 2**53 + 1  # no float holds it
CONF = {"subject.name.strategy.type": "TOPIC"}
# The fake registry gives a GUID when a schema is looked up, and not when it is registered.
IN_HEADERS = {**CONF, "schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False}


def extras(writer):
    """The fields that differ, as this peer sees them in an event of that writer."""
    if age == "older":
        return {}
    return {"note": "from " + writer, "channel": "web" if writer == "newer" else None}


class Avro:
    topic, type = "invoices", "invoice.issued"
    partitioner = "consistent_random"  # this client's default

    def __init__(self):
        schema = json.loads(settings["Avro"])
        if age == "older":
            schema["fields"] = [f for f in schema["fields"] if f["name"] != "note"]
        else:
            schema["fields"].insert(0, {"name": "channel", "type": ["null", "string"], "default": None})
        self.write_key = AvroSerializer(registry, '"string"', conf=writing)
        self.write = AvroSerializer(registry, json.dumps(schema), conf=writing)
        self.read_key = AvroDeserializer(registry, conf=CONF)
        self.read = AvroDeserializer(registry, json.dumps(schema), conf=CONF)

    def key(self, i):
        return f"INV-{i}-ü"

    def event(self, i, writer):
        return {
            "invoice_id": self.key(i), "total_cents": BIG + i, "issued_at": WHEN, "customer": uuid.UUID(int=i),
            "lines": [{"sku": "<日本>", "quantity": -i}], **extras(writer),
        }


class JSON:
    topic, type = "refunds", "refund.made"
    partitioner = "murmur2_random"  # the Java client's default

    def __init__(self):
        schema = json.loads(settings["JSON"])
        if age == "older":
            del schema["properties"]["note"]
        else:
            schema["properties"]["channel"] = {"type": "string"}
        self.write_key = JSONSerializer(settings["JSONKey"], registry, conf=writing)
        self.write = JSONSerializer(json.dumps(schema), registry, conf=writing)
        # Without a schema of its own it checks the payload against the writer's, from the registry.
        self.read_key = JSONDeserializer(None, schema_registry_client=registry, conf=CONF)
        read = JSONDeserializer(None, schema_registry_client=registry, conf=CONF)
        self.read = lambda data, ctx: {k: v for k, v in read(data, ctx).items() if k in schema["properties"]}

    def key(self, i):
        return {"shop": 'a&b "ü"\u2028', "number": i}

    def event(self, i, writer):
        return {**self.key(i), "cents": BIG + i, **{k: v for k, v in extras(writer).items() if v}}


class Protobuf:
    topic, type = "payouts", "payout.sent"
    partitioner = "murmur2_random"

    def __init__(self):
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(base64.b64decode(settings["Protobuf"])).file:
            if file.name == "payout.proto":
                fields = file.message_type[1].field
                if age == "older":
                    del fields[-1]
                else:
                    fields.add(name="channel", number=7, type=fields[0].TYPE_STRING, label=fields[0].LABEL_OPTIONAL)
            pool.Add(file)
        self.Key, self.Event = (message_factory.GetMessageClass(pool.FindMessageTypeByName("billing." + name)) for name in ("PayoutKey", "PayoutSent"))
        self.write_key = ProtobufSerializer(self.Key, registry, writing)
        self.write = ProtobufSerializer(self.Event, registry, writing)
        # Given a registry it would ask for descriptors, and this registry returns text as it was registered.
        self.read_key = ProtobufDeserializer(self.Key, CONF)
        self.read_whole = ProtobufDeserializer(self.Event, CONF)

    def read(self, data, ctx):
        event = self.read_whole(data, ctx)
        event.DiscardUnknownFields()
        return event

    def key(self, i):
        return self.Key(payout_id=f"PAY-{i}-ü")

    def event(self, i, writer):
        return self.Event(
            payout_id=self.key(i).payout_id, amount={"currency": "EUR", "cents": -BIG - i},
            sent_at={"seconds": int(WHEN.timestamp()), "nanos": 123456000}, labels={"a": "b"}, **extras(writer),
        )


def contexts(topic, headers=None):
    topic = settings["Prefix"] + topic
    return topic, SerializationContext(topic, MessageField.KEY, headers), SerializationContext(topic, MessageField.VALUE, headers)


def send(records, partitioner="murmur2_random"):
    """Each record is a topic, headers, and a serializer with its value for the key and for the payload."""
    producer = Producer({"bootstrap.servers": settings["Brokers"], "partitioner": partitioner, "enable.idempotence": True})
    failures = []
    for topic, headers, write_key, key, write_value, value in records:
        topic, for_key, for_value = contexts(topic, headers)
        producer.produce(
            topic, key=write_key(key, for_key), value=write_value(value, for_value), headers=headers,
            on_delivery=lambda err, _: err and failures.append(err),
        )
    assert producer.flush(120) == 0 and not failures, failures


def write(form):
    send((
        (form.topic, {"ce_type": form.type, "message_id": f"{age}-{form.type}-{i}"}, form.write_key, form.key(i), form.write, form.event(i, age))
        for i in range(settings["Keys"])
    ), form.partitioner)


def register(form):
    _, for_key, for_value = contexts(form.topic)
    form.write_key(form.key(0), for_key)
    form.write(form.event(0, age), for_value)


def converter(schema):
    return AvroSerializer(registry, json.dumps(schema), conf=CONF)


def changes():
    """What Debezium's PostgreSQL connector sends for a table through AvroConverter."""
    with open("testdata/envelope.avsc") as file:
        envelope = converter(json.load(file))
    key = converter({
        "type": "record", "name": "Key", "namespace": "shop.public.orders", "connect.name": "shop.public.orders.Key",
        "fields": [{"name": "id", "type": {"type": "long", "connect.default": 0}, "default": 0}],
    })

    def row(number, status):
        return {
            "id": number, "status": status, "total": decimal.Decimal("-12.50"), "weight": {"scale": 1, "value": b"\x0f"},
            "placed_at": "2026-03-01T12:30:00.123456Z", "due": 20513, "tags": ["a", None],
        }

    for sent, (op, lsn, before, after) in enumerate([
        ("r", 100, None, row(1, "new")), ("r", 100, None, row(BIG, "new")),  # a snapshot's rows share a position,
        ("u", 100, row(1, "new"), row(1, "paid")),  # which the first change can have too
        ("u", 100, row(1, "new"), row(1, "paid")),  # again, after a restart
        ("d", 200, row(1, "paid"), None),
    ]):
        source = {
            "version": "3.7.1.Final", "connector": "postgresql", "name": "shop", "ts_ms": 1772368200123, "db": "shop", "schema": "public",
            "table": "orders", "snapshot": "true" if op == "r" else "false", "sequence": f'[null,"{lsn}"]', "txId": 7, "lsn": lsn,
        }
        value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1772368200200 + sent}
        yield "shop.public.orders", {}, key, {"id": (after or before)["id"]}, envelope, value
    yield "shop.public.orders", {}, key, {"id": 1}, envelope, None  # the tombstone that follows a delete


def routed():
    """What its outbox router sends for each kind of payload column."""
    jsonb = {"type": "string", "connect.version": 1, "connect.name": "io.debezium.data.Json"}
    expanded = {"type": "record", "name": "payload", "connect.name": "payload", "fields": [{"name": "cents", "type": ["null", "int"], "default": None}]}
    key = converter("string")
    for name, schema, value in [
        ("jsonb", jsonb, '{"note": "é"}'), ("nullable", ["null", jsonb], '{"cents": 5}'), ("bytea", "bytes", b"\x00\xff"),
        ("expanded", ["null", expanded], {"cents": 5}), ("tombstone", jsonb, None), ("jsonb", jsonb, '{"note": "é"}'), ("last", jsonb, "{}"),
    ]:
        yield "outbox.event.order", {"id": name, "type": "order.placed"}, key, "1042", converter(schema), value


def read(form):
    topic, for_key, for_value = contexts(form.topic)
    consumer = Consumer({"bootstrap.servers": settings["Brokers"], "group.id": "peer", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, p, 0) for p in range(settings["Partitions"])])
    got = []
    while len(got) < settings["Keys"]:
        record = consumer.poll(120)
        assert record is not None and not record.error(), record and record.error()
        if dict(record.headers()).get("ce_source") == b"/postroom":
            got.append((form.read_key(record.key(), for_key), form.read(record.value(), for_value)))
    consumer.close()
    for i in range(settings["Keys"]):
        want = (form.key(i), form.event(i, "postroom"))
        assert want in got, f"{topic} lacks {want}, and has {got}"


for step in sys.argv[1:]:
    if step == "debezium":
        send([*changes(), *routed()])
    else:
        action, age = step.split("-")
        writing = IN_HEADERS if action == "headers" else CONF
        for form in (Avro(), JSON(), Protobuf()):
            {"write": write, "headers": write, "register": register, "read": read}[action](form)
    print("done:", step)
