"""Checks the call order check itself, on synthetic call logs."""

import pytest

from .call_order import Call, History, Interval, Rewind, find_violations

EARLY = "call before an earlier record succeeded"
GAP = "gap after a rewind"
UNEXPLAINED = "rewind with no crash, abort or rebalance"


def check(log, **history):
    """Each word of `log` is CALLER RECORD_ID[:STATUS], 10 s after the last. Ids 0-9 share a key, and so do 10-19."""
    calls = []
    for index, word in enumerate(log.split()):
        record_id, _, status = word[1:].partition(":")
        calls.append(Call(10 * index, word[0], int(record_id), None if status == "timeout" else int(status or 200)))
    violations = find_violations(range(20), lambda record_id: record_id // 10, calls, History(**history))
    return [(violation.kind, violation.call.record_id) for violation in violations]


@pytest.mark.parametrize(
    "log",
    [
        "a0 a1 a2",
        "a0 a10 a11 a1 a12 a2",
        "a0 a1:503 a10 a1:503 a1 a2",
        "a0 a1:timeout a1 a2",
        "a0 a1 a2 b1 b2 b3",
        "a0 a1:timeout a1 a2 a1:timeout a3",
        "a0 a1 a2 b0 a3:timeout b1 b2",
    ],
)
def test_valid_log_passes(log):
    assert check(log) == []


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("a1 a2", [(EARLY, 1)]),
        ("a0 a2 a3", [(EARLY, 2)]),
        ("a0 b2", [(EARLY, 2)]),
        ("a0 a1:503 a2", [(EARLY, 2)]),
        ("a0 a1:timeout a2", [(EARLY, 2)]),
        ("a0 a5:timeout a1", [(EARLY, 5)]),
        ("a0 a1:503 a2 a1", [(EARLY, 2), (UNEXPLAINED, 1)]),
        ("a0 a1 a1", [(UNEXPLAINED, 1)]),
        ("a0 a1 a2 a1 a2 a3", [(UNEXPLAINED, 1)]),
        ("a0 a1 a2 a3 b1 b3", [(GAP, 3)]),
        ("a0 a25", [("call for an unexpected record", 25)]),
    ],
)
def test_invalid_log_is_reported(log, expected):
    assert check(log) == expected


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ({"rewinds": {"a": [Rewind(25)]}}, []),
        ({"rewinds": {"a": [Rewind(25, partition=4)]}, "partitions": {1: 4}}, []),
        ({"rewinds": {"a": [Rewind(25, partition=3)]}, "partitions": {1: 4}}, [(UNEXPLAINED, 1)]),
        ({"rewinds": {"a": [Rewind(9), Rewind(31)], "b": [Rewind(25)]}}, [(UNEXPLAINED, 1)]),
        ({"rewinds": {"a": [Rewind(25)]}, "quiet_phases": [Interval(0, 60)]}, [("rewind in a quiet phase", 1)]),
    ],
)
def test_rewind_needs_a_cause_since_the_previous_call(history, expected):
    assert check("a0 a1 a2 a1 a2 a3", **history) == expected


def test_frozen_node_may_complete_one_call():
    log = "a0 b1 b2 b3 a1:503 a1 b4"
    assert check(log, resume_times={"a": [35]}) == []
    assert check(log) == [(GAP, 4)]


def test_frozen_node_must_not_start_another_call():
    assert check("a0 b1 b2 b3 a1 a2 b4", resume_times={"a": [35]}) == [(GAP, 4)]


def test_resumed_node_may_continue_in_order():
    assert check("a0 a1 a2 a3", resume_times={"a": [15]}) == []


def test_record_is_exempt_only_after_it_enters_a_retry_or_replay_topic():
    log = "a0 a1:500 a2 a3 a1:500 a4"
    assert check(log, exempt_since={1: 15}) == []
    assert check(log, exempt_since={1: 45}) == [(UNEXPLAINED, 1), (GAP, 4)]
    assert check(log) == [(EARLY, 2), (UNEXPLAINED, 1), (GAP, 4)]
