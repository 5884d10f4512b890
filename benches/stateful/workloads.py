"""Stateful benchmark inputs. Each comes with Catchment's stage, and a model of the rows that must come out."""

import json
import random
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from stateless.workloads import Record, encode_json

EVENTS_PER_MS = 2
DISORDER_MS = 3_000
START_MS = (int(time.time()) // 3600 - 3) * 3_600_000


class Event(NamedTuple):
    topic: str  # "input" or "other"
    key: bytes
    value: bytes
    timestamp: int


type Row = tuple[Hashable, Any]  # What identifies a result, and what it must hold.


@dataclass(frozen=True)
class Job:
    events: list[Event]
    step: Record
    expected: dict[Hashable, Any]
    parse_row: Callable[[bytes | None, bytes], Row]
    may_be_open: Callable[[Any], bool] = lambda _: False
    table: list[Event] = field(default_factory=list)


def create_bid(rng: random.Random, number: int) -> Record:
    auction = number // 50 + rng.randrange(2_000)
    return {
        "auction": auction,
        "bidder": rng.randrange(200_000),
        "price": rng.randrange(100, 10**6),
        "channel": rng.choice(["web", "android", "ios", "partner"]),
        "url": f"https://www.example.com/auctions/{auction}/item.htm?query={rng.getrandbits(64):x}&source=list",
    }


def create_timestamp(rng: random.Random, number: int) -> int:
    return START_MS + DISORDER_MS + number // EVENTS_PER_MS - rng.randrange(DISORDER_MS)


def generate_bids(count: int) -> list[Event]:
    rng = random.Random(1)
    return [
        Event(
            "input", b"%016x" % rng.getrandbits(64), encode_json(create_bid(rng, number)), create_timestamp(rng, number)
        )
        for number in range(count)
    ]


def hash_record(record: Record) -> int:
    return hash(json.dumps(record, sort_keys=True))


def parse_keyed_row(key: bytes | None, value: bytes) -> Row:
    return key, hash_record(json.loads(value))


def build_window_job(count: int) -> Job:
    """Bids, total and top price for each auction in each 10 s. The key is not the auction, so records must move."""
    events, expected = generate_bids(count), dict[Hashable, Any]()
    for event in events:
        bid = json.loads(event.value)
        group = (bid["auction"], event.timestamp // 10_000 * 10)
        number, total, top = expected.get(group, (0, 0, 0))
        expected[group] = (number + 1, total + bid["price"], max(top, bid["price"]))

    def parse_row(_: bytes | None, value: bytes) -> Row:
        row = json.loads(value)
        start = datetime.fromisoformat(row["window_start"]).replace(tzinfo=UTC)
        return (row["auction"], int(start.timestamp())), (row["bids"], row["total"], row["top"])

    values = {"bids": "count", "total": {"sum": "this.price"}, "top": {"max": "this.price"}}
    step = {"aggregate": {"by": {"auction": "this.auction"}, "window": {"tumbling": "10s"}, "values": values}}
    return Job(events, step, expected, parse_row, lambda group: group[1] > events[-1].timestamp / 1000 - 90)


def build_dedupe_job(count: int) -> Job:
    """Drops the 5% of records whose key has been seen. Every key stays in the state."""
    events, rng = generate_bids(count), random.Random(2)
    for number in range(10_000, count):
        if rng.random() < 0.05:
            events[number] = events[number - rng.randrange(1, 10_000)]._replace(timestamp=events[number].timestamp)
    return Job(
        events,
        {"dedupe": {"within": "1h"}},
        dict(parse_keyed_row(each.key, each.value) for each in events),
        parse_keyed_row,
    )


def build_lookup_job(count: int) -> Job:
    """Adds the bidder, from a table of 200,000."""
    rng, events = random.Random(3), generate_bids(count)
    people: list[Record] = [
        {"id": n, "name": f"Person {n}", "email": f"person{n}@example.org", "city": f"City {rng.randrange(900)}"}
        for n in range(200_000)
    ]
    table = [Event("other", b"%d" % person["id"], encode_json(person), START_MS) for person in people]
    expected = dict[Hashable, Any]()
    for event in events:
        bid = json.loads(event.value)
        expected[event.key] = hash_record(bid | {"person": people[bid["bidder"]]})
    step = {"lookup": {"table": "people", "key": "this.bidder", "into": "person"}}
    return Job(events, step, expected, parse_keyed_row, table=table)


def build_join_job(count: int) -> Job:
    """Pairs orders with payments up to 10 s apart. Both have the order's id as key, and nine in ten are paid."""
    rng, events, expected = random.Random(4), list[Event](), dict[Hashable, Any]()
    for number in range(count * 10 // 19):
        order, placed = {"id": number, **create_bid(rng, number)}, START_MS + number // EVENTS_PER_MS
        events.append(Event("input", b"%d" % number, encode_json(order), placed))
        if rng.random() < 0.9:
            payment = {"order": number, "cents": order["price"], "card": rng.choice(["visa", "amex", "maestro"])}
            events.append(Event("other", b"%d" % number, encode_json(payment), placed + rng.randrange(8_000)))
            expected[number] = hash_record(order | {"payment": payment})
    events.sort(key=lambda event: event.timestamp)

    def parse_row(_: bytes | None, value: bytes) -> Row:
        row = json.loads(value)
        return row["id"], hash_record(row)

    return Job(events, {"join": {"with": "other", "within": "10s", "into": "payment"}}, expected, parse_row)


JOBS: dict[str, tuple[Callable[[int], Job], int]] = {
    "window": (build_window_job, 3_000_000),
    "dedupe": (build_dedupe_job, 3_000_000),
    "lookup": (build_lookup_job, 3_000_000),
    "join": (build_join_job, 2_000_000),
}
