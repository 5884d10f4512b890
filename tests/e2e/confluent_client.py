"""Produces or consumes one topic with Confluent's client and serializers, for interop.rs.

Standard input is a JSON object with `brokers`, `registry`, `topic` and `format`. To produce, it also has `batches`,
each with `records` and the `key_schema` and `value_schema` to write them with. Otherwise the topic's records are
printed, one on each line, decoded with nothing but the schemas that the registry has.
"""

import datetime
import decimal
import io
import json
import sys
import tempfile
import uuid
from importlib import resources
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc

TIMEOUT_SECONDS = 60
# The default strategy makes a lookup that Apicurio lacks.
SERDE_SETTINGS = {"subject.name.strategy.type": "TOPIC"}
# Python values that JSON lacks are written as {"$NAME": TEXT}. A datetime is also a date, so it comes first.
TAGGED_TYPES = {
    "$timestamp": (datetime.datetime, datetime.datetime.fromisoformat, datetime.datetime.isoformat),
    "$date": (datetime.date, datetime.date.fromisoformat, str),
    "$time": (datetime.time, datetime.time.fromisoformat, str),
    "$decimal": (decimal.Decimal, decimal.Decimal, str),
    "$uuid": (uuid.UUID, uuid.UUID, str),
    "$hex": (bytes, bytes.fromhex, bytes.hex),
}


def parse_tagged(members):
    tag = next(iter(members), None)
    return TAGGED_TYPES[tag][1](members[tag]) if tag in TAGGED_TYPES else members


def format_tagged(value):
    return next({tag: to_text(value)} for tag, (kind, _, to_text) in TAGGED_TYPES.items() if isinstance(value, kind))


def compile_protobuf(directory, file_name):
    """Returns the descriptor of a file in `directory`."""
    includes = [f"-I{directory}", f"-I{resources.files('grpc_tools') / '_proto'}", "--include_imports"]
    with tempfile.NamedTemporaryFile() as output:
        assert protoc.main(["protoc", *includes, f"--descriptor_set_out={output.name}", file_name]) == 0
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(output.read()).file:
            pool.Add(file)
    return pool.FindFileByName(file_name)


def create_serializer(registry, format_name, schema):
    """`schema` has a `file`, and a `message` or the `references`, which are files by their names."""
    if format_name == "protobuf":
        descriptor = compile_protobuf(".", schema["file"]).pool.FindMessageTypeByName(schema["message"])
        message_class = message_factory.GetMessageClass(descriptor)
        serializer = ProtobufSerializer(message_class, registry, SERDE_SETTINGS)
        return lambda value, context: serializer(json_format.ParseDict(value, message_class()), context)
    schema_type, serializer_class = ("AVRO", AvroSerializer) if format_name == "avro" else ("JSON", JSONSerializer)
    references = []
    for name, file in schema.get("references", {}).items():
        referenced = Schema(Path(file).read_text(), schema_type)
        registry.register_schema(name, referenced)
        references.append(SchemaReference(name, name, registry.lookup_schema(name, referenced).version))
    root = Schema(Path(schema["file"]).read_text(), schema_type, references)
    return serializer_class(schema_registry_client=registry, schema_str=root, conf=SERDE_SETTINGS)


def deserialize_protobuf(registry, data, context):
    """Apicurio cannot give the descriptor that ProtobufDeserializer asks for, so this compiles the schema's text."""

    def save_schema(schema, path):
        path.write_text(schema.schema_str)
        for reference in schema.references or []:
            save_schema(registry.get_version(reference.subject, reference.version).schema, directory / reference.name)

    schema_id = SchemaId("PROTOBUF")
    schema_id.from_bytes(io.BytesIO(data))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        save_schema(registry.get_schema(schema_id.id), directory / "root.proto")
        candidates = list(compile_protobuf(directory, "root.proto").message_types_by_name.values())
    for index in schema_id.message_indexes:
        descriptor = candidates[index]
        # The indexes count the messages that the registered text declares.
        candidates = [nested for nested in descriptor.nested_types if not nested.GetOptions().map_entry]
    message = ProtobufDeserializer(message_factory.GetMessageClass(descriptor), SERDE_SETTINGS)(data, context)
    return {"$message": descriptor.name, **json_format.MessageToDict(message, preserving_proto_field_name=True)}


def deserialize(registry, format_name, data, context):
    if data is None:
        return None
    if format_name == "protobuf":
        return deserialize_protobuf(registry, data, context)
    deserializer_class = AvroDeserializer if format_name == "avro" else JSONDeserializer
    return deserializer_class(schema_registry_client=registry, schema_str=None, conf=SERDE_SETTINGS)(data, context)


def produce_batches(registry, request):
    topic, producer = request["topic"], Producer({"bootstrap.servers": request["brokers"], "enable.idempotence": True})
    for batch in request["batches"]:
        parts = [part for part in ("key", "value") if f"{part}_schema" in batch]
        serializers = {part: create_serializer(registry, request["format"], batch[f"{part}_schema"]) for part in parts}
        for record in batch["records"]:
            present_parts = [part for part in parts if record[part] is not None]
            encoded = {
                part: serializers[part](record[part], SerializationContext(topic, part)) for part in present_parts
            }
            producer.produce(topic, **encoded)
    assert producer.flush(TIMEOUT_SECONDS) == 0


def print_records(registry, request):
    topic = request["topic"]
    settings = {"group.id": "interop", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": request["brokers"], "fetch.wait.max.ms": 10, **settings})
    consumer.assign([TopicPartition(topic, 0, 0)])
    while not (message := consumer.poll(TIMEOUT_SECONDS)).error():
        record = {
            part: deserialize(registry, request["format"], data, SerializationContext(topic, part))
            for part, data in [("key", message.key()), ("value", message.value())]
        }
        print(json.dumps(record, default=format_tagged))
    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
    consumer.close()


def main():
    request = json.load(sys.stdin, object_hook=parse_tagged)
    # The client has no timeout by default.
    registry = SchemaRegistryClient({"url": request["registry"], "timeout": TIMEOUT_SECONDS})
    (produce_batches if "batches" in request else print_records)(registry, request)


if __name__ == "__main__":
    main()
