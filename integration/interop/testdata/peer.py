"""Another team's service, on Confluent's client and serializers.

usage: peer.py write-older read-newer ..., with the test's settings as JSON on stdin.
Its schemas are one compatible change behind Postroom's, or one ahead.
"""
import base64
import datetime
import json
import sys
import uuid

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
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
        self.write_key = AvroSerializer(registry, '"string"', conf=CONF)
        self.write = AvroSerializer(registry, json.dumps(schema), conf=CONF)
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
        self.write_key = JSONSerializer(settings["JSONKey"], registry, conf=CONF)
        self.write = JSONSerializer(json.dumps(schema), registry, conf=CONF)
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
        self.write_key = ProtobufSerializer(self.Key, registry, CONF)
        self.write = ProtobufSerializer(self.Event, registry, CONF)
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


def contexts(form):
    topic = settings["Prefix"] + form.topic
    return topic, SerializationContext(topic, MessageField.KEY), SerializationContext(topic, MessageField.VALUE)


def write(form):
    topic, for_key, for_value = contexts(form)
    producer = Producer({"bootstrap.servers": settings["Brokers"], "partitioner": form.partitioner})
    failures = []
    for i in range(settings["Keys"]):
        headers = {"ce_type": form.type, "message_id": f"{age}-{form.type}-{i}"}
        producer.produce(
            topic, key=form.write_key(form.key(i), for_key), value=form.write(form.event(i, age), for_value), headers=headers,
            on_delivery=lambda err, _: err and failures.append(err),
        )
    assert producer.flush(120) == 0 and not failures, failures


def read(form):
    topic, for_key, for_value = contexts(form)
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
    action, age = step.split("-")
    for form in (Avro(), JSON(), Protobuf()):
        {"write": write, "read": read}[action](form)
        print("done:", step, form.topic)
