"""Compares the committed results of the stateful stages with the model."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..model import Value
from ..verifier import ConsumedRecord, Topics
from . import model


def encode_canonically(value: Value) -> str:
    return json.dumps(value, sort_keys=True)


def compare_values(expected: Iterable[Value], actual: Iterable[Value]) -> Iterator[tuple[str, str]]:
    """Yields (kind of violation, value). Each expected value must occur exactly once."""
    expected_counts, actual_counts = (Counter(map(encode_canonically, values)) for values in (expected, actual))
    yield from (("lost", value) for value in expected_counts - actual_counts)
    for value in actual_counts - expected_counts:
        yield "duplicated" if value in expected_counts else "unexpected", value


def parse_fault(record: ConsumedRecord) -> Value:
    """Returns the original value, with only the kind of its error."""
    value = json.loads(record.value)
    return {**value, "_error": value["_error"]["kind"]}


def check_window(
    window: model.Window, events: model.WindowEvents, records: Sequence[ConsumedRecord], is_replayed: bool
) -> str | None:
    """Returns the kind of the first violation.

    The timing of a replay decides how many rows a window has. Each must have all on-time events, and every late event
    of the previous row and at least one more. The last must have all that were replayed.
    """
    replayed = events.late if is_replayed else []
    if not records:
        return "lost" if events.on_time or replayed else None
    rows = [json.loads(record.value) for record in records]
    if any(row in rows[:index] for index, row in enumerate(rows)):
        return "duplicated"
    if not events.on_time and not replayed:
        return "unexpected"
    if rows[-1] != model.build_row(window, events.on_time + replayed):
        return "with a wrong last row"
    # Subsets of `replayed` can have equal rows, so this keeps every subset that explains the rows so far.
    subsets = [set(each) for size in range(len(replayed) + 1) for each in itertools.combinations(replayed, size)]
    candidates = [subset for subset in subsets if subset or events.on_time]
    for row in rows:
        matches = [subset for subset in candidates if row == model.build_row(window, [*events.on_time, *subset])]
        if not matches:
            return "with a wrong earlier row"
        candidates = [subset for subset in subsets if any(match < subset for match in matches)]
    # A window that has only late events may have closed with no row.
    numbers = [record.correction_number for record in records]
    first_number = 1 if numbers[0] is not None and not events.on_time else 0
    if numbers != [number or None for number in range(first_number, first_number + len(records))]:
        return "with wrong correction numbers"
    return None


def check_windows(
    results: model.Results, records: Sequence[ConsumedRecord], is_replayed: bool
) -> Iterator[tuple[str, str]]:
    records_by_key = defaultdict(list)
    for record in records:
        records_by_key[encode_canonically(json.loads(record.key))].append(record)
    for window, events in results.closed_windows.items():
        key = encode_canonically(window.to_key())
        if kind := check_window(window, events, records_by_key.pop(key, []), is_replayed):
            yield kind, key
    yield from (("unexpected", key) for key in records_by_key)


def find_violations(results: model.Results, topics: Topics, is_replayed: bool) -> list[str]:
    """Returns one line for each kind of violation in each topic. `is_replayed` applies to all faults of `window`."""

    def parse_values(topic: str) -> list[Value]:
        return [json.loads(record.value) for record in topics[topic]]

    violations = {
        "unique": compare_values((event.to_value() for event in results.unique), parse_values("unique")),
        "totals": check_windows(results, topics["totals"], is_replayed),
        "pairs": compare_values(itertools.starmap(model.build_pair, results.pairs), parse_values("pairs")),
    }
    for stage, events in results.late.items():
        expected = [{**event.to_value(), "_error": "late"} for event in events]
        violations[f"{stage}.faults"] = compare_values(expected, map(parse_fault, topics[f"{stage}.faults"]))
    lines = []
    for topic, found in violations.items():
        examples_by_kind = defaultdict(list)
        for kind, example in found:
            examples_by_kind[kind].append(example)
        lines += [f"{len(each)} {kind} in {topic}, such as {each[0]}" for kind, each in examples_by_kind.items()]
    return lines
