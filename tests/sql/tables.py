"""Generates the input of the random queries, and loads the same rows into DuckDB."""

import json
import time
from datetime import datetime, timedelta

import duckdb

from .embedded_log import Record

STREAM_NAMES = ("orders", "payments")
START_TIME = datetime(2024, 2, 29, 23, 58)
MAX_DISORDER_SECONDS = 8
WATERMARK = "WATERMARK FOR event_time AS event_time - INTERVAL '10' SECOND"

STRINGS = ["", " ", "a", "A", "ab", "abc", "b", " a b ", "a,b,,c", "a%", "a_c", "12", "-7", "it's", '"\\', "a\nb"]
STRINGS += ["null", "true", "née", "Éa", "straße", "日本語", "a😀b", "ｚ"]
VALUE_GENERATORS = {
    "BIGINT": lambda random: random.choice([random.randint(-3, 3), random.randint(-50, 50)]),
    "DOUBLE": lambda random: random.randint(-40, 40) / 4,
    "DECIMAL(12, 2)": lambda random: random.choice([random.randint(-3, 3) * 50, random.randint(-5000, 5000)]) / 100,
    "STRING": lambda random: random.choice(STRINGS),
    "BOOLEAN": lambda random: random.random() < 0.5,
    "TIMESTAMP": lambda random: format_time(random.randint(-400, 400) * random.choice([0.25, 3600, 86_399])),
}
INTEGER, DOUBLE, DECIMAL, STRING, BOOLEAN, TIMESTAMP = TYPES = tuple(VALUE_GENERATORS)

NULLABLE_COLUMNS = {
    "account_id": INTEGER,
    "category": STRING,
    "quantity": INTEGER,
    "score": DOUBLE,
    "amount": DECIMAL,
    "note": STRING,
    "is_paid": BOOLEAN,
    "due_time": TIMESTAMP,
}
STREAM_COLUMNS = {"event_id": INTEGER, "event_time": TIMESTAMP} | NULLABLE_COLUMNS
TABLE_COLUMNS = {"id": INTEGER, "event_time": TIMESTAMP, "category": STRING, "quantity": INTEGER, "score": DOUBLE}


def format_time(offset_seconds):
    return (START_TIME + timedelta(seconds=offset_seconds)).isoformat() + "Z"


def format_columns(columns):
    return ", ".join(f"{name} {column_type}" for name, column_type in columns.items())


DDL = [f"CREATE STREAM {name} ({format_columns(STREAM_COLUMNS)}, {WATERMARK});" for name in STREAM_NAMES]
DDL += [f"CREATE TABLE accounts ({format_columns(TABLE_COLUMNS)}, PRIMARY KEY (id) NOT ENFORCED, {WATERMARK});"]


def generate_fields(random, columns):
    """Generates the nullable fields of `columns`, of which 10% are absent and 10% are null."""
    fields = {name: VALUE_GENERATORS[columns[name]](random) for name in columns if name in NULLABLE_COLUMNS}
    # Few distinct values, so that groups have several rows and joins have matches.
    keys = {"account_id": random.randint(-2, 5), "category": random.choice(["", "a", "A", "née", "1", "null"])}
    fields |= {name: value for name, value in keys.items() if name in columns}
    return {name: value if draw > 0.2 else None for name, value in fields.items() if (draw := random.random()) > 0.1}


def generate_stream(random):
    """Returns the rows of each partition. `event_id` increases with the partition, and then with the offset."""
    partitions = [[] for _ in range(random.randint(2, 4))]
    seconds = 0
    for _ in range(80):
        seconds += random.choice([0, 0, 0.001, 0.999, 1, 1, 2, 3, 5, 20])
        event_time = format_time(random.choice([seconds, int(seconds)]) - random.randint(0, MAX_DISORDER_SECONDS - 1))
        random.choice(partitions).append({"event_time": event_time} | generate_fields(random, STREAM_COLUMNS))
    for event_id, row in enumerate(row for rows in partitions for row in rows):
        row["event_id"] = event_id
    return partitions


def generate_table(random):
    """Returns the rows of each partition: several versions of most of the ids that the streams have."""
    partitions = [[], []]
    for seconds in sorted(random.sample(range(-60, 240), 18)):
        row = {"id": random.randint(-1, 4), "event_time": format_time(seconds)}
        partitions[row["id"] % 2].append(row | generate_fields(random, TABLE_COLUMNS))
    return partitions


def generate_tables(random):
    return {name: generate_stream(random) for name in STREAM_NAMES} | {"accounts": generate_table(random)}


def convert_to_topics(tables):
    now_ms = time.time_ns() // 1_000_000

    def convert_row(row):
        return Record(str(row["id"]) if "id" in row else None, json.dumps(row, ensure_ascii=False), now_ms)

    return {name: [list(map(convert_row, rows)) for rows in partitions] for name, partitions in tables.items()}


def load_into_duckdb(tables):
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    for name, partitions in tables.items():
        columns = STREAM_COLUMNS if name in STREAM_NAMES else TABLE_COLUMNS
        database.execute(f"CREATE TABLE {name} ({format_columns(columns)})")
        rows_json = json.dumps([row for rows in partitions for row in rows])
        parsed_rows = f"from_json(?, '{json.dumps([columns])}')"
        database.execute(f"INSERT INTO {name} SELECT unnest({parsed_rows}, recursive := true)", [rows_json])
    return database
