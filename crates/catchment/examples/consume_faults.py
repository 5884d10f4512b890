"""Prints each committed fault of a topic: `consume_faults.py BROKERS TOPIC GROUP`."""

import base64
import json
import sys
from typing import Any

from confluent_kafka import Consumer


def original_of(value: bytes, error: dict[str, Any]) -> bytes | None:
    """The exact bytes that the stage read, or None for a tombstone or a reference."""
    if error["payload"] == "inline":
        return value[: value.rindex(b'"_error":{')].removesuffix(b",") + value[value.rindex(b"}") :]
    return base64.b64decode(error["raw"]) if error["payload"] == "base64" else None


def main(brokers: str, topic: str, group: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": group,
            # The record of an aborted fault is processed again, and may well succeed.
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
        }
    )
    consumer.subscribe([topic])
    try:
        while True:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                # The client mends most errors by itself.
                print(message.error(), file=sys.stderr)
                continue
            value = message.value() or b""
            error = json.loads(value)["_error"]
            original = original_of(value, error)
            text = None if original is None else original.decode(errors="replace")
            row = {"id": error["id"], "code": error["code"], "what": error["what"], "original": text}
            print(json.dumps(row), flush=True)
            consumer.store_offsets(message)
    finally:
        consumer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: consume_faults.py BROKERS TOPIC GROUP")
    main(*sys.argv[1:])
