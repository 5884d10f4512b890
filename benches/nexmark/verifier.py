"""Compares an engine's rows with DuckDB's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from .events import COLUMNS, Events
from .queries import Query

# Flink's functions, and the user-defined function of q14.
MACROS = """
CREATE MACRO date_format(time, pattern) AS
    strftime(time, CASE pattern WHEN 'yyyy-MM-dd' THEN '%Y-%m-%d' WHEN 'HH:mm' THEN '%H:%M' END);
CREATE MACRO split_index(text, separator, index) AS string_split(text, separator)[index + 1];
CREATE MACRO count_char(text, letter) AS length(text) - length(replace(text, letter, ''));
"""

type OutputRecord = tuple[bytes | None, bytes | None]  # The key and the value.


@dataclass(frozen=True)
class Comparison:
    row_count: int
    # Each is the number of such rows, and one of them.
    missing: tuple[int, str | None]
    unexpected: tuple[int, str | None]

    @property
    def is_correct(self) -> bool:
        """An empty result proves nothing, so it does not count as correct."""
        return self.row_count > 0 and self.missing[0] == self.unexpected[0] == 0


def format_conversions(column: str, column_type: str) -> tuple[str, str]:
    """Expressions that convert DuckDB's `column` and the JSON `column` to one type.

    Integers and strings are compared as JSON text, so that 1, 1.5 and "1" all differ.
    """
    if column_type == "TIMESTAMP":
        return column, f"try_cast({column} ->> '$' AS TIMESTAMPTZ)::TIMESTAMP"
    if column_type.startswith(("DOUBLE", "DECIMAL")):
        return f"{column}::VARCHAR::DOUBLE", f"try_cast({column}::VARCHAR AS DOUBLE)"
    return f"to_json({column})::VARCHAR", f"{column}::VARCHAR"


class Verifier:
    def __init__(self, events: Events) -> None:
        self.rows_file = events.side_input.with_name("rows.jsonl")
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.database.execute(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; {MACROS}")
        self.database.execute("CREATE TABLE side_input AS FROM read_json(?)", [str(events.side_input)])
        for stream, file in events.files.items():
            self.database.execute(
                f"CREATE TABLE {stream} AS SELECT *, epoch_ms(date_time) AS event_time FROM read_json(?, columns = ?)",
                [str(file), dict(column.split() for column in COLUMNS[stream].split(","))],
            )

    def compare_rows(self, query: Query, records: Iterable[OutputRecord]) -> Comparison:
        """Compares multisets of rows. For an updating query, `records` must be in order within each partition."""
        result = self.database.sql(query.expected_sql or query.sql)
        row_count = write_rows(self.rows_file, query, records, result.columns)
        expected, actual = zip(*map(format_conversions, result.columns, map(str, result.types)), strict=True)
        json_columns = dict.fromkeys(result.columns, "JSON")
        self.database.execute(
            f"""CREATE OR REPLACE TABLE both_results AS
            SELECT 1 AS weight, * FROM (SELECT {", ".join(expected)} FROM result) AS _({", ".join(result.columns)})
            UNION ALL SELECT -1, {", ".join(actual)} FROM read_json(?, format = 'newline_delimited', columns = ?)""",
            [str(self.rows_file), json_columns],
        )
        missing, unexpected = self.count_differences("both_results", result.columns)
        if query.unique_columns:
            # Of several tied rows any one is correct, so the number of rows is checked for each key.
            key = ", ".join(query.unique_columns)
            keys = f"""(SELECT DISTINCT weight, {key} FROM both_results WHERE weight = 1
                UNION ALL SELECT weight, {key} FROM both_results WHERE weight = -1)"""
            missing, unexpected_keys = self.count_differences(keys, query.unique_columns)
            unexpected = unexpected if unexpected[0] else unexpected_keys
        return Comparison(row_count, missing, unexpected)

    def count_differences(self, table: str, columns: Iterable[str]) -> list[tuple[int, str | None]]:
        """The rows that only DuckDB has, and those that only the engine has. Their `weight` is 1 and -1."""
        column_list = ", ".join(columns)
        [(missing_count, missing_row, unexpected_count, unexpected_row)] = self.database.sql(
            f"""SELECT sum(excess) FILTER (excess > 0), min(row_text) FILTER (excess > 0),
                -sum(excess) FILTER (excess < 0), min(row_text) FILTER (excess < 0)
            FROM (
                SELECT sum(weight) AS excess, [{column_list.replace(",", "::VARCHAR,")}::VARCHAR]::VARCHAR AS row_text
                FROM {table} GROUP BY {column_list} HAVING excess <> 0
            )"""
        ).fetchall()
        return [(missing_count or 0, missing_row), (unexpected_count or 0, unexpected_row)]


def write_rows(file: Path, query: Query, records: Iterable[OutputRecord], columns: list[str]) -> int:
    """Writes the final rows of `records` as JSON Lines, and returns their number."""
    if query.is_updating:
        records = [(key, value) for key, value in dict(records).items() if value is not None]
    row_count = 0
    with open(file, "wb") as output:
        for _, value in records:
            if value is None:
                raise ValueError("a query that only appends rows wrote a tombstone")
            if row_count == 0 and (fields := list(json.loads(value))) != columns:
                raise ValueError(f"the first row has the columns {fields}, but {columns} were expected")
            output.write(value + b"\n")
            row_count += 1
    return row_count
