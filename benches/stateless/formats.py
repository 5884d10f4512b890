"""Workloads in Avro and Protobuf, in the registry's framing. Each mutation writes another schema than it reads."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from .record_codecs import AvroCodec, Codec, ProtobufCodec
from .workloads import Record, Schemas, Workload, encode_json, enrich_flight, read_flights

CODECS: dict[str, Callable[[Record], Codec]] = {"avro": AvroCodec, "protobuf": ProtobufCodec}
WIDE_TYPES = ["long", "string", "double", "boolean", ["null", "string"], "int"]
WIDE_FIELDS = {f"f{index}": WIDE_TYPES[index % len(WIDE_TYPES)] for index in range(300)}
NESTING_DEPTH = 12


@dataclass(frozen=True)
class RecordShape:
    """The fields have Avro's types. The model takes the JSON that `generate_values` returns."""

    mapping: str
    input_fields: Record
    added_fields: Record
    removed_field: str
    generate_values: Callable[[], list[bytes]]
    compute_expected: Callable[[bytes], Record | None]
    record_count: int


def build_record_schema(name: str, fields: Record) -> Record:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": value} for key, value in fields.items()]}


def list_flight_fields() -> Record:
    names = "year month day dep_time sched_dep_time dep_delay arr_time sched_arr_time arr_delay carrier flight tailnum"
    names += " origin dest air_time distance hour minute time_hour"
    strings = {"carrier", "tailnum", "origin", "dest", "time_hour"}
    nullable = {"dep_time", "dep_delay", "arr_time", "arr_delay", "tailnum", "air_time"}
    types = {name: "string" if name in strings else "int" for name in names.split()}
    return {name: ["null", value] if name in nullable else value for name, value in types.items()}


def list_nested_fields(depth: int) -> Record:
    """Each level has two scalars, an array of records and the next level."""
    item = build_record_schema(f"Item{depth}", {"name": "string", "weight": "double"})
    fields: Record = {"id": "long", "label": "string", "items": {"type": "array", "items": item}}
    if depth < NESTING_DEPTH:
        fields["child"] = build_record_schema(f"Level{depth + 1}", list_nested_fields(depth + 1))
    return fields


def generate_values(fields: Record) -> list[bytes]:
    rng = random.Random(1)

    def generate_value(avro_type: str | list[Any] | Record) -> object:
        match avro_type:
            case "int" | "long":
                return rng.randrange(10 ** rng.randint(1, 9))
            case "double":
                return rng.random()
            case "boolean":
                return rng.random() < 0.5
            case str():
                return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(4, 16)))
            case list():
                return generate_value(avro_type[1]) if rng.random() < 0.7 else None
            case {"type": "array"}:
                return [generate_value(avro_type["items"]) for _ in range(rng.randrange(4))]
        return {field["name"]: generate_value(field["type"]) for field in avro_type["fields"]}

    return [encode_json({name: generate_value(value) for name, value in fields.items()}) for _ in range(5_000)]


def update_wide_record(value: bytes) -> Record:
    record: Record = json.loads(value)
    del record["f299"]
    return record | {"f151": record["f151"].upper(), "total": record["f0"] + record["f294"]}


def update_nested_record(value: bytes) -> Record:
    record = leaf = json.loads(value)
    while "child" in leaf:
        leaf = leaf["child"]
    leaf["label"] = leaf["label"].upper()
    del record["label"]
    return {**record, "total": record["id"] + leaf["id"]}


NESTED_FIELDS = list_nested_fields(1)
RECORD_SHAPES = {
    "": RecordShape(
        "flights",
        list_flight_fields(),
        {"route": "string", "speed_mph": "long", "late": "boolean"},
        "time_hour",
        read_flights,
        enrich_flight,
        6_000_000,
    ),
    "-wide": RecordShape(
        "wide",
        WIDE_FIELDS,
        {"total": "long"},
        "f299",
        lambda: generate_values(WIDE_FIELDS),
        update_wide_record,
        1_000_000,
    ),
    "-nested": RecordShape(
        "nested",
        NESTED_FIELDS,
        {"total": "long"},
        "label",
        lambda: generate_values(NESTED_FIELDS),
        update_nested_record,
        2_000_000,
    ),
}
FORMAT_WORKLOADS = {name + suffix: (name, shape) for name in CODECS for suffix, shape in RECORD_SHAPES.items()}


def build_format_workload(name: str, registry_url: str) -> Workload:
    """Registers the workload's two schemas. Its input topic must be called `name`."""
    format_name, shape = FORMAT_WORKLOADS[name]
    kept_fields = {key: value for key, value in shape.input_fields.items() if key != shape.removed_field}
    input_codec = CODECS[format_name](build_record_schema("Input", shape.input_fields))
    output_codec = CODECS[format_name](build_record_schema("Output", kept_fields | shape.added_fields))
    registry = SchemaRegistryClient({"url": registry_url, "timeout": 60})
    input_id, output_id = (
        registry.register_schema(subject, Schema(codec.schema_text, format_name.upper()))
        for subject, codec in [(f"{name}-value", input_codec), (f"{name}-output", output_codec)]
    )
    input_prefix, output_prefix = (b"\0" + schema_id.to_bytes(4) for schema_id in (input_id, output_id))
    json_values = {input_prefix + input_codec.encode_record(json.loads(it)): it for it in shape.generate_values()}

    def is_encoding_of(value: bytes, expected: Record) -> bool:
        expected_record = output_codec.decode_record(output_codec.encode_record(expected))
        return value.startswith(output_prefix) and output_codec.decode_record(value[5:]) == expected_record

    return Workload(
        lambda: list(json_values),
        lambda value: shape.compute_expected(json_values[value]),
        "mutation",
        shape.mapping,
        shape.record_count,
        schemas=Schemas(
            format_name,
            registry_url,
            input_codec.schema_text,
            output_codec.schema_text,
            f"{name}-output",
            output_id,
            is_encoding_of,
        ),
    )
