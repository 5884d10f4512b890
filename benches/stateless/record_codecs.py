"""Encodes and decodes the benchmark's records with fastavro and Google's Protobuf library, given an Avro schema."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any, Protocol

import fastavro
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

from .workloads import Record

PROTOBUF_SCALARS = {"int": "int32", "long": "int64", "double": "double", "boolean": "bool", "string": "string"}


class Codec(Protocol):
    schema_text: str

    def encode_record(self, record: Record) -> bytes:
        """Returns what follows the schema id."""

    def decode_record(self, body: bytes) -> object:
        """Two results are equal if their records are."""


class AvroCodec:
    def __init__(self, schema: Record) -> None:
        self.schema_text = json.dumps(schema)
        self._schema = fastavro.parse_schema(schema)

    def encode_record(self, record: Record) -> bytes:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, self._schema, record)
        return buffer.getvalue()

    def decode_record(self, body: bytes) -> object:
        buffer = io.BytesIO(body)
        return fastavro.schemaless_reader(buffer, self._schema), buffer.read()


def format_messages(schema: Record) -> str:
    """Translates an Avro record to a Protobuf message, followed by those of the records in it."""
    nested_messages: list[str] = []

    def format_type(avro_type: str | list[Any] | Record) -> str:
        match avro_type:
            case str():
                return PROTOBUF_SCALARS[avro_type]
            case list():
                return f"optional {format_type(avro_type[1])}"
            case {"type": "array"}:
                return f"repeated {format_type(avro_type['items'])}"
        nested_messages.append(format_messages(avro_type))
        return str(avro_type["name"])

    fields = [
        f"  {format_type(it['type'])} {it['name']} = {number};\n" for number, it in enumerate(schema["fields"], 1)
    ]
    return f"message {schema['name']} {{\n{''.join(fields)}}}\n{''.join(nested_messages)}"


class ProtobufCodec:
    def __init__(self, schema: Record) -> None:
        self.schema_text = f'syntax = "proto3";\n{format_messages(schema)}'
        with tempfile.TemporaryDirectory() as directory:
            source, output = Path(directory, "schema.proto"), Path(directory, "descriptors")
            source.write_text(self.schema_text)
            if protoc.main(["protoc", f"-I{directory}", f"--descriptor_set_out={output}", str(source)]):
                raise SystemExit(f"cannot compile the Protobuf schema of {schema['name']}")
            files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
        self._message_class = message_factory.GetMessages(files)[schema["name"]]

    def encode_record(self, record: Record) -> bytes:
        # The byte 0 is the index of the schema's first message.
        return b"\0" + bytes(self._message_class(**record).SerializeToString())

    def decode_record(self, body: bytes) -> object:
        return body[:1], self._message_class.FromString(body[1:])
