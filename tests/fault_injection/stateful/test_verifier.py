"""Checks the model on hand-computed examples, and the verifier on synthetic topic contents."""

import json
from collections.abc import Sequence

import pytest

from ..model import Value
from ..verifier import ConsumedRecord
from . import model
from .model import Event, Window, WindowEvents
from .verifier import check_window, find_violations

type Topics = dict[str, list[ConsumedRecord]]

RESULTS = model.compute_results([model.generate_event(event_id) for event_id in range(2000)])
WINDOW = Window(0, 0)


def build_events(*times_ms: int, topic: str = "left") -> list[Event]:
    """Returns events of one partition, user and token, each with its time as its id."""
    return [Event(time_ms, topic, 0, time_ms, 0, "token") for time_ms in times_ms]


def compute_final_results(events: list[Event]) -> model.Results:
    partitions = [(topic, index) for topic in model.INPUT_TOPICS for index in range(model.PARTITION_COUNT)]
    last_events = [Event(-1, topic, index, 10**6, 1 + (topic == "left"), f"{index}") for topic, index in partitions]
    return model.compute_results(events + last_events)


def list_ids(events: Sequence[Event]) -> list[int]:
    return [event.id for event in events if event.id >= 0]


def test_model_drops_duplicates_in_both_directions_without_renewing_the_key() -> None:
    results = compute_final_results(build_events(50_000, 31_000, 30_000, 29_000, 69_900, 70_000))
    assert list_ids(results.unique) == [50_000, 30_000, 70_000]
    assert list_ids(results.late["dedupe"]) == [29_000]


def test_model_takes_an_event_as_late_once_the_watermark_reaches_the_window_end() -> None:
    results = compute_final_results(build_events(3900, 100, 4000, 200))
    assert results.closed_windows[WINDOW] == WindowEvents(build_events(100), build_events(200))
    assert list_ids(results.late["window"]) == [200]


def test_model_joins_events_within_both_bounds() -> None:
    right_events = build_events(7900, 8000, 11_000, 11_100, 8100, 7800, topic="right")
    results = compute_final_results(build_events(10_000, 20_000, 17_900) + right_events)
    pairs = [(left.id, right.id if right else None) for left, right in results.pairs]
    assert pairs == [(10_000, 8000), (10_000, 8100), (10_000, 11_000), (20_000, None)]
    assert sorted(list_ids(results.late["join"])) == [7800, 17_900]


def build_record(value: Value, key: Value | None = None, correction_number: int | None = None) -> ConsumedRecord:
    return ConsumedRecord(0, 0, json.dumps(key).encode(), json.dumps(value).encode(), 0, correction_number)


@pytest.fixture
def topics() -> Topics:
    """The expected contents before any replay."""
    windows = [(window, events.on_time) for window, events in RESULTS.closed_windows.items() if events.on_time]
    return {
        "unique": [build_record(event.to_value()) for event in RESULTS.unique],
        "totals": [build_record(model.build_row(window, events), window.to_key()) for window, events in windows],
        "pairs": [build_record(model.build_pair(left, right)) for left, right in RESULTS.pairs],
        **{
            f"{stage}.faults": [build_record({**event.to_value(), "_error": {"kind": "late"}}) for event in events]
            for stage, events in RESULTS.late.items()
        },
    }


def list_violation_kinds(topics: Topics, is_replayed: bool = False) -> list[str]:
    return [line.partition(", such as")[0] for line in find_violations(RESULTS, topics, is_replayed)]


def test_expected_results_pass(topics: Topics) -> None:
    assert list_violation_kinds(topics) == []


@pytest.mark.parametrize("topic", model.OUTPUT_TOPICS)
def test_lost_record_is_reported(topics: Topics, topic: str) -> None:
    topics[topic].pop()
    assert list_violation_kinds(topics) == [f"1 lost in {topic}"]


@pytest.mark.parametrize("topic", model.OUTPUT_TOPICS)
def test_duplicate_is_reported(topics: Topics, topic: str) -> None:
    topics[topic].append(topics[topic][0])
    assert list_violation_kinds(topics) == [f"1 duplicated in {topic}"]


@pytest.mark.parametrize("topic", model.OUTPUT_TOPICS)
def test_unexpected_record_is_reported(topics: Topics, topic: str) -> None:
    topics[topic].append(build_record({"id": -1, "_error": {"kind": "late"}}, {"group": -1}))
    assert list_violation_kinds(topics) == [f"1 unexpected in {topic}"]


def test_replay_that_corrects_nothing_is_reported(topics: Topics) -> None:
    assert any("with a wrong last row in totals" in kind for kind in list_violation_kinds(topics, is_replayed=True))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([([1, 2, 10, 20], None)], None),
        ([([1, 2], None), ([1, 2, 10, 20], 1)], None),
        ([([1, 2], None), ([1, 2, 20], 1), ([1, 2, 10, 20], 2)], None),
        ([([1, 2], None), ([1, 2, 10], 1)], "with a wrong last row"),
        ([([1, 2], None), ([1, 2, 10, 10, 20], 1)], "with a wrong last row"),
        ([([1], None), ([1, 2, 10, 20], 1)], "with a wrong earlier row"),
        ([([1, 2, 10], None), ([1, 2, 20], 1), ([1, 2, 10, 20], 2)], "with a wrong earlier row"),
        ([([1, 2, 10, 20], None), ([1, 2, 10, 20], 1)], "duplicated"),
        ([([1, 2, 10, 20], 1)], "with wrong correction numbers"),
        ([([1, 2], None), ([1, 2, 10, 20], 2)], "with wrong correction numbers"),
        ([([1, 2], None), ([1, 2, 10, 20], None)], "with wrong correction numbers"),
    ],
)
def test_each_correction_adds_late_events(rows: list[tuple[list[int], int | None]], expected: str | None) -> None:
    records = [build_record(model.build_row(WINDOW, build_events(*ids)), None, number) for ids, number in rows]
    events = WindowEvents(build_events(1, 2), build_events(10, 20))
    assert check_window(WINDOW, events, records, is_replayed=True) == expected
