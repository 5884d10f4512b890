"""Runs 40 model-written statements in the style of the ksqlDB and Flink SQL tutorials, unchanged.

The statements in tutorials/ were written without knowledge of what Catchment supports. Never edit one to make it pass.
"""

import json
import re
import time
import tomllib
import zlib
from pathlib import Path

import pytest

from .catchment import TOPOLOGY_FILE, CommandError, compact_records
from .embedded_log import Record
from .rows import diff_rows

MIN_PASSING_COUNT = 34
CASES = {
    f"{path.stem}.{case['name']}": case
    for path in sorted(Path(__file__).with_name("tutorials").glob("*.toml"))
    for case in tomllib.loads(path.read_text())["case"]
}
# For each unsupported statement: the name in its error message, and the text at the error's line and column.
REFUSALS = {
    "flink.over_aggregation": ("SUM with OVER", "SUM(amount) OVER"),
    "flink.lag": ("LAG with OVER", "LAG(cents) OVER"),
    "flink.continuous_top_n": ("a ranking over a result that updates", "ROW_NUMBER() OVER"),
    "flink.match_recognize": ("MATCH_RECOGNIZE", "MATCH_RECOGNIZE"),
    "ksqldb.table_table_join": ("a join of two tables", "INNER JOIN"),
}


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def is_bare_select(case):
    return case["statement"].startswith(("SELECT", "WITH"))


def build_topics(case):
    """Returns the input records by topic and partition. Each key is text, or JSON where it is an object."""
    declared_count = re.search(r"partitions=(\d+)", case["ddl"], re.IGNORECASE)
    partition_count = int(declared_count[1]) if declared_count else 1
    topics = {}
    for index, line in enumerate(parse_json_lines(case["input"])):
        key = line.get("key")
        key = key if key is None or isinstance(key, str) else json.dumps(key, separators=(",", ":"))
        partitions = topics.setdefault(line["topic"], [[] for _ in range(partition_count)])
        record = Record(key, json.dumps(line["value"]), line.get("timestamp", time.time_ns() // 1_000_000))
        partitions[(index if key is None else zlib.crc32(key.encode())) % partition_count].append(record)
    return topics


def run_case(catchment, case):
    """Returns the rows of the statement: for an updating result, the final row of each key."""
    catchment.create_log(build_topics(case))
    if is_bare_select(case):
        catchment.write_topology(case["ddl"])
        return catchment.run_query(case["statement"])
    catchment.write_topology(case["ddl"] + case["statement"])
    assert [stage["causes"] for stage in catchment.drain_topology() if stage["faulted"]] == []
    # ksqlDB upper-cases the name of a topic that has no KAFKA_TOPIC, as it does the names of columns.
    [topic] = [name for name in catchment.list_topics() if name.upper() == case["output_topic"].upper()]
    records = catchment.read_topic(topic)
    return [json.loads(record.value) for record in (compact_records(records) if "key_columns" in case else records)]


def fold_column_names(rows):
    return [{name.upper(): value for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSALS])
def test_statement_gives_the_expected_rows(catchment, name):
    expected_rows, actual_rows = parse_json_lines(CASES[name]["expected"]), run_case(catchment, CASES[name])
    if name.startswith("ksqldb"):
        expected_rows, actual_rows = fold_column_names(expected_rows), fold_column_names(actual_rows)
    assert diff_rows(expected_rows, actual_rows) == ([], [])


@pytest.mark.parametrize("name", REFUSALS)
def test_unsupported_statement_is_refused_by_name_with_line_and_column(catchment, name):
    case, (feature_name, expected_text) = CASES[name], REFUSALS[name]
    with pytest.raises(CommandError) as error:
        run_case(catchment, case)
    assert error.value.status == 2
    message, path, line, column = re.search(r"error: (.*)\n *--> (.*):(\d+):(\d+)", error.value.stderr).groups()
    assert feature_name in message
    source = case["ddl"] + case["statement"] if path == TOPOLOGY_FILE else case["statement"]
    assert source.splitlines()[int(line) - 1][int(column) - 1 :].startswith(expected_text)


def test_enough_statements_are_supported():
    assert len(CASES) == 40
    assert len(CASES.keys() - REFUSALS.keys()) >= MIN_PASSING_COUNT
