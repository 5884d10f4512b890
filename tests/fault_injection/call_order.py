"""Checks that the HTTP service received the records of each key in order.

The next call for a key must be for its first record that has not succeeded. The exceptions are:

- A crash, an abort or a rebalance rewinds the key to an earlier record, from which it advances without gaps again.
  A node that repeats its own call must have logged that event for the record's partition in between.
- A call that timed out, or that a frozen node had begun, may arrive late.
- Records in a retry topic or a replay topic have no order.

All times are Unix times in seconds, so that they compare with Kafka timestamps.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Call:
    time: float
    caller: str
    record_id: int
    status: int | None  # None if the connection was closed before the response, as it is after a timeout.


class Interval(NamedTuple):
    start: float
    end: float


class Rewind(NamedTuple):
    """A node's return to the committed offsets: of one partition that is assigned to it, or of all after an abort."""

    time: float
    partition: int | None = None


@dataclass
class History:
    """The events of a run that permit a call out of order."""

    # For each caller, the rewinds that it logged for the calling stage.
    rewinds: Mapping[str, Sequence[Rewind]] = field(default_factory=dict)
    # For each record id, its partition in the input of the calling stage.
    partitions: Mapping[int, int] = field(default_factory=dict)
    # For each caller, the times at which it was resumed after SIGSTOP.
    resume_times: dict[str, list[float]] = field(default_factory=dict)
    # For each record id, the time at which it entered a retry topic or became eligible for its replay.
    exempt_since: dict[int, float] = field(default_factory=dict)
    # Periods with no failure and no membership change, in which no rewind is accepted.
    quiet_phases: list[Interval] = field(default_factory=list)


class Violation(NamedTuple):
    kind: str
    call: Call
    expected_id: int | None


def find_rewind_violation(previous: Call, call: Call, history: History) -> str | None:
    """`previous` is the last call for the same record."""
    if any(phase.start <= previous.time and call.time <= phase.end for phase in history.quiet_phases):
        return "rewind in a quiet phase"
    has_cause = call.caller != previous.caller or any(
        previous.time <= rewind.time <= call.time and rewind.partition in (None, history.partitions.get(call.record_id))
        for rewind in history.rewinds.get(call.caller, ())
    )
    return None if has_cause else "rewind with no crash, abort or rebalance"


def check_key(record_ids: Sequence[int], calls: Iterable[Call], history: History) -> Iterator[Violation]:
    indexes = {record_id: index for index, record_id in enumerate(record_ids)}
    next_index = 0  # The first record that has not succeeded since the last rewind.
    max_next_index = 0
    last_calls: dict[int, Call] = {}
    begun_ids: dict[tuple[str, float], int] = {}  # For each resume, the first record that the caller then sent.

    def is_reachable(index: int, from_index: int) -> bool:
        return all(record_id in history.exempt_since for record_id in record_ids[from_index:index])

    for call in calls:
        expected_id = record_ids[next_index] if next_index < len(record_ids) else None
        if (index := indexes.get(call.record_id)) is None:
            yield Violation("call for an unexpected record", call, expected_id)
            continue
        if call.time >= history.exempt_since.get(call.record_id, math.inf):
            continue
        resume_time = max((time for time in history.resume_times.get(call.caller, ()) if time <= call.time), default=0)
        was_begun = resume_time and begun_ids.setdefault((call.caller, resume_time), call.record_id) == call.record_id
        is_in_order = index >= next_index and is_reachable(index, next_index)
        if call.status is None or (was_begun and not is_in_order):
            if not is_reachable(index, max_next_index):
                yield Violation("call before an earlier record succeeded", call, expected_id)
            last_calls.setdefault(index, call)
            continue
        if index < next_index:
            # A record that failed with no call, in an outage, has no entry.
            previous = last_calls.get(index, Call(0, call.caller, call.record_id, None))
            if kind := find_rewind_violation(previous, call, history):
                yield Violation(kind, call, expected_id)
        elif not is_in_order:
            is_first_pass = not is_reachable(index, max_next_index)
            kind = "call before an earlier record succeeded" if is_first_pass else "gap after a rewind"
            yield Violation(kind, call, expected_id)
        last_calls[index] = call
        next_index = index + (call.status == 200)
        max_next_index = max(max_next_index, next_index)


def find_violations(
    record_ids: Iterable[int], get_key: Callable[[int], Hashable], calls: Iterable[Call], history: History
) -> list[Violation]:
    """`record_ids` are the records that reach the step, in input order. `calls` are in order of arrival."""
    ids_by_key, calls_by_key = defaultdict(list), defaultdict(list)
    for record_id in record_ids:
        ids_by_key[get_key(record_id)].append(record_id)
    for call in calls:
        calls_by_key[get_key(call.record_id)].append(call)
    violations = [each for key in calls_by_key for each in check_key(ids_by_key[key], calls_by_key[key], history)]
    return sorted(violations, key=lambda violation: violation.call.time)


def format_violations(violations: Iterable[Violation]) -> list[str]:
    """Returns one line for each kind of violation."""
    by_kind = defaultdict(list)
    for violation in violations:
        by_kind[violation.kind].append(violation)
    return [
        f"call order: {len(found)} x {kind}, first {found[0].call}, expected record_id={found[0].expected_id}"
        for kind, found in by_kind.items()
    ]
