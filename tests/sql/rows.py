"""Compares multisets of rows by value."""

import json
import re
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from math import isclose

TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
# The order of a floating-point sum changes its last digits.
FLOAT_TOLERANCE = 1e-11


def normalize_value(value):
    """Converts a value to JSON with one spelling for each number and each timestamp."""
    match value:
        case str() if TIMESTAMP_PATTERN.fullmatch(value):
            return normalize_value(datetime.fromisoformat(value))
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat()
        case date():
            return value.isoformat()
        case float() | Decimal():
            return int(value) if value == int(value) else float(value)
        case list():
            return [normalize_value(item) for item in value]
        case dict():
            return {name: normalize_value(item) for name, item in value.items()}
    return value


def are_values_close(left, right):
    match left, right:
        case dict(), dict():
            return left.keys() == right.keys() and all(are_values_close(left[name], right[name]) for name in left)
        case list(), list():
            return len(left) == len(right) and all(map(are_values_close, left, right))
    types = {type(left), type(right)}
    if float in types and types <= {int, float}:
        return isclose(left, right, rel_tol=FLOAT_TOLERANCE, abs_tol=FLOAT_TOLERANCE)
    return len(types) == 1 and left == right


def count_rows(rows):
    return Counter(json.dumps(normalize_value(row), sort_keys=True, ensure_ascii=False) for row in rows)


def diff_rows(expected_rows, actual_rows):
    """Returns the missing rows and the unexpected rows."""
    expected_counts, actual_counts = count_rows(expected_rows), count_rows(actual_rows)
    unexpected_rows = [json.loads(row) for row in sorted((actual_counts - expected_counts).elements())]
    missing_rows = []
    for row in map(json.loads, sorted((expected_counts - actual_counts).elements())):
        index = next((index for index, other in enumerate(unexpected_rows) if are_values_close(row, other)), None)
        if index is None:
            missing_rows.append(row)
        else:
            del unexpected_rows[index]
    return missing_rows, unexpected_rows
