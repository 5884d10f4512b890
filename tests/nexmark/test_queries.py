"""Runs Nexmark's queries in one topology on the embedded log, and compares their rows with DuckDB's."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from nexmark.events import ROOT, generate_events
from nexmark.queries import QUERIES, UNSUPPORTED_QUERIES, Query
from nexmark.topology import EmbeddedTopology, format_topology
from nexmark.verifier import Verifier

BINARY = Path(os.environ.get("CATCHMENT_BINARY", ROOT / "target/debug/catchment"))
# 200 s of event time: 20 tumbling windows, two days, and several sessions for most bidders.
EVENT_COUNT, EVENTS_PER_SECOND = 20_000, 100
EXPECTED_REFUSALS = {
    "q4": "an aggregate over a result that updates",
    "q6": "AVG with OVER",
    "q12": "processing time is not supported",
    "q19": "top-N with no window",
}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nexmark") / "events"
    return generate_events(directory, EVENT_COUNT, events_per_second=EVENTS_PER_SECOND, profile="dev")


@pytest.fixture(scope="module")
def verifier(events):
    return Verifier(events)


@pytest.fixture(scope="module")
def drained_topology(events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("topology")
    topology = EmbeddedTopology(BINARY, directory / "nexmark.sql", directory / "data")
    topology.file.write_text(format_topology({name: query.sql for name, query in QUERIES.items()}, events))
    topology.send_events(events)
    topology.drain_input()
    return topology


@pytest.mark.parametrize("name", QUERIES)
def test_rows_equal_duckdb_rows(drained_topology, verifier, name):
    comparison = verifier.compare_rows(QUERIES[name], drained_topology.read_records(name))
    assert comparison.is_correct, comparison


@pytest.mark.parametrize("name", UNSUPPORTED_QUERIES)
def test_unsupported_query_is_refused_by_name(events, tmp_path, name):
    (file := tmp_path / "nexmark.sql").write_text(format_topology({name: UNSUPPORTED_QUERIES[name]}, events))
    result = subprocess.run([BINARY, "check", file], capture_output=True, text=True, timeout=60)
    message, location, *_ = result.stderr.splitlines()
    assert result.returncode != 0
    assert EXPECTED_REFUSALS[name] in message
    assert "nexmark.sql:" in location


def test_every_query_is_either_compared_or_refused():
    assert sorted([*QUERIES, *UNSUPPORTED_QUERIES]) == sorted(f"q{number}" for number in range(23))


TIED_ROWS = "FROM (VALUES (1, 10), (1, 11), (2, 20)) AS rows(id, price)"
APPENDING_QUERY = Query(TIED_ROWS)
UPDATING_QUERY = Query(TIED_ROWS, unique_columns=("id",), is_updating=True)


@pytest.mark.parametrize(
    ("query", "rows", "expected_missing_count", "expected_unexpected_count"),
    [
        (APPENDING_QUERY, [("a", 2, 20), ("a", 1, 11), ("a", 1, 10)], 0, 0),
        (APPENDING_QUERY, [("a", 1, 10), ("a", 1, 11)], 1, 0),
        (APPENDING_QUERY, [("a", 1, 10), ("a", 1, 11), ("a", 2, 20), ("a", 2, 20)], 0, 1),
        (APPENDING_QUERY, [("a", 1, "10"), ("a", 1, 11.4), ("a", 2, None)], 3, 3),
        (UPDATING_QUERY, [("a", 1, 9), ("a", 1, 11), ("b", 2, 20)], 0, 0),
        (UPDATING_QUERY, [("a", 1, 11), ("a", 1, 9), ("b", 2, 20)], 0, 1),
        (UPDATING_QUERY, [("a", 1, 10), ("c", 1, 11), ("b", 2, 20)], 0, 1),
        (UPDATING_QUERY, [("a", 1, 10)], 1, 0),
    ],
)
def test_verifier_counts_wrong_rows(verifier, query, rows, expected_missing_count, expected_unexpected_count):
    records = [(key.encode(), json.dumps({"id": row_id, "price": price}).encode()) for key, row_id, price in rows]
    comparison = verifier.compare_rows(query, records)
    assert (comparison.missing[0], comparison.unexpected[0]) == (expected_missing_count, expected_unexpected_count)
