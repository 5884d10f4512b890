"""Checks the output of an engine against the model of its workload."""

import base64
import json
import random

from .engines import RunConfig
from .kafka_client import PARTITION_COUNT, KafkaClient, decode_key

# Every output is counted. About this many records, or bytes, of JSON are also compared with the model.
SAMPLE_COUNT, SAMPLE_BYTES = 100_000, 200e6


def is_valid_fault(value: bytes, original: bytes, number: int) -> bool:
    """Whether a fault record has the exact original value, its source position and its cause."""
    error = json.loads(value)["_error"]
    if error["payload"] == "inline":
        has_original = value.startswith(original[:-1] + b',"_error":')
    else:
        has_original = base64.b64decode(error["raw"]) == original
    has_position = (error["source"]["offset"], error["source"]["partition"]) == divmod(number, PARTITION_COUNT)
    return (
        has_original
        and has_position
        and all(error[field] for field in ("id", "what", "code", "kind", "path", "failed_at"))
    )


def verify_outputs(kafka: KafkaClient, config: RunConfig, values: list[bytes], engine: str) -> None:
    """Each committed input must appear once, on the expected topic, and match the model.

    Of JSON, only a random sample is compared with the model.
    """
    kafka.wait_for_transactions(config.output, config.faults)
    committed = kafka.get_committed_offsets(config.group, config.input)
    if not any(committed):
        raise SystemExit(f"{config.name} has no committed offsets")
    applies_mapping = not engine.startswith("floor")
    must_fault = [applies_mapping and config.workload.compute_expected(value) is None for value in values]
    sample_ratio = min(SAMPLE_COUNT, SAMPLE_BYTES / len(values[0])) / sum(committed) if applies_mapping else 0
    schemas = config.workload.schemas if applies_mapping else None
    # The inputs repeat in a cycle, so only an output that differs from the last one for its input has to be decoded.
    verified_outputs: dict[bytes, bytes] = {}
    output_counts = bytearray(max(committed) * PARTITION_COUNT + 1_000_000)
    for message in kafka.read_all(config.output, config.faults):
        number, value, is_fault = decode_key(message), message.value() or b"", message.topic() == config.faults
        original = values[number % len(values)]
        output_counts[number] += 1
        is_valid = is_fault == must_fault[number % len(values)] and output_counts[number] == 1
        if is_valid and (schemas or random.random() < sample_ratio):
            if tuple(message.headers() or ()) != config.workload.headers:
                is_valid = False
            elif schemas and not is_fault:
                if verified_outputs.get(original) != value:
                    is_valid = schemas.is_encoding_of(value, config.workload.compute_expected(original) or {})
                    verified_outputs[original] = value
            elif not is_fault:
                is_valid = json.loads(value) == config.workload.compute_expected(original)
            elif engine == "catchment":
                is_valid = is_valid_fault(value, original, number)
            else:
                is_valid = bool(json.loads(value)["_error"]["what"])
        if not is_valid:
            raise SystemExit(f"{config.name}: record {number} is wrong or repeated: {value!r}")
    for partition, offset in enumerate(committed):
        if lost_count := output_counts[partition::PARTITION_COUNT][:offset].count(0):
            raise SystemExit(f"{config.name} lost {lost_count} committed records of partition {partition}")
