"""Runs seeded random queries in one topology, and compares the rows of each with DuckDB's.

A longer run: `pytest tests/sql/test_random_queries.py --seed 100 --seed-count 50 --query-count 200`.
"""

import json
from random import Random

from .catchment import compact_records
from .expressions import Sql
from .queries import Query, generate_queries
from .rows import diff_rows
from .tables import DDL, convert_to_topics, generate_tables, load_into_duckdb

MAX_PRINTED_ROW_COUNT = 4


def format_topology(queries):
    statements = [f"INSERT INTO query_{index} {query.sql.catchment};" for index, query in enumerate(queries)]
    return "\n".join(DDL + statements)


def fetch_expected_rows(database, query):
    result = database.execute(query.sql.duckdb)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def read_actual_rows(catchment, index, query):
    records = catchment.read_topic(f"query_{index}")
    return [json.loads(record.value) for record in (compact_records(records) if query.is_updating else records)]


def compare_queries(catchment, seed, queries):
    """Returns a description of each mismatch, and the number of queries for which DuckDB has rows."""
    tables = generate_tables(Random(seed))
    catchment.write_topology(format_topology(queries))
    catchment.create_log(convert_to_topics(tables))
    stages = catchment.drain_topology()
    mismatches = [f"seed {seed}: {stage['name']} has faults: {stage['causes']}" for stage in stages if stage["faulted"]]
    nonempty_count = 0
    with load_into_duckdb(tables) as database:
        for index, query in enumerate(queries):
            expected_rows = fetch_expected_rows(database, query)
            nonempty_count += bool(expected_rows)
            missing_rows, unexpected_rows = diff_rows(expected_rows, read_actual_rows(catchment, index, query))
            if missing_rows or unexpected_rows:
                lines = [f"seed {seed}: query_{index}: {query.sql.catchment}"]
                for engine, rows in (("DuckDB", missing_rows), ("Catchment", unexpected_rows)):
                    lines.append(f"  rows that only {engine} has: {len(rows)}")
                    lines += [f"    {json.dumps(row, ensure_ascii=False)}" for row in rows[:MAX_PRINTED_ROW_COUNT]]
                mismatches.append("\n".join(lines))
    return mismatches, nonempty_count


def test_random_queries_agree_with_duckdb(catchment, seed, request):
    queries = generate_queries(Random(seed), request.config.getoption("--query-count"))
    mismatches, nonempty_count = compare_queries(catchment, seed, queries)
    assert not mismatches, "\n\n".join(mismatches)
    assert nonempty_count >= 0.75 * len(queries)


def test_queries_with_different_results_are_reported(catchment):
    different_pairs = [
        ("SELECT event_id FROM orders WHERE event_id < 5", "SELECT event_id FROM orders WHERE event_id <= 5"),
        ("SELECT is_paid FROM orders", "SELECT DISTINCT is_paid FROM orders"),
        ("SELECT is_paid AND FALSE AS x FROM orders", "SELECT 0 AS x FROM orders"),
        ("SELECT note FROM orders", "SELECT coalesce(note, '') AS note FROM orders"),
        ("SELECT score + 1e-8 AS x FROM orders", "SELECT score AS x FROM orders"),
        ("SELECT due_time + INTERVAL '1' MILLISECOND AS x FROM orders", "SELECT due_time AS x FROM orders"),
    ]
    mismatches, _ = compare_queries(catchment, 7, [Query(Sql(*pair)) for pair in different_pairs])
    assert len(mismatches) == len(different_pairs)
    assert mismatches[0].splitlines() == [
        "seed 7: query_0: SELECT event_id FROM orders WHERE event_id < 5",
        "  rows that only DuckDB has: 1",
        '    {"event_id": 5}',
        "  rows that only Catchment has: 0",
    ]
