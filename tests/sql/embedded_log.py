"""Writes input records to an embedded log of format 1, which every build must open.

`catchment send` cannot choose a record's partition or timestamp, or give it a key that is not in its value.
"""

import sqlite3
import time
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

FORMAT_1_SCRIPT = Path(__file__).parents[1] / "contract/format-1.sql"


@dataclass(frozen=True)
class Record:
    key: str | None
    value: str | None
    timestamp_ms: int


def encode_varint(number):
    """Encodes an unsigned integer as bincode does."""
    if number < 251:
        return bytes([number])
    marker, size = next((marker, size) for marker, size in ((251, 2), (252, 4), (253, 8)) if number < 256**size)
    return bytes([marker]) + number.to_bytes(size, "little")


def encode_optional_text(text):
    return b"\0" if text is None else b"\1" + encode_varint(len(text.encode())) + text.encode()


def encode_record(record):
    zigzag_timestamp, header_count = encode_varint(2 * record.timestamp_ms), encode_varint(0)
    return zigzag_timestamp + encode_optional_text(record.key) + encode_optional_text(record.value) + header_count


def create_log(directory, topics):
    """Creates a log in `directory`. `topics` maps each name to a list with the records of each partition."""
    directory.mkdir()
    with closing(sqlite3.connect(directory / "log.sqlite")) as database, database:
        database.executescript(FORMAT_1_SCRIPT.read_text())
        for topic, partitions in topics.items():
            for partition, records in enumerate(partitions):
                block = b"".join(map(encode_record, records))
                offset_range = (topic, partition, 0, len(records))
                database.execute("INSERT INTO partitions VALUES (?, ?, ?, ?, ?)", (*offset_range, len(block)))
                if records:
                    times = (time.time_ns() // 1_000_000, max(record.timestamp_ms for record in records))
                    row = (*offset_range, *times, zlib.crc32(block), block)
                    database.execute("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?)", row)
