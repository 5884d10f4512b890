"""The input events, and the results that `topology.yaml` must produce for a sequence of them.

An event is a function of its id, and each partition has its events in the order of their ids.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from ..model import Value

PARTITION_COUNT = 3
STAGE_OUTPUTS = {"dedupe": "unique", "window": "totals", "join": "pairs"}
INPUT_TOPICS = ["left", "right"]
OUTPUT_TOPICS = [*STAGE_OUTPUTS.values(), *(f"{stage}.faults" for stage in STAGE_OUTPUTS)]

# The parameters of `topology.yaml`.
MAX_DELAY_MS, DEDUPE_WITHIN_MS, WINDOW_MS, JOIN_BEFORE_MS, JOIN_AFTER_MS = 1000, 20_000, 3000, 2000, 1000
GROUP_COUNT = 3

START_TIME_MS = 1_600_000_000_000
TIME_STEP_MS = 100  # All times are multiples of it, so that many fall exactly on a bound.
DELAY_LIMIT_WEIGHTS = {MAX_DELAY_MS: 80, 8000: 15, 40_000: 5}
USER_COUNT, TOKENS_PER_PARTITION = 8, 50
# Consecutive ids go to the partitions of these topics in turn.
TOPIC_CYCLE = ["left", "left", "right"]
CYCLE_LENGTH = len(TOPIC_CYCLE) * PARTITION_COUNT


class Event(NamedTuple):
    id: int
    topic: str
    partition: int
    time_ms: int
    user: int
    token: str  # It occurs in only one partition, so the order of its events is fixed.

    def to_value(self) -> Value:
        return {"id": self.id, "time": self.time_ms, "user": self.user, "token": self.token}


class Window(NamedTuple):
    group: int
    start_ms: int

    def to_key(self) -> Value:
        return {"group": self.group, "window_start": format_time(self.start_ms)}


@dataclass
class WindowEvents:
    on_time: list[Event] = field(default_factory=list)
    late: list[Event] = field(default_factory=list)


@dataclass
class Results:
    unique: list[Event] = field(default_factory=list)
    closed_windows: dict[Window, WindowEvents] = field(default_factory=dict)
    pairs: list[tuple[Event, Event | None]] = field(default_factory=list)
    late: dict[str, list[Event]] = field(default_factory=lambda: {stage: [] for stage in STAGE_OUTPUTS})


def get_undelayed_time_ms(event_id: int) -> int:
    return START_TIME_MS + event_id * TIME_STEP_MS


def generate_event(event_id: int) -> Event:
    rng, partition = random.Random(event_id), event_id % PARTITION_COUNT
    (delay_limit_ms,) = rng.choices(list(DELAY_LIMIT_WEIGHTS), list(DELAY_LIMIT_WEIGHTS.values()))
    time_ms = get_undelayed_time_ms(event_id) - rng.randrange(0, delay_limit_ms, TIME_STEP_MS)
    topic = TOPIC_CYCLE[event_id % CYCLE_LENGTH // PARTITION_COUNT]
    token = f"{partition}-{rng.randrange(TOKENS_PER_PARTITION)}"
    return Event(event_id, topic, partition, time_ms, rng.randrange(USER_COUNT), token)


def format_time(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def build_row(window: Window, events: Sequence[Event]) -> Value:
    return {
        **window.to_key(),
        "window_end": format_time(window.start_ms + WINDOW_MS),
        "count": len(events),
        "id_sum": sum(event.id for event in events),
        "first_id": min(events, key=lambda event: (event.time_ms, event.partition, event.id)).id,
    }


def build_pair(left: Event, right: Event | None) -> Value:
    return {**left.to_value(), "match": right.to_value() if right else None}


@dataclass
class Stream:
    """The events of one topic, each with the watermark of its partition before it."""

    events: list[tuple[Event, float]]
    final_watermark_ms: float  # The lowest of its partitions.

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Stream:
        watermarks, annotated_events = [-math.inf] * PARTITION_COUNT, []
        for event in events:
            annotated_events.append((event, watermarks[event.partition]))
            watermarks[event.partition] = max(watermarks[event.partition], event.time_ms - MAX_DELAY_MS)
        return cls(annotated_events, min(watermarks))


def compute_dedupe(stream: Stream, results: Results) -> None:
    passed_times: dict[str, list[int]] = defaultdict(list)
    for event, watermark_ms in stream.events:
        if event.time_ms + DEDUPE_WITHIN_MS <= watermark_ms:
            results.late["dedupe"].append(event)
        elif all(abs(event.time_ms - time_ms) >= DEDUPE_WITHIN_MS for time_ms in passed_times[event.token]):
            passed_times[event.token].append(event.time_ms)
            results.unique.append(event)


def compute_windows(stream: Stream, results: Results) -> None:
    for event, watermark_ms in stream.events:
        window = Window(event.user % GROUP_COUNT, event.time_ms // WINDOW_MS * WINDOW_MS)
        is_late = window.start_ms + WINDOW_MS <= watermark_ms
        if is_late:
            results.late["window"].append(event)
        if window.start_ms + WINDOW_MS <= stream.final_watermark_ms:
            events = results.closed_windows.setdefault(window, WindowEvents())
            (events.late if is_late else events.on_time).append(event)


def compute_join(left: Stream, right: Stream, results: Results) -> None:
    def remove_late_events(stream: Stream, reach_ms: int) -> list[Event]:
        results.late["join"] += [event for event, watermark in stream.events if event.time_ms + reach_ms < watermark]
        return [event for event, watermark in stream.events if event.time_ms + reach_ms >= watermark]

    right_events: dict[tuple[int, int], list[Event]] = defaultdict(list)
    for event in remove_late_events(right, JOIN_BEFORE_MS):
        right_events[event.user, event.time_ms].append(event)
    final_watermark_ms = min(left.final_watermark_ms, right.final_watermark_ms)
    for event in remove_late_events(left, JOIN_AFTER_MS):
        times = range(event.time_ms - JOIN_BEFORE_MS, event.time_ms + JOIN_AFTER_MS + 1, TIME_STEP_MS)
        matches = [match for time_ms in times for match in right_events.get((event.user, time_ms), ())]
        results.pairs += [(event, match) for match in matches]
        # A right event at the last matching time is not late until the watermark is `JOIN_BEFORE_MS` past that time.
        if not matches and event.time_ms + JOIN_AFTER_MS + JOIN_BEFORE_MS < final_watermark_ms:
            results.pairs.append((event, None))


def compute_results(events: Sequence[Event]) -> Results:
    left, right = (Stream.from_events(each for each in events if each.topic == topic) for topic in INPUT_TOPICS)
    results = Results()
    compute_dedupe(left, results)
    compute_windows(left, results)
    compute_join(left, right, results)
    return results
