"""Generates Nexmark's events, and declares their streams."""

import functools
import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_EVENTS_PER_SECOND = 10_000
SIDE_INPUT_ROW_COUNT = 10_000
# `date_time` and `expires` are epoch milliseconds.
COLUMNS = {
    "person": "id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, state STRING,"
    " date_time BIGINT, extra STRING",
    "auction": "id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,"
    " date_time BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, date_time BIGINT, extra STRING",
}
EVENT_TIME = (
    "event_time AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR event_time AS event_time - INTERVAL '4' SECOND"
)


@dataclass(frozen=True)
class Events:
    """A JSON Lines file for each stream, and the static table of q13."""

    files: dict[str, Path]
    side_input: Path

    def count_records(self, stream: str) -> int:
        with open(self.files[stream], "rb") as lines:
            return sum(1 for _ in lines)


@functools.cache
def build_generator(profile: str) -> str:
    """Returns the path of the executable."""
    options = ["--quiet", "--locked", "--profile", profile, "--message-format", "json-render-diagnostics"]
    command = ["cargo", "build", "--package", "nexmark-events", *options]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return next(str(path) for message in messages if (path := json.loads(message).get("executable")))


def generate_events(
    directory: Path,
    event_count: int,
    streams: Iterable[str] = tuple(COLUMNS),
    events_per_second: int = DEFAULT_EVENTS_PER_SECOND,
    profile: str = "release",
) -> Events:
    """Of the `event_count` events, 2% are people, 6% auctions and 92% bids. Only those of `streams` are written."""
    directory.mkdir(parents=True)
    events = Events({stream: directory / f"{stream}.jsonl" for stream in streams}, directory / "side_input.jsonl")
    for stream, file in events.files.items():
        with open(file, "wb") as output:
            command = [build_generator(profile), stream, str(event_count), str(events_per_second)]
            subprocess.run(command, check=True, stdout=output)
    rows = ({"id": number, "label": f"label-{number}"} for number in range(SIDE_INPUT_ROW_COUNT))
    events.side_input.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return events


def declare_stream(stream: str, options: dict[str, str]) -> str:
    """The statement is valid in both Catchment and Flink."""
    option_list = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {stream} ({COLUMNS[stream]}, {EVENT_TIME}) WITH ({option_list})"
