"""Checks the verifier itself, on synthetic topic contents."""

import json
from collections import Counter

import pytest

from . import model
from .verifier import ConsumedRecord, Seeks, compare_open_faults, find_violations, get_order_exemptions

INPUT_IDS = range(120)
POISON_ID, FIRST_FAULT_ID, SECOND_FAULT_ID = 5, 9, 13


def append_results(topics, record_id, attempt, only_faults=False, timestamp_ms=0, is_rejected=False):
    for topic, value in model.get_expected_results(record_id, is_rejected).items():
        if topic in ("mid", "out") and only_faults:
            continue
        extra = {"_error": {"attempt": attempt}} if topic.endswith(".faults") else {}
        extra = {"attempt": attempt} if topic == "rows" else extra
        encoded = json.dumps(value | extra).encode()
        topics[topic].append(ConsumedRecord(0, 0, model.get_key(record_id), encoded, timestamp_ms))


def build_topics(poison_attempt=model.MAX_ATTEMPTS):
    topics = {topic: [] for topic in model.OUTPUT_TOPICS}
    for record_id in INPUT_IDS:
        append_results(topics, record_id, poison_attempt if model.is_poison(record_id) else 1, timestamp_ms=7000)
    return topics


@pytest.fixture
def topics():
    return build_topics()


def test_expected_results_pass(topics):
    assert find_violations(INPUT_IDS, topics) == []


def test_lost_record_is_reported(topics):
    del topics["out"][0]
    assert find_violations(INPUT_IDS, topics) == ["1 lost in out, such as [1]"]


def test_duplicate_is_reported(topics):
    topics["out"].append(topics["out"][0])
    assert find_violations(INPUT_IDS, topics, replayed_stages=["second"]) == ["1 duplicated in out, such as [1]"]


def test_fault_of_a_valid_record_is_reported(topics):
    topics["second.faults"].append(topics["mid"][0])
    assert "1 unexpected in second.faults, such as [1]" in find_violations(INPUT_IDS, topics)


def test_only_a_retried_record_may_be_written_late(topics):
    topics["out"].append(topics["out"].pop(0))
    assert find_violations(INPUT_IDS, topics) == ["1 out of order in out, such as [1]"]
    assert find_violations(INPUT_IDS, topics, retried_ids={1}) == []


def test_poison_record_must_use_every_attempt():
    violations = find_violations(INPUT_IDS, build_topics(poison_attempt=1))
    assert f"1 with a wrong attempt number in second.faults, such as [{POISON_ID}]" in violations


def test_second_fault_needs_a_replay(topics):
    append_results(topics, FIRST_FAULT_ID, 2, only_faults=True)
    assert find_violations(INPUT_IDS, topics, replayed_stages=["first"]) == []
    assert f"1 duplicated in first.faults, such as [{FIRST_FAULT_ID}]" in find_violations(INPUT_IDS, topics)


def test_only_retried_and_replayed_records_are_exempt_from_call_order(topics):
    append_results(topics, SECOND_FAULT_ID, 2, only_faults=True, timestamp_ms=9000)
    retry_record = ConsumedRecord(0, 0, b"", model.encode_value(POISON_ID), 3000)
    assert get_order_exemptions(topics, [retry_record]) == {POISON_ID: 3, SECOND_FAULT_ID: 7}


def build_seeks(stage, record_ids):
    seeks = Seeks()
    seeks.repeat_counts[stage].update(record_ids)
    return seeks


def test_each_seek_repeats_an_output_exactly_once(topics):
    seeks = build_seeks("second", [1, 1])
    for expected in (["1 lost in out, such as [1]"], [], ["1 duplicated in out, such as [1]"]):
        topics["out"].append(topics["out"][0])
        assert find_violations(INPUT_IDS, topics, replayed_stages=["second"], seeks=seeks) == expected


def test_repeated_outputs_keep_their_order(topics):
    topics["out"] += [record for record in reversed(topics["out"]) if record.record_id in (1, 51)]
    violations = find_violations(INPUT_IDS, topics, seeks=build_seeks("second", [1, 51]))
    assert violations == ["1 out of order in out, such as [1]"]


def test_rejected_record_must_not_be_replayed_after_a_seek(topics):
    seeks = build_seeks("second", [1])
    seeks.rejection_counts = Counter([1])
    append_results(topics, 1, 1, only_faults=True, is_rejected=True)
    assert find_violations(INPUT_IDS, topics, replayed_stages=["second"], seeks=seeks) == []
    topics["out"].append(topics["out"][0])
    violations = find_violations(INPUT_IDS, topics, replayed_stages=["second"], seeks=seeks)
    assert violations == ["1 duplicated in out, such as [1]"]


@pytest.mark.parametrize(
    ("open_ids", "expected"),
    [
        ([9, 19], []),
        ([9], ["1 missing open faults in first, such as [19]"]),
        ([9, 9, 19, 1], ["2 extra open faults in first, such as [9, 1]"]),
    ],
)
def test_each_failing_input_has_one_open_fault(open_ids, expected):
    assert compare_open_faults("first", range(20), open_ids) == expected
