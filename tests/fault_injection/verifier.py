"""Compares the contents of the output topics with the model. It uses no status or metric of the nodes."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import model


class ConsumedRecord(NamedTuple):
    partition: int
    offset: int
    key: bytes
    value: bytes
    timestamp_ms: int = 0
    correction_number: int | None = None
    retry_count: int = 0  # It stays 0 while a record in a retry topic has only waited behind another of its key.

    @property
    def record_id(self) -> int:
        return int(json.loads(self.value)["id"])


type Topics = Mapping[str, Sequence[ConsumedRecord]]


@dataclass
class Seeks:
    """The effects of backward seeks. Each record settles once in each pass of a stage over it."""

    # For each stage, the number of times that a seek made it read each record again.
    repeat_counts: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    # For each otherwise valid record, the number of initial passes of `second` in which the HTTP service rejected it.
    rejection_counts: Counter[int] = field(default_factory=Counter)

    def count_expected(self, topic: str, stage: str, record_id: int) -> int:
        """Returns the number of records for `record_id` in a topic that it reaches, without those of replays."""
        pass_count = 1 + self.repeat_counts[stage][record_id]
        if stage == "second" and (rejection_count := self.rejection_counts[record_id]):
            return pass_count - rejection_count if topic == "out" else rejection_count
        return pass_count


def get_stage(topic: str, value: model.Value) -> str:
    """Returns the stage that wrote `value`, or for a row the stage that wrote its fault."""
    return str(value.get("stage") or {"mid": "first", "out": "second"}.get(topic, topic.removesuffix(".faults")))


def find_violations(
    input_ids: Collection[int],
    topics: Topics,
    retried_ids: Collection[int] = (),
    replayed_stages: Collection[str] = (),
    seeks: Seeks | None = None,
) -> list[str]:
    """Returns one line for each kind of violation in each topic. Aborted inputs have negative ids."""
    lines, seeks = [], seeks or Seeks()
    results = {record_id: model.get_expected_results(record_id) for record_id in input_ids}
    for record_id in seeks.rejection_counts:
        results[record_id] |= model.get_expected_results(record_id, is_rejected=True)
    attempts: dict[str, Counter[tuple[int, int]]] = {topic: Counter() for topic in model.OUTPUT_TOPICS}
    for topic in model.OUTPUT_TOPICS:
        expected = {record_id: values[topic] for record_id, values in results.items() if topic in values}
        ids_by_kind = defaultdict(list)
        for kind, record_id in check_topic(
            topic, expected, topics[topic], attempts[topic], retried_ids, replayed_stages, seeks
        ):
            ids_by_kind[kind].append(record_id)
        lines += [f"{len(ids)} {kind} in {topic}, such as {ids[:5]}" for kind, ids in ids_by_kind.items()]
    faults = attempts["first.faults"] + attempts["second.faults"]
    if unmatched := (faults - attempts["rows"]) + (attempts["rows"] - faults):
        lines.append(f"{len(unmatched)} faults and rows do not match, such as {list(unmatched)[:5]}")
    return lines


def check_topic(
    topic: str,
    expected: Mapping[int, model.Value],
    records: Sequence[ConsumedRecord],
    attempts: Counter[tuple[int, int]],
    retried_ids: Collection[int],
    replayed_stages: Collection[str],
    seeks: Seeks,
) -> Iterator[tuple[str, int]]:
    """Yields (kind of violation, record id), and counts each (record id, attempt) in `attempts`."""
    last_ids: dict[tuple[bytes, str, int], int] = {}  # By key, stage and pass.
    last_attempts: dict[int, int] = {}
    pass_counts: Counter[int] = Counter()
    for record in records:
        value = json.loads(record.value)
        record_id, attempt = value["id"], value.pop("_error", value).pop("attempt", None)
        is_fault, attempt, stage = attempt is not None, attempt or 1, get_stage(topic, value)
        attempts[record_id, attempt] += 1
        if record_id < 0:
            yield "aborted", record_id
            continue
        if value != expected.get(record_id) or record.key != model.get_key(record_id):
            yield "unexpected", record_id
            continue
        is_poison = stage == "second" and model.is_poison(record_id)
        is_retried = is_poison or (stage == "second" and record_id in retried_ids)
        # A record is replayed only after its last pass, and a rejected record never: a seek has closed its fault.
        if pass_counts[record_id] < seeks.count_expected(topic, stage, record_id):
            previous_attempt = 0
            pass_index = pass_counts[record_id] + (seeks.rejection_counts[record_id] if topic == "out" else 0)
            pass_counts[record_id] += 1
            if not is_retried:
                # The collector reads the faults of two stages, and keeps the order of each.
                if record_id < last_ids.get((record.key, stage, pass_index), -1):
                    yield "out of order", record_id
                last_ids[record.key, stage, pass_index] = record_id
        else:
            previous_attempt = last_attempts[record_id]
            may_be_replayed = is_fault and stage in replayed_stages and record_id not in seeks.rejection_counts
            if not may_be_replayed or attempts[record_id, attempt] > 1:
                yield "duplicated", record_id
                continue
        # Each replay adds one fault. A poison record uses all its attempts each time.
        min_step, max_step = model.MAX_ATTEMPTS if is_poison else 1, model.MAX_ATTEMPTS if is_retried else 1
        if is_fault and not min_step <= attempt - previous_attempt <= max_step:
            yield "with a wrong attempt number", record_id
        last_attempts[record_id] = attempt
    for record_id, value in expected.items():
        if pass_counts[record_id] < seeks.count_expected(topic, get_stage(topic, value), record_id):
            yield "lost", record_id


def compare_open_faults(stage: str, input_ids: Collection[int], open_ids: Collection[int]) -> list[str]:
    """An input that fails in every replay and pass has exactly one open fault, and any other has none."""
    expected = Counter(each for each in input_ids if f"{stage}.faults" in model.get_expected_results(each))
    differences = {"missing": expected - Counter(open_ids), "extra": Counter(open_ids) - expected}
    return [
        f"{ids.total()} {kind} open faults in {stage}, such as {list(ids)[:5]}"
        for kind, ids in differences.items()
        if ids
    ]


def compare_readers(live: Topics, final: Topics, topics: Collection[str] = model.OUTPUT_TOPICS) -> list[str]:
    """A consumer that read during the run must have the same records as one that read afterwards."""
    differences = {topic: set(live[topic]) ^ set(final[topic]) for topic in topics}
    return [
        f"the live reader differs in {len(found)} records of {topic}" for topic, found in differences.items() if found
    ]


def get_order_exemptions(topics: Topics, retry_records: Sequence[ConsumedRecord]) -> dict[int, float]:
    """Maps each record that `second` retried or got in a replay to the time from which its calls have no order."""
    fault_times, exempt_since = defaultdict(list), {}
    for record in topics["second.faults"]:
        fault_times[record.record_id].append(record.timestamp_ms / 1000)
    for record_id, times in fault_times.items():
        if model.is_poison(record_id):
            exempt_since[record_id] = 0.0  # Kept only if the retry topic was trimmed before the reader got the record.
        elif len(times) > 1:
            exempt_since[record_id] = times[0]
    for record in reversed(retry_records):
        replay_time = exempt_since.get(record.record_id) or float("inf")
        exempt_since[record.record_id] = min(replay_time, record.timestamp_ms / 1000)
    return exempt_since
